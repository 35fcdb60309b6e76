"""The test for steps that filters have spread."""

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.power.detection.recordings import faint_step
from monitor.power.detection.trend import Alarm, Trend, bends, learned_variances
from monitor.power.physics.channels import Channels
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.rig import at, simulate

ONE_ISLAND = np.zeros(10, np.int64)


@pytest.fixture
def channels(quarter):
    return Channels(quarter.network, quarter.site)


@pytest.mark.parametrize(("deviations", "alarm"), [(2, None), (5, (30, Alarm.FAINT)), (10, (30, Alarm.STEP))])
def test_a_bend_gives_an_alarm_by_its_size(channels, deviations, alarm):
    angles = np.zeros((40, 10))
    angles[30:, 4] = 1e-3 * deviations
    frames = Readings(np.arange(40) * SECOND // 10, angles)
    assert Trend().scan(frames, frames.values, channels, np.full(10, 1e-6), ONE_ISLAND, until=0) == alarm


def test_no_signal_counts_of_a_pmu_whose_clock_is_wrong(rich):
    channels = Channels(rich.network, rich.site)
    found = bends(np.zeros((5, len(channels.screened))), channels, np.where(np.arange(10) == 3, -1, 0))
    assert np.isnan(found[0]).tolist() == (channels.screened.bus == channels.buses[3]).tolist()


def test_a_second_of_samples_is_too_little_to_learn_from(channels):
    samples = np.random.default_rng(0).normal(0, 1e-3, (200, 10))
    assert learned_variances(samples[:10], channels, ONE_ISLAND, None) is None
    # A second difference has six times a sample's variance, of which the mean of ten angles takes a tenth.
    assert learned_variances(samples, channels, ONE_ISLAND, None).mean() == pytest.approx(5.4e-6, rel=0.15)


def test_a_faint_step_is_timed_unless_no_pmu_can_be_believed(quarter):
    readings, detector = simulate(quarter, 3), quarter.detector()
    readings.values[80:, 4] += 0.2
    detector.update(readings[:89])
    watch = rig.watch_of(quarter, detector)
    assert faint_step(watch) == pytest.approx(at(80 / 30), abs=0.1 * SECOND)
    watch.believed[:] = -1
    assert faint_step(watch) is None


def test_a_trip_that_no_sample_shows_clearly_is_found_in_all_the_frames():
    buses, rough = ("2", "16", "29", "21"), {"filters": Filters.M, "noise": 4}
    model = rig.fitted(rig.grid(), buses, simulate(rig.fitted(rig.grid(), buses), 30, start=0, **rough))
    events = rig.run(model, simulate(model, 5, rig.fault(FaultKind.TRIP, "22-23", 3.01), **rough))
    assert rig.story(events) == [("outage.raised", "22-23")]
