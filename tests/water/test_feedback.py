"""What the twin holds of the believed faults, and what becomes of faults that leave the search."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.water.estimation import field
from monitor.water.estimation.blocks import Pooling
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.effects import Assumption
from monitor.water.estimation.feedback import Feedback, Solved
from monitor.water.estimation.residuals import MOST_COMPARISONS
from monitor.water.hydraulics.engine import SolverError
from monitor.water.twin.cache import OperatingPoints
from tests.water.estimators import believe, blank, copied, fed, leaking, pipe, show, signature, slots, start

pytestmark = pytest.mark.xdist_group("search")


def held(estimator):
    return estimator.source.held(estimator.search.now)


def unsolvable(*_):
    raise SolverError


@pytest.mark.parametrize(("log_odds", "share", "flow"), [(50, 1.0, 5), (50, 0.4, 2), (50, -0.1, 0), (-1, 1.0, 0)])
def test_the_twin_holds_a_leak_that_is_likely_and_above_zero(log_odds, share, flow):
    believe(estimator := start(), Course.step(estimator.search.now - DAY).scaled(share), log_odds=log_odds)
    assert held(estimator).losses.sum() == pytest.approx(flow)


def test_the_twin_holds_an_offset_and_a_link_that_was_found_shut():
    course, effects = Course.step((estimator := start()).search.now - DAY), estimator.effects
    believe(estimator, course, Cause.OFFSET, place=4, size=0.7)
    believe(estimator, course, Cause.CLOSURE).switched = 17
    assert effects.vector(held(estimator))[effects.offsets] == pytest.approx(
        0.7 * (np.arange(len(effects.instruments.gauge_sensors)) == 4)
    )
    assert held(estimator).switched == (17,)


def test_the_twin_is_solved_again_when_a_link_is_switched():
    effects, estimate = (estimator := start()).effects, estimator.estimate
    shut = effects.known(replace(effects.none, switched=(17,)))
    Feedback(effects, estimator.calibration, estimate.solved).compare(slots()[:4], shut, estimate.readings.recent)
    assert estimate.solved.departure.switched == (17,)


def test_leaks_beyond_the_whole_demand_bend_each_other_no_further():
    effects, calibration = (estimator := start()).effects, estimator.calibration
    feedback, unit = (
        Feedback(effects, calibration, estimator.estimate.solved),
        np.eye(len(estimator.instruments.network.pipes))[17],
    )
    residuals, _ = feedback._twin.compare(
        slots()[:4], feedback._amendment(effects.none), estimator.estimate.readings.recent
    )
    sizes = []
    for share in 0.1, 2, 20:
        departure = estimator.causes.signatures.departure(share * estimator.instruments.usual_demand * unit)
        assumption = Assumption(departure, 20 * signature(estimator, "e32"))
        sizes.append(
            np.linalg.norm(
                Pooling(effects, calibration).pool(residuals, feedback._cache.linearisations, assumption, 1.0).design
            )
        )
    assert sizes[0] > sizes[1] == sizes[2]


def test_slots_that_epanet_cannot_solve_give_no_block_and_do_not_fit(monkeypatch):
    estimator, live = blank(), slots()[:9]
    monkeypatch.setattr(estimator.instruments.hydraulics, "solve", unsolvable)
    list(estimator.feed(live))
    assert (len(estimator.kalman), estimator.estimate.misfit) == (0, np.inf)


def test_a_leak_that_epanet_cannot_solve_lowers_no_usual_pressure(monkeypatch):
    estimator = start()
    departure = estimator.causes.signatures.departure(np.ones(len(estimator.instruments.network.pipes)))
    monkeypatch.setattr(estimator.instruments.hydraulics, "solve", unsolvable)
    feedback = Feedback(estimator.effects, estimator.calibration, Solved(departure))
    assert not np.any(feedback._cache.baseline.reliefs)


@pytest.mark.filterwarnings("error")
def test_a_twin_without_operating_points_compares_again_once_a_leak_is_dropped():
    estimate = (estimator := copied(leaking())).estimate
    estimate.belief.faults.clear()
    estimate.solved.points, estimate.readings.allowance = OperatingPoints(), MOST_COMPARISONS
    assert estimator.source.relinearise(estimate.variances)
    assert not any(kept.held.losses.any() for kept in estimate.readings.blocks)


def test_quiet_days_save_up_only_so_many_comparisons():
    assert fed(slots()[:9]).estimate.readings.allowance == MOST_COMPARISONS


def test_a_change_after_the_newest_block_leaves_the_window_alone():
    version = (estimator := start()).kalman.version
    estimator.source.compare(estimator.search.now + HOUR, estimator.estimate.variances)
    assert estimator.kalman.version == version


def test_the_latest_values_are_as_many_as_asked_for():
    live = slots()[:9]
    values = np.vstack((estimator := fed(live)).estimate.readings.latest(6))
    np.testing.assert_array_equal(values, live.values[: len(live) - len(estimator.estimate.waiting)][-6:])


@pytest.mark.parametrize(("lasted", "since", "kept"), [(0.5, 2, True), (0.5, 4, False), (8, 9, True), (8, 11, False)])
def test_a_fault_that_has_ended_is_forgotten_the_sooner_the_shorter_it_was(lasted, since, kept):
    now = (estimator := start()).search.now
    fault = believe(estimator, replace(Course.step(now - int(lasted * DAY)), end=now))
    estimator.source.retire(now + since * DAY)
    assert (fault in estimator.estimate.belief.faults) == kept


@pytest.mark.parametrize(("cause", "kept"), [(Cause.LEAK, True), (Cause.DEMAND, False)])
def test_a_swing_of_demand_from_before_the_window_is_forgotten_and_a_leak_is_not(cause, kept):
    fault = believe(estimator := start(), Course.steady(), cause)
    estimator.source.retire(estimator.search.now)
    assert (fault in estimator.estimate.belief.faults) == kept


def test_the_twin_goes_on_holding_a_leak_that_is_forgotten_while_it_runs():
    leak = believe(estimator := start(), Course.step(estimator.search.now - DAY))
    estimator.source.forget(leak)
    assert held(estimator).losses.sum() == pytest.approx(5)


def carried(estimator, calibrated=True):
    found = field.explanation(50.0, np.ones(len(estimator.instruments.network.pipes)), 5.0)
    return field.carried(estimator, Cause.LEAK, found, estimator.search.now - 20 * DAY, calibrated=calibrated)


@pytest.mark.parametrize(("calibrated", "flow"), [(True, 0), (False, 5)])
def test_a_leak_that_the_calibration_holds_is_not_added_to_the_twin_again(calibrated, flow):
    carried(estimator := start(), calibrated)
    assert held(estimator).losses.sum() == pytest.approx(flow, abs=1e-9)


def test_a_search_in_vain_outlasts_the_review_of_a_leak_from_before_the_window():
    leak, search, true = carried(estimator := start()), estimator.search, pipe(estimator, "e32")
    field.searched(estimator, Cause.LEAK, np.array([true]), search.now)
    show(estimator, Course.step(search.now - 2 * DAY), -5 * signature(estimator, "e32"))
    search.review(leak, search.now - 2 * DAY)
    assert leak.trace.course.end == search.now - 2 * DAY
    assert leak.explanations[Cause.LEAK].probabilities[true] < 1e-9


def test_a_repair_that_an_operator_reports_ends_the_leak_now():
    leak = believe(estimator := start(), Course.step(estimator.search.now - DAY))
    field.ended(estimator, leak)
    assert (leak.trace.course.end, leak.running) == (estimator.search.now, 0)
