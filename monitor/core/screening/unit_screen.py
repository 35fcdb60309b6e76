"""Values that are plainly in another unit than their sensor's, which raise a `unit` fault and are not used.

Only pressures and angles are judged. A flow can rightly change by the factor between two of its units.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Mask
from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.core.screening.angle_units import angle_groups
from monitor.core.screening.pressure_units import PressureUnits
from monitor.core.screening.sizes import LEAST_SENSORS, LEAST_SHARE, UnitChanges
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site

FIRST_FRAMES_CHECKED = 24


@dataclass
class UnitFault:
    factor: float
    """How many times too large the values are."""
    subject: str


@dataclass
class UnitFaults:
    """All that the screen remembers."""

    levels: list[float] = field(default_factory=list)
    """Each pressure's last possible value, in m; NaN before the first."""
    faults: dict[int, UnitFault] = field(default_factory=dict)
    """By the sensor's column."""

    def factors(self) -> dict[int, float]:
        return {sensor: fault.factor for sensor, fault in self.faults.items()}

    def forget(self, subject: str) -> bool:
        """Drop a fault, and return whether it was one of these."""
        ours = [sensor for sensor, fault in self.faults.items() if fault.subject == subject]
        for sensor in ours:
            del self.faults[sensor]
        return bool(ours)


class UnitScreen:
    def __init__(self, site: Site) -> None:
        self._site, sizes = site, np.array(site.usual_sizes or [0.0] * len(site.sensors))
        self._pressures, self._angles = PressureUnits(site, sizes), angle_groups(site, sizes)

    def screen(self, readings: Readings, state: UnitFaults, book: AnomalyBook, now: Micros = 0) -> Mask | None:
        """Take frames in inside units, and mark the values in a wrong one. Events are no earlier than `now`."""
        # Judging frame by frame is slow, and a quick look at the whole batch nearly always shows that it isn't needed.
        judge_pressures = self._pressures.need_judging(readings.values, state.levels, state.factors())
        angles = [group for group in self._angles if group.need_judging(readings.values, state.faults)]
        if not (judge_pressures or angles):
            return None
        wrong = np.zeros(readings.values.shape, dtype=bool)
        for frame, (time, values) in enumerate(zip(readings.times.tolist(), readings.values, strict=True)):
            changes = self._pressures.judge(values, state.levels, state.factors()) if judge_pressures else {}
            for group in angles:
                changes |= group.judge(values, state.faults)
            self._announce(changes, time, max(time, now), state, book)
            wrong[frame, list(state.faults)] = True
        return wrong

    def _announce(
        self, changes: UnitChanges, onset: Micros, time: Micros, state: UnitFaults, book: AnomalyBook
    ) -> None:
        for sensor, change in changes.items():
            if (fault := state.faults.pop(sensor, None)) and fault.subject in book.anomalies:
                book.clear(time, fault.subject, "recovery")
            if change:
                name, declared = self._site.sensors[sensor].name, self._site.sensors[sensor].unit
                evidence = {"fault": "unit", "expected_unit": declared, "likely_unit": change[0]}
                finding = Finding(Kind.SENSOR_FAULT, onset, True, (Candidate(name, 1.0),), evidence=evidence)
                state.faults[sensor] = UnitFault(change[1], book.open(time, finding))


def check_units(readings: Readings, site: Site, table: str) -> None:
    """Refuse a table whose first frames, in the sensors' own units, would give most of a kind a `unit` fault."""
    state, book = UnitFaults(), AnomalyBook(site.source)
    UnitScreen(site).screen(readings[:FIRST_FRAMES_CHECKED].scaled(site.scales()), state, book)
    for kind, count in Counter(site.sensors[column].kind for column in state.faults).items():
        if count >= max(LEAST_SENSORS, LEAST_SHARE * len(site.columns(kind))):
            unit = book.listed()[0].finding.evidence["likely_unit"]
            raise InputError(
                f"{table}: the {kind}s are not of their usual size, but usual in {unit}. Give the unit in "
                f"each title, as in 'P1 [{unit}]', or in the sensor table for a new fit"
            )
