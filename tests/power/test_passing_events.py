"""Events that open no line: two in a row, and those that few PMUs can hardly tell from a trip."""

import numpy as np
import pytest

from monitor.core.clock import SECOND
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.rig import at, fault, run, simulate, story

LOAD, SHORT = FaultKind.LOAD_STEP, FaultKind.SHORT_CIRCUIT


def disturbances(events):
    """The onset of each, in seconds, and how long it stayed open."""
    raised = {event.subject: event.time for event in events if event.label == "disturbance.raised"}
    cleared = (event for event in events if event.label == "disturbance.cleared")
    return [((e.finding.onset - at(0)) / SECOND, (e.time - raised[e.subject]) / SECOND) for e in cleared]


@pytest.mark.parametrize(("first", "gap"), [((LOAD, "4"), 0.5), ((SHORT, "16"), 0.5), ((SHORT, "16"), 1.0)])
def test_two_events_in_a_row_are_two_disturbances_that_stay_open_and_no_outage(quarter, first, gap):
    events = run(quarter, simulate(quarter, 10, fault(*first, 3.01), fault(LOAD, "8", 3.01 + gap)))
    onsets, spans = zip(*disturbances(events), strict=True)
    assert (onsets, story(events, "outage")) == (pytest.approx((3.01, 3.01 + gap), abs=0.1), [])
    assert min(spans) > 4


def sparse_run(case, count, seed, kind, element, delay):
    """PMUs at a few buses that are chosen at random."""
    grid = rig.grid(case)
    model = rig.trained(grid, tuple(np.random.default_rng([seed, count]).choice(grid.buses, count, replace=False)))
    return model, simulate(model, 5.5, fault(kind, element, 3.01), start=at(0) + delay, filters=Filters.MIXED)


@pytest.mark.parametrize(
    ("case", "count", "seed", "bus", "delay"),
    [("case57", 5, 1, "14", 7077), ("case118", 8, 4, "1", 22308), ("case118", 8, 4, "112", 7308)],
    ids=["a supposed reclosing", "one on one pole", "a step of load that fits too"],
)
def test_a_passing_fault_among_few_pmus_is_no_outage(case, count, seed, bus, delay):
    events = run(*sparse_run(case, count, seed, SHORT, bus, delay))
    assert [label for label, _ in story(events)] == ["disturbance.raised"]


def test_the_chance_of_an_outage_leaves_room_for_a_passing_fault_that_fits_nearly_as_well():
    first, *_ = run(*sparse_run("case118", 8, 1, SHORT, "62", 22077))
    assert first.finding.kind != "outage" or first.finding.measures["chance"] < 0.95
