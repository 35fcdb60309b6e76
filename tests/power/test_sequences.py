"""The sequences of events on a line, and the errors under which waveforms are compared with them."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.priors import Priors
from monitor.power.diagnosis.waveforms.branch_sequences import (
    FIRST_BREAKER,
    ONE_POLE_SHARE,
    ONE_POLE_SPREAD,
    branch_sequences,
)
from monitor.power.diagnosis.waveforms.errors import MOST_TERMS, Projection, WaveformErrors
from monitor.power.diagnosis.waveforms.sequences import STAGGERED, BranchState, Timeline
from monitor.power.diagnosis.waveforms.transients import Transient, waveforms_of
from monitor.power.physics.channels import Channels
from monitor.power.physics.dynamics import SUBTRANSIENT, Dynamics
from tests.power import rig
from tests.power.changes import at_the_instant, places, toggled

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BUSES, LINE, CELL = np.arange(39), "26-29", 0.002
CELLS = (np.arange(250) + 0.5) * CELL
LONG, SHORT = Transient(0.2, 0.3, 0.4), Transient(0.26, 0.28, 0.3)


def dynamics_of(step, basis):
    return Dynamics(rig.grid(), BUSES, Channels(rig.grid(), rig.site_on(rig.grid().buses)).signals, step, basis)


@pytest.fixture(scope="module")
def dynamics():
    return dynamics_of(CELL, np.ones((1, 2)))


def sequences(dynamics, transient, state, faulted, flow_spread=0.0):
    """Those in which one transient leaves the line in this state."""
    grid = dynamics.grid
    priors, spreads = Priors.usual(grid, BUSES, BUSES[:0]), np.full(46, flow_spread)
    found = branch_sequences(dynamics, Timeline(CELLS, [transient]), priors, spreads, np.isin(grid.branches, LINE))
    return [each for each in found if (each.states[-1], each.faulted) == (state, faulted)]


def first_step(dynamics, sequence):
    ((_, gain),) = sequence.gains
    return dynamics.simulate(sequence.ports, gain[None], np.zeros((1, 1, 2), complex)).signals[0, 0]


def span(waveform):
    return pytest.approx(tuple(CELLS[np.flatnonzero(waveform > 0.5)[[0, -1]]]), abs=CELL)


@pytest.mark.parametrize(("state", "live"), [(BranchState.OPEN_AT_START, 1), (BranchState.OPEN_AT_END, 0)])
def test_a_line_that_is_open_at_one_end_leaves_its_charging_at_the_other(dynamics, state, live):
    grid, (branch,) = dynamics.grid, places(dynamics.grid, LINE)
    charging = 1 / np.linalg.inv(grid.admittance[branch])[live, live]
    after = replace(toggled(grid, LINE), shunt=grid.shunt + charging * (grid.ends[branch, live] == BUSES))
    (sequence,) = sequences(dynamics, LONG, state, faulted=False)
    assert first_step(dynamics, sequence) == pytest.approx(
        at_the_instant(grid, after, reactance=SUBTRANSIENT), abs=1e-5
    )


def test_one_open_pole_is_an_uncertain_share_of_a_trip(dynamics):
    (pole,) = sequences(dynamics, LONG, BranchState.ONE_POLE, faulted=True)
    trip = at_the_instant(dynamics.grid, toggled(dynamics.grid, LINE), reactance=SUBTRANSIENT)
    assert first_step(dynamics, pole) == pytest.approx(ONE_POLE_SHARE * trip, abs=0.03 * np.ptp(trip))
    (share,) = [term for term in pole.terms if np.all(term.spread == ONE_POLE_SPREAD)]
    assert span(share.waveform) == (LONG.end, CELLS[-1])


def test_a_trip_is_as_uncertain_as_the_line_s_flow_from_its_moment_on(dynamics):
    (trip,) = sequences(dynamics, LONG, BranchState.OPEN, faulted=False, flow_spread=50.0)
    active, *_ = [term for term in trip.terms if np.allclose(term.spread, 50, rtol=0.01)]
    assert (trip.cause, span(active.waveform)) == (Cause.SWITCHING, (LONG.middle, CELLS[-1]))


def stages(sequence):
    """When each stage of the fault begins and ends, in one list."""
    (fault,) = sequence.sized
    pulses = (term.waveform for term in fault.terms if term.mean)
    return [time for pulse in pulses for time in CELLS[np.flatnonzero(pulse > 0.5)[[0, -1]]]]


def test_a_fault_is_cleared_by_both_breakers_at_once_or_by_one_after_the_other(dynamics):
    first = LONG.start + FIRST_BREAKER * (LONG.end - LONG.start)
    found = [stages(each) for each in sequences(dynamics, LONG, BranchState.OPEN, faulted=True)]
    staggered = pytest.approx([LONG.start, first, first, LONG.end], abs=CELL)
    assert found == [pytest.approx([LONG.start, LONG.end], abs=CELL), staggered, staggered]


def test_a_transient_too_short_for_two_breakers_may_be_either_end_of_the_fault(dynamics):
    found = [stages(each) for each in sequences(dynamics, SHORT, BranchState.OPEN, faulted=True)]
    later, earlier = (
        pytest.approx((start, start + STAGGERED), abs=CELL) for start in (SHORT.start, SHORT.end - STAGGERED)
    )
    assert [(each[0], each[-1]) for each in found if len(each) == 4] == [later, earlier] * 2


def projection_of(course, rate, seconds, onset=0.5):
    times = np.arange(round(seconds * rate)) / rate
    values = np.outer(course(times), np.linspace(-1, 1, 39))
    waveforms = waveforms_of(values, np.ones(39, bool), 1 / rate, round(onset * rate))
    return Projection(waveforms, 0, seconds, [Transient.at(onset)])


@pytest.mark.parametrize(("hertz", "share"), [(4, 0.5), (8, 0)])
def test_only_the_band_that_every_pmu_passes_is_compared_however_fast_the_frames(hertz, share):
    projection = projection_of(lambda times: 0.01 * np.cos(2 * np.pi * hertz * times), 120, 1)
    assert np.abs(projection.observed[1:]).max() == pytest.approx(0.01 * share, abs=5e-4)


def test_a_long_episode_is_compared_by_a_bounded_number_of_terms():
    assert projection_of(np.zeros_like, 30, 4).observed.shape == (MOST_TERMS, 39)


@pytest.mark.parametrize("onset", [0.2, 0.5], ids=["with hardly a frame before it", "after half a second"])
def test_the_errors_around_a_large_step_are_a_covariance(onset):
    projection = projection_of(lambda times: 0.5 * (times > onset), 30, 1.4, onset)
    errors = WaveformErrors(projection, dynamics_of(projection.step, projection.of_cells), free_turn=False)
    assert np.linalg.eigvalsh(errors.ambient).min() > 0


def test_a_large_step_does_not_blur_what_the_signals_did_before_it():
    precisions = []
    for size in (0.0, 0.5):
        projection = projection_of(lambda times, size=size: size * (times > 1), 30, 1.6, onset=1.0)
        errors = WaveformErrors(projection, dynamics_of(projection.step, projection.of_cells), free_turn=False)
        early = np.sin(np.pi * projection.times.clip(max=0.8) / 0.8) ** 2
        bump = np.kron(projection.of_frames @ early, BUSES == 0)
        precisions.append(bump @ np.linalg.solve(errors.ambient, bump))
    assert precisions[1] == pytest.approx(precisions[0], rel=0.2)
