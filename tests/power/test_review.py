"""Reviews of one episode's recording."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.priors import RULED_OUT
from monitor.power.diagnosis.verdict import LINE_CAUSES, ProbableCause, Verdict
from monitor.power.diagnosis.waveforms import review as module
from monitor.power.diagnosis.waveforms.matching import Matcher, _fitted
from monitor.power.diagnosis.waveforms.review import LATER_SWAY, UNSEEN, Recording, Reviewer, _later_odds
from monitor.power.diagnosis.waveforms.sequences import SIZE_SPREAD, Sequences, Sized, Term
from monitor.power.diagnosis.waveforms.transients import Transient, waveforms_of
from monitor.power.physics import flow
from monitor.power.physics.channels import Channels, Quantity
from monitor.power.physics.currents import Currents
from simulators.scenario import FaultKind, Filters
from tests.power import rig
from tests.power.changes import TWO_BUSES, calls_of, leader, places, voltages_at_the_instant

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RATE, ONSET = 30, 1.01
CALM = 20  # frames
PMUS = ("1", "3", "6", "9")


def frames_of(model, seconds, *faults):
    return rig.simulate(model, seconds, *faults, filters=Filters.P).scaled(model.site.scales()).values


def recording_of(model, frames):
    channels = Channels(model.network, model.site)
    signals = channels.signals
    waveforms = waveforms_of(channels.read(frames, signals), signals.quantity == Quantity.ANGLE, 1 / RATE, CALM)
    before, after = Currents.of(channels, frames[:CALM]), Currents.of(channels, frames[-5:])
    return Recording(0, signals, waveforms, channels.buses, frames[0, channels.angles], before, after, False)


def review(model, frames, transients=None, earlier=None):
    return reviewed(model, recording_of(model, frames), transients, earlier)


def reviewed(model, recording, transients=None, earlier=None):
    """Unless `transients` are given, only the first is passed on."""
    reviewer = Reviewer(model.network, recording, np.zeros(len(model.network.branches)))
    transients = transients or recording.waveforms.transients(ONSET)[:1]
    return reviewer.review(transients, recording.waveforms.times[-1] - UNSEEN, earlier)


def protection(kind, line="2-4", end=None):
    return rig.fault(kind, line, ONSET, end)


@pytest.fixture(scope="module")
def small():
    """Four of 14 buses have a PMU, which sends all its signals. None of them is at line 2-4."""
    return rig.fitted(rig.grid("case14"), PMUS, everything=True)


@pytest.fixture(scope="module")
def angles_only():
    return rig.fitted(rig.grid("case14"), PMUS)


def test_a_reclosing_that_was_not_among_the_transients_is_found_and_timed(small):
    found = review(small, frames_of(small, 2, protection(FaultKind.LINE_FAULT, end=1.55)))
    assert leader(found.verdict) == (Cause.RECLOSING, places(small.network, "2-4"))
    assert found.transients[1].middle == pytest.approx(1.55, abs=0.05)


def test_a_line_that_stays_open_costs_no_second_match_and_puts_in_no_power(angles_only, monkeypatch):
    matches = calls_of(monkeypatch, Matcher, "finalists")
    found = review(angles_only, frames_of(angles_only, 2, protection(FaultKind.LINE_FAULT)))
    assert (len(found.transients), len(matches)) == (1, 1)
    assert {(each.active, each.reactive) for each in found.verdict.of(*LINE_CAUSES)} == {(0, 0)}


@pytest.mark.parametrize("megawatts", [20, -20])
def test_a_step_of_load_is_placed_and_sized(angles_only, megawatts):
    frames = frames_of(angles_only, 2, rig.fault(FaultKind.LOAD_STEP, "4", ONSET, size=megawatts))
    best, *_ = review(angles_only, frames).verdict.explanations
    assert (best.cause, best.elements) == (Cause.LOAD, (3,))
    assert best.active == pytest.approx(-megawatts / 100, rel=0.3)


def test_a_tap_change_is_placed_at_its_transformer_s_first_bus(small):
    grid, (branch,) = small.network, places(small.network, "5-6")
    admittance = grid.admittance.copy()
    admittance[branch] /= 1.0125 ** np.array([[2, 1], [1, 0]])
    stepped = voltages_at_the_instant(grid, replace(grid, admittance=admittance)) / grid.voltage
    model = rig.fitted(grid, grid.buses, everything=True)
    model = replace(model, site=replace(model.site, sensors=model.site.sensors[:28]))  # angles, and then voltages
    voltages = grid.voltage * np.where(np.arange(60)[:, None] > ONSET * RATE, stepped, 1)
    frames = np.hstack([np.angle(voltages), np.abs(voltages)]) + np.random.default_rng(0).normal(0, 1e-4, (60, 28))
    assert leader(review(model, frames).verdict) == (Cause.TAP, (grid.buses.index("5"),))


def test_one_pole_is_believed_to_be_open_for_no_longer_than_protection_allows(angles_only):
    frames = frames_of(angles_only, 3, protection(FaultKind.SINGLE_POLE, "2-3", end=9))
    early = review(angles_only, frames[:60])
    assert early.one_pole > 0.5
    assert review(angles_only, frames, [*early.transients, Transient.at(1.6)], early.verdict).one_pole < 0.01


def test_a_line_whose_current_still_flows_at_the_end_is_not_left_open_whatever_the_angles_say(rich):
    recording = recording_of(rich, frames_of(rich, 2, protection(FaultKind.TRIP, "2-3")))
    angles = np.flatnonzero(recording.waveforms.angles)
    recording = replace(recording, signals=recording.signals[angles], waveforms=recording.waveforms.of(angles))
    left_open = Cause.SWITCHING, places(rich.network, "2-3")
    assert leader(reviewed(rich, recording).verdict) == left_open
    assert leader(reviewed(rich, replace(recording, after=recording.currents)).verdict) != left_open


def later_odds(densities, log_priors, carried):
    causes = [ProbableCause(Cause.SWITCHING, (line,), 0) for line in (0, 1)] + [ProbableCause(Cause.UNKNOWN, (), 0)]
    return _later_odds(
        causes, np.array(log_priors), np.array(densities), {(True, (0,)): carried, (True, (1,)): 1 - carried}, 0.0
    )


def test_a_later_review_moves_the_odds_between_two_lines_only_so_far():
    first, second, _ = later_odds([-500.0, 0.0, -900.0], [0.0, 0.0, 0.0], carried=0.9)
    assert first - second == pytest.approx(np.log(9) - LATER_SWAY)


def test_a_later_review_whose_lines_are_all_ruled_out_turns_to_the_other_causes():
    assert later_odds([0.0, 0.0, -30.0], [RULED_OUT, RULED_OUT, -5.0], carried=0.9).argmax() == 2


def test_a_spare_line_and_an_idle_one_do_not_hide_a_step_of_load(odd):
    model = rig.fitted(flow.solve(replace(odd, load=odd.load * (np.array(odd.buses) != "60"))), odd.buses[:6])
    found = review(model, frames_of(model, 2, rig.fault(FaultKind.LOAD_STEP, "30", ONSET, size=30)))
    assert leader(found.verdict) == (Cause.LOAD, (odd.buses.index("30"),))


def test_a_step_of_load_is_placed_on_a_grid_with_more_buses_than_branches(tmp_path):
    (tmp_path / "two.m").write_text(TWO_BUSES)
    model = rig.fitted(rig.DOMAIN.read_network(tmp_path / "two.m"))
    frames = frames_of(model, 2, rig.fault(FaultKind.LOAD_STEP, "2", ONSET, size=30))
    assert leader(review(model, frames).verdict) == (Cause.LOAD, (1,))


def test_on_a_large_grid_the_operating_point_is_fitted_to_the_pmus_near_the_event(monkeypatch):
    grid = rig.grid("case300")
    model, fits = rig.fitted(grid, grid.buses[::5]), calls_of(monkeypatch, module, "estimate")
    frames = np.angle(grid.voltage[::5]) + 0.01 * np.outer(np.arange(60) > ONSET * RATE, np.arange(60) < 3)
    Reviewer(grid, recording_of(model, frames), np.zeros(len(grid.branches)))
    ((_, buses, _),) = fits
    assert {0, 5, 10} < set(buses)
    assert len(buses) < 40


def sized_step(seen, largest=None):
    """Fit a step of 0.01 to 3 pu to one value, which each pu moves by 100 standard deviations."""
    term = Term(np.ones(1), np.ones((1, 2), complex), SIZE_SPREAD, 1.0)
    sized = Sized((term,), 0.01, 3.0, signed=True)
    step = Sequences(Cause.LOAD, [(0,)], np.zeros((1, 2), np.int64), np.zeros(1), sized=(sized,), largest=largest)
    (fit,) = _fitted(step, np.full((1, 1, 1), 100.0), np.array([[seen]]), 0)
    return fit


@pytest.mark.parametrize(("seen", "size"), [(50, 0.5), (-50, -0.5), (0, 0.01), (5000, 3)])
def test_the_prior_of_an_unknown_size_is_centred_on_what_fits_within_its_limits(seen, size):
    fit = sized_step(seen)
    assert (fit.means[0], fit.spreads[0]) == pytest.approx((size, SIZE_SPREAD * abs(size)), rel=0.01)


def test_a_step_as_large_as_its_bus_seldom_sees_is_an_eighth_as_likely():
    assert sized_step(50, np.array([0.5])).log_odds - sized_step(50).log_odds == pytest.approx(-np.log(8), abs=0.01)


def test_a_later_review_keeps_the_chance_that_a_fault_opened_nothing():
    causes, even = [ProbableCause(Cause.SWITCHING, (0,), 0), ProbableCause(Cause.FAULT, (0,), 0)], np.zeros(2)
    assert np.exp(_later_odds(causes, even, even, {(True, (0,)): 0.55}, 0.45)) == pytest.approx([0.55, 0.45])


def test_a_line_that_dies_later_does_not_speak_against_an_earlier_passing_fault(rich):
    frames = frames_of(rich, 2.5, rig.fault(FaultKind.SHORT_CIRCUIT, "16", ONSET), rig.fault(FaultKind.TRIP, "2-3", 2))
    reviewer = Reviewer(rich.network, recording_of(rich, frames), np.zeros(46))
    assert (reviewer._line_died_by(1.8), reviewer._line_died_by(2.3)) == (False, True)


def test_a_step_of_load_keeps_its_chance_in_a_later_review_unless_the_line_is_seen_to_close_again(angles_only):
    line = ProbableCause(Cause.SWITCHING, places(angles_only.network, "2-4"), 0.6)
    earlier = Verdict((line, ProbableCause(Cause.LOAD, (3,), 0.4)))
    frames, both = frames_of(angles_only, 2.5, protection(FaultKind.TRIP, end=1.8)), [*map(Transient.at, (ONSET, 1.8))]
    assert review(angles_only, frames[:50], both[:1], earlier).verdict.probability(Cause.LOAD) == pytest.approx(0.4)
    assert review(angles_only, frames, both, earlier).verdict.probability(Cause.LOAD) == 0


@pytest.mark.parametrize(("transients", "believed"), [(1, True), (2, False)])
def test_a_clear_leader_that_fits_poorly_is_believed_for_one_transient_and_not_for_two(transients, believed):
    trip = Sequences(Cause.SWITCHING, [(0,)], np.zeros((1, 2), np.int64), np.zeros(1), explains=(True,) * transients)
    fit = replace(sized_step(50), sequences=trip, misfit=30.0)
    assert (module._log_odds_of_none([fit]) < 0) == believed
