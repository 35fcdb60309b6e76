"""What the base class does for every domain, seen through a detector that only watches a threshold."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import InputError
from monitor.core.clock import DAY, HOUR
from monitor.core.commands import Acknowledge, PlannedWork, Repaired, Resume, Setting, Switch
from monitor.core.detector import Detector, journal
from monitor.core.reporting.anomalies import rounded, subject_meant
from monitor.core.reporting.events import Candidate, Event, Finding, Kind, SearchArea, rank_candidates
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from tests.core.sites import pressure_site

SITE = pressure_site("a", "b", "c", "d", unit="cm")


@dataclass
class Memory:
    subject: str | None = None


class LowPressure(Detector):
    def __init__(self, history=None):
        super().__init__(SITE, Patience.learn(history or Readings.empty(4), 12 * HOUR, 12 * HOUR), Memory())

    def _observe(self, readings):
        for time, metres in zip(readings.times, readings.values[:, 0], strict=True):
            if metres < 10 and not self.memory.subject:
                finding = Finding(
                    Kind.LEAK, time, True, (Candidate("p1", 1 / 3),), {"head_m": metres}, {"z": np.ones(1)}
                )
                self.memory.subject = self.book.open(time, finding)
            elif metres > 10 and self.memory.subject:
                self.book.clear(time, self.memory.subject, "repair")
                self.memory.subject = None

    def _forget(self, subject):
        self.memory.subject = None

    def _statistics(self):
        return {}


def hourly(hours=480, low=slice(0)):
    values = np.random.default_rng(0).normal(3000, 10, (hours, 4))
    values[low, 0] -= 2500
    return Readings(np.arange(hours) * HOUR, values)


def story(events):
    return [(event.label, event.finding.candidates[0].element, event.time // HOUR) for event in events]


def test_an_open_anomaly_is_restated_before_a_topic_could_forget_it():
    events = LowPressure().update(hourly(low=slice(30, 230)))
    assert story(events) == [
        ("leak.raised", "p1", 30),
        ("leak.updated", "p1", 120),
        ("leak.updated", "p1", 192),
        ("leak.cleared", "p1", 230),
    ]
    assert len({event.subject for event in events}) == 1
    assert len({event.id for event in events}) == 4


def test_an_event_is_a_cloudevent_in_inside_units_and_comes_back_from_json():
    (event,) = LowPressure().update(hourly(31, low=slice(30, None)))
    sent = json.loads(json.dumps(event.to_dict()))
    assert (sent["specversion"], sent["source"], sent["type"]) == ("1.0", "/water/town", "mainsight.leak.raised")
    assert sent["time"] == sent["data"]["onset"] == "1970-01-02T06:00:00Z"
    assert sent["data"]["candidates"] == [{"element": "p1", "probability": 0.3333}]
    assert sent["data"]["head_m"] == pytest.approx(5, abs=0.5)
    assert Event.from_dict(sent) == event


def test_frames_seen_before_are_ignored():
    detector, readings = LowPressure(), hourly(low=slice(30, 40))
    assert len(detector.update(readings)) == 2
    assert detector.update(readings) == []


def test_commands_acknowledge_and_clear():
    detector = LowPressure()
    (raised,) = detector.update(hourly(40, low=slice(30, None)))
    (acknowledged,) = detector.obey(Acknowledge(raised.subject))
    assert (acknowledged.label, acknowledged.acknowledged, acknowledged.time) == ("leak.updated", True, 39 * HOUR)
    assert detector.obey(Acknowledge(raised.subject)) == []
    (cleared,) = detector.obey(Repaired(raised.subject))
    assert (cleared.finding.evidence["cleared_by"], detector.memory.subject) == ("operator", None)
    with pytest.raises(InputError, match="is open"):
        detector.obey(Repaired(raised.subject))


def test_planned_work_hides_its_period_and_no_more():
    detector, readings = LowPressure(), hourly(100, low=slice(30, 80))
    detector.obey(PlannedWork(20 * HOUR, 90 * HOUR))
    detector.obey(PlannedWork(20 * HOUR, 70 * HOUR))
    assert detector.update(readings[:50]) == []
    assert detector.status().paused
    assert story(detector.update(readings[50:])) == [("leak.raised", "p1", 70), ("leak.cleared", "p1", 80)]
    with pytest.raises(InputError, match="within 31 days"):
        PlannedWork(0, 40 * DAY)


@pytest.mark.parametrize("ending", [Resume(), PlannedWork(20 * HOUR + 123_000, 20 * HOUR + 1_123_000)])
def test_planned_work_can_be_ended(ending):
    detector, readings = LowPressure(), hourly(100, low=slice(30, None))
    detector.obey(PlannedWork(20 * HOUR + 123_456, 30 * DAY))
    assert detector.update(readings[:50]) == []
    detector.obey(ending)
    assert story(detector.update(readings[50:])) == [("leak.raised", "p1", 50)]
    with pytest.raises(InputError, match="no planned work"):
        detector.obey(Resume())


class Switchable(LowPressure):
    def __init__(self):
        super().__init__()
        self.closed, self.states = {"v1": True, "v2": False}, []

    def _check_switch(self, element):
        if element not in self.closed:
            raise InputError(f"no {element}")

    def _switch(self, element, closed, time):
        earlier, self.closed[element] = self.closed[element], closed
        return earlier

    def _observe(self, readings):
        self.states += [tuple(self.closed.values())] * len(readings)


@pytest.mark.parametrize("frames", [1, 7, 50])
def test_switchings_fall_between_the_right_frames_and_return_to_the_earlier_state(frames):
    detector = Switchable()
    detector.obey(Switch("v1", False, 10 * HOUR, 20 * HOUR))
    detector.obey(Switch("v1", False, 15 * HOUR, 30 * HOUR - 1))
    detector.obey(Switch("v2", False, until=5 * HOUR))
    detector.obey(Switch("v2", True, 40 * HOUR))
    for part in hourly(50).batches(frames):
        detector.update(part)
        detector.restore(detector.snapshot())
    assert detector.states == [(not 10 <= hour < 30, hour >= 40) for hour in range(50)]


def test_a_switching_is_checked_at_once_and_outlasts_its_model():
    with pytest.raises(InputError, match="nothing to switch"):
        LowPressure().obey(Switch("v1", False))
    old, new = Switchable(), Switchable()
    with pytest.raises(InputError, match="no v9"):
        old.obey(Switch("v9", False, DAY))
    old.update(hourly(10))
    old.obey(Switch("v1", False, until=12 * HOUR))
    new.succeed(old.snapshot())
    new.update(hourly(14))
    assert [state[0] for state in new.states] == [False, False, True, True]


def test_a_switching_that_starts_now_or_earlier_is_made_at_once():
    detector, times = Switchable(), []
    detector._switch = lambda element, closed, time: times.append(time)
    detector.update(hourly(10))
    detector.obey(Switch("v1", False, start=2 * HOUR))
    assert times == [9 * HOUR]


def test_switchings_that_cannot_be_kept_are_refused(monkeypatch):
    monkeypatch.setattr(journal, "MOST_SCHEDULED", 1)
    (detector := Switchable()).update(hourly(10))
    with pytest.raises(InputError, match="must end after it starts"):
        Switch("v1", False, DAY, DAY)
    with pytest.raises(InputError, match="ends before the latest reading"):
        detector.obey(Switch("v1", False, until=HOUR))
    detector.obey(Switch("v1", False, DAY))
    with pytest.raises(InputError, match="already waiting"):
        detector.obey(Switch("v2", True, DAY))
    assert LowPressure().succeed(detector.snapshot()) == []  # a model that has no such element drops it


def test_a_setting_is_a_finite_number():
    with pytest.raises(InputError, match="finite"):
        Setting("v1", np.nan)


def test_a_name_that_fits_two_anomalies_is_refused():
    leak = Finding(Kind.LEAK, 0, True, (Candidate("p1", 1.0),))
    with pytest.raises(InputError, match="could mean any"):
        subject_meant("p1", {"town/leak/a": leak, "town/leak/b": leak}, "town")


def test_a_finding_is_rounded_and_holds_only_what_json_can():
    evidence, area = {"z": (np.float64(1 / 3), np.inf)}, SearchArea((np.str_("p1"),), 1234.567, 0.123456)
    plain = rounded(Finding(Kind.LEAK, 0, True, (), {}, evidence, area))
    assert (plain.evidence, plain.search_area) == ({"z": [0.3333, None]}, SearchArea(("p1",), 1235, 0.1235))


@pytest.mark.parametrize("code", [-9999, 32767, np.inf])
def test_a_loggers_code_is_a_missing_value(code):
    values = Readings(np.array([0]), np.array([[code, 30.0]])).scaled(np.ones(2)).values
    np.testing.assert_array_equal(values, [[np.nan, 30]])


class Backfilled(LowPressure):
    backfill_span = 3 * DAY

    def __init__(self):
        super().__init__()
        self.late = []

    def _backfill(self, readings):
        self.late.append(readings)


def with_daily_uploads(detector, readings, loggers):
    """`loggers` gives the hour of the day at which each column uploads."""
    events, live = [], Readings(readings.times, readings.values.copy())
    live.values[:, list(loggers)] = np.nan
    for hour in range(len(readings)):
        events += detector.update(live[hour : hour + 1])
        for column in (column for column, due in loggers.items() if hour % 24 == due):
            day = readings[max(0, hour - 23) : hour + 1]
            events += detector.backfill(Readings(day.times, np.where(np.arange(4) == column, day.values, np.nan)))
    return events


def test_late_values_come_in_inside_units_without_the_too_old_and_those_of_planned_work():
    detector, readings = Backfilled(), hourly(100)
    detector.obey(PlannedWork(50 * HOUR, 60 * HOUR))
    detector.update(readings[:90])
    detector.backfill(readings)
    (late,) = detector.late
    assert (late.times // HOUR).tolist() == [*range(17, 50), *range(60, 90)]
    assert late.values == pytest.approx(readings.values[late.times // HOUR] / 100)


def test_late_values_before_any_frame_are_not_used():
    detector = Backfilled()
    assert (detector.backfill(hourly(5)), detector.late) == ([], [])


def test_a_watcher_sees_new_and_late_readings():
    detector, seen = Backfilled(), []
    detector.watch(lambda readings: seen.append(len(readings)))
    detector.update(hourly(10))
    detector.backfill(hourly(4))
    assert seen == [10, 4]


def test_loggers_that_upload_daily_are_faulty_only_when_they_fail():
    readings, loggers = hourly(), {1: 3, 2: 11, 3: 22}
    assert with_daily_uploads(Backfilled(), readings, loggers) == []
    readings.values[100:, 0] = readings.values[200:, 1] = np.nan
    readings.values[300:, 2] = 3000
    events = with_daily_uploads(detector := Backfilled(), readings, loggers)
    raised = [event for event in events if event.label == "sensor_fault.raised"]
    faults = [(event.finding.candidates[0].element, event.finding.evidence["fault"]) for event in raised]
    assert faults == [("a", "silent"), ("b", "silent"), ("c", "stuck")]
    assert raised[0].time == 112 * HOUR
    assert np.isnan([late.values[:, 2] for late in detector.late[-3:]]).all()


def test_a_new_model_clears_what_the_old_one_left_open():
    old, new, readings = LowPressure(), LowPressure(), hourly(50, low=slice(30, None))
    (raised,) = old.update(readings[:40])
    (cleared,) = new.succeed(old.snapshot())
    assert (cleared.subject, cleared.finding.evidence["cleared_by"]) == (raised.subject, "model_replaced")
    assert story(new.update(readings)) == [("leak.raised", "p1", 40)]


def test_silent_and_stuck_sensors_are_named_and_recover():
    readings = hourly(200)
    readings.values[50:90, 1] = np.nan
    readings.values[100:140, 2] = readings.values[100, 2]
    events = LowPressure().update(readings)
    assert story(events) == [
        ("sensor_fault.raised", "b", 62),
        ("sensor_fault.cleared", "b", 90),
        ("sensor_fault.raised", "c", 113),
        ("sensor_fault.cleared", "c", 140),
    ]
    assert [event.finding.evidence["fault"] for event in events[::2]] == ["silent", "stuck"]


def test_no_sensor_is_blamed_for_a_shared_gap_a_constant_value_or_its_usual_slowness():
    readings = hourly()
    readings.values[:, 2] = 3000
    readings.values[50:100, :3] = np.nan
    assert LowPressure().update(readings[np.r_[0:200, 300:480]]) == []
    daily = hourly()
    daily.values[np.arange(480) % 24 > 0, 3] = np.nan
    assert LowPressure(history=daily).update(daily) == []


@given(st.sets(st.integers(1, 299), max_size=12), st.integers(0, 99))
def test_cuts_and_restores_change_nothing(cuts, seed):
    random, readings = np.random.default_rng(seed), hourly(300, low=slice(20, 200))
    for column, start in enumerate(random.integers(30, 250, 3), 1):
        readings.values[start : start + 40, column] = random.choice([np.nan, 3000])
    readings.values[random.random(readings.values.shape) < random.choice([0, 0.05])] = np.nan
    detector, events = LowPressure(), []
    for part in np.split(np.arange(300), sorted(cuts)):
        events += detector.update(readings[part])
        snapshot, detector = detector.snapshot(), LowPressure()
        detector.restore(snapshot)
    assert events == LowPressure().update(readings)


def test_a_damaged_snapshot_is_refused():
    with pytest.raises(InputError, match="damaged"):
        LowPressure().restore(LowPressure().snapshot()[:-5])


def test_candidates_come_best_first_without_the_negligible():
    ranked = rank_candidates(["a", "b", "c", "d"], np.array([0.2, 0.5, 0.2999, 0.0001]))
    assert [candidate.element for candidate in ranked] == ["b", "c", "a"]


def test_a_gap_in_all_sensors_after_a_repeated_value_blames_none():
    readings = hourly(200)
    readings.values[99] = readings.values[98]
    readings.values[100:160] = np.nan
    readings.values[99, 1:] += 0.01
    assert LowPressure().update(readings) == []
