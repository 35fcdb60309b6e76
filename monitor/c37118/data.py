"""Data frames, decoded many at a time and for all their PMUs at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.c37118.configuration import Configuration, Format
from monitor.c37118.frames import Frame, FrameType
from monitor.core.arrays import Floats, Ints
from monitor.core.clock import SECOND, Micros

STAMP_TOLERANCE = 1e-3
"""In s. PMUs round a reporting time such as 1/30 s each in their own way, the coarsest to the millisecond."""

_ABSENT = -0x8000


class _Number(NamedTuple):
    """Where a number is in a frame, and what it stands for if it is an integer: scale·x + offset."""

    word: int
    width: int
    scale: float
    offset: float = 0.0
    unsigned: bool = False


class _Numbers:
    def __init__(self, numbers: Sequence[_Number]) -> None:
        word, width, self._scale, self._offset, unsigned = np.array(numbers, dtype=float).reshape(-1, 5).T
        self._first, self._last = word.astype(int), (word + width - 1).astype(int)
        self._floating, self._unsigned = width == 2, unsigned == 1

    @np.errstate(invalid="ignore")
    def read(self, words: NDArray[np.uint16]) -> Floats:
        """Return (frames, numbers), NaN where a concentrator has marked one as absent."""
        first = words[:, self._first]
        floats = (first.astype(np.uint32) << 16 | words[:, self._last]).view(np.float32).astype(np.float64)
        if self._floating.all():
            return floats
        return np.where(self._floating, floats, self._as_integers(first))

    def _as_integers(self, words: NDArray[np.uint16]) -> Floats:
        signed = words.view(np.int16)
        integers = np.where(self._unsigned, words, np.where(signed == _ABSENT, np.nan, signed))
        return np.asarray(integers * self._scale + self._offset)


class DataFormat:
    """Where a configuration puts each value. Channels of one kind are numbered through all the PMUs in order."""

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        phasors, frequencies = list[_Number](), list[_Number]()
        statuses, polar, adjustments = list[int](), list[bool](), list[complex]()
        word = 0
        for pmu in configuration.pmus:
            statuses.append(word)
            word += 1
            width, frequency_width, analog_width = pmu.widths()
            is_polar = Format.POLAR in pmu.format
            for phasor in pmu.phasors:
                phasors.append(_Number(word, width, phasor.scale, unsigned=is_polar))
                phasors.append(_Number(word + width, width, 1e-4 if is_polar else phasor.scale))
                polar.append(is_polar)
                # Frame 3 gives X' = Y·X·exp(-jθ) for either format, and frame 2's unit is for integers alone.
                scaled = width == 2 and configuration.kind is FrameType.CONFIGURATION_3 and phasor.scale > 0
                adjustments.append((phasor.scale if scaled else 1) * np.exp(-1j * phasor.rotation))
                word += 2 * width
            frequencies.append(_Number(word, frequency_width, 1e-3, pmu.nominal_hz))
            # The frequency's rate of change, analog values and digital words follow, and feed no sensor.
            word += 2 * frequency_width + analog_width * pmu.analogs + pmu.digital_words
        self.size = 2 * word
        self.statuses = np.array(statuses, dtype=int)
        self.phasors, self.frequencies = _Numbers(phasors), _Numbers(frequencies)
        self.polar, self.adjustments = np.array(polar, dtype=bool), np.array(adjustments)

    def decode(self, frames: Sequence[Frame]) -> "Measurements":
        """Decode data frames whose bodies have this layout's `size`."""
        words = np.frombuffer(b"".join(frame.body for frame in frames), ">u2").astype(np.uint16)
        times = np.array([self._time(frame) for frame in frames], dtype=np.int64)
        flags = np.array([frame.time_flags for frame in frames], dtype=np.int64)
        return Measurements(self, times, flags, words.reshape(len(frames), self.size // 2))

    def _time(self, frame: Frame) -> Micros:
        """Give the same instant the same microsecond, whichever PMU reports it."""
        rate, tick = max(self.configuration.rate, 1), 1 / self.configuration.time_base
        stamped = frame.fraction * tick
        due = round(stamped * rate) / rate
        return frame.second * SECOND + round(
            SECOND * (due if abs(due - stamped) <= STAMP_TOLERANCE + tick else stamped)
        )


@dataclass(frozen=True, eq=False)
class Measurements:
    """Data frames of one stream in the order received. Each array has a row for each frame, and NaN where absent."""

    layout: DataFormat
    times: Ints
    time_flags: Ints
    words: NDArray[np.uint16]

    @cached_property
    def status(self) -> NDArray[np.uint16]:
        """Each PMU's STAT word."""
        return self.words[:, self.layout.statuses]

    @np.errstate(invalid="ignore")
    def phasors(self) -> NDArray[np.complex128]:
        """In V or A."""
        numbers = self.layout.phasors.read(self.words)
        first, second = numbers[:, ::2], numbers[:, 1::2]
        phasors = np.where(self.layout.polar, first * np.exp(1j * second), first + 1j * second)
        return np.asarray(phasors * self.layout.adjustments)

    def frequencies(self) -> Floats:
        """Each PMU's, in Hz."""
        return self.layout.frequencies.read(self.words)
