"""The detector protocol: readings and commands in, events out, with no I/O and no clock.

A domain supplies the physics in `_observe`. Units, faulty sensors that show without physics, operators' commands,
reminders and snapshots are the same for all domains, and are here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from monitor.core.anomalies import Anomaly, AnomalyBook
from monitor.core.arrays import Mask
from monitor.core.clock import DAY, Micros
from monitor.core.commands import Acknowledge, Command, PlannedWork, Repaired, Resume, Switch
from monitor.core.errors import InputError
from monitor.core.events import Event
from monitor.core.health import Patience, SensorHealth
from monitor.core.journal import Journal
from monitor.core.packing import pack, unpack
from monitor.core.readings import Readings
from monitor.core.sensors import Site
from monitor.core.unit_screen import UnitFaults, UnitScreen

Memory = TypeVar("Memory")

# Batches are worked through in pieces of this many values, which bounds memory and stays in the CPU's cache.
PIECE_VALUES = 1 << 17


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
class Snapshot:
    journal: Journal
    health: SensorHealth | None
    memory: bytes
    units: UnitFaults = field(default_factory=UnitFaults)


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
        self._unit_screen, self._unit_faults = UnitScreen(site), UnitFaults()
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
                self.journal.switch_due(int(times[start]), self._switch)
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
        readings = readings[(now - self.backfill_span <= readings.times) & (readings.times <= now)]
        if self._watcher and len(readings):
            self._watcher(readings)
        readings = self.journal.outside_work(readings)
        if len(readings):
            readings = readings.scaled(self._scales)
            wrong = self._unit_screen.screen(readings, self._unit_faults, self.book, now)
            readings = self._health.screen_late(readings, self._resting(readings), self._patience, now)
            with _one_thread(self.site.domain):
                self._backfill(_without(readings, wrong))
        return self.book.take_events()

    def report_clocks(self, errors: Mapping[int, Micros], time: Micros) -> list[Event]:
        """Raise a `clock` fault for each sensor whose stamps are so far ahead, and clear those of the others."""
        if errors or self._health:
            self._started_health(time).report_clocks(errors, time, self._names, self.book)
        return self.book.take_events()

    def rewind(self, snapshot: bytes, time: Micros) -> list[Event]:
        """Go back to an earlier snapshot, because the frames since then had wrong stamps.

        What was raised since is cleared as `clock_reset`, at `time`. Announced work and switchings stay.
        """
        stored, journal = unpack(snapshot, Snapshot), self.journal
        earlier, known = stored.journal, [switching.command for switching in stored.journal.switchings]
        announced = [switching for switching in journal.switchings if switching.command not in known]
        journal.time, journal.switchings = earlier.time, earlier.switchings
        journal.planned_works += [work for work in earlier.planned_works if work not in journal.planned_works]
        self._load(replace(stored, journal=journal))
        for subject in sorted(self.book.anomalies.keys() - earlier.book.anomalies.keys()):
            self.book.clear(time, subject, "clock_reset")
        for subject in sorted(earlier.book.anomalies.keys() - self.book.anomalies.keys()):
            self._drop(subject)
        self._schedule_again(switching.command for switching in announced)
        return self.book.take_events()

    def obey(self, command: Command) -> list[Event]:
        """Carry out an operator's command. Its events bear the time of the latest frame."""
        time = self.journal.time
        match command:
            case PlannedWork():
                self.journal.plan(command)
            case Resume():
                self.journal.resume()
            case Switch():
                self._schedule(command)
            case _ if time is None or command.subject not in self.book.anomalies:
                raise InputError(f"no anomaly {command.subject!r} is open on {self.site.name}")
            case Acknowledge(subject) if time is not None:
                self.book.acknowledge(time, subject)
            case Repaired(subject) if time is not None:
                self._drop(subject)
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
        return pack(Snapshot(self.journal, self._health, pack(self.memory), self._unit_faults))

    def restore(self, snapshot: bytes) -> None:
        """Go on from a snapshot that a detector of the same model took."""
        self._load(unpack(snapshot, Snapshot))

    def succeed(self, snapshot: bytes) -> list[Event]:
        """Take over from a detector of another model.

        Planned work carries over, and so do switchings that have yet to start or end. Its open anomalies are cleared
        as `model_replaced`, because their evidence means nothing to this model, which raises again those that it finds.
        """
        self.journal = journal = unpack(snapshot, Snapshot).journal
        for anomaly in self.book.listed():
            self.book.clear(journal.time or anomaly.announced, anomaly.subject, "model_replaced")
        inherited, journal.switchings = journal.switchings, []
        self._schedule_again(switching.command for switching in inherited)
        return self.book.take_events()

    @abstractmethod
    def _observe(self, readings: Readings) -> None:
        """Test one or more new frames, and write to `book` with the time of the frame that decided.

        Values are in inside units, and NaN where missing, stuck or in a wrong unit.
        Planned work shows as a gap in time.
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
            readings = self.journal.outside_work(readings)
            self.journal.planned_works = [work for work in works if work.until > now - self.backfill_span]
        if not len(readings):
            return
        readings = readings.scaled(self._scales)
        wrong = self._unit_screen.screen(readings, self._unit_faults, self.book)
        health = self._started_health(int(readings.times[0]))
        readings = health.screen(readings, self._resting(readings), self._patience, self._names, self.book)
        self._observe(_without(readings, wrong))

    def _started_health(self, time: Micros) -> SensorHealth:
        self._health = self._health or SensorHealth.starting(len(self._names), time, self.backfill_span)
        return self._health

    def _load(self, stored: Snapshot) -> None:
        self.memory = unpack(stored.memory, type(self.memory))
        self.journal, self._health, self._unit_faults = stored.journal, stored.health, stored.units
        with _one_thread(self.site.domain):
            self._rebuild()

    def _drop(self, subject: str) -> None:
        """Take an anomaly out of whichever part raised it."""
        if not (self._unit_faults.forgive(subject) or (self._health and self._health.forgive(subject))):
            with _one_thread(self.site.domain):
                self._forget(subject)

    def _schedule(self, command: Switch) -> None:
        self._check_switch(command.element)
        self.journal.schedule(command)
        if self.journal.time is not None:
            with _one_thread(self.site.domain):
                self.journal.switch_due(self.journal.time, self._switch)

    def _schedule_again(self, commands: Iterable[Switch]) -> None:
        for command in commands:
            with suppress(InputError):  # a new model may lack the element
                self._schedule(command)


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


def _without(readings: Readings, wrong: Mask | None) -> Readings:
    return readings if wrong is None else Readings(readings.times, np.where(wrong, np.nan, readings.values))


def _one_thread(domain: str) -> AbstractContextManager[object]:
    """More threads would round differently, and be slower. Setting the limit costs a fifth of a one-frame update."""
    blas = _blas(domain)
    return blas.limit(limits=1) if any(each.num_threads != 1 for each in blas.lib_controllers) else nullcontext()


@cache
def _blas(_domain: str) -> Any:
    """Control of the BLAS libraries that a domain has loaded."""
    return ThreadpoolController().select(user_api="blas")
