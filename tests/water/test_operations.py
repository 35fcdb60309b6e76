"""What crews and operators know, late values, and refits, on the simulated town."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.core.clock import DAY, HOUR
from monitor.core.commands import Found, Legitimate, NothingFound, PlannedWork, Repaired, Setting, Swapped, Switch
from monitor.core.errors import InputError
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from simulators.scenario import Fault, FaultKind
from tests.water import town
from tests.water.town import LIVE, SENSORS

pytestmark = pytest.mark.xdist_group("town")

BURST = Fault(FaultKind.LEAK, LIVE + DAY, "e32", size=8.0)
NOON = LIVE + 2 * DAY + 12 * HOUR


@cache
def model():
    return town.fit(town.readings(days=1)[0])


@cache
def frames(*faults):
    return Readings.join(read_readings(town.readings(*faults, days=6)[1], model().site))


def played(faults, command, time=NOON):
    """Return the events up to a time, and those from the command on, which may be made from the last event."""
    detector, readings = model().detector(), frames(*faults)
    before = detector.update(readings[readings.times <= time])
    return before, detector.obey(command(before[-1]) if callable(command) else command) + detector.update(readings)


def first(event):
    return event.finding.candidates[0].element


def test_no_second_crew_goes_where_one_found_nothing():
    searched = ("e32", "s33", "s23", "e33")
    before, after = played([BURST], lambda event: NothingFound(event.subject, searched))
    assert before[-1].finding.located
    assert first(before[-1]) in searched
    assert after[0].outcomes[0].hit is False
    for event in after:
        assert not {*searched} & {*event.finding.search_area.pipes, first(event)}


def test_a_leak_stays_on_the_pipe_where_a_crew_found_it():
    before, after = played([BURST], lambda event: Found(event.subject, "s33"))
    assert first(before[-1]) == "e32"
    assert {(event.subject, first(event), event.finding.located) for event in after} == {
        (before[0].subject, "s33", True)
    }


def test_legitimate_use_is_cleared_and_stays_so():
    _, after = played([BURST], lambda event: Legitimate(event.subject))
    assert [event.finding.evidence.get("cleared_by") for event in after] == ["legitimate_use"]


def test_a_leak_that_runs_on_after_its_repair_is_raised_again():
    before, after = played([BURST], lambda event: Repaired(event.subject))
    assert [event.label for event in after[:2]] == ["leak.cleared", "leak.raised"]
    assert after[1].finding.measures["flow_m3h"] == pytest.approx(before[-1].finding.measures["flow_m3h"], rel=0.25)


@pytest.mark.parametrize(
    ("change", "command"),
    [
        (Fault(FaultKind.OFFSET, NOON + HOUR, "P23", size=0.8), Swapped("P23")),
        (Fault(FaultKind.SETTING_CHANGE, NOON + HOUR, "valve", size=-4.0), Setting("valve", 21)),
        (Fault(FaultKind.SHUT, NOON + HOUR, "e02"), Switch("e02", closed=True)),
    ],
)
def test_an_announced_change_raises_nothing_and_hides_no_burst(change, command):
    burst = Fault(FaultKind.LEAK, NOON + DAY, "e32", size=8.0)
    assert len(town.lives(model().detector().update(frames(change, burst)))) == 2
    (life,) = town.lives(played([change, burst], command)[1])
    assert (life[0].label, first(life[-1])) == ("leak.raised", "e32")


def test_planned_work_excuses_its_own_area_alone():
    flushing, burst = (
        Fault(FaultKind.LEAK, NOON + HOUR, "e01", NOON + 2 * DAY, 10.0),
        Fault(FaultKind.LEAK, NOON + DAY, "e43", size=8.0),
    )
    (life,) = town.lives(played([flushing, burst], PlannedWork(NOON, NOON + 2 * DAY, elements=("e01",)))[1])
    assert burst.start < life[0].time < flushing.end
    assert "e43" in life[-1].finding.search_area.pipes


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (Setting("e02", 3), "no pump"),
        (Setting("pump", 0), "above zero"),
        (Switch("e99", closed=True), "no pipe, valve or pump 'e99'"),
        (PlannedWork(NOON, NOON + DAY, elements=("e99",)), "no pipe, node or sensor 'e99'"),
    ],
)
def test_a_command_that_names_nothing_changes_nothing(command, cause):
    detector = model().detector()
    detector.update(frames(BURST)[:12])
    state = detector.snapshot()
    with pytest.raises(InputError, match=cause):
        detector.obey(command)
    assert detector.snapshot() == state


@pytest.mark.parametrize("history", ["the same", "up to now", "with the leak throughout", "none"])
def test_a_refit_keeps_the_leak_and_sees_its_repair(history):
    leak = Fault(FaultKind.LEAK, LIVE + DAY, "e32", LIVE + 9 * DAY, 8.0)
    past, live = town.readings(leak, days=12)
    detector, sensors = model().detector(), SENSORS[SENSORS.sensor != "P50"]
    (life,) = town.lives(detector.update(Readings.join(read_readings(live[: 6 * 24], model().site))))
    histories = {
        "the same": past,
        "up to now": pd.concat([past, live[: 6 * 24]]),
        "with the leak throughout": live[48 : 6 * 24],
    }
    table = histories[history].drop(columns="P50") if history in histories else None
    refitted = monitor.fit(town.path(), sensors=sensors, history=table)
    successor = refitted.detector()
    events = successor.succeed(detector.snapshot(), model().site.names())
    events += successor.update(Readings.join(read_readings(live.drop(columns="P50"), refitted.site)))
    assert {event.subject for event in events} == {life[0].subject}
    assert min(event.finding.measures["chance"] for event in events) > 0.9
    assert events[-1].finding.evidence["cleared_by"] == "repair"
    assert events[-1].finding.measures["volume_m3"] == pytest.approx(8 * 8 * 24, rel=0.25)


def test_live_meters_raise_a_burst_and_daily_uploads_place_it():
    readings, detector = frames(Fault(FaultKind.LEAK, LIVE + DAY + 2 * HOUR, "e32", size=20.0)), model().detector()
    loggers, events = (SENSORS.kind == "pressure").to_numpy(), []
    for day in readings.batches(24):
        events += detector.update(Readings(day.times, np.where(loggers, np.nan, day.values)))
        for column in np.flatnonzero(loggers):
            events += detector.backfill(
                Readings(day.times, np.where(np.arange(len(loggers)) == column, day.values, np.nan))
            )
    (life,) = town.lives(event for event in events if event.finding.kind == "leak")
    assert life[0].time < LIVE + 2 * DAY - HOUR
    assert not life[0].finding.located
    assert (first(life[-1]), life[-1].finding.located) == ("e32", True)


@pytest.mark.parametrize("live", [("flow", "level"), ()])
def test_uploads_at_staggered_hours_give_one_leak_for_one_burst(live):
    readings, detector, events = frames(BURST), model().detector(), []
    for hour in range(len(readings)):
        due = SENSORS.kind.isin(live).to_numpy() | ((7 * np.arange(len(SENSORS)) - hour) % 24 == 0)
        day = readings[max(hour - 23, 0) : hour + 1]
        sent = Readings(day.times, np.where(due, day.values, np.nan))
        if due.any():
            events += detector.update(sent) + detector.backfill(sent)
    (life,) = town.lives(event for event in events if event.finding.kind == "leak")
    assert (first(life[-1]), life[-1].stage) == ("e32", "updated")


@pytest.mark.parametrize("overlap", [HOUR, DAY, 4 * DAY, 35 * DAY])
def test_readings_that_begin_before_the_history_ends_show_their_leak(overlap):
    history, live = town.readings(Fault(FaultKind.LEAK, LIVE + 2 * DAY, "e32", size=8.0), days=6)
    readings = Readings.join(read_readings(pd.concat([history, live]), model().site))
    if overlap > LIVE - town.START:
        readings = Readings(readings.times - overlap, readings.values)
    else:
        readings = readings[readings.times >= LIVE - overlap]
    events = model().detector().update(readings)
    (life,) = town.lives(events)
    assert (life[-1].finding.kind, first(life[-1])) == ("leak", "e32")
    detector = model().detector()
    assert [event for batch in readings.batches(7) for event in detector.update(batch)] == events


def test_a_repaired_leak_is_taken_out_of_the_estimate():
    detector, readings = model().detector(), frames(BURST)
    (*_, event) = detector.update(readings[readings.times <= NOON])
    detector.obey(Repaired(event.subject))
    (leak,) = [fault for fault in detector.memory.estimate.belief.faults if fault.cause == "leak"]
    assert NOON - DAY < leak.trace.course.end <= NOON + HOUR


def test_the_misfit_of_readings_that_cannot_be_solved_is_a_number_that_json_holds():
    detector = model().detector()
    detector.memory.estimate.misfit = np.inf
    assert detector.status().statistics["misfit"] == 1e9


def test_an_upload_raises_its_burst_without_waiting_for_the_next_frame():
    detector, readings = model().detector(), frames(BURST)
    readings = readings[readings.times <= BURST.start + 20 * HOUR]
    late = (readings.times > BURST.start - HOUR)[:, None] & (SENSORS.kind != "level").to_numpy()
    events = detector.update(Readings(readings.times, np.where(late, np.nan, readings.values)))
    assert "leak.raised" not in [event.label for event in events]
    events = detector.backfill(Readings(readings.times, np.where(late, readings.values, np.nan)))
    assert "leak.raised" in [event.label for event in events]
