"""An operator's word on a line that has tripped."""

from monitor.core.commands import Repaired, Switch
from simulators.scenario import FaultKind
from tests.power import rig
from tests.power.rig import at, fault, simulate, story

TRIP = FaultKind.TRIP


def test_an_order_to_close_a_line_leaves_its_outage_open_until_it_is_back(quarter):
    readings, detector = simulate(quarter, 14, fault(TRIP, "16-17", 2, 12)), quarter.detector()
    detector.update(readings[:270])
    assert detector.obey(Switch("16-17", closed=True)) == []
    (cleared,) = detector.update(readings)
    assert (story([cleared]), cleared.time > at(12)) == ([("outage.cleared", "16-17")], True)


def test_an_order_clears_an_outage_whose_line_came_back_unseen(full):
    old, new = full.detector(), full.detector()
    (raised,) = old.update(simulate(full, 3, fault(TRIP, "16-21", 2)))
    new.succeed(old.snapshot())
    assert new.update(simulate(full, 5, start=at(60))) == []
    (cleared,) = new.obey(Switch("16-21", closed=True))
    assert (cleared.subject, cleared.finding.evidence["cleared_by"]) == (raised.subject, "switching")


def test_a_line_that_is_repaired_just_after_another_event_is_not_raised_again(full):
    step = fault(FaultKind.LOAD_STEP, "8", 10, size=150)
    readings, detector = simulate(full, 24, fault(TRIP, "16-21", 2, 12), step), full.detector()
    raised, *_ = detector.update(readings[readings.times < at(11)])
    detector.obey(Repaired(raised.subject))
    assert story(detector.update(readings[readings.times > at(18)]), "outage") == []
    assert detector.memory.ledger.closed.tolist() == rig.grid().closed.tolist()
