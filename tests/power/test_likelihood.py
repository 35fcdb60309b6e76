"""Single hypotheses: their priors, what they predict, and how likely they make a change."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_t

from monitor.power.diagnosis import likelihood as module
from monitor.power.diagnosis.injections import FAULT_DEPTHS, SETPOINT_LOSS, BusEvents
from monitor.power.diagnosis.likelihood import TAIL_FREEDOM, Cause, Hypothesis, Likelihood
from monitor.power.diagnosis.priors import ORDERED, RULED_OUT, SPLIT_WEIGHT, Priors
from monitor.power.diagnosis.switchings import Switchings
from monitor.power.physics import flow
from monitor.power.physics.angles import FREE
from monitor.power.physics.response import Response
from monitor.power.physics.switching_response import SwitchingResponse
from simulators.power_dynamics import Circuit, Machines
from tests.power import rig
from tests.power.changes import NOISE, at_the_instant, calls_of, change_of, once_settled, places, toggled

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BUSES = np.arange(39)
NOTHING = Hypothesis(Cause.NOTHING, (), 0.0, np.zeros(39), np.zeros((39, 0)))


def response_of(settled, buses=BUSES):
    return Response(rig.grid(), buses, settled)


def priors_of(response):
    return Priors.usual(response.grid, response.buses, BUSES[:0])


def trip(response, *lines):
    branches = np.arange(len(response.grid.branches))
    switchings = Switchings(SwitchingResponse(response, branches, 0.0 * branches), priors_of(response))
    return switchings.hypothesis(places(response.grid, *lines))


def test_with_no_event_the_change_has_student_s_density():
    response, peer = response_of(settled=True), multivariate_t(shape=0.01 * np.eye(39) + FREE, df=TAIL_FREEDOM)
    angles = np.random.default_rng(0).normal(0, 0.1, 39)
    constant = peer.logpdf(np.zeros(39)) + np.linalg.slogdet(peer.shape)[1] / 2
    assert Likelihood(response, change_of(angles, 0.1))(NOTHING) == pytest.approx(peer.logpdf(angles) - constant)


@pytest.mark.parametrize("settled", [False, True])
def test_a_step_that_all_angles_share_counts_only_at_the_instant(settled):
    still, turned = (
        Likelihood(response_of(settled), change_of(np.full(39, turn), common_variance=NOISE**2))(NOTHING)
        for turn in (0.0, 0.01)
    )
    assert still - turned > 5 if not settled else still == pytest.approx(turned, abs=0.01)


def test_a_change_that_only_goes_on_with_the_swing_needs_no_event():
    grid = rig.grid()
    angles = at_the_instant(grid, toggled(grid, "16-17"))
    for swing, explained in ((None, False), (np.array([2 * angles]), True)):
        weigh = Likelihood(response := response_of(settled=False), change_of(angles, swing=swing))
        assert (weigh(NOTHING) > weigh(trip(response, "16-17"))) == explained


def test_a_rotor_that_turned_during_a_short_circuit_beside_it_is_no_further_event():
    grid, response = rig.grid(), response_of(settled=False)
    circuit = Circuit(grid, Machines(np.full(39, 0.25), np.ones(39)))
    turned = circuit.emf * np.exp(0.02j * (grid.buses.index("32") == BUSES))
    change = change_of(np.angle(circuit.voltages(turned) / grid.voltage), swing=np.zeros((1, 39)))
    shock = -20.0 * (np.arange(78) == 39 + grid.buses.index("10"))
    assert Likelihood(response, change, shock)(NOTHING) > Likelihood(response, change)(NOTHING) + 30


def test_a_pmu_on_a_bus_that_a_trip_leaves_dead_may_say_anything(odd):
    response, dead = Response(odd, BUSES[:6], settled=False), np.array(odd.buses[:6]) == "60"
    angles = at_the_instant(odd, toggled(odd, "45-60"))[:6]
    first, second = (
        Likelihood(response, change_of(np.where(dead, said, angles)))(trip(response, "45-60")) for said in (0, 2.5)
    )
    assert first == pytest.approx(second)


def test_a_trip_that_darkens_no_pmu_leaves_no_angle_open(odd):
    assert trip(Response(odd, BUSES[:5], settled=False), "45-60").groups is None


def test_once_settled_a_trip_predicts_the_next_power_flow():
    grid = rig.grid()
    expected = once_settled(grid, toggled(grid, "28-29"))
    assert trip(response_of(settled=True), "28-29").mean == pytest.approx(expected, abs=0.02 * np.ptp(expected))


def test_the_slip_between_two_new_islands_is_no_error_of_the_model():
    response = response_of(settled=True)
    branches, _ = Likelihood(response, change_of(np.zeros(39))).errors(trip(response, "16-19"))
    assert np.sqrt(np.diag(branches)).max() < 1


def test_a_branch_that_has_opened_adds_no_error_of_its_admittance():
    grid, response = rig.grid(), response_of(settled=False)
    hypothesis, (branch,) = trip(response, "16-17"), places(grid, "16-17")
    wrong = response_of(settled=False)
    wrong.terms[branch] *= 3
    right, other = (Likelihood(each, change_of(np.zeros(39))).errors(hypothesis)[0] for each in (response, wrong))
    assert other == pytest.approx(right)


def test_a_trip_that_parts_the_pmus_is_less_likely_than_another():
    response = response_of(settled=False)
    assert trip(response, "16-19").log_prior - trip(response, "16-17").log_prior == pytest.approx(np.log(SPLIT_WEIGHT))


@pytest.mark.parametrize(("hint", "share"), [(ORDERED, 1), (RULED_OUT, 0)])
def test_a_hint_can_only_lower_a_branch_s_chance_to_follow_another(hint, share):
    usual = priors_of(response_of(settled=False))
    hinted = usual.hinted(hint * (np.arange(46) == 3))
    assert hinted.branches[3] == pytest.approx(usual.branches[3] + hint)
    assert hinted.usual_branches[3] == pytest.approx(share * usual.usual_branches[3])


@pytest.mark.parametrize("scale", [-1, 0, 4])
def test_a_short_circuit_lowers_its_bus_s_voltage_but_not_below_zero_whatever_the_angles_do(scale):
    grid, response = rig.grid(), response_of(settled=False)
    white = scale * at_the_instant(grid, grid, shorted=(15,)) / NOISE
    fault = BusEvents(response, priors_of(response)).fault(15, white, np.eye(39) / NOISE)
    assert FAULT_DEPTHS[0] - 1e-9 <= -fault.state[39 + 15] <= FAULT_DEPTHS[-1] + 1e-9


def test_a_hypothesis_whose_covariance_drowns_in_rounding_is_impossible():
    vast = replace(NOTHING, factors=1e12 * np.ones((39, 1)))
    assert Likelihood(response_of(settled=True), change_of(np.linspace(0, 0.1, 39)))(vast) == -np.inf


def test_a_hypothesis_far_behind_the_best_costs_one_factorisation(monkeypatch):
    grid, response = rig.grid(), response_of(settled=False)
    weigh = Likelihood(response, change_of(at_the_instant(grid, toggled(grid, "21-22"))))
    best, factorised = weigh(trip(response, "21-22")), calls_of(monkeypatch, module, "dpotrf")
    assert weigh(trip(response, "4-5")) < best - module.OUT_OF_REACH
    assert len(factorised) == 1


def test_once_settled_an_event_at_a_generator_may_move_the_voltage_that_it_holds():
    response, bus = response_of(settled=True), rig.grid().buses.index("38")
    steps = BusEvents(response, priors_of(response)).screen(np.zeros(39), np.eye(39) / NOISE, 39, -np.inf)
    (step,) = [each for each in steps if each.elements == (bus,)]
    state = response.columns(np.array([39 + bus]))[:, 0]  # for one pu of reactive power
    assert step.factors[:, 1] == pytest.approx(response.seen(state * SETPOINT_LOSS / state[39 + bus]), abs=1e-6)


def test_a_line_that_meets_no_other_can_be_one_of_a_pair(odd):
    response = Response(flow.solve(toggled(odd, "70-81", "80-81")), BUSES[:8], settled=False)
    assert -np.inf < trip(response, "10-20", "70-80").log_prior < trip(response, "10-20").log_prior


def test_a_stray_machine_is_no_explanation_of_angles_that_did_not_move():
    response = response_of(settled=False)
    weigh, hypothesis = Likelihood(response, change_of(np.zeros(39))), trip(response, "16-17")
    assert -np.inf < weigh.with_stray_machine(hypothesis).log_prior < hypothesis.log_prior - 10
