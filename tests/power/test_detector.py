"""What happens on a grid, and what the detector says of it."""

import gc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import SuperLU

from monitor import InputError
from monitor.core.clock import DAY, SECOND
from monitor.core.commands import Repaired
from monitor.core.telemetry.readings import Readings
from simulators.scenario import Fault, FaultKind
from tests.power import rig
from tests.power.rig import at, fault, run, simulate, story

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TRIP, LOAD, GENERATOR, SHORT = (FaultKind(k) for k in ("trip", "load_step", "generator_trip", "short_circuit"))


def life(line):
    return [("outage.raised", line), ("outage.cleared", line)]


@pytest.mark.parametrize("line", ["2-3", "6-7", "16-17", "21-22", "26-29"])
def test_a_trip_is_named_within_three_frames_and_confirmed(quarter, line):
    raised, confirmed = run(quarter, simulate(quarter, 8, fault(TRIP, line, 2.01)))
    assert story([raised]) == [("outage.raised", line)]
    assert (raised.finding.onset, raised.time, raised.finding.located) == (at(61 / 30), at(2.1), True)
    flow = quarter.network.flows()[quarter.network.branches.index(line), 0].real * 100
    assert raised.finding.measures["flow_mw"] == pytest.approx(flow, rel=0.25)
    assert (confirmed.label, confirmed.finding.evidence["confirmed"]) == ("outage.updated", True)


def test_no_factorisation_outlives_an_update_since_the_next_may_run_in_another_thread(quarter):
    def alive():
        return sum(type(each) is SuperLU for each in gc.get_referents(*gc.get_objects()))

    readings, detector = simulate(quarter, 8, fault(TRIP, "6-7", 2.01)), quarter.detector()
    gc.collect()
    before, events = alive(), []
    for start, stop in pairwise([0, 62, 70, 210, len(readings)]):
        events += detector.update(readings[start:stop])
        assert alive() == before
    assert [event.label for event in events] == ["outage.raised", "outage.updated"]


def test_the_first_swings_after_a_trip_are_no_event():
    model = rig.trained(rig.grid("case118"), rate=60, frames=3600)
    for line in ("59-60", "93-94"):
        events = run(model, simulate(model, 7, fault(TRIP, line, 1), rate=60))
        assert [event.label for event in events] == ["outage.raised", "outage.updated"]


def test_two_lines_at_once_are_two_outages(quarter):
    events = run(quarter, simulate(quarter, 3, fault(TRIP, "6-7", 2), fault(TRIP, "16-21", 2)))
    assert sorted(story(events)) == [("outage.raised", "16-21"), ("outage.raised", "6-7")]


@pytest.mark.parametrize("later", [0.5, 7])
def test_a_second_trip_is_judged_on_the_grid_that_the_first_left(quarter, later):
    events = run(quarter, simulate(quarter, 20, fault(TRIP, "16-17", 2, 12), fault(TRIP, "4-14", 2 + later, 14)))
    assert story(events) == [*(("outage.raised", x) for x in ("16-17", "4-14")), life("16-17")[1], life("4-14")[1]]


@pytest.mark.parametrize("clearing", [0.07, 0.15])
def test_a_short_circuit_is_an_outage_only_if_a_line_stays_out(full, clearing):
    short = fault(SHORT, "16", 2.01, 2.01 + clearing)
    raised, _ = events = run(full, simulate(full, 9, short))
    assert story(events) == [("disturbance.raised", "16"), ("disturbance.cleared", "16")]
    assert raised.finding.evidence["cause"] == "short_circuit"
    events = run(full, simulate(full, 9, short, fault(TRIP, "16-17", 2.01 + clearing)))
    assert story(events) == [("outage.raised", "16-17")]
    assert events[0].time < at(2.3)


@pytest.mark.parametrize(("kind", "bus", "size", "injection"), [(LOAD, "8", 150, -150), (GENERATOR, "32", None, -650)])
def test_load_and_generation_are_disturbances(quarter, kind, bus, size, injection):
    raised, _ = events = run(quarter, simulate(quarter, 9, fault(kind, bus, 2, size=size)))
    assert story(events) == [("disturbance.raised", bus), ("disturbance.cleared", bus)]
    assert raised.finding.evidence["cause"] == kind
    assert raised.finding.measures["injection_mw"] == pytest.approx(injection, rel=0.3)


def test_outages_whose_moment_was_never_seen_are_found_by_the_greedy_search(full):
    lines = ["16-21", "26-27", "6-7"]
    events = run(full, simulate(full, 4, *(fault(TRIP, line, -60) for line in lines)))
    assert sorted(story(events)) == [("outage.raised", line) for line in lines]
    assert sorted(events[0].finding.evidence["covariance_edges"]) == lines


def test_a_trip_and_a_reclosing_in_gaps_are_found_after_them(quarter):
    readings = simulate(quarter, 40, fault(TRIP, "16-17", 6, 22))
    seconds = (readings.times - at(0)) / SECOND
    events = run(quarter, readings[(seconds < 5) | ((seconds > 12) & (seconds < 20)) | (seconds > 30)])
    assert story(events) == life("16-17")
    assert events[0].finding.evidence["test"] == "covariance"


@pytest.mark.parametrize(("scale", "ramp"), [(0.7, 0.15), (1.3, -0.15)])
def test_it_follows_a_load_that_is_30_percent_off_and_ramps(quarter, scale, ramp):
    events = run(quarter, simulate(quarter, 90, fault(TRIP, "6-7", 50, 70), load_scale=scale, load_ramp=ramp))
    assert story(events) == life("6-7")
    flow = quarter.network.flows()[quarter.network.branches.index("6-7"), 0].real * 100
    assert events[0].finding.measures["flow_mw"] == pytest.approx(flow * (scale + ramp * 5 / 9), rel=0.12)


def test_a_quiet_day_raises_nothing(quarter):
    assert run(quarter, simulate(quarter, 1200)) == []
    slow = rig.trained(rig.grid(), rig.QUARTER, rate=1 / 60, frames=120)
    assert run(slow, simulate(slow, DAY / SECOND, rate=1 / 60)) == []


@pytest.mark.parametrize("rate", [120, 50, 10, 1, 1 / 3600])
@pytest.mark.parametrize("history", ["none", "same rate", "30 a second"])
def test_any_frame_rate_works_with_any_history(quarter, rate, history):
    own = rig.fitted(rig.grid(), rig.QUARTER) if history == "none" else rig.trained(rig.grid(), rig.QUARTER, rate, 200)
    model, unit = quarter if history == "30 a second" else own, max(1, 4 / rate)
    events = run(model, simulate(model, 20 * unit, fault(TRIP, "16-17", 8.1 * unit, 15.1 * unit), rate=rate))
    assert story(events) == life("16-17")


def test_a_plain_jump_between_power_flows_is_named_as_promptly(quarter):
    model = rig.fitted(rig.grid(), rig.QUARTER, rig.power_flows(quarter, [(20, [])]))
    events = run(model, rig.power_flows(model, [(2, []), (7, ["16-17"]), (7, []), (1, ["6-7", "26-27"])]))
    assert story(events) == [*life("16-17"), ("outage.raised", "6-7"), ("outage.raised", "26-27")]
    assert events[0].time == at(62 / 30)


def smeared(readings):
    phasors = np.exp(1j * np.radians(readings.values))
    return Readings(readings.times[2:], np.degrees(np.angle(phasors[2:] + 2 * phasors[1:-1] + phasors[:-2])))


def holed(readings):
    random = np.random.default_rng(0)
    values = np.where(random.random(readings.values.shape) < 0.05, np.nan, readings.values)
    return Readings(readings.times, values)[random.random(len(readings)) > 0.05]


def referenced(readings):
    return Readings(readings.times, (readings.values - readings.values[:, :1] + 180) % 360 - 180)


def miswired(readings):
    return Readings(readings.times, (readings.values + 120 * (np.arange(39) == 15)) % 360)


def mixed_rates(readings):
    values = readings.values.copy()
    values[::2, ::3] = np.nan
    return Readings(readings.times, values)


@pytest.mark.parametrize("spoil", [smeared, holed, referenced, miswired, mixed_rates])
def test_streams_as_real_pmus_send_them(full, spoil):
    model = rig.fitted(rig.grid(), history=spoil(simulate(full, 20, start=0)))
    events = run(model, spoil(simulate(full, 12, fault(TRIP, "16-17", 2.01, 9.01))))
    assert story(events) == life("16-17")
    assert events[0].time <= at(2.2)


@pytest.mark.parametrize(("kind", "cause"), [("offset", "clock_jump"), ("stuck", "stuck"), ("silent", "silent")])
def test_a_faulty_pmu_is_named_and_detection_goes_on_without_it(full, kind, cause):
    events = run(full, simulate(full, 24, fault(FaultKind(kind), "17", 2, 15), fault(TRIP, "16-17", 7)))
    assert story(events) == [("sensor_fault.raised", "17"), ("outage.raised", "16-17"), ("sensor_fault.cleared", "17")]
    assert events[0].finding.evidence["fault"] == cause


def test_the_channels_of_one_bus_share_a_clock():
    model = rig.trained(rig.grid(), (*rig.QUARTER, "21"))
    events = run(model, simulate(model, 3, *(fault(FaultKind.OFFSET, name, 2, size=-3) for name in ("21", "21'"))))
    assert story(events) == [("sensor_fault.raised", "21"), ("sensor_fault.raised", "21'")]
    assert events[0].finding.measures["offset_deg"] == pytest.approx(-3, abs=0.05)


def test_one_wild_value_is_no_event(quarter):
    readings = simulate(quarter, 8)
    readings.values[60, 3] += 40
    assert run(quarter, readings) == []


def test_an_island_is_watched_by_itself_until_it_is_joined_again(full):
    events = run(full, simulate(full, 30, fault(TRIP, "16-19", 2, 16), fault(TRIP, "6-7", 9)))
    assert story(events, "outage", "sensor_fault") == [life("16-19")[0], life("6-7")[0], life("16-19")[1]]


def test_an_island_that_split_off_unseen_shows_by_its_slip(full):
    assert story(run(full, simulate(full, 9, fault(TRIP, "16-19", -60))), "outage") == [("outage.raised", "16-19")]


def test_parallel_circuits_share_the_probability(odd):
    model = rig.trained(odd)
    raised, *_ = events = run(model, simulate(model, 12, fault(TRIP, "30-10#2", 2, 9)))
    assert story(events, "outage") in (life("10-30"), life("30-10#2"))
    chances = {candidate.element: candidate.probability for candidate in raised.finding.candidates}
    assert (chances["10-30"], chances["30-10#2"]) == pytest.approx((0.5, 0.5), abs=0.02)
    assert raised.finding.located


@pytest.mark.parametrize("line", ["70-80", "45-60"])
def test_a_second_island_and_a_radial_line(odd, line):
    model = rig.trained(odd)
    assert story(run(model, simulate(model, 22, fault(TRIP, line, 2, 9))), "outage") == life(line)


def test_a_spare_line_that_closes_joins_the_model(odd):
    model = rig.fitted(odd, odd.buses[:6])
    closed = replace(model, network=replace(odd, closed=np.ones_like(odd.closed)))
    events = run(model, rig.power_flows(closed, [(8, ["20-30"]), (7, []), (1, ["20-30"])]))
    assert story(events) == [("disturbance.raised", "20"), ("disturbance.cleared", "20"), ("outage.raised", "20-30")]
    assert events[0].finding.evidence["branch"] == "20-30"


def test_after_an_operator_clears_an_outage_the_line_can_trip_again(quarter):
    readings = simulate(quarter, 22, fault(TRIP, "16-17", 2, 6), fault(TRIP, "16-17", 20))
    detector = quarter.detector()
    (raised,) = detector.update(readings[:120])
    detector.obey(Repaired(raised.subject))
    assert story(detector.update(readings[400:]), "outage") == [("outage.raised", "16-17")]


def test_one_angle_alone_is_refused():
    with pytest.raises(InputError, match="at least two sensors"):
        rig.fitted(rig.grid(), ("3",))


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_any_story_gives_the_same_events_however_it_is_cut_and_restored(quarter, seed):
    random = np.random.default_rng(seed)
    kinds = random.choice(["trip", "trip", "load_step", "short_circuit", "offset", "stuck", "silent"], 3)
    starts = [at(second) for second in random.uniform(1, 9, 3)]
    faults = [
        Fault(FaultKind(kind), start, end=None if kind == "short_circuit" else start + 3 * SECOND)
        for kind, start in zip(kinds, starts, strict=True)
    ]
    readings = simulate(quarter, 18, *faults, missing=random.choice([0, 0.02]))
    gap = random.integers(500)
    readings = readings[np.r_[:gap, gap + random.choice([0, 2, 40]) : len(readings)]]
    whole, events, snapshot = quarter.detector(), [], quarter.detector().snapshot()
    expected = whole.update(readings)
    near = (readings.times.searchsorted(starts)[:, None] + np.arange(7)).ravel()
    for part in np.split(np.arange(len(readings)), np.unique([*random.integers(len(readings), size=15), *near])):
        detector = quarter.detector()
        detector.restore(snapshot)
        events += detector.update(readings[part])
        snapshot = detector.snapshot()
    assert events == expected != []
    assert np.array_equal(detector.memory.learned.steps.rolling.scatter, whole.memory.learned.steps.rolling.scatter)
