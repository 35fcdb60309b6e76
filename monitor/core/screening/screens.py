"""All the checks that readings pass before a domain's model sees them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from monitor.core.arrays import Mask
from monitor.core.clock import Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.screening.health import Patience, SensorHealth
from monitor.core.screening.unit_screen import UnitFaults, UnitScreen
from monitor.core.telemetry.readings import Readings, column_moves
from monitor.core.telemetry.sensors import Site


class Screens:
    """Converts frames to inside units, blanks the values that can't be used, and raises their sensors' faults.

    `health` and `unit_faults` are all of its state. `resting` marks the values that may rightly repeat.
    """

    def __init__(self, site: Site, patience: Patience, longest_delay: Micros) -> None:
        self._names, self._scales, self._units = site.names(), site.scales(), UnitScreen(site)
        self._patience, self._longest_delay = patience, longest_delay
        self.health: SensorHealth | None = None
        self.unit_faults = UnitFaults()

    def screen(self, readings: Readings, resting: Callable[[Readings], Mask | None], book: AnomalyBook) -> Readings:
        readings = readings.scaled(self._scales)
        wrong = self._units.screen(readings, self.unit_faults, book)
        health = self._started(int(readings.times[0]))
        return _blanked(health.screen(readings, resting(readings), self._patience, self._names, book), wrong)

    def screen_late(
        self, readings: Readings, resting: Callable[[Readings], Mask | None], book: AnomalyBook, now: Micros
    ) -> Readings:
        """The same for values that came after their frames. Events bear the time `now`."""
        readings = readings.scaled(self._scales)
        wrong = self._units.screen(readings, self.unit_faults, book, now)
        return _blanked(self._started(now).screen_late(readings, resting(readings), self._patience, now), wrong)

    def report_clocks(self, errors: Mapping[int, Micros], time: Micros, book: AnomalyBook) -> None:
        if errors or self.health:
            self._started(time).report_clocks(errors, time, self._names, book)

    def subjects(self) -> set[str]:
        """Of the open faults that were raised here, and that the domain's model knows nothing of."""
        units = {fault.subject for fault in self.unit_faults.faults.values()}
        return units | self.health.open_subjects() if self.health else units

    def forget(self, subject: str) -> bool:
        """Drop a fault that an operator has closed. Return whether it was raised here."""
        return self.unit_faults.forget(subject) or bool(self.health and self.health.forget(subject))

    def remap(self, earlier_sensors: Sequence[str]) -> None:
        """Fit the state of a model with other sensors to this one's. That of sensors which are gone is dropped."""
        moves = column_moves(earlier_sensors, self._names)
        self.health = self.health and self.health.remapped(moves, len(self._names), self._longest_delay)
        self.unit_faults = UnitFaults(faults={moves[c]: f for c, f in self.unit_faults.faults.items() if c in moves})

    def _started(self, time: Micros) -> SensorHealth:
        self.health = self.health or SensorHealth.starting(len(self._names), time, self._longest_delay)
        return self.health


def _blanked(readings: Readings, wrong: Mask | None) -> Readings:
    return readings if wrong is None else Readings(readings.times, np.where(wrong, np.nan, readings.values))
