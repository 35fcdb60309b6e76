"""From verdicts to the events that tell of them."""

import numpy as np
import pytest

from monitor.core.reporting.anomalies import AnomalyBook
from monitor.power.detection.ledger import SERIES_DOUBT, EventEmitter, Ledger, Order
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import ProbableCause, Verdict
from tests.power.rig import story


@pytest.fixture
def emitter(odd):
    """Of the odd grid, with no PMU at bus 50, which lines 30-50 and 50-45 alone meet at."""
    return EventEmitter(Ledger(odd.closed.copy()), AnomalyBook("power/odd"), odd, 0, 0, {}, np.arange(4))


def verdict_of(grid, chances):
    """Take the probability of each line's switching. The rest is that nothing happened."""
    lines = [ProbableCause(Cause.SWITCHING, (grid.branches.index(line),), chance) for line, chance in chances.items()]
    return Verdict((*lines, ProbableCause(Cause.NOTHING, (), 1 - sum(chances.values()))))


def open_lines(emitter):
    return np.array(emitter.grid.branches)[emitter.grid.closed & ~emitter.ledger.closed].tolist()


@pytest.mark.parametrize(
    ("later", "said", "left_open"),
    [
        ({"10-20": 0.3}, ["outage.updated"], ["10-20"]),
        ({"10-20": 0.1}, ["outage.cleared"], []),
        ({"20-45": 0.9}, ["outage.updated"], ["20-45"]),
        ({"20-30": 0.9}, [], ["10-20"]),
    ],
    ids=["less sure", "refuted", "another line", "a spare line's closing"],
)
def test_a_later_verdict_keeps_moves_or_takes_back_an_outage(odd, emitter, later, said, left_open):
    raised = emitter.switch(verdict_of(odd, {"10-20": 0.9}))
    emitter.confirm(verdict_of(odd, later), raised)
    assert [event.label for event in emitter.book.take_events()] == ["outage.raised", *said]
    assert open_lines(emitter) == left_open


def test_an_outage_that_turns_out_to_be_an_ordered_switching_is_taken_back(odd, emitter):
    emitter.ledger.orders[odd.branches.index("20-45")] = Order(False, 0)
    emitter.confirm(verdict_of(odd, {"20-45": 0.9}), emitter.switch(verdict_of(odd, {"10-20": 0.9})))
    assert story(emitter.book.take_events()) == [("outage.raised", "10-20"), ("outage.cleared", "10-20")]
    assert (open_lines(emitter), emitter.ledger.orders) == (["20-45"], {})


def test_lines_in_series_share_their_probability(odd, emitter):
    emitter.switch(verdict_of(odd, {"30-50": 0.8}))
    (raised,) = emitter.book.take_events()
    chances = {candidate.element: candidate.probability for candidate in raised.finding.candidates}
    assert chances == pytest.approx({"30-50": 0.8 * (1 - SERIES_DOUBT), "50-45": 0.8 * SERIES_DOUBT})


@pytest.mark.parametrize(("chances", "first"), [((0.5, 0.5), "20-45"), ((0.6, 0.4), "10-20")])
def test_the_line_that_the_model_opens_leads_the_candidates_unless_another_is_likelier(odd, emitter, chances, first):
    emitter.switch(verdict_of(odd, dict(zip(("10-20", "20-45"), chances, strict=True))), (odd.branches.index("20-45"),))
    assert story(emitter.book.take_events()) == [("outage.raised", first)]


def test_a_disturbance_that_fits_no_bus_names_none(emitter):
    emitter.disturbance(Verdict((ProbableCause(Cause.UNKNOWN, (), 0.999), ProbableCause(Cause.LOAD, (2,), 0.001))))
    assert story(emitter.book.take_events()) == [("disturbance.raised", None)]


@pytest.mark.parametrize(("chance", "located"), [(0.6, True), (0.4, False)])
def test_a_transfer_is_located_by_its_two_ends_together(emitter, chance, located):
    causes = ProbableCause(Cause.DC_LINK, (0, 2), chance), ProbableCause(Cause.UNKNOWN, (), 1 - chance)
    emitter.disturbance(Verdict(causes), Cause.DC_LINK)
    assert emitter.book.take_events()[0].finding.located == located
