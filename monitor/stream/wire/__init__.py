"""What travels on the topics: JSON readings, binary frames, operators' commands and events."""

from monitor.stream.wire.decoding import Decoder
from monitor.stream.wire.frames import Frames, encode_frames

__all__ = ["Decoder", "Frames", "encode_frames"]
