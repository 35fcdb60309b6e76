import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.clock import HOUR, MINUTE, SECOND, from_rfc3339
from monitor.core.telemetry.readings import Readings
from monitor.water.hydraulics.clock import DAY_S, HOUR_S, wall_seconds
from monitor.water.twin.slots import SHORTEST_SLOT, Slots, Slotter, Steadiness, slot_length, to_slots


@given(st.lists(st.integers(1, 2000), min_size=1, max_size=60), st.integers(1, 20))
def test_slots_do_not_depend_on_batches(steps, size):
    random = np.random.default_rng(len(steps))
    values = np.where(random.random((len(steps), 3)) < 0.3, np.nan, random.random((len(steps), 3)))
    readings = Readings(HOUR + np.cumsum(steps) * SECOND, values)
    slotter, cut = Slotter.starting(SHORTEST_SLOT, 3), Slots.empty(3)
    for batch in readings.batches(size):
        cut += slotter.add(batch, Steadiness(0.4))
    whole = to_slots(readings, SHORTEST_SLOT, Steadiness(0.4))
    for name in "times", "values", "decided":
        np.testing.assert_array_equal(getattr(cut, name), getattr(whole, name))
    assert (whole.times <= whole.decided).all()


def test_fast_readings_are_averaged():
    readings = Readings(np.arange(1, 7) * 5 * MINUTE, np.arange(6.0)[:, None])
    slots = to_slots(readings, slot_length(readings))
    assert (slots.values[:, 0].tolist(), slots.decided.tolist()) == ([1, 4], [15 * MINUTE, 30 * MINUTE])


def test_a_slot_in_which_a_pump_starts_stands_for_its_last_values():
    flows, pressures = [0, 0, 0, 0, 0, 90, 91, 92, 93], [30, 31, 32, 30, 31, 40, 40, 41, 42]
    readings = Readings(np.arange(1, 10) * 5 * MINUTE, np.column_stack([flows, pressures]).astype(float))
    slots = to_slots(readings, SHORTEST_SLOT, Steadiness(np.array([5, np.inf])))
    assert slots.values.tolist() == [[0, 31], [90, 40], [92, 41]]
    assert (slots.times // MINUTE).tolist() == [10, 30, 40]


def test_a_late_value_is_the_last_of_its_slot_only_if_its_stamp_is():
    slotter = Slotter.starting(SHORTEST_SLOT, 3)
    slotter.add(Readings(np.array([5, 10]) * MINUTE, np.array([[0, 1, 1], [90, 5, np.nan]])), Steadiness(5.0))
    slotter.add_late(Readings(np.array([7 * MINUTE]), np.array([[np.nan, 2, 2]])))
    slots = slotter.add(Readings(np.array([15 * MINUTE]), np.full((1, 3), np.nan)), Steadiness(5.0))
    assert slots.values.tolist() == [[90, 5, 2]]


def test_sensors_on_their_own_stamps_are_brought_to_one_time():
    times = np.sort(np.r_[np.arange(6) * HOUR + 10 * MINUTE, np.arange(6) * HOUR + 40 * MINUTE])
    values = np.where(np.arange(12)[:, None] % 2 == [0, 1], times[:, None] / HOUR, np.nan)
    readings = Readings(times, values)
    assert slot_length(readings) == HOUR
    slots = to_slots(readings, HOUR)[1:]
    np.testing.assert_allclose(slots.values, np.tile(slots.times[:, None] / HOUR, 2))


def test_patterns_follow_the_wall_clock_across_summer_time():
    mondays = np.array([from_rfc3339("2025-03-24T05:00:00Z"), from_rfc3339("2025-03-31T04:00:00Z")])
    assert (wall_seconds(mondays, "Europe/Berlin") % (7 * DAY_S)).tolist() == [6 * HOUR_S] * 2


def test_a_complete_slot_leaves_no_last_value_to_the_next():
    slotter, flows = Slotter.starting(SHORTEST_SLOT, 1), np.array([[7], [0], [90], [np.nan]])
    readings = Readings(np.array([15, 20, 25, 30]) * MINUTE, flows)
    assert [slotter.add(part, Steadiness(5.0)).values.item() for part in (readings[:1], readings[1:])] == [7, 90]


@pytest.mark.parametrize("seconds", [[60], [60, 61, 62]])
def test_a_single_frame_or_very_fast_ones_get_the_shortest_slot(seconds):
    assert slot_length(Readings(np.array(seconds) * SECOND, np.ones((len(seconds), 1)))) == SHORTEST_SLOT


def test_a_slot_that_is_not_complete_is_given_only_if_the_whole_is_wanted():
    readings = Readings(np.array([15, 20]) * MINUTE, np.array([[1.0], [2.0]]))
    assert to_slots(readings, SHORTEST_SLOT).values.tolist() == [[1]]
    assert to_slots(readings, SHORTEST_SLOT, whole=True).values.tolist() == [[1], [2]]
