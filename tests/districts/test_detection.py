import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.core.clock import DAY, HOUR
from monitor.core.commands import Acknowledge, Found, Legitimate, NothingFound, PlannedWork, Repaired, Setting, Swapped
from simulators.districts import town
from tests.districts.town import START, at, fitted, frames, micros, told, with_burst

RAISED, CLEARED = "leak.raised", "leak.cleared"


def until_raised(model, inflows, days=7):
    detector = model.detector()
    (raised,) = [event for event in detector.update(frames(inflows[: at(days)])) if event.label == RAISED]
    return detector, raised


@pytest.mark.parametrize("minutes", [60, 15])
def test_a_burst_is_raised_sized_and_cleared(minutes):
    model, quiet = fitted(minutes)
    assert list(model.replay(quiet)) == []
    inflows, flow = with_burst(quiet, "D2", 0.15, 5.4, 12)
    raised, *_, cleared = events = list(model.replay(inflows))
    assert told(events) == [(RAISED, "D2"), (CLEARED, "D2")]
    assert micros(5.4) < raised.time < micros(6.4)
    assert abs(raised.finding.onset - micros(5.4)) < 6 * HOUR
    assert micros(12) < cleared.time < micros(13.5)
    assert cleared.finding.measures["flow_m3h"] == pytest.approx(flow, rel=0.2)
    assert cleared.finding.measures["volume_m3"] == pytest.approx(flow * 6.6 * 24, rel=0.25)
    assert cleared.finding.measures["chance"] > raised.finding.measures["chance"]


def test_a_large_burst_takes_hours():
    model, quiet = fitted()
    _, raised = until_raised(model, with_burst(quiet, "D1", 2, 5.5)[0])
    assert raised.time <= micros(5.5) + 3 * HOUR


def test_a_draw_of_a_few_hours_is_no_leak():
    model, quiet = fitted()
    assert list(model.replay(with_burst(quiet, "D1", 0.4, 5, 5.3)[0])) == []


def test_a_rise_that_the_whole_town_shares_is_no_leak():
    model, inflows = fitted()
    for district in inflows:
        inflows, _ = with_burst(inflows, district, 0.07, 5, 8)
    alone, _ = with_burst(fitted()[1], "D1", 0.07, 5, 8)
    assert told(model.replay(alone), RAISED) == [(RAISED, "D1")]
    assert told(model.replay(inflows), RAISED) == []


def test_two_bursts_in_one_district_have_their_own_lives():
    model, quiet = fitted()
    inflows, _ = with_burst(with_burst(quiet, "D3", 0.5, 2, 20)[0], "D3", 0.15, 10)
    first, second, cleared = [event for event in model.replay(inflows) if event.stage != "updated"]
    assert (first.label, second.label, cleared.label) == (RAISED, RAISED, CLEARED)
    assert cleared.subject == first.subject


def test_a_burst_that_is_still_growing_stays_one_leak():
    model, quiet = fitted()
    inflows, first = with_burst(quiet, "D3", 0.2, 2)
    inflows.loc[at(3.5) :, "D3"] += 3 * first
    events = list(model.replay(inflows))
    assert told(events) == [(RAISED, "D3")]
    assert events[-1].finding.measures["flow_m3h"] == pytest.approx(4 * first, rel=0.15)


@pytest.mark.parametrize("season", [0, 0.2])
def test_losses_that_creep_up_are_raised_and_the_whole_towns_are_not(season):
    made = town(6, 200, seed=3, start="2025-09-01")
    inflows, past = made.inflows.copy(), np.arange(len(made.inflows)) < 35 * 24
    inflows += np.outer(np.linspace(0, season, len(inflows)), inflows.mean())
    inflows["D4"] += (creep := np.linspace(0, 0.35 * inflows["D4"].mean(), len(inflows)))
    events = list(monitor.fit(sensors=made.sensor_table(), history=inflows[past]).replay(inflows[~past]))
    rising = [event for event in events if event.finding.evidence["pattern"] == "rising"]
    assert told(rising) == [(RAISED, "D4")]
    assert rising[-1].finding.measures["flow_m3h"] == pytest.approx(
        creep[-1] + season * made.inflows["D4"].mean(), rel=0.35
    )


def test_without_a_history_it_learns_as_it_goes():
    made = town(3, 65, seed=3)
    events = monitor.fit(sensors=made.sensor_table()).replay(with_burst(made.inflows, "D2", 0.3, -10)[0])
    assert told(events) == [(RAISED, "D2")]


def test_a_season_that_passed_unseen_is_no_leak():
    model, quiet = fitted()
    assert told(model.replay(with_burst(quiet, "D1", 0.1, 0)[0][at(21) :]), RAISED) == []
    assert told(model.replay(with_burst(quiet, "D1", 0.6, 0)[0][at(21) :]), RAISED) == [(RAISED, "D1")]


def test_readings_from_before_the_history_are_tested_too():
    model, quiet = fitted()
    inflows, _ = with_burst(quiet, "D2", 0.3, 12)
    assert told(model.replay(inflows.shift(-10 * 7, "D"))) == [(RAISED, "D2")]


def test_a_burst_that_began_in_the_history_is_raised_by_a_first_model_alone():
    made = town(6, 65, seed=3)
    inflows, flow = with_burst(made.inflows, "D2", 0.25, -4, 6)
    model = monitor.fit(sensors=made.sensor_table(), history=inflows[: at(0)], name="town")
    live = inflows[at(0.01) :]
    raised, *_, cleared = events = list(model.replay(live))
    assert told(events) == [(RAISED, "D2"), (CLEARED, "D2")]
    assert abs(raised.finding.onset - micros(-4)) < 6 * HOUR
    assert cleared.finding.measures["volume_m3"] == pytest.approx(flow * 10 * 24, rel=0.25)
    assert told(model.replay(made.inflows[: at(-10)])) == []
    successor = model.detector()
    successor.succeed(fitted()[0].detector().snapshot())
    assert told(successor.update(frames(live))) == []


def test_a_district_whose_alarms_end_by_themselves_needs_more_evidence():
    model, inflows = fitted()
    for first in (2, 8, 14):
        inflows, _ = with_burst(inflows, "D2", 0.3, first, first + 0.8)
    assert told(model.replay(inflows), RAISED) == [(RAISED, "D2")] * 2


def test_a_burst_that_fades_is_cleared():
    made = town(6, 120, seed=3)
    inflows, days = made.inflows.copy(), (made.inflows.index - at(3)) / pd.Timedelta(days=1)
    inflows["D1"] += 0.15 * inflows["D1"].mean() * (days > 0) * np.clip(1 - days / 70, 0, 1)
    model = monitor.fit(sensors=made.sensor_table(), history=inflows[:START])
    assert [pair for pair in told(model.replay(inflows[START:])) if "D1" in pair] == [(RAISED, "D1"), (CLEARED, "D1")]


def test_a_feed_that_is_shut_is_not_a_stuck_meter():
    made = town(2, 30, seed=3)
    sensors, inflows = made.sensor_table().assign(element="D1"), made.inflows.copy()
    inflows.iloc[48:, 1] = 0
    assert told(monitor.fit(sensors=sensors).replay(inflows), "sensor_fault.raised") == []


def test_demand_follows_the_local_clock_through_summer_time():
    made = town(4, 75, seed=5, minutes=30, start="2025-09-01", zone="Europe/Rome")
    history, live = made.inflows[:"2025-10-15"], made.inflows["2025-10-16":].copy()
    model = monitor.fit(sensors=made.sensor_table(), history=history, timezone="Europe/Rome")
    live.loc["2025-10-27 10:00":, "D1"] += 0.15 * live["D1"].mean()
    (raised,) = [event for event in model.replay(live) if event.stage == "raised"]
    assert raised.time < pd.Timestamp("2025-10-28 12:00+01:00").value // 1000


def test_a_logger_that_uploads_once_a_day_is_tested_when_it_does():
    model, quiet = fitted()
    inflows, _ = with_burst(quiet[: at(10)], "D2", 0.2, 5.1)
    detector, events = model.detector(), []
    for _, day in inflows.groupby(inflows.index.date):
        events += detector.update(frames(day.assign(D2=np.nan)))
        events += detector.backfill(frames(day[["D2"]].reindex(columns=day.columns)))
    assert told(events) == [(RAISED, "D2")]
    assert events[0].time == micros(6) - HOUR


def test_a_repair_that_did_not_stop_the_flow_is_raised_again():
    model, quiet = fitted()
    for last, expected in ((7, []), (999, [(RAISED, "D2")])):
        inflows, _ = with_burst(quiet, "D2", 0.2, 3, last)
        detector, raised = until_raised(model, inflows)
        detector.obey(Repaired(raised.subject))
        assert told(detector.update(frames(inflows))) == expected


def test_legitimate_use_is_learned():
    model, quiet = fitted()
    inflows, _ = with_burst(quiet, "D2", 0.2, 3)
    detector, raised = until_raised(model, inflows)
    assert detector.obey(Legitimate(raised.subject))[-1].finding.evidence["cleared_by"] == "legitimate_use"
    assert detector.update(frames(inflows)) == []


def test_crews_move_the_chance():
    model, quiet = fitted()
    detector, raised = until_raised(model, with_burst(quiet, "D2", 0.2, 3)[0])
    before = detector.status().anomalies[0].finding.measures["chance"]
    assert detector.obey(NothingFound(raised.subject))[-1].finding.measures["chance"] < before - 0.1
    assert detector.obey(Found(raised.subject, "D2"))[-1].finding.measures["chance"] == 1
    snapshot = detector.snapshot()
    for command, cause in (
        (Found(raised.subject, "D1"), "in the district D2"),
        (PlannedWork(micros(8), micros(9), elements=("p7",)), "no district 'p7'"),
        (Setting("D1", 30), "nothing to set"),
    ):
        with pytest.raises(monitor.InputError, match=cause):
            detector.obey(command)
    assert detector.snapshot() == snapshot


def test_work_in_one_district_leaves_the_others_watched():
    model, quiet = fitted()
    inflows, _ = with_burst(with_burst(quiet, "D1", 0.5, 5, 7.9)[0], "D2", 0.3, 5)
    work = PlannedWork(micros(5), micros(8), elements=("D1",))
    assert told(model.replay(inflows, commands=[(at(1), work)])) == [(RAISED, "D2")]


def test_a_new_meter_may_read_higher():
    model, quiet = fitted()
    inflows, detector = quiet.copy(), model.detector()
    inflows.loc[at(5) :, "D1"] *= 1.3
    detector.update(frames(inflows[: at(5)]))
    detector.obey(Swapped("D1"))
    assert detector.update(frames(inflows)) == []


@pytest.mark.parametrize("history_ends", [0, 10])
def test_a_refit_keeps_an_open_burst_and_sees_it_end(history_ends):
    model, quiet = fitted()
    inflows, _ = with_burst(quiet, "D2", 0.25, 3, 16)
    detector, raised = until_raised(model, inflows, 10)
    detector.obey(Acknowledge(raised.subject))
    made = town(6, 65, seed=3)
    history = pd.concat([made.inflows[made.inflows.index < START], inflows])[at(-30) : at(history_ends)]
    successor = monitor.fit(sensors=made.sensor_table(), history=history, name="town").detector()
    assert successor.succeed(detector.snapshot()) == []
    events = successor.update(frames(inflows))
    assert told(events) == [(CLEARED, "D2")]
    assert (events[-1].subject, events[-1].acknowledged) == (raised.subject, True)
    assert micros(16) < events[-1].time < micros(16) + 2 * DAY
