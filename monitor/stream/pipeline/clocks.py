"""What is known of the sensors' clocks: stamps that are out of line, and errors that have been learned."""

from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.core.clock import Micros
from monitor.stream.wire.frames import Frames


@dataclass
class Held:
    """A message that waits for the ones after it to say whether its stamps are right."""

    times: list[Micros]
    values: list[float]
    columns: list[int]
    offset: int
    received: Micros

    @classmethod
    def of(cls, frames: Frames, offset: int, received: Micros) -> "Held":
        return cls(list(frames.times), list(frames.values), list(frames.columns), offset, received)

    def frames(self) -> Frames:
        return Frames(self.times, self.values, self.columns)


class Stamp(NamedTuple):
    time: Micros
    received: Micros
    """When the broker got it."""


@dataclass
class Excursion:
    """A run of messages from one sender whose stamps don't follow on from the network's time."""

    columns: list[int]
    front: Micros
    """The network's newest time when the run began."""
    first: Micros
    """The first stamp to come. `earliest` is the lowest."""
    start: Stamp
    end: Stamp
    """The last stamp of the first message and of the latest."""
    frames: int = 0
    held: list[Held] = field(default_factory=list)
    earliest: Micros = 0
    leads: list[Micros] = field(default_factory=list)
    """The least and the most that a message's last stamp was ahead of the broker's clock."""

    def note(self, frames: Frames, received: Micros) -> None:
        times, self.columns = frames.times, sorted({*self.columns, *frames.columns})
        leads = [*self.leads, times[-1] - received]
        self.earliest, self.leads = min(self.earliest or times[0], times[0]), [min(leads), max(leads)]

    @property
    def sender(self) -> int:
        return self.columns[0]

    @property
    def jitter(self) -> Micros:
        return self.leads[1] - self.leads[0]

    @property
    def last(self) -> Micros:
        return self.end.time

    @property
    def lead(self) -> Micros:
        """How far its last stamp was ahead of the broker's clock."""
        return self.end.time - self.end.received

    @property
    def keeps_pace(self) -> bool:
        """Whether the stamps move on as the broker's clock does. Those of a backlog or a simulation run faster."""
        stamps, broker = self.end.time - self.start.time, self.end.received - self.start.received
        return self.end.received > 0 and 2 * abs(stamps - broker) < stamps


@dataclass
class Probation:
    """A leap that the broker's clock did not confirm. Stamps that come back between its ends undo it."""

    before: Micros
    after: Micros
    sensors: list[int]
    """Those that leapt first."""


@dataclass
class Clocks:
    excursions: dict[int, Excursion] = field(default_factory=dict)
    """By the sender's first sensor."""
    errors: dict[int, Micros] = field(default_factory=dict)
    """How far ahead each faulty sensor's clock is."""
    corrected: set[int] = field(default_factory=set)
    """The faulty sensors whose stamps are mended by their error. The values of the others are lost."""
    ahead: Micros = 0
    """The furthest that the network's time has been ahead of the broker's clock."""
    probation: Probation | None = None

    def learned(self) -> list[Micros]:
        """List the errors that are being undone."""
        return sorted({self.errors[column] for column in self.corrected})
