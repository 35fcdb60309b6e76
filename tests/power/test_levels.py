"""The level of a window of frames, and its noise."""

import numpy as np
import pytest

from monitor.power.diagnosis.levels import LEVEL_NOISE, level_noise, level_of, unexplained
from monitor.power.diagnosis.likelihood import Change

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("hole", [(7, 4), (3, 1)], ids=["in its frame", "in its channel"])
def test_a_wild_value_is_left_out_of_a_level_that_has_a_hole(hole):
    angles = np.linspace(-0.2, 0.2, 6)
    frames = np.tile(angles, (20, 1))
    frames[7, 1], frames[hole] = 1.0, np.nan
    level = level_of(frames, np.zeros(6, np.int64), angles).angles
    assert level - level.mean() == pytest.approx(angles, abs=1e-5)


@pytest.mark.parametrize(("frames", "share"), [(2, 1 / 2), (4, 1 / 4), (100, 0.1)])
def test_a_level_holds_more_of_its_frames_variance_if_they_are_few(frames, share):
    deviations = np.tile([[0.1], [-0.1]], (frames // 2, 1))
    assert level_noise(np.zeros((1, 1)), deviations).item() == pytest.approx(share * 0.1**2 + LEVEL_NOISE**2)


@pytest.mark.parametrize(("faulty", "shifts"), [([0, 3], {0: 0.3}), ([3], {})])
def test_a_faulty_channel_s_shift_is_measured_against_the_others_if_it_has_a_value(faulty, shifts):
    change = Change(np.array([0.4, 0.1, 0.1, np.nan]), (1e-8 * np.eye(4),) * 2)
    assert unexplained(change, np.zeros(4, np.int64), faulty) == pytest.approx(shifts, abs=1e-6)
