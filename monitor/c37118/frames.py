"""The envelope that all frames share, and finding frames in a stream of bytes."""

import re
import struct
from binascii import crc_hqx
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct(">BBHHII")
ENVELOPE = HEADER.size + 2
LARGEST_BODY = 0xFFFF - ENVELOPE
MOST_FAILED_CHECKS = 256
"""Checksums that may fail in a row before the buffer is given up. It bounds the work that garbage can cause."""

_SYNC = 0xAA
# The sync byte, then a frame type from 0 to 5 and the version of 2005 or 2011.
_START = re.compile(rb"\xaa[\x01\x02\x11\x12\x21\x22\x31\x32\x41\x42\x51\x52]")


class ProtocolError(ValueError):
    """A frame with a good checksum whose content makes no sense."""


class FrameType(IntEnum):
    DATA = 0
    HEADER = 1
    CONFIGURATION_1 = 2
    CONFIGURATION_2 = 3
    COMMAND = 4
    CONFIGURATION_3 = 5


class PmuCommand(IntEnum):
    STOP = 1
    START = 2
    SEND_CONFIGURATION_2 = 5
    SEND_CONFIGURATION_3 = 6


class Frame(NamedTuple):
    kind: FrameType
    idcode: int
    second: int
    """Since 1970."""
    fraction: int
    """Of a second, in ticks of the configuration's time base."""
    time_flags: int
    """The time quality in bits 0 to 3, and news of leap seconds in bits 4 to 6."""
    body: bytes

    def encode(self, version: int = 1) -> bytes:
        stamp = self.second, self.time_flags << 24 | self.fraction
        content = HEADER.pack(_SYNC, self.kind << 4 | version, len(self.body) + ENVELOPE, self.idcode, *stamp)
        content += self.body
        return content + crc_hqx(content, 0xFFFF).to_bytes(2)


def encode_command(command: PmuCommand, idcode: int, second: int) -> bytes:
    version = 2 if command is PmuCommand.SEND_CONFIGURATION_3 else 1
    return Frame(FrameType.COMMAND, idcode, second, 0, 0, command.to_bytes(2)).encode(version)


class FrameParser:
    """Takes bytes however they are cut, and gives the frames whose checksum holds. It keeps under 64 KiB."""

    def __init__(self) -> None:
        self.skipped = 0
        """How many bytes so far were in no good frame."""
        self._rest = b""
        self._usual_start = b""

    def feed(self, received: bytes) -> list[Frame]:
        buffer, frames = self._rest + received, []
        at = used = failures = 0
        while failures < MOST_FAILED_CHECKS and (found := _START.search(buffer, at)):
            at = found.start()
            size = int.from_bytes(buffer[at + 2 : at + 4])
            if len(buffer) < at + max(size, ENVELOPE):
                # A damaged length would hold up all that follows, unless the next data frame is recognised.
                if not self._usual_start or (later := buffer.find(self._usual_start, at + 1)) < 0:
                    break
                at = later
            elif size < ENVELOPE or crc_hqx(buffer[at : at + size], 0xFFFF):
                at, failures = at + 1, failures + 1
            else:
                _, code, _, idcode, second, fraction = HEADER.unpack_from(buffer, at)
                body = buffer[at + HEADER.size : at + size - 2]
                frames.append(Frame(FrameType(code >> 4), idcode, second, fraction & 0xFFFFFF, fraction >> 24, body))
                if frames[-1].kind is FrameType.DATA:
                    self._usual_start = buffer[at : at + 6]
                at, used, failures = at + size, used + size, 0
        else:
            at = max(at, len(buffer) - (buffer[-1:] == b"\xaa"))
        self.skipped += at - used
        self._rest = buffer[at:]
        return frames
