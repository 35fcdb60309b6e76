"""Jumps in the raw readings, on one gauge with white noise."""

import numpy as np
import pytest

from monitor.core.clock import MINUTE
from monitor.water.estimation.cutting import CONTEXT, Tripwire


def trained(days):
    tripwire, random = Tripwire.starting(1, 15 * MINUTE), np.random.default_rng(0)
    for _ in range(days):
        tripwire.learn(random.standard_normal((96 + CONTEXT, 1)), np.ones((1, 1)))
    return tripwire


def test_a_jump_is_found_at_its_first_slot_once_the_noise_is_known():
    values = np.repeat([[0.0], [20.0]], 20, axis=0)
    assert trained(0).first_jump(values, CONTEXT) is None
    assert trained(3).first_jump(values[:20], CONTEXT) is None
    assert trained(3).first_jump(values, CONTEXT) == 20


def test_the_variance_learned_is_that_of_three_slots_less_nine():
    changes = trained(40).changes
    assert changes.scatter[0, 0] / changes.weight == pytest.approx(1 / 3 + 1 / 9, rel=0.15)


def test_after_months_a_wild_day_still_raises_the_limit_by_a_tenth_and_no_more():
    tripwire, values = trained(60), np.zeros((96 + CONTEXT, 1))
    values[50], before = 1000, tripwire.largest
    tripwire.learn(values, np.ones((1, 1)))
    assert np.log(tripwire.largest / before) == pytest.approx(0.1)
