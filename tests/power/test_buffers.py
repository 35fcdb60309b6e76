"""The frames that the detector keeps."""

import numpy as np
import pytest

from monitor.core.telemetry.readings import Readings
from monitor.power.detection.frame_buffer import FrameBuffer
from monitor.power.detection.recorder import MOST_PARTS, Recorder


@pytest.mark.parametrize(("count", "kept"), [(2, [4, 5]), (10, [0, 1, 2, 3, 4, 5])])
def test_a_buffer_keeps_its_last_frames_or_all_that_it_has(count, kept):
    buffer = FrameBuffer(np.arange(6), np.arange(6.0)[:, None])
    buffer.keep_last(count)
    assert buffer.times.tolist() == buffer.angles[:, 0].tolist() == kept


@pytest.mark.parametrize(("degrees", "frozen"), [(0.5, [2, 3]), (0.001, [3])])
def test_while_the_grid_hardly_turns_a_pmu_is_frozen_only_from_its_second_repeat(degrees, frozen):
    angles = 1 + np.radians(degrees) * np.arange(4)[:, None] * np.ones(5)
    angles[1:, 0] = angles[1, 0]
    cleaned = FrameBuffer(np.arange(4), angles).clean(np.arange(4))
    assert np.argwhere(np.isnan(cleaned)).tolist() == [[frame, 0] for frame in frozen]


def test_frames_that_come_one_by_one_are_joined_so_that_reading_them_back_is_quick():
    recorder = Recorder()
    for time in range(200):
        recorder.add(Readings(np.array([time]), np.array([[float(time)]])), oldest=time - 90)
    assert recorder.since(120, 1).values[:, 0].tolist() == list(range(120, 200))
    assert len(recorder.parts) <= MOST_PARTS
