"""How long a sensor may be silent or repeat itself."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.core.screening.health import Patience, SensorHealth
from monitor.core.screening.spells import Grace, Spells
from monitor.core.telemetry.readings import Readings
from tests.core.test_detector import Backfilled, LowPressure, hourly, story, with_daily_uploads


def test_the_limits_follow_the_history():
    history = hourly(9000)
    history.values[100:120, 1] = np.nan
    history.values[np.arange(9000) % 4 > 0, 2] = np.nan
    history.values[1:, 3] = np.nan
    patience = Patience.learn(history, 12 * HOUR, HOUR)
    assert Patience.learn(history, 12 * HOUR, DAY).repetition[0] == DAY
    assert (patience.silence[:3] // HOUR).tolist() == [12, 3 * 20, 10 * 4]
    assert patience.repetition[0] == 12 * HOUR


def test_a_snapshot_from_before_there_was_a_grace_gets_one():
    assert len(replace(SensorHealth.starting(4, 0), grace=Grace.none(0)).grace.length) == 4


def test_a_logger_that_sticks_is_not_excused_by_each_upload():
    readings, detector = hourly(240), Backfilled()
    detector._screens._patience.repetition[2] = 30 * HOUR
    readings.values[100:, 2] = 3000
    raised, *_ = with_daily_uploads(detector, readings, {2: 11})
    assert (raised.finding.evidence["fault"], raised.finding.onset) == ("stuck", 100 * HOUR)


def test_a_sensor_that_only_flickers_in_its_last_digit_may_rest():
    history, live = hourly(), hourly(160)
    history.values[:, 1] = 3000 + 10 * (np.arange(480) % 3 == 0)
    live.values[:, 1] = history.values[:160, 1]
    live.values[100:, 1:3] = 3000
    assert story(LowPressure(history).update(live)) == [("sensor_fault.raised", "c", 113)]


def test_stuck_values_do_not_reach_the_model():
    readings = hourly(100)
    readings.values[50:, 0] = 3000
    detector, seen = LowPressure(), []
    detector._observe = seen.append
    detector.update(readings)
    assert np.flatnonzero(np.isnan(Readings.join(seen).values[:, 0])).tolist() == list(range(63, 100))


@pytest.mark.parametrize("loggers", [{}, {2: 11}])
def test_a_value_that_may_rest_is_not_stuck(loggers):
    readings, detector = hourly(240), Backfilled()
    readings.values[100:, 2] = 0
    detector._resting = lambda readings: readings.values == 0
    assert with_daily_uploads(detector, readings, loggers) == []


@pytest.mark.parametrize("frames", [1, 2, 5])
def test_batches_change_neither_the_events_nor_the_state(frames):
    readings = hourly(200)
    readings.values[30:60, 1] = readings.values[90:97, 2] = np.nan
    readings.values[120:150, 3] = 3000
    readings.values[180:183, 1] = np.nan
    readings = readings[np.r_[0:160, 180:200]]
    whole, cut = LowPressure(), LowPressure()
    assert [event for part in readings.batches(frames) for event in cut.update(part)] == whole.update(readings)
    assert cut.snapshot() == whole.snapshot()


def test_a_sensor_that_is_never_heard_is_given_a_day_more():
    readings = hourly(100)
    readings.values[:, 1] = np.nan
    assert story(Backfilled().update(readings)) == [("sensor_fault.raised", "b", 12 + 24 + 1)]


def test_an_upload_that_is_days_late_earns_its_delay_and_one_day_more():
    (grace := Grace.none(1)).grant(np.array([0]), 5 * DAY, now=30 * DAY)
    assert grace.length.tolist() == [6 * DAY]


def test_batches_do_not_move_the_alarm_for_a_sensor_that_stays_stuck_when_the_rest_resume():
    readings = hourly(100)
    readings.values[50:58, :3] = readings.values[50:, 3] = 3000
    cut, whole = LowPressure(), LowPressure().update(readings)
    assert [element for _, element, _ in story(whole)] == ["d"]
    assert [event for frame in readings.batches(1) for event in cut.update(frame)] == whole


def test_no_spells_are_followed_while_every_sensor_keeps_changing(monkeypatch):
    readings, detector = hourly(100), LowPressure()
    detector.update(readings[:50])
    monkeypatch.setattr(Spells, "advance", lambda *_: pytest.fail("spells were followed"))
    assert detector.update(readings[50:]) == []
