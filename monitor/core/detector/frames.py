"""Readings on their way through a detector: past planned work and the screens, to the domain's model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from monitor.core.clock import DAY, Micros
from monitor.core.commands import PlannedWork
from monitor.core.detector.base import Memory
from monitor.core.detector.snapshots import Snapshotting
from monitor.core.reporting.anomalies import Anomaly
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.reporting.events import Event, Kind
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site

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
    """Whether planned work on the whole network is under way."""
    works: Sequence[PlannedWork] = ()
    """Under way or announced."""
    districts: Sequence[DistrictFigures] = ()

    def faulty_sensors(self) -> set[str]:
        faults = (anomaly.finding for anomaly in self.anomalies if anomaly.finding.kind == Kind.SENSOR_FAULT)
        return {candidate.element for fault in faults for candidate in fault.candidates[:1]}


class Detector(Snapshotting[Memory]):
    """Events depend on the frames and commands alone: not on how they are batched, nor on a snapshot and restore."""

    _watcher: Callable[[Readings], None] | None = None

    def update(self, readings: Readings) -> list[Event]:
        """Take frames in the sensors' own units. Frames no later than the latest one seen are ignored."""
        events: list[Event] = []
        times, piece_frames = readings.times, PIECE_VALUES // len(self.site.sensors) + 1
        start = 0 if self.journal.time is None else int(times.searchsorted(self.journal.time, "right"))
        with self._one_blas_thread():
            while start < len(times):
                # A piece ends with the first frame of a new day, which is when reminders go out.
                day = (times[start] if self.journal.time is None else self.journal.time) // DAY
                stop = min(start + piece_frames, int(times.searchsorted((day + 1) * DAY)) + 1)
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
        if now is None or self._screens.health is None or not self.backfill_span:
            return []
        readings = readings[(now - self.backfill_span <= readings.times) & (readings.times <= now)]
        if self._watcher and len(readings):
            self._watcher(readings)
        readings = self.journal.outside_work(readings)
        if len(readings):
            usable = self._screens.screen_late(readings, self._resting, self.book, now)
            with self._one_blas_thread():
                self._backfill(usable)
        return self.book.take_events()

    def expect_delay(self, delay: Micros) -> None:
        """Note that the next frames came this late. A sensor that they lack may be as late, and is not silent yet."""
        if self._screens.health and self.journal.time is not None:
            self._screens.health.expect_delay(delay, self.journal.time)

    def report_clocks(self, errors: Mapping[int, Micros], time: Micros) -> list[Event]:
        """Raise a `clock` fault for each sensor in `errors`, which says how fast its clock is. Clear the others'."""
        self._screens.report_clocks(errors, time, self.book)
        return self.book.take_events()

    def status(self) -> Status:
        time = self.journal.time
        paused = time is not None and any(work.start <= time < work.until for work in self.journal.planned_works)
        works = self.journal.works_ahead()
        return Status(time, self.book.listed(), self._statistics(), paused, works, self._districts())

    def watch(self, watcher: Callable[[Readings], None]) -> None:
        """Show the watcher all readings, late ones too, just before they are taken."""
        self._watcher = watcher

    def _take(self, readings: Readings) -> None:
        self.journal.time = int(readings.times[-1])
        readings = self.journal.outside_work(readings)
        self.journal.forget_works(self.backfill_span)
        if len(readings):
            self._observe(self._screens.screen(readings, self._resting, self.book))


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
