"""What the detector tests and learns when a window closes."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.power.detection.watch import SHORT_WINDOW
from monitor.power.physics.angles import wrap
from simulators.scenario import FaultKind
from tests.power import rig
from tests.power.rig import at, fault, run, simulate, story

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TRIP = FaultKind.TRIP


@pytest.fixture(scope="module")
def untrained():
    return rig.fitted(rig.grid(), rig.QUARTER)


def after(model, readings):
    detector = model.detector()
    detector.update(readings)
    return detector


def test_without_a_history_the_step_test_starts_once_the_first_window_has_shown_the_noise(untrained):
    readings = simulate(untrained, 6, fault(TRIP, "16-17", 5.01))
    detector = after(untrained, readings[:60])
    assert detector.status().statistics["step_ratio"] == 0
    detector.update(readings[:120])
    assert 0 < detector.status().statistics["step_ratio"] < 1
    (raised,) = detector.update(readings)
    assert (story([raised]), raised.time) == ([("outage.raised", "16-17")], at(5.1))


def test_the_noise_is_learned_from_each_pair_of_frames_that_follow_each_other(quarter):
    learned = after(quarter, simulate(quarter, 4)).memory.learned
    frames = SHORT_WINDOW * 30 // SECOND + 1
    kept = np.exp(-(frames - 1) / learned.steps.rolling.memory)
    assert learned.steps.rolling.weight == pytest.approx(899 * kept + frames - 1)


def test_without_a_history_the_covariance_test_starts_once_a_few_levels_are_known(untrained):
    readings = simulate(untrained, 40, fault(TRIP, "16-17", 22))
    events = run(untrained, readings[(readings.times < at(20)) | (readings.times > at(30))])
    assert story(events) == [("outage.raised", "16-17")]


def test_the_frames_before_a_gap_are_tested_when_it_ends(quarter):
    readings = simulate(quarter, 14, fault(TRIP, "16-17", -60))
    (raised,) = run(quarter, readings[np.r_[:60, 400]])
    assert story([raised]) == [("outage.raised", "16-17")]


@pytest.mark.parametrize("rate", [60, 1])
def test_a_stream_at_another_rate_than_the_history_is_followed(quarter, rate):
    detector = after(quarter, simulate(quarter, 5, rate=rate))
    assert detector.memory.learned.interval == pytest.approx(SECOND / rate, abs=1)


def test_frames_that_are_seconds_apart_are_tested_as_they_come_even_after_a_gap():
    model = rig.trained(rig.grid(), rig.QUARTER, rate=0.2, frames=100)
    readings = simulate(model, 90, fault(TRIP, "16-17", 26), rate=0.2)
    raised, *_ = run(model, readings[(readings.times < at(20)) | (readings.times >= at(60))])
    assert (story([raised]), raised.time) == ([("outage.raised", "16-17")], at(60))


def test_a_first_level_that_has_nothing_to_be_compared_with_teaches_the_spread_of_its_own_frames(untrained):
    levels = after(untrained, simulate(untrained, 4)).memory.learned.levels
    spread = np.degrees(np.sqrt(np.diag(levels.rolling.scatter) / levels.rolling.weight))
    assert ((spread > 0.001) & (spread < 0.1)).all()
    assert levels.rolling.weight == 4


def test_calm_levels_are_learned_as_they_are(quarter):
    def variance(levels):
        return np.trace(levels.rolling.scatter) / levels.rolling.weight

    learned = after(quarter, simulate(quarter, 200)).memory.learned
    assert variance(learned.levels) < 2 * variance(quarter.parameters.learned.levels)


def test_a_change_of_level_that_an_outage_explains_is_not_learned_as_usual(quarter):
    detector = after(quarter, simulate(quarter, 4, fault(TRIP, "16-17", -60)))
    assert len(detector.status().anomalies) == 1
    assert np.array_equal(
        detector.memory.learned.levels.rolling.scatter, quarter.parameters.learned.levels.rolling.scatter
    )


def test_bends_are_learned_again_from_the_first_long_window_and_then_rest_for_minutes(quarter):
    readings, detector, learned = simulate(quarter, 70), quarter.detector(), []
    for seconds in (10, 30, 70):
        detector.update(readings[: 30 * seconds])
        learned.append(detector.memory.learned.bends.tolist())
    assert learned[0] != learned[1] == learned[2]


def test_when_an_island_is_found_by_its_slip_each_side_gets_a_level_of_its_own(full):
    readings = simulate(full, 4, fault(TRIP, "16-19", -60))
    memory = after(full, readings).memory
    assert np.degrees(np.abs(memory.learned.swings).max()) < 1
    islands = replace(full.network, closed=memory.ledger.closed).islands()
    offsets = memory.learned.baseline - np.radians(readings.values[100])
    for own in (offsets[islands == 0], offsets[islands == 1]):
        assert np.degrees(wrap(own - own[0])) == pytest.approx(0, abs=0.5)


def test_a_second_event_keeps_the_level_from_before_the_first_as_the_baseline(quarter):
    trips = fault(TRIP, "16-17", 2.01), fault(TRIP, "6-7", 4.01)
    events = run(quarter, simulate(quarter, 5, *trips))
    assert [event.label for event in events] == ["outage.raised"] * 2


def test_a_step_closes_the_window_before_it_so_that_an_older_outage_is_not_mixed_up_with_it(quarter):
    readings = simulate(quarter, 9, fault(TRIP, "16-17", -60), fault(TRIP, "6-7", 2.51))
    assert story(run(quarter, readings)) == [("outage.raised", "16-17"), ("outage.raised", "6-7")]


def test_the_current_of_a_pmu_with_a_wrong_clock_counts_for_a_level_but_not_for_a_jump(rich):
    watch = rig.watch_of(rich, after(rich, simulate(rich, 2)))
    watch.believed[3] = -1
    assert np.isfinite(watch.currents().magnitudes).all()
    instant = watch.currents(0)
    assert np.isnan(instant.magnitudes).tolist() == (instant.signals.bus == watch.buses[3]).tolist()


def test_pmus_that_take_turns_to_send_raise_nothing(untrained):
    readings = simulate(untrained, 12)
    values = readings.values.copy()
    values[::2, :5] = values[1::2, 5:] = np.nan
    assert run(untrained, Readings(readings.times, values)) == []
