"""Finding and timing steps in made-up waveforms."""

import numpy as np
import pytest
from scipy.signal import lfilter

from monitor.power.diagnosis.waveforms.transients import RISE, USUAL_FAULT, Transient, waveforms_of
from monitor.power.physics.angles import wrap

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NOISE, SHAPE = 1e-4, np.array([0.03, -0.02, 0.01, 0.0, -0.01, 0.02])


def waveforms(course, rate=30, shape=SHAPE, calm=1.5):
    """Angles that move by `shape` times a function of the seconds, for three of them."""
    seconds = np.arange(3 * rate) / rate
    values = np.outer(course(seconds), shape) + np.random.default_rng(0).normal(0, NOISE, (len(seconds), len(shape)))
    return waveforms_of(wrap(values), np.ones(len(shape), bool), 1 / rate, round(calm * rate))


def step(at):
    """As a PMU's filter spreads it."""
    return lambda seconds: np.clip((seconds - at) / RISE + 0.5, 0, 1)


@pytest.mark.parametrize("rate", [15, 30, 120])
@pytest.mark.parametrize("at", [2.0, 2.015, 2.033, 2.05])
def test_a_step_is_one_transient_at_its_time(rate, at):
    (found,) = waveforms(step(at), rate, SHAPE / 10).transients(2.0)
    assert found.strength > 1
    assert (found.middle, found.end - found.start) == (pytest.approx(at, abs=0.02), pytest.approx(USUAL_FAULT))


def test_a_fault_of_one_frame_shows_most_at_that_frame_even_at_the_slowest_rate():
    dip = waveforms(lambda seconds: seconds == 2, 15, SHAPE / 10)
    assert dip.times[dip.steps.sum(axis=1).argmax()] == pytest.approx(2)


@pytest.mark.parametrize("rate", [30, 120])
def test_a_fault_has_a_start_and_an_end(rate):
    (found,) = waveforms(lambda seconds: step(2.0)(seconds) - 0.8 * step(2.15)(seconds), rate).transients(2.0)
    assert (found.start, found.end) == pytest.approx((2.0, 2.15), abs=0.011)


def test_noise_that_a_filter_has_coloured_is_no_transient():
    random = np.random.default_rng(0)
    values = lfilter(np.hanning(9), 1, random.normal(0, NOISE, (360, 6)), axis=0)[20:]
    found = waveforms_of(values, np.ones(6, bool), 1 / 120, 200).transients(2.0)
    assert [each.strength < 1 for each in found] == [True]


def test_a_change_is_measured_only_if_the_signals_then_lie_flat():
    assert waveforms(step(2)).change(Transient.at(2)) == pytest.approx(SHAPE - np.median(SHAPE), abs=3 * NOISE)
    assert waveforms(lambda seconds: step(2)(seconds) * (seconds - 1) ** 2).change(Transient.at(2)) is None


def test_noise_is_measured_even_if_no_frame_is_known_to_be_calm():
    assert np.median(waveforms(step(2), calm=0).noise) == pytest.approx(NOISE, rel=0.5)


def test_a_wild_value_is_bridged_even_among_two_angles():
    found = waveforms(lambda seconds: seconds == 2, shape=[0.5, 0])
    assert np.argwhere(found.missing).tolist() == [[60, 0]]
    assert np.abs(found.values).max() < 10 * NOISE


def test_a_hole_is_bridged_the_short_way_where_an_angle_wraps():
    angles = np.outer(np.linspace(-0.1, 0.1, 40), [1, -1]) + np.array([np.pi, 0])
    holed = wrap(angles)
    holed[18:22, 0] = np.nan
    apart = np.diff(waveforms_of(holed, np.ones(2, bool), 1 / 30, 10).values)
    assert apart == pytest.approx(np.diff(angles - angles[0]))
