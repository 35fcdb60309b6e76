"""The linear responses and the operating point, against the full power flow."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.covariance import RollingCovariance, completed
from monitor.power.physics import flow
from monitor.power.physics.angles import relative
from monitor.power.physics.channels import Channels
from monitor.power.physics.dynamics import FIELD_CEILING, Dynamics, Rotor
from monitor.power.physics.operating_point import estimate
from monitor.power.physics.response import MACHINE_REACTANCE, Response
from simulators.power_dynamics import Circuit, Machines
from tests.power import rig

BUSES = np.arange(39)


def switched(response, branches):
    terminals = response.terminals(np.array(branches)).ravel()
    columns = response.columns(terminals)
    injections, _ = response.switching(np.array([branches]), columns[terminals][None])
    return columns @ injections[0], columns


def without(grid, branches):
    return replace(grid, closed=grid.closed & ~np.isin(np.arange(len(grid.closed)), branches))


@given(st.lists(st.integers(0, 45), min_size=1, max_size=2, unique=True))
def test_the_low_rank_step_equals_a_fresh_solution_of_the_circuit(branches):
    grid, machines = rig.grid(), Machines(np.full(39, MACHINE_REACTANCE), np.ones(39))
    before, after = Circuit(grid, machines), Circuit(without(grid, branches), machines)
    response, fed = Response(grid, BUSES, settled=False), after.islands >= 0
    exact = np.angle(after.voltages(before.emf) / grid.voltage)
    assert response.angles(switched(response, branches)[0])[fed] == pytest.approx(exact[fed], abs=1e-5)


@pytest.mark.parametrize("line", ["6-7", "16-17", "28-29"])
@pytest.mark.parametrize("closing", [False, True])
def test_the_settled_answer_is_near_the_next_power_flow(line, closing):
    branches = [rig.grid().branches.index(line)]
    before, after = [rig.grid(), flow.solve(without(rig.grid(), branches))][:: -1 if closing else 1]
    response = Response(before, BUSES, settled=True)
    state, columns = switched(response, branches)
    change = relative(np.angle(after.voltage / before.voltage), 0 * BUSES)
    error = response.seen(response.refined(state, np.array(branches), columns)) - change
    assert np.linalg.norm(error) < 0.08 * np.linalg.norm(change)


def test_the_operating_point_follows_the_angles_and_drops_a_miswired_one():
    case = rig.grid()
    real = flow.solve(replace(case, load=0.7 * case.load, generation=0.7 * case.generation))
    buses = BUSES[::2]
    point = estimate(case, buses, np.angle(real.voltage[buses]) + 2 + np.radians(30) * (buses == 6))
    assert point.load_scale == pytest.approx(0.7, abs=0.03)
    assert buses[~point.trusted].tolist() == [6]
    assert point.grid.flows().real == pytest.approx(real.flows().real, abs=0.15)


def test_a_covariance_is_learned_through_missing_values():
    random, truth = np.random.default_rng(0), np.array([[2, 1.2, 0], [1.2, 1, 0], [0, 0, 3]])
    assert completed(np.array([[2, np.nan, 5]]), np.linalg.inv(truth))[0] == pytest.approx([2, 1.2, 5])
    rolling = RollingCovariance.empty(3, 3000)
    for block in random.multivariate_normal(np.zeros(3), truth, (40, 300)):
        rolling.add(np.where(random.random(block.shape) < 0.3, np.nan, block), np.eye(3))
    assert rolling.estimate(np.eye(3)) == pytest.approx(truth, abs=0.15)


def test_angles_that_fit_the_case_need_no_power_flow():
    with patch.object(flow, "solve", wraps=flow.solve) as solve:
        point = estimate(rig.grid(), BUSES, np.angle(rig.grid().voltage))
    assert (point.load_scale, solve.call_count) == (1, 0)


@pytest.mark.parametrize(("factor", "moves"), [(2.5, True), (8, False)])
def test_angles_beyond_what_the_grid_can_carry_give_a_flow_part_of_the_way_or_else_the_case(factor, moves):
    case = rig.grid()
    point = estimate(case, BUSES, factor * np.angle(case.voltage))
    assert (np.ptp(np.angle(point.grid.voltage)) > 1.2 * np.ptp(np.angle(case.voltage))) == moves
    assert flow.injections(point.grid) == pytest.approx(point.grid.generation - point.grid.load, abs=1e-5)


def test_a_settled_change_of_angle_does_not_depend_on_that_of_the_voltage():
    state = np.repeat([0.5, -0.2], 39)
    assert Response(rig.grid(), BUSES, settled=True).angles(state) == pytest.approx(0.5)


def test_an_answer_at_collapsed_voltages_is_not_refined_further():
    response, branches = Response(rig.grid(), BUSES, settled=True), [rig.grid().branches.index("6-7")]
    state, columns = switched(response, branches)
    state[39 + 6] = -0.6
    assert np.array_equal(response.refined(state, np.array(branches), columns), state)


def test_an_exciter_stops_at_its_ceiling_during_a_short_circuit(full):
    grid, cells = rig.grid(), 40
    dynamics = Dynamics(grid, BUSES, Channels(grid, full.site).signals, 0.02, np.eye(cells))
    bus = grid.buses.index("32")
    gains = np.full((cells, 1, 1, 1), -0.9 / dynamics.impedance[bus, bus])
    states = dynamics.simulate(np.array([[bus]]), gains, np.zeros((cells, 1, 1), complex)).states
    assert 0.95 * FIELD_CEILING < states[:, 0, Rotor.FIELD].max() <= FIELD_CEILING
