"""What travels on the topics: JSON readings, binary frames, operators' commands and events."""

from monitor.stream.wire.decoding import (
    EVENT_HEADERS,
    LARGEST_MESSAGE,
    CommandMessage,
    Decoder,
    Frames,
    ReadingMessage,
    decode_event,
    encode_command,
    encode_event,
    encode_frames,
)

__all__ = [
    "EVENT_HEADERS",
    "LARGEST_MESSAGE",
    "CommandMessage",
    "Decoder",
    "Frames",
    "ReadingMessage",
    "decode_event",
    "encode_command",
    "encode_event",
    "encode_frames",
]
