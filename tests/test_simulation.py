"""What the simulators of both domains share: broken sensors, noise, wrapping and losses."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.model.fitting import survey
from simulators.demo_city import GRID
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import Simulation

QUIET = Scenario(start=0, duration=10 * SECOND, step=SECOND / 10)


@pytest.fixture(scope="module")
def values():
    grid = survey(GRID.network_file(), GRID.sensor_table())
    return lambda **changes: Readings.join(Simulation(grid, replace(QUIET, **changes)).readings()).values


def turned(degrees):
    return (degrees + 180) % 360 - 180


def test_each_sensor_fault_changes_its_own_sensor_for_its_own_time(values):
    kinds = FaultKind.STUCK, FaultKind.SILENT, FaultKind.OFFSET, FaultKind.DRIFT
    faults = tuple(
        Fault(kind, 2 * SECOND, f"angle_{2 * column + 1}", 6 * SECOND, size=8) for column, kind in enumerate(kinds)
    )
    good, broken = values(), values(faults=faults)
    assert set(broken[20:60, 0]) == {good[20, 0]}
    assert np.isnan(broken[20:60, 1]).all()
    np.testing.assert_allclose(turned(broken - good)[20:60, 2], 8, atol=1e-3)
    np.testing.assert_allclose(turned(broken - good)[20:60, 3], np.arange(40) / 5, atol=1e-3)
    broken[20:60, :4] = good[20:60, :4]
    np.testing.assert_array_equal(broken, good)


def test_noise_losses_and_wrapping(values):
    assert turned(values() - values(noise=0)).std() == pytest.approx(0.005, rel=0.1)
    assert np.isnan(values(missing=0.2)).mean() == pytest.approx(0.2, abs=0.03)
    angles = values(duration=600 * SECOND)
    assert -180 <= angles.min() < -179 < 179 < angles.max() <= 180
