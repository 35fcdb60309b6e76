"""Reading a repair log, and scoring a replay against it."""

import json
from dataclasses import replace

import pytest

from monitor import InputError
from monitor.core.clock import DAY, HOUR, SECOND, from_rfc3339
from monitor.core.maps.assets import Link
from monitor.core.reporting.events import SearchArea
from monitor.web.report.matching import score
from monitor.web.report.truth import KnownFault, Truth, read_truth
from simulators.scenario import FaultKind
from tests.web.rig import NOON, districts, grid, raised, town, updated

TOWN, GRID = town(), grid()
YEAR = NOON - 30 * DAY, NOON + 335 * DAY


def known(pipe, start=NOON, end=None):
    return KnownFault("leak", TOWN.element("link", pipe), start, end)


def results(events, faults, network=TOWN, exact=False):
    return [match.result for match in score(events, Truth(faults, exact), network, YEAR).matches]


def read(tmp_path, text, network=TOWN):
    (tmp_path / "log.csv").write_text(text)
    return read_truth(tmp_path / "log.csv", network).faults


def test_a_leak_is_found_within_300_metres_of_pipe_and_only_once():
    near, again, far = (raised("leak", {pipe: 1.0}, NOON + n * HOUR) for n, pipe in enumerate("zxy", 1))
    unlocated = raised("leak", {"w": 1.0}, NOON + HOUR, located=False)
    scored = score([near, again, far, unlocated], Truth([known("x"), known("w")], True), TOWN, YEAR)
    assert [(m.result, m.anomaly and m.anomaly.event, m.metres) for m in scored.matches] == [
        ("detection", near, 100),
        ("miss", None, 0),
        *(("false alarm", event, 0) for event in (again, far, unlocated)),
    ]
    assert scored.median_delay == HOUR


@pytest.mark.parametrize(
    ("fault", "exact", "expected"),
    [
        (known("x", NOON + 5 * DAY), False, ["detection"]),
        (known("x", NOON + 5 * DAY), True, ["miss", "false alarm"]),
        (known("x", NOON + 20 * DAY), False, ["miss", "false alarm"]),
        (known("x", NOON - 29 * DAY), False, ["detection"]),
        (known("x", NOON - 9 * DAY, NOON - DAY), False, ["miss", "false alarm"]),
        (known("x", NOON - 60 * DAY, NOON - 40 * DAY), False, ["false alarm", "outside the period"]),
        (known("x", NOON - 900 * DAY), False, ["false alarm", "outside the period"]),
        (known("x", NOON + 400 * DAY), False, ["false alarm", "outside the period"]),
        (known("service pipe"), False, ["false alarm", "not in the model"]),
    ],
)
def test_a_log_may_be_late_and_reach_beyond_the_period(fault, exact, expected):
    assert results([raised("leak", {"x": 1})], [fault], exact=exact) == expected


def test_a_leak_that_is_only_in_a_search_area_is_neither_a_miss_nor_a_false_alarm():
    vague = raised("leak", {"x": 0.2}, located=False, area=SearchArea(("x", "w"), 800, 0.9))
    assert results([vague], [known("w"), known("y")]) == ["in the search area", "miss"]
    located = updated(vague, DAY, finding=replace(vague.finding, located=True))
    assert results([vague, located], [known("w"), known("x")]) == ["detection", "miss"]


def test_an_event_274_days_later_is_not_credited():
    assert results([raised("leak", {"x": 1}, NOON + 274 * DAY)], [known("x")]) == ["miss", "false alarm"]


def test_a_leak_that_is_logged_on_the_day_of_its_repair_matches_the_anomaly_that_was_still_open():
    event = raised("leak", {"x": 1})
    assert results([event, updated(event, 60 * DAY)], [known("x", NOON + 62 * DAY)]) == ["detection"]


def test_trips_logged_a_second_late_pair_with_the_closest_alarms_and_other_kinds_are_not_judged():
    events = [raised("outage", {"a-b": 1}, NOON + 60 * n * SECOND) for n in (0, 1)]
    faults = [KnownFault("outage", GRID.element("link", "a-b"), event.time + SECOND) for event in reversed(events)]
    scored = score([*events, raised("sensor_fault", {"pmu": 1})], Truth(faults, False), GRID, YEAR)
    assert ([match.delay for match in scored.matches], scored.unjudged) == ([-SECOND, -SECOND], 1)


def test_a_district_is_its_own_place(tmp_path):
    faults = read(tmp_path, "district,date\nsouth,2025-07-01\nNorth,2025-07-01\n", districts())
    assert results([raised("leak", {"South": 1})], faults, districts()) == ["detection", "miss"]


@pytest.mark.parametrize(
    "text",
    [
        "kind,element,start,end\nleak,x,2025-02-01 10:00,2025-02-03\n",
        "Kind;Element;Start;End\nBurst;X;01.02.2025 10:00;03.02.2025\n",
        "kind,element,start (dd/mm/yyyy),end\nleak,x,01/02/2025 10:00,03/02/2025\n",
        "kind,element,time (dd/mm/yyyy),end (dd/mm/yyyy)\nleak,x,01/02/2025 10:00,03/02/2025\n",
        "Repairs in 2025\n\nJob,Pipe,Date [mm/dd/yyyy],Repaired,Crew\n17,x,02/01/2025 10:00,02/03/2025,A\n",
    ],
)
def test_a_log_as_people_keep_it(tmp_path, text):
    assert read(tmp_path, text) == [known("x", *map(from_rfc3339, ("2025-02-01T09:00:00Z", "2025-02-03T23:00:00Z")))]


def test_a_date_with_no_time_stands_for_its_whole_day(tmp_path):
    (fault,) = read(tmp_path, "line,date\nb-a,2025-07-01\n", GRID)
    assert results([raised("outage", {"a-b": 1})], [fault], GRID) == ["detection"]
    assert results([raised("outage", {"a-b": 1})], [replace(fault, whole_day=False)], GRID) == ["miss", "false alarm"]
    assert len(read(tmp_path, "pipe,start,end\nx,2025-07-01 10:00,2025-07-01\n")) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind,element,start\nflood,x,2025-01-01\n", "row 2: the kind 'flood'"),
        ("element,start,end\nx,2025-02-01,2025-01-01\n", "ends before"),
        ("element,start\nq1,2025-02-01\n", "none of its elements, such as 'q1'"),
        ("element,start\nx,01/02/2025\n", "the day could be the month"),
        ("kind,element\nleak,x\n", "no column named 'start'"),
    ],
)
def test_a_log_that_cannot_be_used_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_every_fault_of_the_simulator_has_a_kind(tmp_path):
    log = "kind,element,start\n" + "".join(f"{kind},x,2025-01-01\n" for kind in FaultKind)
    assert len(read(tmp_path, log)) == len(FaultKind)


def test_a_simulations_truth_is_exact(tmp_path):
    fault = {"kind": "stuck", "element": "logger", "start": "2025-07-01T12:00:00Z", "end": None, "size": None}
    (tmp_path / "truth.json").write_text(json.dumps({"faults": [fault]}))
    expected = KnownFault("sensor_fault", TOWN.element("sensor", "logger"), NOON)
    assert read_truth(tmp_path / "truth.json", TOWN) == Truth([expected], exact=True)


def test_a_leak_at_a_junction_is_measured_from_there_and_an_anomaly_without_a_place_finds_nothing():
    fault = KnownFault("leak", TOWN.element("node", "j3"), NOON)
    (match,) = score([raised("leak", {"x": 1})], Truth([fault], True), TOWN, YEAR).matches
    assert (match.result, match.metres) == ("detection", 150)
    scored = score([raised("leak", {})], Truth([fault], True), TOWN, YEAR)
    assert ([match.result for match in scored.matches], scored.median_delay) == (["miss", "false alarm"], None)


@pytest.mark.parametrize(("named", "expected"), [("b-a#2", ["detection"]), ("G-a", ["miss", "false alarm"])])
def test_a_parallel_circuit_counts_as_the_line_and_its_neighbour_does_not(named, expected):
    network = replace(GRID, assets=replace(GRID.assets, links=(*GRID.assets.links, Link("b-a#2", "line", "b", "a"))))
    assert (
        results([raised("outage", {named: 1})], [KnownFault("outage", GRID.element("link", "a-b"), NOON)], network)
        == expected
    )


def test_json_of_another_kind_is_no_truth(tmp_path):
    (tmp_path / "truth.json").write_text("[]")
    with pytest.raises(InputError, match="is not a truth file"):
        read_truth(tmp_path / "truth.json", TOWN)


def test_advice_on_a_logs_times_names_no_option_of_the_readings(tmp_path):
    with pytest.raises(InputError, match="write times as 2025-03-01 14:30") as caught:
        read(tmp_path, "element,start\nx,01/02/2025\n")
    assert "--" not in caught.value.summary.replace(str(tmp_path), "")
