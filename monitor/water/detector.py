"""The water detector."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, Micros
from monitor.core.commands import FieldNews, Setting
from monitor.core.detector import Detector
from monitor.core.reporting.anomalies import Anomaly
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.reporting.events import Kind
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind
from monitor.districts.accounts import figures
from monitor.districts.hours import HourlyMeans
from monitor.water import operations
from monitor.water.calibration.fitting import Calibration
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimate, Estimator
from monitor.water.estimation.field import ended
from monitor.water.estimation.late_values import merged
from monitor.water.estimation.residuals import KEPT_SPAN
from monitor.water.fitted import Fitted, fit_history, restarted
from monitor.water.reporting.announcer import Announced, Announcer
from monitor.water.reporting.dry_sensors import DrySensors, DrySpells
from monitor.water.reporting.findings import Ranking
from monitor.water.twin.comparison import NEAR_BRIM
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.nominal import nominal_run
from monitor.water.twin.slots import SHORTEST_SLOT, Slots, Slotter, to_slots
from monitor.water.zones import metered_zones

# Without a history the twin is fitted to the first readings after each of these times, unless something is open.
LEARNING_SPANS = (DAY, 4 * DAY, 14 * DAY)
LEAST_SLOTS_TO_LEARN = 12
# Readings that begin up to this long before the history ends go on from it.
LONGEST_OVERLAP = DAY
# A flow below this share of the network's demand is no flow, which may last.
NO_FLOW_SHARE = 1e-3


@dataclass
class Memory:
    slotter: Slotter
    estimate: Estimate | None
    announced: Announced = field(default_factory=Announced)
    dry: DrySpells = field(default_factory=DrySpells)
    hours: HourlyMeans | None = None
    """For the figures of the metered zones, if there are any."""
    calibration: Calibration | None = None
    """This and the rest are only for a model without a history, which learns from the first readings."""
    first_slots: Slots | None = None
    began: Micros | None = None
    fits: int = 0
    inherited: list[str] = field(default_factory=list)
    """The anomalies of an earlier model, which wait for the first fit."""


class WaterDetector(Detector[Memory]):
    backfill_span: ClassVar[Micros] = KEPT_SPAN
    memory_format: ClassVar[int] = 2

    def __init__(
        self, instruments: Instruments, patience: Patience, steady: Mask, fitted: Fitted | None, ranking: Ranking | None
    ) -> None:
        """`steady` marks the sensors that the model expects never to move."""
        sensors = len(instruments.site.sensors)
        if fitted is None:
            memory = Memory(Slotter.starting(SHORTEST_SLOT, sensors), None, first_slots=Slots.empty(sensors))
        else:
            memory = Memory(Slotter.starting(fitted.calibration.slot, sensors), deepcopy(fitted.estimate))
        super().__init__(instruments.site, patience, memory)
        self._instruments, self._fitted, self._ranking = instruments, fitted, ranking
        self._usual_range = _usual_range(instruments, steady)
        self._announcer: Announcer | None = None
        self._zones = metered_zones(instruments.network, instruments.site)
        self._dry = DrySensors(instruments, fitted.often_dry if fitted else [])
        self._rebuild()

    def _rebuild(self) -> None:
        memory, self._announcer = self.memory, None
        if calibration := memory.calibration if self._fitted is None else self._fitted.calibration:
            estimator = Estimator(self._instruments, calibration, memory.estimate)
            self._announcer = Announcer(estimator, memory.announced, self._ranking)

    def _observe(self, readings: Readings) -> None:
        memory = self.memory
        self._keep_hours(readings)
        self._dry.follow(memory.dry, readings, self.book, self.local_works)
        while memory.first_slots is not None and len(readings):
            memory.began = int(readings.times[0]) if memory.began is None else memory.began
            due = int(readings.times.searchsorted(memory.began + LEARNING_SPANS[memory.fits]))
            memory.first_slots += self._follow(readings[: due + 1])
            if due < len(readings):
                self._learn(memory.first_slots, int(readings.times[due]))
            readings = readings[due + 1 :]
        if len(readings):
            self._follow(readings)

    def _follow(self, readings: Readings) -> Slots:
        slots = self.memory.slotter.add(readings, self._instruments.steadiness)
        if len(unseen := self._unseen(slots)) and self._announcer is not None:
            for time in self._announcer.estimator.feed(unseen):
                self._announcer.announce(self.book, time, self.local_works)
        return slots

    def _unseen(self, slots: Slots) -> Slots:
        """Readings may begin before the history's end. Skip a short overlap, and start again for a long one."""
        if self._announcer is None or not len(slots) or (seen := self._announcer.estimator.seen_until) is None:
            return slots
        if seen - slots.times[0] <= LONGEST_OVERLAP or self.memory.announced.told or self._fitted is None:
            return slots[slots.times > seen]
        estimator = restarted(self._instruments, self._fitted, int(slots.times[0]))
        self.memory.estimate = estimator.estimate
        self._announcer = Announcer(estimator, self.memory.announced, self._ranking)
        return slots

    def _learn(self, slots: Slots, now: Micros) -> None:
        """Fit the twin to the first readings."""
        memory, instruments = self.memory, self._instruments
        if memory.estimate is None and len(slots) < LEAST_SLOTS_TO_LEARN:
            memory.began = now
            return
        if not memory.announced.told:
            fitted = fit_history(instruments, Readings(slots.times, slots.values), nominal_run(instruments))
            memory.calibration, memory.estimate = fitted.calibration, fitted.estimate
            memory.slotter = Slotter.starting(fitted.calibration.slot, slots.values.shape[1])
            self._rebuild()
            waiting = [self.book.anomalies[subject] for subject in memory.inherited if subject in self.book.anomalies]
            for subject in sorted({anomaly.subject for anomaly in waiting} - {*self._adopted(waiting, now)}):
                self.book.clear(now, subject, "model_replaced")
            memory.inherited = []
        memory.fits += 1
        if memory.fits == len(LEARNING_SPANS):
            memory.first_slots = None

    def _backfill(self, readings: Readings) -> None:
        memory, length = self.memory, self.memory.slotter.length
        self._keep_hours(readings)
        self._dry.follow(memory.dry, readings, self.book, self.local_works, self.journal.time or 0)
        if (current := readings.times > memory.slotter.closed_until).any():
            memory.slotter.add_late(readings[current])
        late = to_slots(readings[~current], length, self._instruments.steadiness, whole=True)
        if memory.first_slots is not None:
            memory.first_slots = merged(memory.first_slots, late, length)
        if self._announcer is not None and self._announcer.estimator.backfill(late):
            self._announcer.announce(self.book, self.journal.time or 0, self.local_works)

    def _keep_hours(self, readings: Readings) -> None:
        if self._zones.districts:
            self.memory.hours = self.memory.hours or HourlyMeans.starting(len(self.site.sensors))
            self.memory.hours.take(readings, self.site.timezone)

    def _districts(self) -> Sequence[DistrictFigures]:
        return figures(self._zones, self.memory.hours) if self.memory.hours else ()

    def _hear(self, news: FieldNews) -> None:
        if self._announcer is not None:
            operations.hear(self._announcer, news, self.journal.time or 0)
            self._announcer.restate(self.book, self.journal.time or 0)
        elif isinstance(news, Setting):
            operations.device_number(self._instruments, news.element)

    def _check_elements(self, names: Sequence[str]) -> None:
        operations.check_elements(self._instruments, names)

    def _check_switch(self, element: str) -> None:
        operations.check_switch(self._instruments, element)

    def _switch(self, element: str, closed: bool, time: Micros) -> bool | None:
        link = self._instruments.network.link_ids.index(element)
        return None if self._announcer is None else operations.switch(self._announcer, link, closed, time)

    def _adopt(self, anomalies: Sequence[Anomaly]) -> Collection[str]:
        return self._adopted(anomalies, self.journal.time or 0)

    def _adopted(self, anomalies: Sequence[Anomaly], time: Micros) -> Collection[str]:
        if self._announcer is not None:
            return operations.adopt(self._announcer, anomalies, time)
        self.memory.inherited = [anomaly.subject for anomaly in anomalies]
        return self.memory.inherited

    def _forget(self, subject: str) -> None:
        if self._announcer is not None:
            if behind := self._announcer.behind(subject):
                ended(self._announcer.estimator, behind[1])
            self._announcer.drop(subject)

    def _statistics(self) -> dict[str, float]:
        estimate, untold = self.memory.estimate, self._announcer.untold() if self._announcer else []
        running = (
            fault
            for fault in untold
            if fault.trace.course.end is None and not fault.excused and fault.cause != Cause.DEMAND
        )
        flows = (
            anomaly.finding.measures["flow_m3h"] for anomaly in self.book.listed() if anomaly.finding.kind == Kind.LEAK
        )
        return {
            "misfit": min(estimate.misfit, 1e9) if estimate else 0.0,
            "change_log_odds": max((fault.explanations[fault.cause].log_odds for fault in running), default=0.0),
            "leak_flow_m3h": sum(flows),
        }

    def _resting(self, readings: Readings) -> Mask:
        lowest, highest, no_flow = self._usual_range
        values = readings.values
        return np.asarray((values <= lowest) | (values >= highest) | (np.abs(values) <= no_flow))


def _usual_range(instruments: Instruments, steady: Mask) -> Floats:
    """Return (3, sensors): a value may rightly repeat below the first, above the second, or this close to zero."""
    site = instruments.site
    limits = np.repeat([[-np.inf], [np.inf], [0.0]], len(site.sensors), axis=1)
    limits[2, site.columns(SensorKind.FLOW)] = NO_FLOW_SHARE * instruments.usual_demand
    for sensor in site.columns(SensorKind.PRESSURE, SensorKind.LEVEL):
        if (store := instruments.elements[sensor] - instruments.network.junctions) >= 0:
            limits[:2, sensor] = instruments.lowest[store] + NEAR_BRIM, instruments.highest[store] - NEAR_BRIM
        else:
            limits[0, sensor] = 0.0  # a pipe that has run dry
    limits[0, steady] = limits[0, site.columns(SensorKind.DEMAND)] = np.inf
    return limits
