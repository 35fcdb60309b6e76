"""Junctions that have lost their pressure. The twin can't use such readings, and they must not pass in silence."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Ints
from monitor.core.clock import MINUTE, Micros
from monitor.core.commands import PlannedWork
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind
from monitor.water.reporting.works import excused_by
from monitor.water.twin.instruments import Instruments

# A pipe is dry below the first pressure in m, which allows for a sensor's zero, and until it is above the second.
DRY_M = 1.0
FILLED_M = 2.0
# One low value may be a spike or a surge.
TOLD_AFTER = 15 * MINUTE
# A sensor that is dry in more than this share of a history is so by design, as at the outlet of an idle pump.
USUAL_SHARE = 0.02


def often_dry(history: Readings) -> list[int]:
    """List the columns of the sensors that are not to be watched."""
    read = np.count_nonzero(~np.isnan(history.values), axis=0)
    return np.flatnonzero(np.count_nonzero(history.values < DRY_M, axis=0) > USUAL_SHARE * read).tolist()


@dataclass
class DrySpells:
    """Each by a sensor's column."""

    heard: dict[int, Micros] = field(default_factory=dict)
    """The time of its newest value."""
    since: dict[int, Micros] = field(default_factory=dict)
    subjects: dict[int, str] = field(default_factory=dict)
    """Kept until the pressure is back, so that one which an operator has cleared is not raised again."""


class DrySensors:
    def __init__(self, instruments: Instruments, unwatched: list[int]) -> None:
        self._instruments, pressures = instruments, instruments.site.columns(SensorKind.PRESSURE)
        self._columns: Ints = np.setdiff1d(
            pressures[instruments.elements[pressures] < instruments.network.junctions], unwatched
        )

    def follow(
        self, spells: DrySpells, readings: Readings, book: AnomalyBook, works: Sequence[PlannedWork], now: Micros = 0
    ) -> None:
        """Values that come late are told of at `now`."""
        values = readings.values[:, self._columns]
        heard = np.array([spells.heard.get(column, 0) for column in self._columns.tolist()], np.int64)
        new = ~np.isnan(values) & (readings.times[:, None] > heard)
        newest = np.maximum(heard, (new * readings.times[:, None]).max(axis=0))
        spells.heard = dict(zip(self._columns.tolist(), newest.tolist(), strict=True))
        low = (values < DRY_M).any(axis=0) | np.isin(self._columns, list(spells.since))
        for row, place in np.argwhere(new & low).tolist():
            column, time, value = int(self._columns[place]), int(readings.times[row]), values[row, place]
            if value < DRY_M:
                since = spells.since.setdefault(column, time)
                due = time - since >= TOLD_AFTER and column not in spells.subjects
                if due and not self._planned(column, since, works, time):
                    spells.subjects[column] = book.open(max(time, now), self._finding(column, since))
            elif value > FILLED_M:
                spells.since.pop(column, None)
                if (subject := spells.subjects.pop(column, "")) in book.anomalies:
                    book.clear(max(time, now), subject, "ended")

    def _planned(self, column: int, since: Micros, works: Sequence[PlannedWork], time: Micros) -> bool:
        network, node = self._instruments.network, self._instruments.elements[column]
        pipe = network.link_ids[int(((network.starts == node) | (network.ends == node)).argmax())]
        return any(excused_by(work, since, {pipe: 1.0}, self._instruments, time) for work in works)

    def _finding(self, column: int, since: Micros) -> Finding:
        sensor = Candidate(self._instruments.site.sensors[column].name, 1.0)
        return Finding(Kind.DISTURBANCE, since, True, (sensor,), {"chance": 1.0}, {"cause": "no_pressure"})
