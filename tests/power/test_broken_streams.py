"""PMUs and frames that go missing just as something happens, as they do when a fault takes the links with it."""

import numpy as np
import pytest

from monitor.core.clock import SECOND
from monitor.core.commands import PlannedWork, Repaired, Switch
from monitor.core.errors import InputError
from monitor.core.telemetry.readings import Readings
from monitor.power.diagnosis.levels import level_of
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.rig import at, fault, run, simulate, story
from tests.power.test_stability import turned

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LINE, FRAME = "16-17", 60
TRIP = fault(FaultKind.TRIP, LINE, (FRAME - 0.7) / 30)


@pytest.fixture(scope="module", params=[Filters.NONE, Filters.M])
def trip(request, quarter):
    return simulate(quarter, 12, TRIP, filters=request.param)


@pytest.mark.parametrize("left", [1, 2])
@pytest.mark.parametrize("after", [-2, 1, 4])
def test_a_trip_is_named_though_nearly_all_pmus_are_lost_for_a_second(quarter, trip, after, left):
    values = trip.values.copy()
    values[FRAME + after : FRAME + after + 28, left:] = np.nan
    assert story(run(quarter, Readings(trip.times, values)), "outage") == [("outage.raised", LINE)]


@pytest.mark.parametrize(("first", "last"), [(-20, -8), (-20, -3), (1, 8), (5, 30), (20, 40)])
def test_a_trip_is_named_though_frames_are_lost_around_it(quarter, trip, first, last):
    readings = trip[np.r_[: FRAME + first, FRAME + last : len(trip)]]
    assert story(run(quarter, readings), "outage") == [("outage.raised", LINE)]


def test_frames_that_bunch_up_do_not_upset_an_episode(quarter, trip):
    times = trip.times.copy()
    times[FRAME - 20] = times[FRAME - 21] + 1000
    assert story(run(quarter, Readings(times, trip.values)), "outage") == [("outage.raised", LINE)]


def test_two_pmus_see_a_trip_and_blame_no_line_surely():
    model = rig.trained(rig.grid(), ("16", "17"))
    events = run(model, simulate(model, 9, TRIP))
    assert events
    assert all(first.element == LINE or first.probability < 0.8 for e in events for first in e.finding.candidates[:1])


def test_an_order_waits_while_the_angles_say_nothing_and_is_then_carried_out():
    model = rig.trained(rig.grid(), ("16", "17"), rate=1 / 60, frames=40)
    readings, detector, branch = simulate(model, 1500, rate=1 / 60), model.detector(), rig.grid().branches.index("5-6")
    detector.update(readings[:2])
    detector.obey(Switch("5-6", closed=False))
    detector.update(readings[:10])
    assert detector.memory.ledger.closed[branch]
    assert detector.update(readings) == []
    assert not detector.memory.ledger.closed[branch]


def test_a_grid_that_is_still_off_frequency_is_raised_again_after_an_operator_clears_it(quarter):
    readings, detector = turned(simulate(quarter, 14), lambda t: 360 * t), quarter.detector()
    (raised,) = detector.update(readings[:180])
    detector.obey(Repaired(raised.subject))
    assert [event.finding.evidence["cause"] for event in detector.update(readings)] == ["frequency"]


def test_a_frame_rate_that_implies_no_nominal_frequency_gives_only_the_offset():
    model = rig.trained(rig.grid(), rig.QUARTER, 20, 200)
    (raised,) = run(model, turned(simulate(model, 6, rate=20), lambda t: 360 * t))
    assert raised.finding.measures == {"chance": 1, "frequency_offset_hz": pytest.approx(1, abs=0.05)}


def test_planned_work_names_buses_or_branches(quarter):
    quarter.detector().obey(PlannedWork(at(0), at(9), "", ("16", "17-16")))
    with pytest.raises(InputError, match="no branch '16-71'"):
        quarter.detector().obey(PlannedWork(at(0), at(0) + 9 * SECOND, "", ("16-71",)))


def test_the_zeros_that_a_concentrator_sends_for_lost_phasors_are_no_event(quarter):
    readings = simulate(quarter, 8)
    readings.values[60:75, 3] = readings.values[120:130] = 0
    assert run(quarter, readings) == []


def test_a_load_step_in_a_gap_is_a_disturbance(full):
    readings = simulate(full, 12, fault(FaultKind.LOAD_STEP, "8", 3, size=400))
    (raised,) = run(full, readings[np.r_[:60, 240 : len(readings)]])
    assert (story([raised]), raised.finding.evidence["test"]) == ([("disturbance.raised", "8")], "covariance")


def test_an_episode_is_reviewed_at_the_lowest_rate_that_is_recorded():
    model = rig.trained(rig.grid(), rig.QUARTER, 15, 450)
    raised, *_ = run(model, simulate(model, 5, fault(FaultKind.LINE_FAULT, "6-7", 2.01), rate=15, filters=Filters.M))
    assert (story([raised]), raised.finding.evidence["test"]) == ([("outage.raised", "6-7")], "waveform")


def test_a_level_is_not_moved_by_wild_or_missing_values():
    frames = np.radians(np.arange(4.0) + np.arange(12)[:, None])
    frames[3, 1], frames[5, 2] = np.nan, 1
    level = level_of(frames, np.zeros(4, np.int64), np.zeros(4))
    assert np.degrees(level.angles - level.angles[0]) == pytest.approx([0, 1, 2, 3], abs=0.01)
