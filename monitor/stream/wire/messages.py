"""A Kafka message, whichever client or file it came from."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import msgspec

from monitor.core.clock import Micros

Headers: TypeAlias = Sequence[tuple[str, bytes | None]]

# On a copy of a message: when the broker first had it, in ms, and where a worker found it, as PARTITION:OFFSET.
RECEIVED_HEADER = "mainsight-received"
ORIGIN_HEADER = "mainsight-origin"


class Message(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    """Kafka's, in ms; negative when there is none."""
    key: bytes | None
    value: bytes | None
    headers: Headers = ()

    @property
    def weight(self) -> int:
        """Roughly the bytes that it takes in memory."""
        return 200 + len(self.value or b"")

    def received(self) -> Micros:
        if self.headers and (text := self._header(RECEIVED_HEADER)).isdigit():
            return 1000 * int(text)
        return 1000 * self.timestamp

    def origin(self) -> tuple[int, int] | None:
        partition, _, offset = self._header(ORIGIN_HEADER).partition(b":")
        return (int(partition), int(offset)) if partition.isdigit() and offset.isdigit() else None

    def headers_of_copy(self) -> list[tuple[str, bytes | None]]:
        kept = [header for header in self.headers if header[0] not in (RECEIVED_HEADER, ORIGIN_HEADER)]
        return [*kept, (RECEIVED_HEADER, b"%d" % (self.received() // 1000))]

    def _header(self, name: str) -> bytes:
        # Longer ones are not ours, and their numbers would not fit in 64 bits.
        return next((value for key, value in self.headers if key == name and value and len(value) <= 19), b"")


class Forwarded(msgspec.Struct):
    """How far each partition's misplaced messages have been forwarded. A worker that restarts sends some again."""

    offsets: dict[int, int] = {}

    def repeats(self, message: Message) -> bool:
        if not (origin := message.origin()):
            return False
        partition, offset = origin
        if offset <= self.offsets.get(partition, -1):
            return True
        self.offsets[partition] = offset
        return False


def in_batches(messages: Iterable[Message], most_bytes: int) -> Iterator[list[Message]]:
    batch, weight = [], 0
    for message in messages:
        batch.append(message)
        weight += message.weight
        if weight >= most_bytes:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch
