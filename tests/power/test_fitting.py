"""What is learned from a history."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.telemetry.readings import Readings
from monitor.power.detection.fitting import LEVEL_MEMORY, without_lost_phasors
from monitor.power.physics import flow
from monitor.power.physics.channels import Channels
from tests.power import rig


def test_few_pmus_learn_their_noise_from_every_frame_of_a_short_history(quarter):
    model = rig.fitted(rig.grid(), rig.QUARTER, rig.simulate(quarter, 30))
    assert model.parameters.learned.steps.rolling.weight == 899


def test_a_long_history_of_levels_weighs_no_more_than_the_stream_can_outweigh():
    model = rig.trained(rig.grid(), rig.QUARTER, rate=1, frames=1500)
    assert LEVEL_MEMORY / 2 < model.parameters.learned.levels.rolling.weight <= LEVEL_MEMORY


def test_zeros_are_lost_phasors_except_on_a_reference_and_empty_frames_are_dropped():
    channels, moving = Channels(rig.grid(), rig.site_on(("1", "2", "3"))), np.zeros(3, dtype=bool)
    frames = Readings(np.arange(3), np.array([[0, 0.1, 0.2], [0, 0, 0.3], [np.nan] * 3]))
    heard = without_lost_phasors(frames, channels, moving)
    np.testing.assert_array_equal(heard.values, [[0, 0.1, 0.2], [0, np.nan, 0.3]])
    assert moving.tolist() == [False, True, True]


@pytest.mark.parametrize("scale", [0.7, 1.3])
def test_the_ways_in_which_all_load_may_move_include_the_bend_of_the_power_flow(scale):
    grid, shapes = rig.grid(), rig.fitted(rig.grid()).parameters.shape.scalings.T
    scaled = flow.solve(replace(grid, load=scale * grid.load, generation=scale * grid.generation))
    moved = np.angle(scaled.voltage / grid.voltage)
    moved -= moved.mean()
    assert np.degrees(shapes @ np.linalg.lstsq(shapes, moved)[0]) == pytest.approx(np.degrees(moved), abs=0.01)


def test_a_pmu_on_a_dead_bus_does_not_move_with_the_load(odd):
    assert rig.fitted(odd).parameters.shape.scalings[:, odd.buses.index("99")] == pytest.approx(0, abs=1e-9)


def test_a_current_that_drops_by_340_amperes_is_not_taken_for_an_angle_that_wraps(rich):
    history = rig.simulate(rich, 1, start=0)
    history.values[:, rich.site.names().index("current_12-11")] = [0] * 5 + [340] * 25
    assert rig.fitted(rig.grid(), rig.QUARTER, history, everything=True).report()["sensors"] == len(rich.site.sensors)
