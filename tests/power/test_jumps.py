"""Finding and measuring jumps, in made-up angles."""

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.power.detection.frame_buffer import FrameBuffer
from monitor.power.detection.jumps import JumpFrames, first_jump
from monitor.power.physics.ambient import Metric
from monitor.power.physics.angles import FREE

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NOISE = 1e-4  # rad, in a channel's change from frame to frame
SHAPE = np.array([1.0, -1, 0.5, -0.5, 0.2, -0.2])
METRIC = Metric(NOISE**2 * np.eye(6), np.zeros(6, np.int64))
FIRST = 10


def moving(speeds, rate=30, frames=18):
    """Return a buffer whose angles move along `SHAPE` by {frame: multiples of the noise}, and turn together."""
    path = np.cumsum([speeds.get(frame, 0) for frame in range(frames)])
    angles = NOISE * path[:, None] * SHAPE + 0.002 * np.arange(1, frames + 1)[:, None]
    return FrameBuffer(np.arange(frames) * SECOND // rate, angles)


def swinging(speed, acceleration=0):
    return {frame: speed + acceleration * frame for frame in range(18)}


def test_a_steady_swing_is_no_jump_however_fast():
    assert first_jump(moving(swinging(30)), 0, METRIC) is None
    assert first_jump(moving(swinging(30) | {FIRST: 60}), 0, METRIC) == FIRST


def test_a_jump_is_found_after_frames_that_have_no_pmu_in_common():
    buffer = moving({14: 50})
    buffer.angles[7, :3] = buffer.angles[8, 3:] = np.nan
    assert first_jump(buffer, 0, METRIC) == 14


def test_a_small_jump_within_one_frame_is_unfiltered():
    assert JumpFrames(moving({FIRST: 10}), FIRST, METRIC).unfiltered


def test_a_step_that_a_filter_has_spread_is_one_jump():
    jump = JumpFrames(moving(dict(enumerate([50, 100, 50, 20], FIRST)), rate=60), FIRST, METRIC)
    assert (jump.jumping, jump.first_jump_frames(), jump.unfiltered) == (4, 4, False)
    assert jump.change(4).angles == pytest.approx(220 * NOISE * SHAPE, abs=NOISE / 100)


def test_at_ten_frames_a_second_a_second_jump_is_not_taken_for_a_swing():
    jump = JumpFrames(moving({FIRST: 100, FIRST + 3: -60}, rate=10), FIRST, METRIC)
    assert (jump.first_jump_frames(), jump.jumping) == (1, 4)


@pytest.mark.parametrize("lost", [[], [FIRST - 4]], ids=["whole", "a value lost"])
def test_the_noise_of_a_jump_during_a_swing_covers_what_the_swing_adds_to_it(lost):
    speeds = swinging(30, acceleration=20)
    speeds[FIRST] += 1000
    buffer = moving(speeds)
    buffer.angles[lost, 0] = np.nan
    change = JumpFrames(buffer, FIRST, METRIC).change(1)
    error = change.angles - 1000 * NOISE * SHAPE
    assert np.abs(error).max() > 10 * NOISE
    assert error @ np.linalg.solve(change.noises[0], error) < METRIC.limit


def test_after_all_angles_leapt_together_their_common_step_is_just_unknown():
    buffer = moving({FIRST: 100})
    buffer.angles[FIRST - 3 :] += 2
    assert JumpFrames(buffer, FIRST, METRIC).change(1).common_variance == FREE


def test_a_jump_is_measured_though_another_island_has_just_lost_a_frame():
    buffer = moving({FIRST: 100})
    buffer.angles[FIRST - 4, 4:] = np.nan
    change = JumpFrames(buffer, FIRST, Metric(METRIC.covariance, np.array([0, 0, 0, 0, 1, 1]))).change(1)
    assert change.angles == pytest.approx(100 * NOISE * SHAPE, abs=NOISE / 100)
    assert change.common_variance < 1e-4
