"""What alignment hands on: closed frames, and between them whatever else the detector must be told."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from monitor.core.arrays import Ints
from monitor.core.clock import Micros
from monitor.core.telemetry.readings import Readings
from monitor.stream.wire.rejections import Reason


class Unused(NamedTuple):
    reason: Reason
    detail: str
    readings: int
    offset: int
    """Of the message."""


@dataclass(frozen=True)
class Late:
    readings: Readings


@dataclass(frozen=True)
class Backlog:
    """The next frames came so long after their time, from some of the sensors."""

    delay: Micros


@dataclass(frozen=True)
class Leap:
    """Time is about to cross a gap that may yet turn out to be a wrong clock."""


@dataclass(frozen=True)
class Rewind:
    """The frames since the last `Leap`, or all of them, had wrong stamps."""

    to_start: bool


@dataclass(frozen=True)
class ClockFaults:
    errors: dict[int, Micros]
    """How far ahead each faulty sensor's clock is. The others are right."""


Mark: TypeAlias = Late | Backlog | Leap | Rewind | ClockFaults


class Aligned(NamedTuple):
    readings: Readings
    """In time order, except across a `Rewind`."""
    decided: Ints
    """The network's newest time when each frame closed."""
    marks: list[tuple[int, Micros, Mark]]
    """Each with the number of frames before it, and the network's newest time."""


@dataclass
class Output:
    times: list[Micros] = field(default_factory=list)
    decided: list[Micros] = field(default_factory=list)
    values: list["memoryview[float] | array[float]"] = field(default_factory=list)
    marks: list[tuple[int, Micros, Mark]] = field(default_factory=list)

    def add(self, times: Sequence[Micros], values: "memoryview[float] | array[float]", newest: Micros) -> None:
        self.times += times
        self.decided += [newest] * len(times)
        self.values.append(values)

    def mark(self, mark: Mark, newest: Micros) -> None:
        self.marks.append((len(self.times), newest, mark))

    def aligned(self, sensors: int) -> Aligned:
        times, values = np.array(self.times, np.int64), np.frombuffer(b"".join(self.values)).reshape(-1, sensors)
        # Whole frames keep their own time, so that a file gives the same events here as in a replay.
        return Aligned(Readings(times, values), np.maximum(times, np.array(self.decided, np.int64)), self.marks)
