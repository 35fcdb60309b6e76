"""Why else a district's inflow may have stepped up."""

from typing import Any

import numpy as np

from monitor.districts.memory import Memory
from monitor.districts.metering import Metering
from monitor.districts.robust import median

# Another cause is believed if it gives the step to within this factor.
CLOSE_ENOUGH = 1.5
DAYS_COMPARED = 4


def other_cause(memory: Memory, metering: Metering, district: int, first: int, flow: float) -> dict[str, Any]:
    """Return the evidence on a step of `flow` m³/h from the hour `first`. It has a `cause` if the step is no leak."""
    notes: dict[str, Any] = {}
    if columns := metering.loggers.get(district):
        change, share = _pressure_change(memory, columns, first)
        notes["pressure_change_m"] = change
        # A burst lowers the pressure. A higher one drives more water through the leaks that were there.
        if share * memory.trend.night_flow[district] > flow / CLOSE_ENOUGH:
            return notes | {"cause": "setting_change"}
    # An opened boundary valve, or a drifting meter between the two, moves inflow from one district to the other.
    for neighbour in metering.districts_of(metering.meters_of(district)):
        fall = -memory.forecast.step_since(neighbour, first, memory.next_hour)
        if flow / CLOSE_ENOUGH < fall < flow * CLOSE_ENOUGH:
            return notes | {"cause": "opening", "other_district": metering.names[neighbour]}
    return notes


def _pressure_change(memory: Memory, columns: list[int], first: int) -> tuple[float, float]:
    """In m and as a share: the step's first day against the same hours of the days before it."""
    hours = np.arange(first, min(first + 24, memory.next_hour)) - 24 * np.arange(DAYS_COMPARED + 1)[:, None]
    pressures = memory.hours.of(hours, columns)  # (days back, hours, loggers)
    before = median(pressures[1:]).ravel()
    changes = pressures[0].ravel() - before
    return float(median(changes)), float(median(changes / np.where(before > 0, before, np.nan)))
