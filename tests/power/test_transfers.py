"""Moves of DC links and phase shifters, which shift power much as a line's trip does."""

from dataclasses import replace

import numpy as np
import pytest

from monitor import Model
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.transfers import transfers_of
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.changes import at_the_instant, classifier, leader, once_settled, places, toggled
from tests.power.rig import fault, run, simulate, story

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def shifted(grid, line, degrees):
    admittance, turn = grid.admittance.copy(), np.exp(1j * np.radians(degrees))
    admittance[grid.branches.index(line)] *= [[1, turn], [1 / turn, 1]]
    return replace(grid, admittance=admittance)


def naming(grid, shifters=(), links=()):
    ends = grid.bus_indices([bus for link in links for bus in link]).reshape(-1, 2)
    return replace(grid, phase_shifters=np.array(places(grid, *shifters), np.int64), dc_links=ends)


def told(events):
    """All but the updates, and the first event's cause, two leading places, and whether it is located."""
    finding = events[0].finding
    ends = {each.element for each in finding.candidates[:2]}
    return [label for label, _ in story(events)], finding.evidence.get("cause"), ends, finding.located


@pytest.mark.parametrize(("shifters", "cause"), [(["16-17"], "phase_shift"), ([], "transfer")])
def test_a_phase_shift_is_a_disturbance_between_its_two_buses(quarter, shifters, cause):
    grid = naming(quarter.network, shifters)
    readings = rig.steady_states(quarter, [(2, grid), (6, shifted(grid, "16-17", -3))])
    events = run(Model.of(quarter.site, grid, quarter.parameters), readings)
    assert told(events)[:2] == (["disturbance.raised", "disturbance.cleared"], cause)
    assert not shifters or told(events)[2:] == ({"16", "17"}, True)


@pytest.mark.parametrize("filters", [Filters.NONE, Filters.MIXED])
@pytest.mark.parametrize(("links", "cause"), [([("3", "24")], "dc_link"), ([], "transfer")])
def test_a_step_of_a_dc_link_is_a_disturbance(quarter, filters, links, cause):
    model = Model.of(quarter.site, naming(quarter.network, links=links), quarter.parameters)
    ends = (fault(FaultKind.LOAD_STEP, bus, 2.01, size=size) for bus, size in (("3", 200), ("24", -200)))
    events = run(model, simulate(model, 8, *ends, filters=filters))
    assert told(events)[:2] == (["disturbance.raised", "disturbance.cleared"], cause)
    assert not links or told(events)[2:] == ({"3", "24"}, True)


def test_the_two_ends_of_a_transfer_share_its_probability():
    grid = rig.grid()
    verdict = classifier(naming(grid, ["3-4"]), at_the_instant(grid, shifted(grid, "3-4", 3)), rig.QUARTER).jump()
    assert verdict.buses(39)[[2, 3]] == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize("degrees", [-3, 3])
def test_a_shift_of_another_size_or_sign_than_the_line_s_trip_is_not_taken_for_it(degrees):
    grid = rig.grid()
    after = shifted(grid, "6-7", degrees)
    step = classifier(grid, at_the_instant(grid, after), rig.QUARTER, dynamic=True).jump()
    level, _ = classifier(grid, once_settled(grid, after), rig.QUARTER).level(step)
    assert max(step.probability(Cause.SWITCHING), level.probability(Cause.SWITCHING)) < 0.1


@pytest.mark.parametrize("line", ["6-7", "16-17", "26-27"])
def test_the_trip_of_a_phase_shifter_is_still_an_outage(line):
    grid = naming(rig.grid(), [line])
    verdict = classifier(grid, at_the_instant(grid, toggled(grid, line)), rig.QUARTER, dynamic=True).jump()
    assert leader(verdict) == (Cause.SWITCHING, places(grid, line))
    assert verdict.probability(Cause.SWITCHING) > 0.9


def test_a_device_that_is_open_unfed_or_outside_the_region_explains_nothing(odd):
    grid = naming(odd, ["20-45", "20-30", "70-80"], [("10", "30"), ("10", "99"), ("10", "80")])
    kinds = transfers_of(grid, grid.bus_indices([*grid.buses[:6], "99"]), grid.bus_indices(["10", "99"]))
    links, shifters, anywhere = kinds
    assert (links.ends.tolist(), shifters.ends.tolist(), len(anywhere.ends)) == ([[0, 2]], [[1, 3]], 7)
