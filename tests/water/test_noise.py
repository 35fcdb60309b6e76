"""The noise of the twin's residuals, and the profile of demand."""

import numpy as np
import pytest

from monitor.core.clock import HOUR
from monitor.core.telemetry.readings import Readings
from monitor.water.hydraulics.clock import DAY_S, HOUR_S
from monitor.water.twin import noise
from monitor.water.twin.noise import NoiseSources, Scatter
from monitor.water.twin.profile import (
    HOURS,
    DemandProfile,
    hourly_means,
    learn_profile,
    likeliest_phase,
    pattern_demands,
)
from tests.water import town
from tests.water.test_hydraulics import PIPED, TANK
from tests.water.test_twin import small

TWO_DAYS = HOUR_S * np.arange(48)


def test_a_tanks_balance_is_doubted_by_a_twentieth_of_the_demand_at_most(tmp_path):
    instruments = small(tmp_path, PIPED + TANK, levels=["t"])
    variance = noise.first_variances(instruments, 24 * HOUR, np.zeros(3))[-1]
    assert variance**0.5 == pytest.approx(20 / 20, rel=0.01)


@pytest.mark.parametrize(
    ("pressures", "variance"),
    [([30, 30.3, 30.9], 0.3**2 / 6), ([30, 45, 45], 0.71**2 / 6), ([30, 30, 30], 1e-4), ([30, 30.001, 31], 1e-4)],
)
def test_a_pressure_is_as_noisy_as_its_rounding_at_least(pressures, variance, tmp_path):
    history = Readings(HOUR * np.arange(3), np.array(pressures, float)[:, None])
    variances = noise.with_rounding(np.full(7, 1e-4), small(tmp_path, PIPED, pressures=["b"]), history)
    assert variances == pytest.approx([*[1e-4] * 6, variance])


def test_demand_in_a_single_patch_moves_by_a_tenth(tmp_path):
    assert abs(noise.first_loadings(small(tmp_path, PIPED, pressures=["b"])).item()) == pytest.approx(0.1)


def test_patches_side_by_side_may_still_move_apart(tmp_path):
    text = PIPED.replace("a 0 0", "a 0 5") + "[JUNCTIONS]\nc 0 5\n[PIPES]\nshort b c 0.001 200 120\n"
    strengths = np.linalg.norm(noise.first_loadings(small(tmp_path, text, pressures=["b"])), axis=0)
    assert strengths.min() == pytest.approx(0.1 * 1e-3**0.5)


def own_noise(deviations):
    """Learn the variance of one channel, which is first taken for 1."""
    causes = NoiseSources(np.zeros((noise.BROAD_CAUSES, 1, 1)), np.ones((1, 1)), np.zeros((1, 1)))
    scatter = Scatter(causes, np.zeros((1, 0)), deviations[:, None], len(deviations))
    return noise.learn_noise([scatter], np.ones(5), np.ones(5), np.ones((1, 1)))[0][-1]


def test_a_few_samples_teach_a_variance_far_above_the_first():
    assert 7000 < own_noise(np.full(8, 100.0)) <= 10_000


def test_exact_readings_leave_a_hundredth_of_the_first_variance():
    assert own_noise(np.zeros(1000)) == pytest.approx(0.01)


def test_a_reshaped_pattern_changes_no_demand_into_an_inflow_and_keeps_those_that_are(tmp_path):
    network = small(tmp_path, PIPED + "[PATTERNS]\n1 1 0.1 -0.5\n", pressures=["b"]).network
    profile = DemandProfile(0, np.ones(HOURS), np.zeros(2), reshaping=np.full((24, 1), -0.3))
    assert profile.multipliers(network, TWO_DAYS[:3])[:, 0] == pytest.approx([0.7, 0, -0.5])


def test_an_hour_without_demand_keeps_a_scale_that_can_grow_again():
    profile = learn_profile(town.blank().network, 0, TWO_DAYS, 1.0 * (TWO_DAYS % DAY_S > 0))
    assert profile.scales[:2] == pytest.approx([0.02, 1])


def test_an_hour_that_was_never_seen_gets_the_median():
    assert hourly_means(np.array([0, HOUR_S] * 2), np.array([1.0, 3, 1, 3]))[:3] == pytest.approx([1, 3, 2])


def test_hours_that_differ_less_than_their_noise_are_taken_as_alike():
    assert hourly_means(np.array([0, 0, HOUR_S, HOUR_S]), np.array([0, 2, 0.2, 2.2])) == pytest.approx(1.1)


def test_the_phase_of_an_hourly_pattern_is_found():
    network = town.blank().network
    assert likeliest_phase(network, TWO_DAYS, 2 * pattern_demands(network, TWO_DAYS + 5 * HOUR_S)) == 5 * HOUR_S
