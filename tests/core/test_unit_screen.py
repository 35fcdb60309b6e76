"""Values that arrive in another unit than their sensor's."""

from dataclasses import replace
from math import pi

import numpy as np
import pandas as pd
import pytest

from monitor.core.clock import HOUR
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.screening.angle_units import AngleUnits
from monitor.core.screening.sizes import usual_sizes
from monitor.core.screening.unit_screen import UnitFaults, UnitScreen
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from tests.core.clean_table import read
from tests.core.sites import pressure_site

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


@pytest.mark.parametrize("rise", [9, 11, 14, 19])
def test_a_surge_is_no_change_of_unit(rise):
    values, sizes = pressures()
    values[WRONG] += rise
    assert screened(SensorKind.PRESSURE, "m", 1.0, values, sizes)[1] == []


def test_pressures_that_are_all_alike_are_still_seen_to_change_their_unit():
    values = 40 + np.linspace(0, 0.5, 6) + np.sin(np.arange(FRAMES))[:, None]
    values[WRONG] *= 1.422
    assert screened(SensorKind.PRESSURE, "m", 1.0, values, [42.0] * 6)[0][WRONG].all()


def test_a_pressure_that_collapses_alone_is_not_in_bar_if_it_would_then_be_too_high():
    values, sizes = pressures()
    values[WRONG, 2] *= 0.13
    assert screened(SensorKind.PRESSURE, "m", 1.0, values, sizes)[1] == []


def test_a_sensor_that_returns_from_a_gap_joins_the_others_in_their_unit():
    values, sizes = pressures()
    values[40:70, 5] = np.nan
    values[70:, 5] *= 0.85
    values[WRONG] *= 1.422
    assert screened(SensorKind.PRESSURE, "m", 1.0, values, sizes)[0][70:120].all()


def test_a_pressure_that_is_low_follows_the_others_into_their_unit():
    values, sizes = pressures()
    values[:, 5] *= 0.7
    values[WRONG] *= 1.422
    assert screened(SensorKind.PRESSURE, "m", 1.0, values, sizes)[0][WRONG].all()


def test_two_pressures_that_fall_alike_are_too_few_to_show_a_unit():
    values, sizes = pressures()
    values[WRONG] /= 1.422
    assert screened(SensorKind.PRESSURE, "psi", 1 / 1.422, values[:, :2], sizes[:2])[1] == []


def test_a_frame_with_few_angles_decides_nothing():
    offsets = np.linspace(-0.2, 0.2, 9)
    values = np.tile(offsets + 0.5, (FRAMES, 1))
    values[WRONG] *= 180 / pi
    values[80, 1:] = np.nan
    assert len(screened(SensorKind.ANGLE, "rad", 1.0, values, np.abs(offsets))[1]) == 2 * len(offsets)


def test_the_fault_of_a_late_value_bears_the_present_time():
    site, book = replace(pressure_site("a"), usual_sizes=(30.0,)), AnomalyBook("x")
    UnitScreen(site).screen(Readings(np.array([HOUR]), np.array([[290.0]])), UnitFaults(), book, now=9 * HOUR)
    assert [(event.finding.onset, event.time) for event in book.take_events()] == [(HOUR, 9 * HOUR)]


@pytest.mark.parametrize(("sensors", "wrong"), [(2, 2), (8, 3)])
def test_a_table_is_not_refused_for_a_few_sensors_unit(sensors, wrong):
    site = replace(pressure_site(*"abcdefgh"[:sensors]), usual_sizes=(30.0,) * sensors)
    values = np.where(np.arange(sensors) < wrong, 290.0, 29.5)[None]
    assert len(read(pd.DataFrame(values, pd.to_datetime(["2025-03-01"]), site.names()), site)) == 1


def test_a_sensor_with_no_history_has_no_usual_size():
    site = Site("power", "x", "UTC", "", tuple(Sensor(n, SensorKind.ANGLE, n, "rad", 1.0) for n in "abc"))
    assert usual_sizes(Readings(np.array([0]), np.array([[0.1, 0.3, np.nan]])), site) == (0.1, 0.1, 0)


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


def test_a_grid_in_order_costs_a_look_at_a_few_angles_and_no_work_by_the_frame(monkeypatch):
    def off_scale(self, angles, usual=AngleUnits._off_scale):
        looked_at.append(angles.size)
        return usual(self, angles)

    looked_at, angles = [], np.linspace(-0.5, 0.5, 100)
    monkeypatch.setattr(AngleUnits, "_off_scale", off_scale)
    monkeypatch.setattr("monitor.core.screening.pressure_units._jumps", lambda *_: pytest.fail("it has no pressures"))
    sensors = tuple(Sensor(f"s{n}", SensorKind.ANGLE, f"n{n}", "deg", pi / 180) for n in range(100))
    screen = UnitScreen(Site("power", "x", "UTC", "", sensors, tuple(np.abs(angles))))
    readings = Readings(np.arange(FRAMES), np.tile(angles, (FRAMES, 1)))
    assert screen.screen(readings, UnitFaults(), AnomalyBook("x")) is None
    assert 0 < sum(looked_at) < readings.values.size / 10


def test_angles_that_draw_together_far_from_zero_are_not_taken_for_radians(monkeypatch):
    monkeypatch.setattr("monitor.core.screening.pressure_units._jumps", lambda *_: pytest.fail("it has no pressures"))
    offsets = np.linspace(-0.2, 0.2, 9)
    values = np.tile(offsets + 0.5, (FRAMES, 1))
    values[WRONG] *= pi / 180
    values[150:] = 0.5 + offsets * pi / 180
    wrong, _ = screened(SensorKind.ANGLE, "deg", pi / 180, values, np.abs(offsets))
    assert np.flatnonzero(wrong.any(axis=1)).tolist() == list(range(FRAMES))[WRONG]
