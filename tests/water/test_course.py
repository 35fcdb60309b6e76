"""A fault's size over time, and the search for it."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY
from monitor.water.estimation.course import Course, CourseSearch, lasting, shapes, shown_by, trial_times
from tests.water.estimators import calls

pytestmark = pytest.mark.filterwarnings("error")


def days(*numbers):
    return (DAY * np.array(numbers)).astype(np.int64)


def search_in(values, gradual=False):
    """Take one value a day, each with a noise of 1/30."""
    times = DAY * np.arange(len(values))
    columns = 30 * shapes(np.tile(times, 2), np.arange(2 * len(times)) >= len(times), times, times + DAY)
    return CourseSearch(
        times, 30 * np.array(values) @ columns, columns.T @ columns, len(times) * DAY, 1.0, gradual=gradual
    )


def test_a_step_and_a_ramp_are_nothing_before_their_time():
    means = shapes(days(1, 1), np.array([False, True]), days(0, 0.5, 2), days(0.5, 1.5, 3))
    assert means.tolist() == [[0, 0], [0.5, 0.125], [1, 1.5]]


def test_a_course_that_had_fallen_to_nothing_still_began_before_the_window():
    assert Course(days(0, 1), np.zeros(2, bool), np.array([1, -1.1])).since(2 * DAY).base > 0


def test_few_ramps_show_at_once_and_all_do_after_eight_days():
    assert shown_by(np.array([0, 4, 8, 80])) == pytest.approx([1e-4, 0.25, 1, 1])


def test_three_new_steps_in_four_are_draws_and_no_ramp_is():
    assert (lasting(0, ramp=False), lasting(0, ramp=True)) == (0.25, 1)


def test_a_fault_of_the_first_block_is_sought_within_the_window():
    times = trial_times(Course.step(0), None, DAY * np.arange(10), 10 * DAY)
    assert (times[0], times[-1]) == (0, 9 * DAY)


def test_a_step_is_found_in_a_window_of_months():
    fit = search_in(np.repeat([0, 1], [90, 10])).fit(Course.step(95 * DAY), 5, 99 * DAY)
    assert (fit.course.times.tolist(), fit.course.end) == ([90 * DAY], None)


def test_a_course_that_is_right_takes_one_round_of_the_search(monkeypatch):
    scored = calls(monkeypatch, search := search_in(np.repeat([0, 1], 10)), "_score")
    search.fit(Course.step(10 * DAY), 5, 19 * DAY)
    assert len(scored) == 4  # the end, the term, one more term, and the result


def test_an_end_is_found_from_a_guess_that_has_none():
    fit = search_in(np.repeat([0, 1, 0], 6)).fit(Course.step(6 * DAY), 5, 17 * DAY)
    assert (fit.course.times.tolist(), fit.course.end) == ([6 * DAY], 12 * DAY)
    assert fit.running < 1e-6


def test_an_end_that_the_readings_do_not_show_is_taken_back():
    fit = search_in(np.repeat([0, 1], [6, 12])).fit(replace(Course.step(6 * DAY), end=16 * DAY), 5, 17 * DAY)
    assert (fit.course.end, fit.running) == (None, pytest.approx(1))


def test_a_ramp_that_levels_off_has_a_bend_and_no_end():
    true = Course(days(4, 14), np.ones(2, bool), np.array([0.1, -0.1]))
    values = true.terms(DAY * np.arange(24), DAY * np.arange(1, 25)).sum(axis=1)
    course = search_in(values, gradual=True).fit(true, 5, 23 * DAY).course
    assert (course.times.tolist(), course.end) == ([4 * DAY, 14 * DAY], None)


def test_a_faint_fall_is_fitted_with_ramps_and_the_last_is_not_taken_for_an_end():
    guess = Course(days(4, 12), np.array([True, False]), np.ones(2))
    course = search_in(np.repeat([0, -0.1], [12, 4]), gradual=True).fit(guess, 5, 15 * DAY).course
    assert course.ramps.all()
    assert course.end is None


def test_a_step_down_that_mimics_an_end_becomes_one():
    guess = Course(days(6, 12), np.zeros(2, bool), np.array([1.0, -1.0]))
    course = search_in(np.repeat([0, 1, 0], 6)).fit(guess, 5, 17 * DAY).course
    assert (course.times.tolist(), course.end) == ([6 * DAY], 12 * DAY)


def test_a_fault_from_before_the_window_takes_no_step_up():
    course = search_in(np.ones(10)).fit(Course.steady(), 5, 9 * DAY).course
    assert (course.ramps | (course.amplitudes < 0)).all()


def test_readings_that_show_nothing_give_no_course():
    assert search_in(np.zeros(10)).fit(Course.step(5 * DAY), 5, 9 * DAY).log_odds == -np.inf


def test_an_energy_that_rounding_has_made_negative_counts_as_none():
    fit = CourseSearch(days(0), np.array([2.0, 0]), np.diag([-1e-3, 0]), DAY, 1.0, gradual=False).fit(
        Course.step(0), 1, 0
    )
    assert fit.log_odds - fit.timing == pytest.approx(2**2 / 2)
