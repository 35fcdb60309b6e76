"""Frames as a message brings them, and their binary form."""

import struct
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.core.telemetry.readings import Readings
from monitor.stream.wire.rejections import Reason

# Large enough that the cost of a message vanishes, small enough that one is a short turn for a detector.
USUAL_MESSAGE = 128 << 10

MAGIC = b"MSF"
VERSION = 1
# Magic, version, bytes a value, three spare bytes, frames, bytes of names.
HEADER = struct.Struct("<3sBB3xII")
VALUE_TYPES = {4: "<f4", 8: "<f8"}


class Flaw(NamedTuple):
    """A part of a message that is of no use."""

    reason: Reason
    detail: str
    readings: int


class Frames(msgspec.Struct, gc=False):
    """Plain sequences, because NumPy's overhead would be most of the cost of a message with one value."""

    times: Sequence[Micros]
    """Strictly rising."""
    values: Sequence[float]
    """Frame by frame, a value for each column."""
    columns: Sequence[int]
    """Of the site's sensors. If all are there, they are in the site's order."""
    flaws: Sequence[Flaw] = ()

    def part(self, start: int, stop: int | None = None) -> "Frames":
        width = len(self.columns)
        values = self.values[start * width : None if stop is None else stop * width]
        return Frames(self.times[start:stop], values, self.columns)

    def rows(self) -> Iterator[tuple[Micros, Sequence[float]]]:
        width = len(self.columns)
        for frame, time in enumerate(self.times):
            yield time, self.values[frame * width : (frame + 1) * width]

    def packed(self) -> "memoryview[float] | array[float]":
        """Return the values as a buffer of doubles."""
        return self.values if isinstance(self.values, memoryview) else array("d", self.values)


def encode_frames(names: Sequence[str], readings: Readings, frames_per_message: int | None = None) -> Iterator[bytes]:
    if readings.values.shape != (len(readings), len(names)):
        raise InputError(f"values of shape {readings.values.shape} are not those of {len(names)} sensors")
    listed = msgspec.json.encode(names)
    for part in readings.batches(frames_per_message or max(1, USUAL_MESSAGE // (8 + 8 * len(names)))):
        header = HEADER.pack(MAGIC, VERSION, 8, len(part), len(listed))
        times, values = np.asarray(part.times, "<i8"), np.asarray(part.values, "<f8")
        yield b"".join((header, listed, times.tobytes(), values.tobytes()))
