"""Values that arrive in another unit than their sensor's."""

from math import pi

import numpy as np
import pytest

from monitor.core.clock import HOUR
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.screening.unit_screen import UnitFaults, UnitScreen
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site

FRAMES, WRONG = 200, slice(50, 120)


def screened(kind, unit, scale, values, sizes, batch=FRAMES):
    """Return the values that are not to be used, and the events."""
    sensors = tuple(Sensor(f"s{n}", kind, f"n{n}", unit, scale) for n in range(len(sizes)))
    screen, state, book = UnitScreen(Site("any", "x", "UTC", "", sensors, tuple(sizes))), UnitFaults(), AnomalyBook("x")
    parts = list(Readings(HOUR * np.arange(1, FRAMES + 1), values).batches(batch))
    masks = [screen.screen(part, state, book) for part in parts]
    masks = [np.zeros(p.values.shape, bool) if mask is None else mask for p, mask in zip(parts, masks, strict=True)]
    return np.vstack(masks), book.take_events()


def pressures():
    levels = np.array([28.0, 35, 41, 47, 55, 62])
    return levels - 2 - 2 * np.sin(np.arange(FRAMES) / 24 * 2 * pi)[:, None], levels


@pytest.mark.parametrize("batch", [1, 7, FRAMES])
@pytest.mark.parametrize("sensors", [[2], list(range(6))])
@pytest.mark.parametrize(("unit", "factor"), [("kPa", 9.807), ("bar", 0.09807), ("psi", 1.422)])
def test_pressures_in_another_unit_are_a_fault_from_the_first_to_the_last(unit, factor, sensors, batch):
    values, sizes = pressures()
    (expected := np.zeros(values.shape, bool))[WRONG, sensors] = True
    wrong, events = screened(SensorKind.PRESSURE, "m", 1.0, np.where(expected, factor * values, values), sizes, batch)
    assert (wrong == expected).all()
    assert [(e.stage, e.finding.evidence["likely_unit"]) for e in events] == (
        [("raised", unit)] * len(sensors) + [("cleared", unit)] * len(sensors)
    )


def test_a_pressure_that_a_pump_moves_stays_with_the_others_in_their_unit():
    values, sizes = pressures()
    values[np.arange(FRAMES) % 20 >= 10, 5] *= 0.72
    values[WRONG] *= 1.422
    wrong, _ = screened(SensorKind.PRESSURE, "m", 1.0, values, sizes)
    assert wrong[60:120].all()
    assert not wrong[:50].any()
    assert not wrong[131:].any()


@pytest.mark.parametrize("drop", [5, 15, 22, 23, 24])
def test_a_burst_and_its_repair_are_no_change_of_unit(drop):
    values, sizes = pressures()
    values[WRONG] -= drop
    assert screened(SensorKind.PRESSURE, "m", 1.0, values, sizes)[1] == []


@pytest.mark.parametrize("batch", [1, FRAMES])
@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize(("unit", "scale", "factor"), [("deg", pi / 180, pi / 180), ("rad", 1.0, 180 / pi)])
def test_angles_in_the_other_unit_are_a_fault_and_angles_that_turn_are_not(unit, scale, factor, wrapped, batch):
    offsets = np.linspace(-0.2, 0.2, 9)
    values = offsets + 0.5 + (0.1 if wrapped else 0.01) * np.arange(FRAMES)[:, None]
    values = (values + pi) % (2 * pi) - pi if wrapped else values
    assert screened(SensorKind.ANGLE, unit, scale, values, np.abs(offsets), batch)[1] == []
    values[WRONG] *= factor
    wrong, events = screened(SensorKind.ANGLE, unit, scale, values, np.abs(offsets), batch)
    assert np.flatnonzero(wrong.any(axis=1)).tolist() == list(range(FRAMES))[WRONG]
    assert len(events) == 2 * len(offsets)
