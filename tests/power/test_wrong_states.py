"""Finding the branches that a case has in the wrong state."""

import numpy as np
import pytest

from monitor.power.diagnosis import topology
from monitor.power.physics import flow
from monitor.power.physics.channels import Channels
from monitor.power.physics.currents import Currents
from simulators.scenario import FaultKind
from tests.power import rig
from tests.power.changes import calls_of, places, toggled

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BUSES, FOUR = np.arange(39), ("2", "16", "29", "39")


def no_currents(grid):
    return Currents.of(Channels(grid, rig.site_on(grid.buses[:2])), np.empty((0, 2)))


def corrected(grid, real, pmus):
    """Return the verdict on a case, and the lines that are switched for it."""
    buses = grid.bus_indices(pmus)
    given = grid, buses, np.angle(flow.solve(real).voltage[buses]), no_currents(grid)
    return topology.wrong_states(*given), np.array(grid.branches)[topology.corrected_topology(*given) != grid.closed]


@pytest.mark.parametrize("heard", [0, 2])
def test_fewer_than_three_angles_say_nothing_of_the_topology(heard):
    grid = rig.grid()
    angles = np.where(heard > BUSES, 0.5 * BUSES, np.nan)
    assert topology.wrong_states(grid, BUSES, angles, no_currents(grid)).explanations == ()


def test_a_case_is_left_as_it_is_while_the_angles_only_suggest_a_wrong_branch(monkeypatch):
    grid, rounds = rig.grid(), calls_of(monkeypatch, topology, "wrong_states")
    verdict, switched = corrected(grid, toggled(grid, "16-17"), FOUR)
    assert topology.LOCATED < verdict.corridor(grid, *places(grid, "16-17")) < topology.CERTAINTY
    assert (switched.tolist(), len(rounds)) == ([], 2)


def test_a_measured_line_s_far_end_shows_a_wrong_branch_that_the_angles_alone_do_not():
    grid, out = rig.grid(), rig.fault(FaultKind.TRIP, "4-5", -2000)
    pmus, chances = ("3", "6", "16", "39"), []
    for everything in (False, True):
        model = rig.fitted(grid, pmus, None, everything)
        channels = Channels(grid, model.site)
        frames = rig.simulate(model, 0.2, out, model_error=0).scaled(model.site.scales()).values
        verdict = topology.wrong_states(grid, channels.buses, frames[0, channels.angles], Currents.of(channels, frames))
        chances.append(verdict.corridor(grid, *places(grid, "4-5")))
    assert chances[0] < topology.LOCATED < topology.CERTAINTY < chances[1]
