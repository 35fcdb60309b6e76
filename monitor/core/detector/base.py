"""The detector protocol: readings and commands in, events out, with no I/O and no clock.

A domain supplies the physics in `_observe`. Units, faulty sensors that show without physics, operators' commands,
reminders and snapshots are the same for all domains, and are here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from monitor.core.arrays import Mask
from monitor.core.clock import DAY, Micros
from monitor.core.commands import (
    AboutAnomaly,
    Acknowledge,
    Command,
    CrewReport,
    FieldNews,
    Found,
    Legitimate,
    NothingFound,
    PlannedWork,
    Repaired,
    Resume,
    Setting,
    Swapped,
    Switch,
)
from monitor.core.detector.journal import Journal
from monitor.core.errors import InputError
from monitor.core.reporting.anomalies import Anomaly, AnomalyBook, subject_meant
from monitor.core.reporting.call_outs import score
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.reporting.events import Event, Kind
from monitor.core.runtime.packing import pack, unpack
from monitor.core.screening.health import Patience, SensorHealth
from monitor.core.screening.unit_screen import UnitFaults, UnitScreen
from monitor.core.telemetry.readings import Readings, column_moves
from monitor.core.telemetry.sensors import Site

Memory = TypeVar("Memory")

# Batches are worked through in pieces of this many values, which bounds memory and stays in the CPU's cache.
PIECE_VALUES = 1 << 17
# Every event of an anomaly carries its call-outs, and must fit in a message.
MOST_CALL_OUTS = 50


@dataclass(frozen=True)
class Status:
    """What gauges show."""

    time: Micros | None
    """Of the latest frame."""
    anomalies: list[Anomaly]
    statistics: dict[str, float]
    """A few test statistics, under names that are fixed for each domain."""
    paused: bool
    """Whether planned work on the whole network is under way."""
    works: Sequence[PlannedWork] = ()
    """Under way or announced."""
    districts: Sequence[DistrictFigures] = ()

    def faulty_sensors(self) -> set[str]:
        faults = (anomaly.finding for anomaly in self.anomalies if anomaly.finding.kind == Kind.SENSOR_FAULT)
        return {candidate.element for fault in faults for candidate in fault.candidates[:1]}


@dataclass(frozen=True)
class Snapshot:
    journal: Journal
    health: SensorHealth | None
    memory: bytes
    units: UnitFaults = field(default_factory=UnitFaults)
    memory_format: int = 1


class Detector(ABC, Generic[Memory]):
    """Events depend on the frames and commands alone: not on how they are batched, nor on a snapshot and restore.

    All that a subclass must remember lives in `memory`, a dataclass of plain values and arrays. Anything else
    on the instance must follow from the model and `memory`, bit for bit. BLAS rounds differently for different
    shapes, so learn in blocks that event time fixes.
    """

    backfill_span: ClassVar[Micros] = 0
    """How much older than the latest frame a value may be, and still be of use to `backfill`."""
    memory_format: ClassVar[int] = 1
    """Raise it when `memory` changes its layout. An older snapshot then keeps its anomalies, by way of `_adopt`."""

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

    @property
    def local_works(self) -> Sequence[PlannedWork]:
        """Planned work on some elements: announced, under way, or ended in the last 60 days."""
        return self.journal.local_works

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
                if self._watcher:
                    self._watcher(readings[start:stop])
                self._take(readings[start:stop])
                if self.journal.time is not None and self.journal.time // DAY > day:
                    self.book.remind(self.journal.time)
                events += self.book.take_events()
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

    def expect_delay(self, delay: Micros) -> None:
        """The next frames came this late, so the sensors that they lack may yet send their own backlogs."""
        if self._health and self.journal.time is not None:
            self._health.expect_delay(delay, self.journal.time)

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
        time = self.journal.time or 0
        if isinstance(command, AboutAnomaly):
            findings = {anomaly.subject: anomaly.finding for anomaly in self.book.listed()}
            command = replace(command, subject=subject_meant(command.subject, findings, self.site.name))
        with _one_thread(self.site.domain):
            match command:
                case PlannedWork():
                    if command.elements:
                        self._check_elements(command.elements)
                    self.journal.plan(command)
                case Resume():
                    self.journal.resume()
                case Switch():
                    self._schedule(command)
                case Setting():
                    self._hear(command)
                case Swapped():
                    self._swap(command, time)
                case Acknowledge(subject):
                    self.book.acknowledge(time, subject)
                case Repaired(subject):
                    self._close(subject, time, "operator")
                case _:
                    self._take_report(command, time)
        return self.book.take_events()

    def status(self) -> Status:
        time = self.journal.time
        paused = time is not None and any(work.start <= time < work.until for work in self.journal.planned_works)
        works = self.journal.works_ahead()
        return Status(time, self.book.listed(), self._statistics(), paused, works, self._districts())

    def watch(self, watcher: Callable[[Readings], None]) -> None:
        """Show the watcher all readings, late ones too, just before they are taken."""
        self._watcher = watcher

    def snapshot(self) -> bytes:
        return pack(Snapshot(self.journal, self._health, pack(self.memory), self._unit_faults, self.memory_format))

    def restore(self, snapshot: bytes) -> None:
        """Go on from a snapshot that a detector of the same model took, in this release or an earlier one."""
        self._load(unpack(snapshot, Snapshot))

    def succeed(self, snapshot: bytes, sensors: Sequence[str] | None = None) -> list[Event]:
        """Take over from a detector of another model, whose `sensors` must be given if they were others.

        Open anomalies, planned work and switchings that have yet to start or end carry over. The events clear the
        anomalies that this model can't go on with.
        """
        self._take_over(unpack(snapshot, Snapshot), sensors or self._names)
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

    def _hear(self, news: FieldNews) -> None:
        """Use what was learned in the field, or raise an `InputError` before changing anything.

        The subject is open and the sensor exists. Write to `book` only with the time `journal.time`. Afterwards a
        `Legitimate` anomaly and the faults of a `Swapped` sensor go to `_forget` and are cleared, if still open.
        """
        if isinstance(news, Setting):
            raise InputError(f"{self.site.name} has nothing to set; announce planned work instead")

    def _check_elements(self, names: Sequence[str]) -> None:
        """Raise an `InputError` unless a crew or planned work can name all of these."""

    def _adopt(self, anomalies: Sequence[Anomaly]) -> Collection[str]:
        """Go on with open anomalies that another model raised, and return the subjects of those that this one can.

        `memory` is as fitted, and `journal` is the earlier detector's. The others are cleared as `model_replaced`.
        """
        return ()

    def _districts(self) -> Sequence[DistrictFigures]:
        return ()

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
        self.journal.time = int(readings.times[-1])
        readings = self.journal.outside_work(readings)
        self.journal.forget_works(self.backfill_span)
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
        if stored.memory_format > self.memory_format:
            raise InputError("the detector's state was stored by a later release of Mainsight")
        if stored.memory_format < self.memory_format:
            self._take_over(stored, self._names)  # its events go out with the next ones
            return
        self.memory = unpack(stored.memory, type(self.memory))
        self.journal, self._health, self._unit_faults = stored.journal, stored.health, stored.units
        self.book.source = self.site.source
        with _one_thread(self.site.domain):
            self._rebuild()

    def _take_over(self, stored: Snapshot, sensors: Sequence[str]) -> None:
        """Keep all of a snapshot but the domain's memory. `sensors` are those that it was taken with."""
        self.journal = journal = stored.journal
        self.book.source = self.site.source
        moves = column_moves(sensors, self._names)
        screened = {fault.subject for fault in stored.units.faults.values()}
        if stored.health:
            screened |= stored.health.open_subjects()
            self._health = stored.health.remapped(moves, len(self._names), self.backfill_span)
        self._unit_faults = UnitFaults(faults={moves[c]: f for c, f in stored.units.faults.items() if c in moves})
        with _one_thread(self.site.domain):
            kept = {*self._adopt([a for a in self.book.listed() if a.subject not in screened]), *self._screened()}
        for anomaly in self.book.listed():
            if anomaly.subject not in kept:
                self.book.clear(journal.time or anomaly.announced, anomaly.subject, "model_replaced")
        inherited, journal.switchings = journal.switchings, []
        self._schedule_again(switching.command for switching in inherited)

    def _screened(self) -> set[str]:
        """The subjects of the sensor faults that this class raised, and the domain doesn't know."""
        units = {fault.subject for fault in self._unit_faults.faults.values()}
        return units | self._health.open_subjects() if self._health else units

    def _take_report(self, report: CrewReport, time: Micros) -> None:
        anomaly = self.book.anomalies[report.subject]
        if isinstance(report, NothingFound | Found) and anomaly.finding.kind != Kind.SENSOR_FAULT:
            self._check_elements(report.elements if isinstance(report, NothingFound) else [report.element])
        earlier, announcements = anomaly.outcomes, anomaly.announcements
        if len(earlier) >= MOST_CALL_OUTS:
            raise InputError(f"{report.subject} has {MOST_CALL_OUTS} reports already")
        anomaly.outcomes += (score(report, anomaly.finding),)
        try:
            if report.subject not in self._screened():
                self._hear(report)
        except InputError:
            anomaly.outcomes = earlier
            raise
        if isinstance(report, Legitimate) and report.subject in self.book.anomalies:
            self._close(report.subject, time, "legitimate_use")
        elif anomaly.announcements == announcements:
            self.book.update(time, report.subject, anomaly.finding)

    def _swap(self, swap: Swapped, time: Micros) -> None:
        if swap.sensor not in self._names:
            raise InputError(f"{self.site.name} has no sensor {swap.sensor!r}")
        self._hear(swap)
        for anomaly in self.book.listed():
            named = [candidate.element for candidate in anomaly.finding.candidates[:1]]
            if anomaly.finding.kind == Kind.SENSOR_FAULT and named == [swap.sensor]:
                self._close(anomaly.subject, time, "operator")

    def _close(self, subject: str, time: Micros, reason: str) -> None:
        self._drop(subject)
        self.book.clear(time, subject, reason)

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
