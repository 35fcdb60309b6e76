"""The linear responses and the operating point, against the full power flow."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.covariance import RollingCovariance, completed
from monitor.power.physics import flow
from monitor.power.physics.angles import relative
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
