"""Districts whose readings are odd, and the life of a rising loss."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.core.clock import DAY, HOUR
from monitor.core.commands import Legitimate
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.telemetry.readings import Readings
from monitor.districts.forecast import CORRELATED_HOURS
from monitor.districts.hours import HourlyRing, by_hour
from monitor.districts.leaks import Leak, Leaks, Pattern
from monitor.districts.robust import weighted_median
from monitor.districts.trend import LeakageTrend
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
    assert [words in " ".join(blank["verdict"]) for words in ("ten days", "a guess", "A burst")] == [True, True, False]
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


def test_evidence_that_hovered_for_weeks_sizes_a_burst_by_the_last_days():
    model, quiet = fitted()
    inflows, detector = with_burst(quiet[: at(11)], "D2", 0.3, 6)[0], model.detector()
    detector.memory.wariness[1] = 1e6
    detector.update(frames(inflows[: at(10)]))
    detector.memory.starts.first_hours[:, 1], detector.memory.wariness[1] = micros(-20) // HOUR, 0
    assert told(detector.update(frames(inflows[: at(10.1)]))) == [("leak.raised", "D2")]


def young_burst():
    model, quiet = fitted(15)
    inflows, detector = with_burst(quiet[: at(8)], "D2", 0.3, 5)[0], model.detector()
    (raised,) = detector.update(frames(inflows[: at(5.95)]))
    return detector, raised, inflows


def test_a_burst_is_raised_by_the_last_frame_of_an_hour():
    detector, raised, _ = young_burst()
    assert raised.time % HOUR == HOUR * 3 // 4
    assert detector.memory.next_hour == (detector.journal.time + HOUR // 4) // HOUR


def test_a_revision_at_most_halves_a_burst():
    detector, raised, inflows = young_burst()
    detector.memory.forecast.errors.values[:, 1] -= 1000
    revised, *_ = detector.update(frames(inflows[: at(6)]))
    assert revised.finding.measures["flow_m3h"] == pytest.approx(raised.finding.measures["flow_m3h"] / 2, rel=0.01)


def test_evidence_of_an_end_clears_the_smallest_burst_whatever_the_drop_seems():
    detector, _, inflows = young_burst()
    detector.memory.ends.evidence[0, 1] = 100
    assert told(detector.update(frames(inflows[: at(6)]))) == [("leak.cleared", "D2")]


def test_the_pressure_of_a_quick_burst_is_taken_from_the_hours_that_have_come():
    inflows = town(2, 40, seed=8).inflows
    burst = (inflows.index >= at(3.6)) * 3 * inflows["D2"].mean()
    readings = metered(inflows["D1"], inflows["D2"] + burst, 40 - 5 * (burst > 0))
    raised, *_ = monitor.fit(sensors=SENSORS).replay(readings)
    assert raised.finding.evidence["pressure_change_m"] == -5


def test_a_district_has_a_few_peers_and_none_that_move_against_it():
    assert fitted()[0].parameters.memory.forecast.peers.shape == (4, 6)
    inflows = town(2, 30, seed=8).inflows
    swing = np.random.default_rng(0).normal(0, 0.2 * inflows["D2"].mean(), len(inflows))
    model = monitor.fit(sensors=SENSORS, history=metered(inflows["D1"] + swing, inflows["D2"] - swing))
    assert not model.parameters.memory.forecast.peer_weights.any()


def test_a_short_history_gives_the_weekends_pattern_and_hours_that_weigh_within_limits():
    times = pd.date_range("2025-01-06", periods=24 * 20, freq="h", name="time")
    inflows = pd.DataFrame({"D1": 100.0 + times.hour + 30 * (times.weekday >= 5)}, times)
    forecast = monitor.fit(sensors=ONE_METER, history=inflows).parameters.memory.forecast
    assert forecast.weekly.mean(axis=(1, 2)).tolist() == [0] * 5 + [30] * 2
    assert CORRELATED_HOURS[0] <= forecast.correlated_hours[0] <= CORRELATED_HOURS[1]


def test_one_wild_hour_hardly_moves_the_level():
    forecast, moves = fitted()[0].detector().memory.forecast, []
    for hour, inflow in enumerate((1e6, -1e6), 24 * forecast.today + 1):
        before = forecast.level.copy()
        forecast.inflows.at(hour)[:] = np.nan
        forecast.take(hour, np.where(np.arange(6) == 0, inflow, np.nan))
        moves.append((forecast.level - before)[0] / forecast.residual_spread[hour % 24, 0])
    assert moves == pytest.approx([0.08, -0.08], abs=0.001)


def test_a_gap_of_years_goes_round_the_ring_once():
    assert len(HourlyRing.of(days=2, series=1).rows(0, 100_000)) == 48


@pytest.mark.parametrize(
    ("own", "others", "weeks_ago"),
    [
        ([10] * 3 + [9] * 3 + [30] * 4, [], 4),
        ([0, 0, 0, 20, 0, 20, 0, 20, 20, 20], [], None),
        ([10] * 6 + [15] * 4, [[40] * 6 + [20] * 4] * 5, None),
    ],
    ids=["a rise in a town of one", "a rise within the noise", "a small rise while the town's leakage falls"],
)
def test_a_rise_is_judged_by_its_own_districts_weeks(own, others, weeks_ago):
    weeks, book = np.array([own, *others], float).T, AnomalyBook("/water/town")
    trend, count = LeakageTrend.starting(weeks.shape[1]), weeks.shape[1]
    trend.leakage[-len(weeks) :] = weeks
    trend.review(np.full(count, 100.0), Leaks({}, book, list("abcdef"[:count])), time=700 * DAY)
    onsets = [(700 * DAY - event.finding.onset) // (7 * DAY) for event in book.take_events()]
    assert onsets == ([weeks_ago] if weeks_ago else [])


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


def test_ten_days_of_readings_are_enough_to_be_watched():
    made = town(3, 10, seed=3)
    assert monitor.fit(sensors=made.sensor_table(), history=made.inflows).report()["verdict"][0].startswith("3 of 3")


def test_a_table_of_events_has_their_sizes_and_an_empty_one_the_usual_columns():
    model, quiet = fitted()
    inflows, flow = with_burst(quiet[: at(6)], "D2", 0.5, 2)
    assert model.replay(inflows).to_frame().flow_m3h.iloc[-1] == pytest.approx(flow, rel=0.2)
    assert list(model.replay(inflows[:9]).to_frame())[:3] == ["time", "kind", "stage"]


def test_a_table_of_bills_alone_leaves_the_night_use_a_guess():
    bills = pd.DataFrame({"district": ["D1"], "billed_m3d": [480]})
    assert "a guess of the night use" in monitor.fit(sensors=ONE_METER, districts=bills).report()["verdict"][-1]


def test_a_wrong_zone_is_reported_along_with_a_table_that_cannot_be_read(tmp_path):
    with pytest.raises(monitor.InputError, match=r"(?s)time zone 'Mars'.*absent\.csv does not exist"):
        monitor.fit(sensors=tmp_path / "absent.csv", timezone="Mars")


def test_no_readings_make_no_hours():
    assert list(by_hour(Readings.empty(2), "UTC")) == []
