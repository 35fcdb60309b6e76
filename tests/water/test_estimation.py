"""The estimator's algebra, against the same problems solved the long way."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from monitor.core.clock import DAY, HOUR
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course, CourseSearch, shapes
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import DOUBTS, Blur, Evidence
from monitor.water.estimation.ordinary import NOISE
from monitor.water.estimation.regression import Conditional
from tests.water import town


@cache
def estimator():
    fitted = town.fit(town.readings(days=1)[0][-72:]).parameters.twin.learned
    return Estimator(town.instruments(), fitted.calibration, fitted.estimate)


def dense_covariance(kalman):
    """Of all the blocks' values together."""
    window, ordinary = kalman.window, kalman.ordinary
    observations = [ordinary.observation(block) for block in window.blocks]
    rows, states, covariance = [], [], window.covariance
    for index, (block, step, variances) in enumerate(zip(window.blocks, kalman.steps, window.variances, strict=True)):
        covariance = ordinary.predict(covariance, step.elapsed, block.part, variances)
        states = [*(ordinary.decay(step.elapsed)[:, None] * state for state in states), covariance]
        row = [
            observations[index] @ state @ observation.T
            for state, observation in zip(states, observations, strict=False)
        ]
        rows.append(np.hstack([*row, *[0 * row[0]] * (len(observations) - index - 1)]))
    lower = np.tril(np.vstack(rows))
    noise = block_diag(*(variances[NOISE] * np.eye(len(observations[0])) for variances in window.variances))
    return lower + np.tril(lower, -1).T + noise


def test_the_filter_gives_the_likelihood_of_generalised_least_squares():
    search, kalman, size = estimator().search, estimator().kalman, estimator().effects.size
    blocks, covariance = kalman.window.blocks, dense_covariance(kalman)
    evidence = search.evidence(search.regression.given([]), Course.step(blocks[9].start))
    columns = np.vstack([block.design[:, :size] * (index >= 9) for index, block in enumerate(blocks)])
    solved = np.linalg.solve(covariance, columns)
    scale = np.sqrt(np.diag(columns.T @ solved)) + 1e-9
    np.testing.assert_allclose(
        evidence.information / np.outer(scale, scale), columns.T @ solved / np.outer(scale, scale), atol=0.01
    )
    np.testing.assert_allclose(
        evidence.correlation / scale, np.concatenate([b.values for b in blocks]) @ solved / scale, atol=0.02
    )


def test_blurring_adds_to_the_covariance():
    random = np.random.default_rng(0)
    root, spread, seen = random.standard_normal((4, 4)), random.standard_normal((4, 2)), random.standard_normal(4)
    covariance, columns = root @ root.T, random.standard_normal((4, 3))
    evidence = Evidence(np.linalg.solve(covariance, seen), np.linalg.inv(covariance))
    correlations, energies, _ = Blur(evidence, *evidence.axes(spread)).along(columns, *evidence.along(columns))
    for doubt, correlation, energy in zip(DOUBTS, correlations, energies, strict=True):
        solved = np.linalg.solve(covariance + doubt**2 * spread @ spread.T, columns)
        np.testing.assert_allclose([correlation, energy], [seen @ solved, (columns * solved).sum(axis=0)], atol=1e-9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(onset=st.integers(2, 15), length=st.integers(10, 20) | st.none(), ramp=st.booleans(), guess=st.integers(0, 30))
def test_the_search_finds_a_course_from_any_first_guess(onset, length, ramp, guess):
    times = DAY * np.arange(40)
    end = None if length is None else int(times[onset + length])
    true = Course(times[[onset]], np.array([ramp]), np.array([0.1 if ramp else 1.0]), end=end)
    values = 30 * true.terms(times, times + DAY).sum(axis=1)
    columns = 30 * shapes(np.tile(times, 2), np.arange(80) >= 40, times, times + DAY)
    course = Course.step(int(times[guess]))
    for _ in range(2):
        course = (
            CourseSearch(times, values @ columns, columns.T @ columns, 40 * DAY, 1.0, gradual=ramp)
            .fit(course, 5, 39 * DAY)
            .course
        )
    np.testing.assert_allclose(course.terms(times, times + DAY).sum(axis=1), values / 30, atol=0.1)
    assert course.end == end


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 400))
def test_a_course_is_the_same_after_its_beginning_has_left_the_window(seed, hours):
    random = np.random.default_rng(seed)
    course = Course(np.sort(random.integers(0, 20 * DAY, 3)), random.random(3) < 0.6, random.random(3), base=0.1)
    for time in hours * HOUR + np.array([1, DAY, 30 * DAY]):
        assert course.since(hours * HOUR).at(time) == pytest.approx(course.at(time), rel=1e-6)


def fitted_course(values, guess, newest, size=1.0):
    """Fit a course to hourly values that are seen only as the means of blocks of four hours."""
    starts, times = 4 * HOUR * np.arange(len(values) // 4), HOUR * np.arange(len(values))
    columns = 30 * shapes(np.tile(times, 2), np.arange(2 * len(times)) >= len(times), starts, starts + 4 * HOUR)
    means = 30 * np.reshape(values, (-1, 4)).mean(axis=1)
    search = CourseSearch(times, means @ columns, columns.T @ columns, len(values) * HOUR, size, gradual=guess.ramps[0])
    return search.fit(guess, 5, newest).course


def test_a_step_in_the_newest_block_has_the_least_size_that_fits():
    course = fitted_course([0] * 20 + [0.5] * 4, Course.step(22 * HOUR), 20 * HOUR)
    assert course.times.tolist() == [20 * HOUR]
    assert course.amplitudes == pytest.approx([0.5], rel=0.01)


def test_a_plain_step_does_not_follow_small_errors_of_its_signature():
    values = 10 * np.r_[np.zeros(8), np.repeat([1.0, 1.0, 0.95, 0.9, 0.95, 0.9], 4)]
    assert fitted_course(values, Course.step(8 * HOUR), 28 * HOUR, size=10).times.tolist() == [8 * HOUR]


def test_a_second_step_up_is_left_to_another_fault():
    course = fitted_course(np.repeat([0, 1, 2], 16), Course.step(16 * HOUR), 44 * HOUR)
    assert (course.ramps | (course.amplitudes < 0))[1:].all()


def test_a_course_does_not_fall_through_zero():
    values = np.interp(np.arange(96), [8, 32, 96], [0, 1, -1.5])
    guess = Course(np.array([8, 32]) * HOUR, np.ones(2, bool), np.array([1.0, -2.0]))
    assert fitted_course(values, guess, 92 * HOUR).at(96 * HOUR) > -0.25


def test_effects_that_cancel_have_no_odds_from_rounding():
    random = np.random.default_rng(0)
    columns = (100 * random.standard_normal((4000, 6))).astype(np.float32)
    columns[:, 3:] = columns[:, :3] * np.float32(1.1)
    cancelling = np.vstack([1.1 * np.eye(3), -np.eye(3)]) @ random.standard_normal((3, 50))
    innovations = columns[:, 0] + random.standard_normal(4000)
    correlation, energy = Conditional(innovations, [], np.zeros((0, 0))).evidence(columns).along(cancelling)
    assert (correlation**2 < 10 * energy).all()


def test_a_rise_within_hours_speaks_more_for_demand_than_one_over_days():
    search, blocks = estimator().search, estimator().kalman.window.blocks
    evidence = search.evidence(search.regression.given([]), Course.step(blocks[9].start))
    quick, slow = (search.causes.weigh(evidence, True, days, [], 0.0) for days in (0.5, 8.0))
    assert quick[Cause.LEAK].log_odds == slow[Cause.LEAK].log_odds
    assert quick[Cause.DEMAND].log_odds > slow[Cause.DEMAND].log_odds + 4
