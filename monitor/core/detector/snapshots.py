"""Saving a detector's state, and going on from it: after a restart, under a new model, or after wrong time stamps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from monitor.core.clock import Micros
from monitor.core.detector.base import Memory
from monitor.core.detector.journal import Journal
from monitor.core.detector.operators import CommandHandling
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.core.runtime.packing import pack, unpack
from monitor.core.screening.health import SensorHealth
from monitor.core.screening.unit_screen import UnitFaults


@dataclass(frozen=True)
class Snapshot:
    journal: Journal
    health: SensorHealth | None
    memory: bytes
    units: UnitFaults = field(default_factory=UnitFaults)
    memory_format: int = 1


class Snapshotting(CommandHandling[Memory]):
    def snapshot(self) -> bytes:
        screens = self._screens
        return pack(Snapshot(self.journal, screens.health, pack(self.memory), screens.unit_faults, self.memory_format))

    def restore(self, snapshot: bytes) -> None:
        """Go on from a snapshot that a detector of the same model took, in this release or an earlier one."""
        self._load(unpack(snapshot, Snapshot))

    def succeed(self, snapshot: bytes, sensors: Sequence[str] | None = None) -> list[Event]:
        """Take over from a detector of another model, whose `sensors` must be given if they were others.

        Open anomalies, planned work and switchings that have yet to start or end carry over. The events clear the
        anomalies that this model can't go on with.
        """
        self._take_over(unpack(snapshot, Snapshot), sensors or self.site.names())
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

    def _load(self, stored: Snapshot) -> None:
        if stored.memory_format > self.memory_format:
            raise InputError("the detector's state was stored by a later release of Mainsight")
        if stored.memory_format < self.memory_format:
            self._take_over(stored, self.site.names())  # its events go out with the next ones
            return
        self.memory = unpack(stored.memory, type(self.memory))
        self.journal, self._screens.health, self._screens.unit_faults = stored.journal, stored.health, stored.units
        self.book.source = self.site.source
        with self._one_blas_thread():
            self._rebuild()

    def _take_over(self, stored: Snapshot, sensors: Sequence[str]) -> None:
        """Keep all of a snapshot but the domain's memory. `sensors` are those that it was taken with."""
        self.journal = journal = stored.journal
        self.book.source = self.site.source
        screens = self._screens
        screens.health, screens.unit_faults = stored.health, stored.units
        screened = screens.subjects()
        screens.remap(sensors)
        with self._one_blas_thread():
            kept = {*self._adopt([a for a in self.book.listed() if a.subject not in screened]), *screens.subjects()}
        for anomaly in self.book.listed():
            if anomaly.subject not in kept:
                self.book.clear(journal.time or anomaly.announced, anomaly.subject, "model_replaced")
        inherited, journal.switchings = journal.switchings, []
        self._schedule_again(switching.command for switching in inherited)
