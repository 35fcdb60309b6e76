"""The simulated grid."""

from dataclasses import replace

import numpy as np
import pytest

from monitor import InputError
from monitor.core.clock import HOUR, SECOND
from monitor.power.physics import flow
from monitor.power.physics.angles import relative, wrap
from simulators.scenario import Fault, FaultKind, Filters, Scenario
from simulators.simulation import Simulation
from tests.power.rig import CASES, at, fault, fitted, grid, simulate

TRIP = FaultKind.TRIP
ONE_ISLAND = np.zeros(39, int)


def effect(model, seconds, *faults, **options):
    """What the faults add to the angles, in rad."""
    runs = (simulate(model, seconds, *each, noise=0, model_error=0, **options).values for each in (faults, ()))
    return wrap(np.radians(next(runs) - next(runs)))


def test_a_trip_steps_then_swings_and_settles_on_the_power_flow(full):
    grid = full.network
    moved = relative(effect(full, 25, fault(TRIP, "16-21", 1)), ONE_ISLAND)
    settled = flow.solve(replace(grid, closed=np.array(grid.branches) != "16-21"))
    final = relative(np.angle(settled.voltage / grid.voltage), ONE_ISLAND)
    assert not moved[:30].any()
    assert moved[-1] == pytest.approx(final, abs=0.003)
    machine = grid.buses.index("35")
    assert 0 < moved[30, machine] < 0.6 * final[machine] < 1.15 * final[machine] < moved[:, machine].max()


def test_a_reclosing_and_a_cleared_fault_leave_nothing_behind(full):
    faults = fault(TRIP, "16-21", 1, 2), fault(FaultKind.SHORT_CIRCUIT, "4", 3)
    moved = relative(effect(full, 25, *faults), ONE_ISLAND)
    assert np.abs(moved[91]).max() > 0.02
    assert np.abs(moved[-1]).max() < 0.001


def test_an_event_of_no_size_causes_no_jump(full):
    moved = effect(full, 4, fault(FaultKind.LOAD_STEP, "4", 2, size=1e-6))
    assert np.abs(np.diff(moved, axis=0)).max() < np.radians(0.005)


def test_losing_a_generator_lowers_the_frequency(full):
    moved = effect(full, 6, fault(FaultKind.GENERATOR_TRIP, "32", 1))
    hertz = wrap(np.diff(moved[-30:], axis=0)).mean() * 30 / (2 * np.pi)
    assert -0.4 < hertz < -0.1


def test_chosen_trips_leave_the_grid_whole(full):
    scenario = Scenario(at(0), SECOND, SECOND / 30, (Fault(TRIP, at(0.5)),) * 4)
    lines = [each.element for each in Simulation(full, scenario).faults]
    assert len(set(lines)) == 4
    assert not replace(full.network, closed=~np.isin(full.network.branches, lines)).islands().any()


@pytest.mark.parametrize("seed", range(3))
def test_a_case_that_is_close_to_collapse_runs_at_its_daily_peak_and_still_differs_from_its_file(seed):
    model = fitted(grid("case145"), ("1", "50", "100"))
    real, ideal = (simulate(model, 1, start=6 * HOUR, seed=seed, model_error=error).values for error in (0.1, 0))
    assert np.isfinite(real).all()
    assert (real != ideal).any()


def test_a_load_that_the_grid_cannot_carry_is_refused(full):
    with pytest.raises(InputError, match="would collapse"):
        simulate(full, 1, load_scale=5)


@pytest.mark.filterwarnings("ignore:tap_dependency_table")
def test_currents_are_those_of_pandapowers_flow_before_and_after_a_trip():
    pandapower = pytest.importorskip("pandapower")
    net, model = pandapower.from_json(CASES / "case39.json"), fitted(grid(), ("2", "7"), everything=True)
    readings = simulate(model, 40, fault(FaultKind.TRIP, "2-3", 2), model_error=0, noise=0)
    values = dict(zip(model.site.names(), readings.values[[0, -1]].T, strict=True))
    lines = {f"{a + 1}-{b + 1}": row for row, a, b in net.line[["from_bus", "to_bus"]].itertuples()}
    for frame in (0, 1):
        pandapower.runpp(net, numba=False)
        for line in ("2-3", "2-25", "7-8"):
            assert values[f"current_{line}"][frame] == pytest.approx(
                1000 * net.res_line.i_from_ka[lines[line]], rel=0.06
            )
        assert values["voltage_2"][frame] == pytest.approx(net.res_bus.vm_pu[1], abs=0.002)
        net.line.loc[lines["2-3"], "in_service"] = False


@pytest.mark.parametrize(("filters", "frames"), [("p", (1, 2)), ("m", (5, 10))])
def test_filters_spread_a_step_over_frames_on_both_sides_of_it(filters, frames):
    model, trip = fitted(grid(), ("2", "3")), fault(FaultKind.TRIP, "2-3", 1.01)
    sharp, spread = (simulate(model, 2, trip, noise=0, filters=Filters(each)).values for each in ("none", filters))
    changed = np.flatnonzero(np.abs(spread - sharp).max(axis=1) > 0.002)
    assert frames[0] <= len(changed) <= frames[1]
    assert changed[0] <= 30 <= changed[-1]
