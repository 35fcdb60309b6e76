"""A Kafka message, whichever client or file it came from."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import msgspec

from monitor.core.clock import Micros

Headers: TypeAlias = Sequence[tuple[str, bytes | None]]
Partition = TypeVar("Partition", int, str)

# On a copy of a message: when the broker first had it, in ms, and where a worker found it, as PARTITION:OFFSET.
RECEIVED_HEADER = "mainsight-received"
ORIGIN_HEADER = "mainsight-origin"
# On a message that was relayed from a topic of the user's: TOPIC_ID:PARTITION:OFFSET.
SOURCE_HEADER = "mainsight-source"
# On a command: an id, under which the worker says what it did.
REPLY_HEADER = "mainsight-reply"

_OWN_HEADERS = RECEIVED_HEADER, ORIGIN_HEADER, SOURCE_HEADER
# Roughly the bytes that a message takes in memory, beside its value.
OVERHEAD_BYTES = 200


class Message(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    """Kafka's, in ms; negative when there is none."""
    key: bytes | None
    value: bytes | None
    headers: Headers = ()

    def received(self) -> Micros:
        if self.headers and (text := self._header(RECEIVED_HEADER)).isdigit():
            return 1000 * int(text)
        return 1000 * self.timestamp

    def origin(self) -> tuple[int, int] | None:
        partition, _, offset = self._header(ORIGIN_HEADER).partition(b":")
        return (int(partition), int(offset)) if partition.isdigit() and offset.isdigit() else None

    def source(self) -> tuple[str, int] | None:
        """Return the partition that it was relayed from, as TOPIC_ID:PARTITION, and its offset there."""
        partition, _, offset = self._header(SOURCE_HEADER, 200).rpartition(b":")
        return (partition.decode(errors="replace"), int(offset)) if offset.isdigit() and len(offset) < 19 else None

    def reply_id(self) -> str:
        return self._header(REPLY_HEADER, 200).decode(errors="replace")

    def headers_of_copy(self) -> list[tuple[str, bytes | None]]:
        kept = [header for header in self.headers if header[0] not in _OWN_HEADERS]
        return [*kept, (RECEIVED_HEADER, b"%d" % (self.received() // 1000))]

    def _header(self, name: str, longest: int = 19) -> bytes:
        # Longer ones are not ours, and their numbers would not fit in 64 bits.
        return next((value for key, value in self.headers if key == name and value and len(value) <= longest), b"")


class Outgoing(NamedTuple):
    """A message that has yet to be sent."""

    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Forwarded(msgspec.Struct):
    """How far each partition's messages have been forwarded or relayed. A worker that restarts sends some again."""

    offsets: dict[int, int] = {}
    sources: dict[str, int] = {}

    def repeats(self, message: Message) -> bool:
        if origin := message.origin():
            return not _advance(self.offsets, *origin)
        if source := message.source():
            return not _advance(self.sources, *source)
        return False


def _advance(offsets: dict[Partition, int], partition: Partition, offset: int) -> bool:
    if offset <= offsets.get(partition, -1):
        return False
    offsets[partition] = offset
    return True


def weight(messages: Sequence[Message]) -> int:
    """Roughly the bytes that messages take in memory."""
    return OVERHEAD_BYTES * len(messages) + sum([len(message.value) for message in messages if message.value])


def in_batches(messages: Iterable[Message], most_bytes: int) -> Iterator[list[Message]]:
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += OVERHEAD_BYTES + len(message.value or b"")
        if size >= most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
