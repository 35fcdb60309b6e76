"""The detector protocol: readings and commands in, events out, with no I/O and no clock.

A domain supplies the physics in `_observe`. Unit conversion, silent and stuck sensors, operators' commands,
reminders and snapshots are the same for all domains, and are here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from monitor.core.anomalies import Anomaly, AnomalyBook
from monitor.core.arrays import Mask
from monitor.core.clock import DAY, Micros
from monitor.core.commands import Acknowledge, Command, PlannedWork, Repaired
from monitor.core.errors import InputError
from monitor.core.events import Event
from monitor.core.health import Patience, SensorHealth
from monitor.core.packing import pack, unpack
from monitor.core.readings import Readings
from monitor.core.sensors import Site

Memory = TypeVar("Memory")

# Batches are worked through in pieces of this many values, which bounds memory and stays in the CPU's cache.
PIECE_VALUES = 1 << 17
MOST_PLANNED_WORKS = 1000


@dataclass(frozen=True)
class Status:
    """What gauges show."""

    time: Micros | None
    """Of the latest frame."""
    anomalies: list[Anomaly]
    statistics: dict[str, float]
    """A few test statistics, under names that are fixed for each domain."""
    paused: bool
    """Whether planned work is under way."""


@dataclass
class Journal:
    """The part of a detector's state that means the same under any model."""

    book: AnomalyBook
    time: Micros | None = None
    planned_works: list[PlannedWork] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    journal: Journal
    health: SensorHealth | None
    memory: bytes


class Detector(ABC, Generic[Memory]):
    """Events depend on the frames and commands alone: not on how they are batched, nor on a snapshot and restore.

    All that a subclass must remember lives in `memory`, a dataclass of plain values and arrays. Anything else
    on the instance must follow from the model and `memory`, bit for bit. BLAS rounds differently for different
    shapes, so learn in blocks that event time fixes.
    """

    def __init__(self, site: Site, patience: Patience, memory: Memory) -> None:
        self.site = site
        self.memory = memory
        self.journal = Journal(AnomalyBook(site.source))
        self._patience = patience
        self._health: SensorHealth | None = None
        self._names, self._scales = site.names(), site.scales()
        self._piece_frames = max(1, PIECE_VALUES // len(self._names))
        self._watcher: Callable[[Readings], None] | None = None

    @property
    def book(self) -> AnomalyBook:
        return self.journal.book

    def update(self, readings: Readings) -> list[Event]:
        """Take frames in the sensors' own units. Frames no later than the latest one seen are ignored."""
        events: list[Event] = []
        times = readings.times
        start = 0 if self.journal.time is None else int(times.searchsorted(self.journal.time, "right"))
        with _one_thread(self.site.domain):
            while start < len(times):
                # A piece ends with the first frame of a new day, which is when reminders go out.
                day = (times[start] if self.journal.time is None else self.journal.time) // DAY
                stop = min(start + self._piece_frames, int(times.searchsorted((day + 1) * DAY)) + 1)
                self._take(readings[start:stop])
                if self.journal.time is not None and self.journal.time // DAY > day:
                    self.book.remind(self.journal.time)
                events += self.book.take_events()
                if self._watcher:
                    self._watcher(readings[start:stop])
                start = stop
        return events

    def obey(self, command: Command) -> list[Event]:
        """Carry out an operator's command. Its events bear the time of the latest frame."""
        time = self.journal.time
        match command:
            case PlannedWork():
                self._plan(command)
            case _ if time is None or command.subject not in self.book.anomalies:
                raise InputError(f"no anomaly {command.subject!r} is open on {self.site.name}")
            case Acknowledge(subject) if time is not None:
                self.book.acknowledge(time, subject)
            case Repaired(subject) if time is not None:
                if not (self._health and self._health.forgive(subject)):
                    with _one_thread(self.site.domain):
                        self._forget(subject)
                self.book.clear(time, subject, "operator")
        return self.book.take_events()

    def status(self) -> Status:
        time = self.journal.time
        paused = time is not None and any(work.start <= time < work.until for work in self.journal.planned_works)
        return Status(time, self.book.listed(), self._statistics(), paused)

    def watch(self, watcher: Callable[[Readings], None], frames: int) -> None:
        """Show the watcher the readings after every so many frames, when it may ask for the `status`."""
        self._watcher, self._piece_frames = watcher, max(1, min(frames, PIECE_VALUES // len(self._names)))

    def snapshot(self) -> bytes:
        return pack(Snapshot(self.journal, self._health, pack(self.memory)))

    def restore(self, snapshot: bytes) -> None:
        """Go on from a snapshot that a detector of the same model took."""
        stored = unpack(snapshot, Snapshot)
        self.memory = unpack(stored.memory, type(self.memory))
        self.journal, self._health = stored.journal, stored.health
        with _one_thread(self.site.domain):
            self._rebuild()

    def succeed(self, snapshot: bytes) -> list[Event]:
        """Take over from a detector of another model.

        Planned work carries over. Its open anomalies are cleared as `model_replaced`, because their evidence
        means nothing to this model, which raises again those that it finds.
        """
        self.journal = journal = unpack(snapshot, Snapshot).journal
        for anomaly in self.book.listed():
            self.book.clear(journal.time or anomaly.announced, anomaly.subject, "model_replaced")
        return self.book.take_events()

    @abstractmethod
    def _observe(self, readings: Readings) -> None:
        """Test one or more new frames, and write to `book` with the time of the frame that decided.

        Values are in inside units, and NaN where missing or stuck. Planned work shows as a gap in time.
        """

    @abstractmethod
    def _forget(self, subject: str) -> None:
        """Take an anomaly out of the model, because an operator says that it is repaired."""

    @abstractmethod
    def _statistics(self) -> dict[str, float]: ...

    def _rebuild(self) -> None:
        """Work out again what follows from a `memory` that was just restored."""

    def _resting(self, readings: Readings) -> Mask | None:
        """Mark the values that may rightly repeat for any time, such as the level of a full tank."""
        return None

    def _take(self, readings: Readings) -> None:
        self.journal.time = now = int(readings.times[-1])
        for work in self.journal.planned_works:
            readings = readings[(readings.times < work.start) | (readings.times >= work.until)]
        self.journal.planned_works = [work for work in self.journal.planned_works if work.until > now]
        if not len(readings):
            return
        readings = readings.scaled(self._scales)
        self._health = self._health or SensorHealth.starting(len(self._names), readings.times[0])
        self._observe(self._health.screen(readings, self._resting(readings), self._patience, self._names, self.book))

    def _plan(self, work: PlannedWork) -> None:
        if self.journal.time is not None and work.until <= self.journal.time:
            raise InputError("the planned work ends before the latest reading")
        # Announcing the same start again moves the end, which is how work is extended or cut short.
        others = [other for other in self.journal.planned_works if other.start != work.start]
        if len(others) >= MOST_PLANNED_WORKS:
            raise InputError(f"{MOST_PLANNED_WORKS} planned works are already waiting")
        self.journal.planned_works = [*others, work]


class Monitored(Protocol):
    """A fitted model, as the stream sees it."""

    @property
    def site(self) -> Site: ...

    @property
    def fingerprint(self) -> str:
        """Equal for two models when a snapshot of one's detector suits the other's."""

    @property
    def slow(self) -> bool:
        """Whether one `update` can hold the interpreter long enough to delay other networks."""

    def detector(self) -> Detector[Any]: ...


def _one_thread(domain: str) -> AbstractContextManager[object]:
    """More threads would round differently, and be slower. Setting the limit costs a fifth of a one-frame update."""
    blas = _blas(domain)
    return blas.limit(limits=1) if any(each.num_threads != 1 for each in blas.lib_controllers) else nullcontext()


@cache
def _blas(_domain: str) -> Any:
    """Control of the BLAS libraries that a domain has loaded."""
    return ThreadpoolController().select(user_api="blas")
