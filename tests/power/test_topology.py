"""A case that is out of date, an operator's switchings, and a refit during an outage."""

import pytest

from monitor import InputError
from monitor.core.commands import Switch
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.rig import at, fault, run, simulate, story

TRIP = FaultKind.TRIP


@pytest.mark.parametrize(("buses", "everything", "line"), [(None, False, "16-21"), (rig.QUARTER, True, "2-3")])
def test_fit_finds_a_line_that_is_out_and_goes_on_from_there(buses, everything, line):
    bare, out = rig.fitted(rig.grid(), buses, None, everything), fault(TRIP, line, -2000)
    model = rig.fitted(rig.grid(), buses, simulate(bare, 20, out, start=0), everything)
    report = model.report()
    assert (report["lines_found_open"], report["lines_found_closed"]) == ([line], [])
    assert any(f"{line} open" in sentence for sentence in report["verdict"])
    assert story(run(model, simulate(bare, 12, out, fault(TRIP, "6-7", 5)))) == [("outage.raised", "6-7")]


@pytest.mark.parametrize("seed", range(4))
def test_a_case_whose_parameters_and_loads_are_wrong_keeps_its_topology(seed):
    bare = rig.fitted(rig.grid(), rig.QUARTER, None, everything=seed % 2)
    history = simulate(bare, 4, start=0, seed=seed, load_scale=0.7 + seed / 8)
    assert rig.fitted(rig.grid(), rig.QUARTER, history, everything=seed % 2).parameters.closed.all()


@pytest.mark.parametrize("filters", [Filters.NONE, Filters.M])
@pytest.mark.parametrize("announced", [0.5, 2.0, 4.0])
def test_a_switching_is_no_outage_whenever_it_is_announced_and_the_rest_is_watched(quarter, announced, filters):
    readings = simulate(quarter, 14, fault(TRIP, "16-17", 2.01), fault(TRIP, "6-7", 11), filters=filters)
    detector = quarter.detector()
    events = detector.update(readings[readings.times < at(announced)]) + detector.obey(Switch("17-16", closed=False))
    too_late = [("outage.raised", "16-17"), ("outage.cleared", "16-17")] * (announced > 3)
    assert story(events + detector.update(readings)) == [*too_late, ("outage.raised", "6-7")]


def test_after_a_scheduled_switching_has_ended_the_line_can_trip(quarter):
    detector = quarter.detector()
    detector.obey(Switch("16-17", closed=False, start=at(1), until=at(9)))
    events = detector.update(simulate(quarter, 20, fault(TRIP, "16-17", 2, 10), fault(TRIP, "16-17", 18)))
    assert [(event.label, event.finding.onset) for event in events] == [("outage.raised", at(18))]


def test_an_order_corrects_a_topology_that_the_angles_alone_left_in_doubt():
    bare, out = rig.fitted(rig.grid(), rig.QUARTER), fault(TRIP, "26-29", -2000)
    detector = bare.detector()
    readings = simulate(bare, 5, out)
    assert detector.update(readings) == detector.obey(Switch("26-29", closed=False)) == []
    assert not detector.memory.ledger.closed[bare.network.branches.index("26-29")]


def test_a_branch_that_does_not_exist_is_refused(quarter):
    with pytest.raises(InputError, match="no branch '16-71'"):
        quarter.detector().obey(Switch("16-71", closed=False))


@pytest.mark.parametrize("history_has_it", [False, True])
def test_a_refit_keeps_an_outage_open_until_its_line_is_back(full, history_has_it):
    readings, old = simulate(full, 30, fault(TRIP, "16-21", 2, 25)), full.detector()
    raised, *_ = old.update(readings[:450])
    history = readings[300:450] if history_has_it else simulate(full, 10, start=0)
    new = rig.fitted(rig.grid(), history=history).detector()
    assert new.succeed(old.snapshot()) == []
    assert [(event.label, event.subject) for event in new.update(readings)] == [("outage.cleared", raised.subject)]
