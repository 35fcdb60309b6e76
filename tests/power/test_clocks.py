"""PMUs whose time stamps are late by whole seconds."""

import numpy as np
import pytest

from monitor.power.detection.trend import RATE
from monitor.power.diagnosis.clocks import LEAST_SECONDS, delays_of
from monitor.power.physics.ambient import LoadShape

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def wandering(seconds, late=0, drift=1e-3, seed=0):
    """Eight channels of a grid whose frequency wanders. The third is late by some seconds."""
    random, count = np.random.default_rng(seed), round(seconds * RATE)
    common = random.normal(0, drift, count + 2 * RATE).cumsum().cumsum()
    lags = 2 * RATE - late * RATE * (np.arange(8) == 2)
    return common[np.arange(count)[:, None] + lags] + random.normal(0, 1e-4, (count, 8))


def delays(angles):
    shape = LoadShape(np.ones(8), np.linalg.eigh(-np.ones((8, 8)))[1], np.zeros((1, 8)))
    return delays_of(angles, RATE, shape, np.zeros(8, np.int64)).tolist()


def test_a_late_pmu_is_found_through_a_gap_and_beside_a_silent_one():
    angles = wandering(30, late=1)
    angles[:, 5] = angles[100:200] = np.nan
    assert delays(angles) == [0, 0, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("seconds", [5, LEAST_SECONDS + 5])
def test_noise_alone_makes_no_pmu_late_however_short_the_history(seconds):
    assert not any(any(delays(wandering(seconds, drift=0, seed=seed))) for seed in range(5))
