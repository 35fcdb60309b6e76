"""The detector protocol: readings and commands in, events out, with no I/O and no clock.

A domain supplies the physics in `_observe`. Unit conversion, silent and stuck sensors, operators' commands,
reminders and snapshots are the same for all domains, and are here.
"""

from abc import ABC, abstractmethod
from bisect import insort
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from monitor.core.anomalies import Anomaly, AnomalyBook
from monitor.core.arrays import Mask
from monitor.core.clock import DAY, SECOND, Micros
from monitor.core.commands import Acknowledge, Command, PlannedWork, Repaired, Resume, Switch
from monitor.core.errors import InputError
from monitor.core.events import Event
from monitor.core.health import Patience, SensorHealth
from monitor.core.packing import pack, unpack
from monitor.core.readings import Readings
from monitor.core.sensors import Site

Memory = TypeVar("Memory")

# Batches are worked through in pieces of this many values, which bounds memory and stays in the CPU's cache.
PIECE_VALUES = 1 << 17
MOST_SCHEDULED = 1000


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


@dataclass(frozen=True)
class Switching:
    """A `Switch` that has yet to start, or to end."""

    command: Switch
    due: Micros
    earlier: bool | None = None
    """Once it has started: whether the element was closed before."""


@dataclass
class Journal:
    """The part of a detector's state that means the same under any model."""

    book: AnomalyBook
    time: Micros | None = None
    planned_works: list[PlannedWork] = field(default_factory=list)
    switchings: list[Switching] = field(default_factory=list)
    """The earliest first."""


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

    backfill_span: ClassVar[Micros] = 0
    """How much older than the latest frame a value may be, and still be of use to `backfill`."""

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
                self._switch_due(int(times[start]))
                if self.journal.switchings:
                    stop = min(stop, int(times.searchsorted(self.journal.switchings[0].due)))
                self._take(readings[start:stop])
                if self.journal.time is not None and self.journal.time // DAY > day:
                    self.book.remind(self.journal.time)
                events += self.book.take_events()
                if self._watcher:
                    self._watcher(readings[start:stop])
                start = stop
        return events

    def backfill(self, readings: Readings) -> list[Event]:
        """Take values that came after their frames had passed, in the sensors' own units and NaN where not new.

        Frames after the latest one, or more than `backfill_span` before it, are ignored. Events bear the latest time.
        """
        now = self.journal.time
        if now is None or self._health is None or not self.backfill_span:
            return []
        readings = self._outside_work(readings[(now - self.backfill_span <= readings.times) & (readings.times <= now)])
        if len(readings):
            readings = readings.scaled(self._scales)
            readings = self._health.screen_late(readings, self._resting(readings), self._patience, now)
            with _one_thread(self.site.domain):
                self._backfill(readings)
        return self.book.take_events()

    def obey(self, command: Command) -> list[Event]:
        """Carry out an operator's command. Its events bear the time of the latest frame."""
        time = self.journal.time
        match command:
            case PlannedWork():
                self._plan(command)
            case Resume():
                self._resume()
            case Switch():
                with _one_thread(self.site.domain):
                    self._schedule(command)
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

        Planned work carries over, and so do switchings that have yet to start or end. Its open anomalies are cleared
        as `model_replaced`, because their evidence means nothing to this model, which raises again those that it finds.
        """
        self.journal = journal = unpack(snapshot, Snapshot).journal
        for anomaly in self.book.listed():
            self.book.clear(journal.time or anomaly.announced, anomaly.subject, "model_replaced")
        inherited, journal.switchings = journal.switchings, []
        for switching in inherited:
            with suppress(InputError), _one_thread(self.site.domain):  # this model may lack the element
                self._schedule(switching.command)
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

    def _backfill(self, readings: Readings) -> None:
        """Use late values, which are in inside units. Write to `book` only with the time `journal.time`."""

    def _check_switch(self, element: str) -> None:
        """Raise an `InputError` unless the element can be switched."""
        raise InputError(f"{self.site.name} has nothing to switch; announce planned work instead")

    def _switch(self, element: str, closed: bool, time: Micros) -> bool | None:
        """Set an element's state, between the frames before `time` and the rest. Return whether it was closed before.

        None stands for the opposite of `closed`.
        """
        raise NotImplementedError

    def _rebuild(self) -> None:
        """Work out again what follows from a `memory` that was just restored."""

    def _resting(self, readings: Readings) -> Mask | None:
        """Mark the values that may rightly repeat for any time, such as the level of a full tank."""
        return None

    def _take(self, readings: Readings) -> None:
        self.journal.time = now = int(readings.times[-1])
        if works := self.journal.planned_works:
            readings = self._outside_work(readings)
            self.journal.planned_works = [work for work in works if work.until > now - self.backfill_span]
        if not len(readings):
            return
        readings = readings.scaled(self._scales)
        self._health = self._health or SensorHealth.starting(len(self._names), readings.times[0], self.backfill_span)
        self._observe(self._health.screen(readings, self._resting(readings), self._patience, self._names, self.book))

    def _outside_work(self, readings: Readings) -> Readings:
        for work in self.journal.planned_works:
            readings = readings[(readings.times < work.start) | (readings.times >= work.until)]
        return readings

    def _plan(self, work: PlannedWork) -> None:
        # Announcing the same start again moves the end. Starts are compared to the second, as people type them.
        others = [other for other in self.journal.planned_works if other.start // SECOND != work.start // SECOND]
        is_new = len(others) == len(self.journal.planned_works)
        if is_new and self.journal.time is not None and work.until <= self.journal.time:
            raise InputError("the planned work ends before the latest reading")
        if len(others) >= MOST_SCHEDULED:
            raise InputError(f"{MOST_SCHEDULED} planned works are already waiting")
        self.journal.planned_works = [*others, work]

    def _resume(self) -> None:
        works, after = self.journal.planned_works, (self.journal.time or 0) + 1
        if all(work.until <= after for work in works):
            raise InputError(f"no planned work is under way or announced on {self.site.name}")
        self.journal.planned_works = [replace(w, until=min(w.until, after)) for w in works if w.start < after]

    def _schedule(self, command: Switch) -> None:
        self._check_switch(command.element)
        now = self.journal.time or 0
        if command.until is not None and command.until <= now:
            raise InputError("the switching ends before the latest reading")
        if len(self.journal.switchings) >= MOST_SCHEDULED:
            raise InputError(f"{MOST_SCHEDULED} switchings are already waiting")
        insort(self.journal.switchings, Switching(command, max(command.start or 0, now)), key=attrgetter("due"))
        if self.journal.time is not None:
            self._switch_due(now)

    def _switch_due(self, time: Micros) -> None:
        journal = self.journal
        while journal.switchings and journal.switchings[0].due <= time:
            switching = journal.switchings.pop(0)
            command = switching.command
            if switching.earlier is not None:
                self._switch(command.element, switching.earlier, switching.due)
                continue
            # This overrules a switching of the element that is under way, but returns to the state from before both.
            under_way = [
                s for s in journal.switchings if s.earlier is not None and s.command.element == command.element
            ]
            journal.switchings = [other for other in journal.switchings if other not in under_way]
            earlier = self._switch(command.element, command.closed, switching.due or time)
            if under_way:
                earlier = under_way[0].earlier
            if command.until is not None:
                ending = Switching(command, command.until, not command.closed if earlier is None else bool(earlier))
                insort(journal.switchings, ending, key=attrgetter("due"))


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
