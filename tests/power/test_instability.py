"""When a disturbance of the grid's stability is raised and cleared."""

import numpy as np

from monitor.core.clock import SECOND
from tests.power.rig import at, run, simulate
from tests.power.test_stability import turned


def oscillating(model, seconds):
    shape = np.array([0.1, 0, -0.1, 0.2, -0.2, 0.7, 1, 0.1, 0, -0.2])
    return turned(simulate(model, seconds), lambda t: 0.5 * shape * np.sin(2 * np.pi * 1.4 * t) * (t / 5).clip(0, 1))


def test_a_frequency_just_inside_the_limit_raises_nothing(quarter):
    assert run(quarter, turned(simulate(quarter, 8), lambda t: 360 * 0.42 * t)) == []


def test_an_oscillation_stays_open_across_a_gap(quarter):
    readings = oscillating(quarter, 80)
    seconds = (readings.times - at(0)) / SECOND
    events = run(quarter, readings[(seconds < 48) | (seconds > 70)])
    assert [event.stage for event in events if event.finding.evidence.get("cause") == "oscillation"] == ["raised"]
