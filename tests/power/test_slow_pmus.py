"""PMUs that report in only some of the frames."""

from functools import cache

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.power.detection.fitting import level_frames
from monitor.power.detection.trend import sampled
from monitor.power.diagnosis.waveforms.transients import waveforms_of
from monitor.power.physics.channels import Channels
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.rig import fault, run, simulate, story

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def thinned(readings, rate, stride, phase):
    """All but the PMUs at buses 2 and 7 report once in `stride` frames."""
    readings.values[np.rint(readings.times * rate / SECOND) % stride != phase, 2:] = np.nan
    return readings


@cache
def model_of(rate, stride, phase):
    history = simulate(rig.fitted(rig.grid(), rig.QUARTER), 30, rate=rate, start=0)
    return rig.fitted(rig.grid(), rig.QUARTER, thinned(history, rate, stride, phase))


@pytest.mark.parametrize("pattern", [(60, 2, 0), (60, 2, 1), (30, 3, 0)], ids=["even", "odd", "third"])
def test_a_trip_that_only_slow_pmus_see_is_named_within_a_second_however_the_frames_are_batched(pattern):
    model, trip = model_of(*pattern), fault(FaultKind.TRIP, "23-24", 5.03)
    readings = thinned(simulate(model, 6.03, trip, rate=pattern[0], filters=Filters.MIXED), *pattern)
    events, detector = run(model, readings), model.detector()
    assert story(events) == [("outage.raised", "23-24")]
    assert [event for batch in readings.batches(1) for event in detector.update(batch)] == events


def test_a_level_takes_in_a_pmu_whose_values_fall_between_the_usual_frames():
    times, angles = np.arange(192) * SECOND // 60, np.zeros((192, 3))
    angles[:, 2] = np.nan
    usual = level_frames(times, angles, 0)
    assert len(usual) == 30
    angles[usual[0] % 2 :: 2, 1] = np.nan
    assert np.isfinite(angles[level_frames(times, angles, 0), 1]).sum() == 90


def test_the_frames_between_a_slow_signal_s_values_are_not_missing_unless_it_is_too_slow_for_a_waveform():
    values = np.random.default_rng(0).normal(0, 1e-3, (3000, 4))
    values[1::2, 1] = values[100, 1] = values[np.arange(3000) % 6 > 0, 2] = np.nan
    values[1:, 3] = np.nan
    found = waveforms_of(values, np.zeros(4, bool), 1 / 30, 3000)
    assert np.flatnonzero(found.missing[:, 1]).tolist() == [100, 101]
    assert found.missing[:, 2:].sum(axis=0).tolist() == [2500, 2999]
    assert found.noise[:2] == pytest.approx([1e-3, np.sqrt(2) * 1e-3], rel=0.1)


def test_a_sample_takes_the_last_angle_of_a_slow_pmu_turned_on_but_not_that_of_one_that_lost_a_value(quarter):
    angles = 0.1 * np.arange(4)[:, None] + np.zeros(10)
    angles[1::2, 0] = angles[3, 1] = np.nan
    (sample,) = sampled(Readings(np.arange(4), angles), np.array([3]), Channels(quarter.network, quarter.site), angles)
    assert sample[:3] == pytest.approx([0.3, np.nan, 0.3], nan_ok=True)


def test_a_fault_whose_edges_fall_between_a_slow_pmu_s_values_still_names_its_line():
    model = model_of(30, 3, 0)
    readings = simulate(model, 4.3, fault(FaultKind.LINE_FAULT, "26-27", 3.01), filters=Filters.P)
    assert story(run(model, thinned(readings, 30, 3, 0))) == [("outage.raised", "26-27")]
