"""Configuration frames 2 and 3, which say what a data frame holds."""

import struct
from dataclasses import dataclass
from enum import IntFlag
from typing import Any

from monitor.c37118.frames import LARGEST_BODY, Frame, FrameType, ProtocolError

LARGEST_CONFIGURATION = 4 << 20
"""In bytes, over all fragments. A full data frame's 8,000 phasors take half of it with the longest names."""

_LAST_FRAGMENT = 0xFFFF
_POSITIVE_SEQUENCE = 1


class Format(IntFlag):
    POLAR = 1
    FLOAT_PHASORS = 2
    FLOAT_ANALOGS = 4
    FLOAT_FREQUENCY = 8


@dataclass(frozen=True)
class Phasor:
    name: str
    is_voltage: bool
    scale: float
    """V or A for each bit of an integer. Frame 3's also multiplies a floating-point phasor."""
    rotation: float = 0.0
    """In rad, taken from the phasor's angle."""
    positive_sequence: bool = False
    """Only frame 3 says."""


@dataclass(frozen=True)
class Pmu:
    station: str
    idcode: int
    format: Format
    phasors: tuple[Phasor, ...]
    analogs: int
    digital_words: int
    """Only their number is kept, to pass over them in a data frame."""
    nominal_hz: int
    changes: int
    """How often the PMU was reconfigured, which also tells of changes that no other field shows."""

    def widths(self) -> tuple[int, int, int]:
        """Return the 16-bit words in one number of a phasor, of the frequency and of an analog value."""
        return (
            1 + (Format.FLOAT_PHASORS in self.format),
            1 + (Format.FLOAT_FREQUENCY in self.format),
            1 + (Format.FLOAT_ANALOGS in self.format),
        )

    def words(self) -> int:
        phasor, frequency, analog = self.widths()
        return 1 + 2 * phasor * len(self.phasors) + 2 * frequency + analog * self.analogs + self.digital_words


@dataclass(frozen=True)
class Configuration:
    kind: FrameType
    time_base: int
    """Ticks a second."""
    rate: float
    """Frames a second, or 0 if not given."""
    pmus: tuple[Pmu, ...]


class ConfigurationReader:
    """Parses configurations, and joins the fragments that frame 3 may come in."""

    def __init__(self) -> None:
        self._joined = bytearray()
        self._fragments = 0

    def read(self, frame: Frame) -> Configuration | None:
        """Return None while fragments are to come."""
        if frame.kind is not FrameType.CONFIGURATION_3:
            return _parse(_Cursor(frame.body, frame.kind))
        index, fragments = int.from_bytes(frame.body[:2]), self._fragments
        self._fragments = 0
        if index <= 1:
            self._joined.clear()
        elif not fragments or index not in (fragments + 1, _LAST_FRAGMENT):
            raise ProtocolError("a fragment of the configuration is missing")
        self._joined += frame.body[2:]
        if len(self._joined) > LARGEST_CONFIGURATION:
            raise ProtocolError(f"the configuration is larger than the limit of {LARGEST_CONFIGURATION >> 20} MiB")
        if index in (0, _LAST_FRAGMENT):
            return _parse(_Cursor(bytes(self._joined), frame.kind))
        self._fragments = index
        return None


@dataclass
class _Cursor:
    content: bytes
    kind: FrameType
    at: int = 0

    def take(self, layout: str) -> tuple[Any, ...]:
        try:
            values = struct.unpack_from(">" + layout, self.content, self.at)
        except struct.error:
            raise ProtocolError("the configuration ends before all that it announces") from None
        self.at += struct.calcsize(">" + layout)
        return values

    def name(self) -> str:
        (length,) = self.take("B") if self.kind is FrameType.CONFIGURATION_3 else (16,)
        spelt: bytes = self.take(f"{length}s")[0]
        return spelt.partition(b"\0")[0].decode(errors="replace").strip()


def _parse(cursor: _Cursor) -> Configuration:
    time_base, count = cursor.take("IH")
    pmus, room = [], LARGEST_BODY
    for _ in range(count):
        pmus.append(_pmu(cursor))
        if (room := room - 2 * pmus[-1].words()) < 0:
            raise ProtocolError("the configuration lists more than a data frame can hold")
    (rate,) = cursor.take("h")
    if cursor.at != len(cursor.content):
        raise ProtocolError("the configuration goes on after all that it announces")
    if not (time_base := time_base & 0xFFFFFF):
        raise ProtocolError("the configuration's time base is zero")
    return Configuration(cursor.kind, time_base, rate if rate >= 0 else -1 / rate, tuple(pmus))


def _pmu(cursor: _Cursor) -> Pmu:
    third = cursor.kind is FrameType.CONFIGURATION_3
    station = cursor.name()
    idcode, format_bits, phasor_count, analogs, digital_words = cursor.take("H16x4H" if third else "5H")
    phasor_names = [cursor.name() for _ in range(phasor_count)]
    for _ in range(analogs + 16 * digital_words):
        cursor.name()
    phasors = tuple(_phasor(name, cursor) for name in phasor_names)
    # Passed over: the analog units, the digital masks, and frame 3's place, class, window and delay.
    nominal, changes = cursor.take(f"{(8 if third else 4) * analogs + 4 * digital_words + 21 * third}xHH")
    hertz = 50 if nominal & 1 else 60
    return Pmu(station, idcode, Format(format_bits & 0xF), phasors, analogs, digital_words, hertz, changes)


def _phasor(name: str, cursor: _Cursor) -> Phasor:
    if cursor.kind is FrameType.CONFIGURATION_3:
        code, scale, rotation = cursor.take("2xBxff")
        return Phasor(name, not code & 8, scale, rotation, code & 7 == _POSITIVE_SEQUENCE)
    (unit,) = cursor.take("I")
    return Phasor(name, not unit >> 24, (unit & 0xFFFFFF) * 1e-5)
