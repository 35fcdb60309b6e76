"""Outages as protection causes them, through the filters of real PMUs."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.rig import at, fault, run, story

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ONSET = 2.01
# Each kind's options, the seconds until its last switching, and whether the line stays open.
KINDS = {
    "trip": ({}, 0, True),
    "stagger": ({"growth": 0.05}, 0.05, True),
    "open_end": ({}, 0, True),
    "line_fault": ({}, 0.07, True),
    "failed_reclosing": ({}, 0.64, True),
    "reclosing": ({"end": ONSET + 0.57}, 0.57, False),
    "single_pole": ({}, 1.07, False),
}


def filtered(model, seconds, *faults, **options):
    return rig.simulate(model, seconds, *faults, filters=Filters.MIXED, **options)


def protection(kind, line):
    simulated = {"stagger": "trip", "reclosing": "line_fault"}.get(kind, kind)
    return fault(FaultKind(simulated), line, ONSET, **KINDS[kind][0])


def open_lines(events, until=np.inf):
    latest = {e.subject: e for e in events if e.finding.kind == "outage" and e.time <= until}
    return [event.finding.candidates[0].element for event in latest.values() if event.stage != "cleared"]


@pytest.mark.parametrize(("signals", "least"), [("quarter", 0.8), ("rich", 0.9)])
def test_most_lines_are_named_and_hardly_any_wrongly_with_confidence(request, signals, least):
    model, named, sure_wrong = request.getfixturevalue(signals), [], 0
    grid, random = model.network, np.random.default_rng(0)
    loaded = (np.abs(grid.flows()[:, 0].real) > 1) & ~np.isin(np.arange(len(grid.ends)), grid.graph().bridges.edges)
    for seed, kind in enumerate([*KINDS] * 3):
        line = grid.branches[random.choice(np.flatnonzero(loaded))]
        events = run(model, filtered(model, 9, protection(kind, line), load_scale=1 + seed % 3 / 50))
        assert events
        claims = [event.finding.candidates[0] for event in events if event.finding.kind == "outage"]
        named.append(open_lines(events) == [line] * KINDS[kind][2] and line in [claim.element for claim in claims])
        sure_wrong += any(claim.element != line and claim.probability >= 0.8 for claim in claims)
    assert np.mean(named) >= least
    assert sure_wrong <= 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_measured_line_is_named_within_a_second_and_stays_open_only_if_it_is(rich, kind):
    line, (_, last, stays_open) = "2-3", KINDS[kind]
    events = run(rich, filtered(rich, 9, protection(kind, line)))
    if kind == "single_pole":  # until the pole is back, it may be a fault that has passed
        events = [event for event in events if event.finding.evidence.get("cause") != "short_circuit"]
    assert {(event.finding.kind, event.finding.candidates[0].element) for event in events} == {("outage", line)}
    assert len({event.subject for event in events}) == 1
    assert open_lines(events) == open_lines(events, at(ONSET + last + 1.1)) == [line] * stays_open
    assert abs(events[0].finding.onset - at(ONSET)) < 0.12 * SECOND
    assert events[0].finding.measures["chance"] > 0.9
    if not stays_open:
        assert events[-1].finding.evidence["cleared_by"] == "reclosing"


@pytest.mark.parametrize(
    ("kind", "bus", "size"), [("load_step", "8", 150), ("generator_trip", "32", None), ("short_circuit", "16", None)]
)
def test_what_opens_no_line_is_a_disturbance(quarter, kind, bus, size):
    events = run(quarter, filtered(quarter, 9, fault(FaultKind(kind), bus, ONSET, size=size)))
    assert [label for label, _ in story(events)] == ["disturbance.raised", "disturbance.cleared"]
    assert events[0].finding.evidence["cause"] == kind


def test_a_second_line_that_trips_within_the_episode_is_named_too(quarter):
    trips = protection("line_fault", "6-7"), fault(FaultKind.TRIP, "21-22", ONSET + 1.2)
    assert sorted(open_lines(run(quarter, filtered(quarter, 12, *trips)))) == ["21-22", "6-7"]


def test_a_slow_reclosing_clears_the_outage(quarter):
    events = run(quarter, filtered(quarter, 14, fault(FaultKind.LINE_FAULT, "6-7", ONSET, 10)))
    assert story(events) == [("outage.raised", "6-7"), ("outage.cleared", "6-7")]
    assert events[-1].time < at(11.1)


def test_a_current_tells_parallel_circuits_apart(odd):
    model = rig.trained(replace(odd, base_kv=np.full(len(odd.buses), 230.0)), everything=True)
    for circuit in ("10-30", "30-10#2"):
        raised, *_ = run(model, filtered(model, 4, protection("line_fault", circuit)))
        assert (raised.finding.candidates[0].element, raised.finding.candidates[0].probability > 0.99) == (
            circuit,
            True,
        )


def test_a_dead_line_is_no_stuck_sensor_and_shows_even_if_its_trip_was_never_seen(rich):
    assert story(run(rich, filtered(rich, 9, fault(FaultKind.TRIP, "12-11", -60)))) == [("outage.raised", "12-11")]


def late(readings, model, bus):
    """Give one PMU the values of a second earlier."""
    own, values = [s.element.split("-")[0] == bus for s in model.site.sensors], readings.values.copy()
    values[30:, own] = readings.values[:-30, own]
    return Readings(readings.times, values)[30:]


def on_another_phase(readings, model, bus):
    return Readings(readings.times, readings.values + 120 * (np.array(model.site.names()) == bus))


@pytest.mark.parametrize("spoil", [late, on_another_phase])
@pytest.mark.parametrize("everything", [False, True])
def test_a_pmu_that_is_late_or_miswired_misleads_nothing(spoil, everything):
    bare = rig.fitted(rig.grid(), rig.QUARTER, None, everything)
    model = rig.fitted(rig.grid(), rig.QUARTER, spoil(filtered(bare, 30, start=0), bare, "21"), everything)
    report = model.report()
    assert report["sensors_late_by_s"] == ({"21": 1} if spoil is late else {})
    assert report["lines_found_open"] == []
    assert ("stamps of 21 are wrong" in " ".join(report["verdict"])) == (spoil is late)
    events = run(model, spoil(filtered(bare, 11, fault(FaultKind.LINE_FAULT, "6-7", 3.01)), bare, "21"))
    assert story(events) == [("outage.raised", "6-7")]


@pytest.mark.parametrize("spoil", [late, on_another_phase])
def test_a_pmu_that_goes_wrong_after_the_fit_causes_no_outage(quarter, spoil):
    readings = filtered(quarter, 16, fault(FaultKind.LOAD_STEP, "16", 8, size=150))
    assert story(run(quarter, spoil(readings, quarter, "21")), "outage") == []


def test_an_episode_gives_the_same_events_however_it_is_cut_and_restored(quarter):
    readings = filtered(quarter, 9, protection("failed_reclosing", "6-7"), missing=0.01)
    snapshot, events = quarter.detector().snapshot(), []
    for part in readings.batches(7):
        (detector := quarter.detector()).restore(snapshot)
        events += detector.update(part)
        snapshot = detector.snapshot()
    assert events == run(quarter, readings)
    assert story(events) == [("outage.raised", "6-7")]
