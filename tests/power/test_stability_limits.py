"""What the tests of stability can't read from slow, silent or calm frames."""

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.power.diagnosis.stability import off_frequency, oscillation, out_of_step
from monitor.power.physics.angles import TURN, wrap
from tests.power.changes import calls_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ONE_ISLAND = np.zeros(3, np.int64)


def turning(hertz, rate):
    seconds = np.arange(3 * rate + 12) / rate
    return Readings(np.rint(seconds * SECOND).astype(np.int64), wrap(TURN * np.outer(seconds, hertz)))


def test_frames_too_slow_to_follow_the_angles_give_no_frequency():
    """At 5 frames a second, 3 Hz below nominal would look like 2 Hz above."""
    assert off_frequency(turning([-3] * 3, 30), ONE_ISLAND, 1.0).measures["frequency_hz"] == pytest.approx(57, abs=0.01)
    assert off_frequency(turning([-3] * 3, 5), ONE_ISLAND, 1.0) is None


def test_frames_too_slow_to_follow_the_angles_give_no_slip():
    assert out_of_step(turning([0, 0, 3], 30), ONE_ISLAND).measures["slip_hz"] == pytest.approx(3, abs=0.01)
    assert out_of_step(turning([0, 0, 3], 5), ONE_ISLAND) is None


def test_a_silent_island_does_not_hide_another_s_frequency():
    found = off_frequency(turning([np.nan, 1, 1], 30), np.array([0, 1, 1]), 1.0)
    assert found.measures["frequency_hz"] == pytest.approx(61, abs=0.01)


def test_a_calm_grid_costs_no_fourier_transform(monkeypatch):
    transforms = calls_of(monkeypatch, np.fft, "rfft")
    assert oscillation(np.random.default_rng(0).normal(0, 1e-4, (200, 3)), 10, ONE_ISLAND, 1.0) is None
    assert transforms == []
