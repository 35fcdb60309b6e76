"""The filter, the regression and the scan, on the window of blocks."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.water.estimation.course import Course
from monitor.water.estimation.kalman import Kalman
from monitor.water.estimation.ordinary import FIRST_VARIANCES, LEAST_NOISE, NOISE, relearned
from monitor.water.estimation.regression import Conditional, Regression
from monitor.water.estimation.scan import RAMP_AGES, _unlike
from tests.water.estimators import believe, pipe, show, signature, start

pytestmark = pytest.mark.xdist_group("search")


def with_leak(days):
    """Return an estimator that believes in the leak of 5 m³/h which its blocks have shown for so long."""
    estimator = start()
    show(estimator, course := Course.step(estimator.search.now - days * DAY), 5 * signature(estimator, "e32"))
    return estimator, believe(estimator, course, place=pipe(estimator, "e32"))


def test_effects_taken_from_before_the_window_change_all_its_innovations():
    kalman, effects = (estimator := start()).kalman, signature(estimator, "e32")
    kalman.subtract(effects, np.zeros((len(kalman), len(effects))))
    np.testing.assert_allclose(kalman.innovations, Kalman(kalman.ordinary, deepcopy(kalman.window)).innovations)


def test_a_column_is_not_filtered_before_it_begins():
    kalman = (estimator := start()).kalman
    passed = kalman.propagate(signature(estimator, "e32")[:, None], np.eye(3), len(kalman) - 3)
    assert [innovations.shape[1] for innovations, _ in passed] == [1, 2, 3]


def test_demand_swings_more_in_a_short_block_and_no_less_in_a_long_one():
    kalman = start().kalman
    block = kalman.window.blocks[-1]
    short, usual, long = (
        np.linalg.norm(kalman.ordinary.observation(replace(block, end=block.start + hours * HOUR)))
        for hours in (1, 4, 24)
    )
    assert short > usual == long


def test_variances_that_are_found_small_stay_so_but_for_that_of_the_noise():
    small = FIRST_VARIANCES / 100
    learned = relearned(small, 10 * small, np.full(len(small), 10.0))
    assert learned[NOISE] == LEAST_NOISE
    assert np.delete(learned / small, NOISE) == pytest.approx(1, abs=0.25)


def test_evidence_given_other_faults_is_that_under_their_added_covariance():
    random = np.random.default_rng(0)
    values, others, columns = random.standard_normal(9), random.standard_normal((9, 2)), random.standard_normal((9, 3))
    evidence = Conditional(values, [others], others.T @ others).evidence(columns)
    solved = np.linalg.solve(np.eye(9) + others @ others.T, columns)
    np.testing.assert_allclose(evidence.correlation, values @ solved, atol=1e-3)
    np.testing.assert_allclose(evidence.information, columns.T @ solved, atol=1e-3)


@pytest.mark.parametrize("days", [10, 2])
def test_a_leak_that_is_rightly_believed_leaves_the_innovations_of_a_sound_network(days):
    estimator, leak = with_leak(days)
    left = estimator.search.regression.residuals([leak], len(estimator.kalman))
    np.testing.assert_allclose(left, start().kalman.innovations, atol=0.5)


@pytest.mark.parametrize(("days", "passed"), [(2, False), (7, True)])
def test_the_window_moves_on_without_a_change_in_what_a_leak_leaves_or_has_lost(days, passed):
    estimator, leak = with_leak(days)
    kalman, regression, now = estimator.kalman, estimator.search.regression, estimator.search.now
    before = regression.residuals([leak], 12)
    regression.slide([leak], kalman.older_than(now - 4 * DAY))
    assert 4 * DAY <= now - kalman.spans[0][0] <= 5 * DAY
    np.testing.assert_allclose(regression.residuals([leak], 12), before, atol=0.1)
    assert leak.volume + 5 * leak.trace.course.hours(kalman.spans[0][0], now) == pytest.approx(5 * 24 * days)
    assert bool(leak.trace.course.base) == passed
    assert not passed or leak.log_prior.argmax() == pipe(estimator, "e32")


@pytest.mark.parametrize("lost", [slice(3, 6), slice(9, None)])
def test_blocks_that_drop_out_before_a_leak_and_come_back_leave_it_as_a_restart_would(lost):
    estimator, leak = with_leak(8)
    kalman, whole = estimator.kalman, estimator.kalman.window.blocks.copy()
    for blocks in whole[lost.stop or len(whole) :], whole[lost.start :]:
        kalman.put(lost.start, blocks, estimator.estimate.variances)
        running, restarted = (each.given([leak.trace]) for each in (estimator.search.regression, Regression(kalman)))
        np.testing.assert_array_equal(running.weights(), restarted.weights())


def test_the_scan_proposes_nothing_where_nothing_is_left():
    search = start().search
    left = np.zeros((len(search.kalman), search.kalman.channels))
    assert search.scan.propose(search.kalman, left, search.belief.energies) == (0, None)


def test_the_scan_proposes_an_old_step_at_about_its_age():
    search = with_leak(3)[0].search
    _, trace = search.scan.propose(search.kalman, np.array(search.kalman.innovations), search.belief.energies)
    assert search.now - trace.course.times[0] == pytest.approx(3 * DAY, abs=4 * HOUR)


def test_the_scan_measures_energies_from_the_filters_third_day_on():
    search, age = start().search, RAMP_AGES[2]
    kalman, ramp = search.kalman, Course(search.kalman.spans[0][[12]], np.ones(1, bool), np.ones(1))
    measured = search.scan.energies(kalman).ramps[2]
    kalman.put(12 + age, [], FIRST_VARIANCES)
    exact = search.evidence(search.regression.given([]), ramp).along(search.scan.probes)[1]
    np.testing.assert_allclose(measured, exact, rtol=0.01)


@pytest.mark.filterwarnings("error")
def test_pipes_that_no_sensor_sees_or_that_repeat_another_are_not_scanned():
    assert _unlike(np.array([[0.0, 2, 1, 0], [0, 0, 0, 1]]), 4) == [1, 3]
