"""Input that was not used, as the rejected topic reports it."""

from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta

from monitor.stream.wire.messages import Message, Outgoing

# The topic, partition and offset lead to the whole message, so the start of it is enough here.
EXCERPT_BYTES = 1024


class Reason(StrEnum):
    MALFORMED = "malformed"
    UNKNOWN_NETWORK = "unknown_network"
    UNKNOWN_SENSOR = "unknown_sensor"
    BAD_VALUE = "bad_value"
    DUPLICATE = "duplicate"
    LATE = "late"
    FUTURE = "future"
    REFUSED_COMMAND = "refused_command"
    DETECTOR_FAILED = "detector_failed"


class Rejection(msgspec.Struct, frozen=True):
    """A message, or a part of one, that was not used."""

    reason: Reason
    detail: Annotated[str, Meta(description="The cause, for people to read.")]
    readings: Annotated[int, Meta(description="How many values were not used; 0 when none could be read.")]
    topic: str
    partition: int
    offset: int
    key: str | None
    excerpt: Annotated[str, Meta(description="The start of the message. Bytes that are not UTF-8 read as U+FFFD.")]

    @classmethod
    def of(cls, message: Message, reason: Reason, detail: str, readings: int = 0) -> "Rejection":
        key = None if message.key is None else _excerpt(message.key)
        where = message.topic, message.partition, message.offset
        return cls(reason, detail[:EXCERPT_BYTES], readings, *where, key, _excerpt(message.value or b""))


def rejection_message(rejection: Rejection, network: str = "") -> Outgoing:
    return Outgoing(network.encode() or None, msgspec.json.encode(rejection))


def _excerpt(content: bytes) -> str:
    return content[:EXCERPT_BYTES].decode(errors="replace")
