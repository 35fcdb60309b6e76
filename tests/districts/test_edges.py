"""Districts whose readings are odd, and the life of a rising loss."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.core.clock import DAY, HOUR
from monitor.core.commands import Legitimate
from monitor.districts.leaks import Leak, Pattern
from monitor.districts.robust import weighted_median
from simulators.districts import town
from tests.districts.test_metering import SENSORS, metered, steady_week
from tests.districts.town import at, fitted, frames, micros, told, with_burst

ONE_METER = pd.DataFrame([("D1", "flow", "D1", "m3/h")], columns=SENSORS.columns)


def south(readings, night_use=None):
    uses = night_use and pd.DataFrame({"district": ["South"], "night_use_m3h": [night_use]})
    return monitor.fit(sensors=SENSORS, districts=uses).districts(readings).set_index("district").loc["South"]


def test_leakage_lies_between_nothing_and_the_inflow():
    week = steady_week()
    night = week.index.hour < 6
    assert south(week, night_use=50)["leakage_m3h"] == 0
    assert south(week.assign(link=np.where(night, 90, 50), P=40))["leakage_share"] == 1
    assert south(week.assign(link=np.where(night, -10, 50)))["night_use_m3h"] == 0


def test_a_pressure_logger_that_is_dead_or_wild_does_not_spoil_the_leakage():
    week = steady_week()
    assert south(week.assign(P=np.nan), night_use=4)["leakage_m3h"] == 44 - 4
    assert south(week.assign(P=np.where(week.index.hour < 6, 50, 1)), night_use=4)["leakage_m3h"] == (44 - 4) / 2


def test_a_logged_customer_is_taken_off_the_inflow():
    sensors = pd.concat([ONE_METER, ONE_METER.assign(sensor="dairy", kind="demand")])
    readings = pd.DataFrame({"D1": 30.0, "dairy": 10.0}, steady_week().index)
    assert monitor.fit(sensors=sensors).districts(readings)["inflow_m3d"].tolist() == [24 * 20]


@pytest.mark.filterwarnings("error")
def test_the_verdict_without_a_history_with_a_calm_district_and_with_a_noisy_one():
    blank = monitor.fit(sensors=ONE_METER).report()
    assert blank["districts"] == []
    assert [words in " ".join(blank["verdict"]) for words in ("two weeks", "a guess", "A burst")] == [True, True, False]
    times = pd.date_range("2025-01-06", periods=24 * 30, freq="h", name="time")
    calm, noisy = (
        monitor.fit(sensors=ONE_METER, history=pd.DataFrame({"D1": 100 + swing}, times)).report()
        for swing in (times.hour - 11.5, np.random.default_rng(0).uniform(-90, 90, 30).repeat(24))
    )
    assert calm["smallest_burst_m3h"] == {"D1": 4}
    assert "about 4%" in calm["verdict"][1]
    assert "Only large bursts will show in D1" in noisy["verdict"][2]


def test_a_burst_shows_in_a_district_whose_days_have_all_been_the_same():
    times = pd.date_range("2025-01-06", periods=24 * 40, freq="h", tz="UTC", name="time")
    inflows, _ = with_burst(pd.DataFrame({"D1": 100.0 + times.hour}, times), "D1", 0.3, 1)
    assert told(monitor.fit(sensors=ONE_METER).replay(inflows)) == [("leak.raised", "D1")]


def test_an_hour_whose_last_frame_is_missing_is_tested_all_the_same():
    model, quiet = fitted(15)
    inflows, _ = with_burst(quiet[: at(8)], "D2", 0.3, 5)
    assert told(model.replay(inflows[inflows.index.minute < 45])) == [("leak.raised", "D2")]


def test_a_reminder_has_the_volume_so_far():
    model, quiet = fitted()
    last = list(model.replay(with_burst(quiet, "D2", 0.3, 2)[0]))[-1]
    hours = (last.time - last.finding.onset) / HOUR
    assert last.finding.measures["volume_m3"] == pytest.approx(last.finding.measures["flow_m3h"] * hours, rel=0.05)


def test_a_volume_counts_from_when_it_was_last_added_up_and_never_backwards():
    leak = Leak(0, Pattern.RISING, onset=DAY, flow=2.0, chance=0.5)
    assert (leak.volume_at(2 * DAY), leak.volume_at(0)) == (48, 0)
    leak.volume, leak.counted_until = 48, 2 * DAY
    assert leak.volume_at(3 * DAY) == 96


def test_a_step_with_no_known_hour_is_none():
    assert weighted_median(np.full(3, np.nan), np.ones(3)) == 0


def test_evidence_that_hovered_for_weeks_does_not_date_a_burst_back():
    model, quiet = fitted()
    inflows, detector = with_burst(quiet[: at(16)], "D2", 0.3, 10)[0], model.detector()
    detector.update(frames(inflows[: at(10.2)]))
    detector.memory.starts.first_hours[:, 1] = micros(-20) // HOUR
    onsets = [event.finding.onset for event in detector.update(frames(inflows)) if event.stage == "raised"]
    assert min(onsets) > micros(4)


def test_an_opened_boundary_moves_inflow_between_the_forecasts_and_adds_none():
    inflows = town(2, 50, seed=8).inflows
    readings = metered(inflows["D1"], inflows["D2"])
    readings.loc[at(4) : at(8), "link"] += 0.3 * readings["link"].mean()
    detector = monitor.fit(sensors=SENSORS, history=readings[: at(0)]).detector()
    base = detector.memory.forecast.base.mean(axis=0)
    detector.update(frames(readings[: at(5.5)]))
    assert detector.memory.forecast.base.mean() == pytest.approx(base.mean(), abs=0.05 * readings["link"].mean())


@cache
def creeping():
    """A model, the inflows that follow its history, and a snapshot from when their rising loss had been raised."""
    made = town(6, 200, seed=3, start="2025-09-01")
    inflows = made.inflows.copy()
    inflows["D4"] += np.linspace(0, 0.35 * inflows["D4"].mean(), len(inflows))
    model = monitor.fit(sensors=made.sensor_table(), history=inflows[: 35 * 24])
    (detector := model.detector()).update(frames(inflows[35 * 24 : 150 * 24]))
    return made.sensor_table(), model, inflows, detector.snapshot()


def test_a_rise_that_is_legitimate_is_not_raised_again():
    _, model, inflows, snapshot = creeping()
    (detector := model.detector()).restore(snapshot)
    detector.obey(Legitimate("D4"))
    assert told(detector.update(frames(inflows[150 * 24 : 170 * 24])), "leak.raised") == []


def test_a_rise_keeps_its_volume_under_a_new_model_and_is_cleared_when_it_is_mended():
    sensors, _, inflows, snapshot = creeping()
    successor = monitor.fit(sensors=sensors, history=inflows[120 * 24 : 150 * 24]).detector()
    assert successor.succeed(snapshot) == []
    (before,) = [a for a in successor.status().anomalies if a.finding.evidence["pattern"] == "rising"]
    volume, flow = (before.finding.measures[name] for name in ("volume_m3", "flow_m3h"))
    mended = inflows[150 * 24 :].copy()
    mended.iloc[14 * 24 :, 3] -= 1.5 * flow
    events = [event for event in successor.update(frames(mended)) if event.subject == before.subject]
    assert volume <= events[0].finding.measures["volume_m3"] < volume + 5 * 24 * flow
    assert told(events) == [("leak.cleared", "D4")]
