"""Deciding on a jump, and how much of the work is done before the deciding frame."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from monitor.power.detection import detector as detection
from monitor.power.detection import steps, windows
from monitor.power.diagnosis import pre_event
from simulators.scenario import FaultKind
from tests.power import rig
from tests.power.rig import fault, run, simulate, story

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TRIP = FaultKind.TRIP


def test_power_flows_are_solved_in_frames_that_send_no_event_and_prepared_once_for_each(quarter):
    readings, detector = simulate(quarter, 8, fault(TRIP, "6-7", 2.01)), quarter.detector()
    solving, sending = [], []
    with (
        patch.object(pre_event, "estimate", wraps=pre_event.estimate) as estimate,
        patch.object(steps, "prepare", wraps=steps.prepare) as for_jump,
        patch.object(windows, "prepare", wraps=windows.prepare) as for_level,
    ):
        for frame, batch in enumerate(readings.batches(1)):
            sending += [frame] * len(detector.update(batch))
            solving += [frame] * (estimate.call_count - len(solving))
    assert solving[0] < sending[0] < solving[1] < sending[1]
    assert (len(solving), for_jump.call_count, for_level.call_count) == (2, 1, 1)


def test_quiet_frames_are_screened_in_blocks(quarter):
    with patch.object(detection, "first_jump", wraps=detection.first_jump) as screen:
        run(quarter, simulate(quarter, 20))
    assert screen.call_count < 30


def test_a_trip_just_as_the_stream_turns_out_faster_than_its_history_is_found_by_its_level(quarter):
    readings = simulate(quarter, 9, fault(TRIP, "16-17", 7.5 / 60), rate=60)
    (raised,) = run(quarter, readings)
    assert (story([raised]), raised.finding.evidence["test"]) == ([("outage.raised", "16-17")], "covariance")


def test_a_jump_on_a_bus_with_no_line_in_service_is_no_outage(odd):
    bare = rig.fitted(replace(odd, closed=odd.closed & ~np.isin(odd.branches, ["70-80", "70-81"])), ("70", "70"))
    readings = rig.power_flows(bare, [(13, [])])
    readings.values[360:, 1] += 3
    assert story(run(rig.fitted(bare.network, ("70", "70"), readings[:300]), readings[300:]), "outage") == []


def test_wild_values_are_no_event_though_the_other_pmus_miss_the_first_of_two_jumps():
    model = rig.trained(rig.grid(), ("2", "16", "29"), 10, 600)
    readings = simulate(model, 8, rate=10)
    readings.values[60:63, 0] += [1, 3, 3]
    readings.values[61, 1] = readings.values[57:60, 2] = np.nan
    assert run(model, readings) == []


def test_a_doubtful_jump_at_a_rate_too_low_for_waveforms_is_decided_by_the_next_level():
    model = rig.trained(rig.grid(), ("2", "16", "29"), 10, 600)
    (raised,) = run(model, simulate(model, 14, fault(TRIP, "26-27", 5.01), rate=10))
    assert (story([raised]), raised.finding.evidence["test"]) == ([("outage.raised", "26-27")], "covariance")


def test_a_wild_value_that_lasts_two_frames_is_no_short_circuit(quarter):
    readings = simulate(quarter, 3)
    readings.values[60:62, 3] += 40
    assert run(quarter, readings) == []
