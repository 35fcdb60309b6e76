"""The solvers on the networks and states that are out of the ordinary."""

import numpy as np
import pytest

from monitor.core.errors import InputError
from monitor.water.hydraulics import solver, toolkit
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.engine import Engine, SolverError
from monitor.water.hydraulics.extended_period import VACUUM_M, ExtendedPeriod
from monitor.water.hydraulics.laplacian import Laplacian, Wiring
from monitor.water.hydraulics.network import read_network
from monitor.water.hydraulics.paths import Paths
from monitor.water.hydraulics.solver import Boundary, Hydraulics
from monitor.water.hydraulics.usual_day import usual_day
from tests.water import town

LINE = "[JUNCTIONS]\na 0 0\nb 0 20\n[RESERVOIRS]\nr 30\n[OPTIONS]\nUNITS CMH\n"
PIPED = LINE + "[PIPES]\np r a 100 200 120\nq a b 100 200 120\n"
PUMPED = LINE + "[PIPES]\nq a b 100 200 120\n[PUMPS]\npump r a HEAD lift\n[CURVES]\nlift 20 10\n"
REDUCED = LINE + "[PIPES]\np r a 100 200 120\n[VALVES]\nv a b 200 PRV 12\n"
TANK = "[TANKS]\nt 10 2 0 4 8 0\n[PIPES]\nriser b t 100 100 120\n"


@pytest.fixture
def network(tmp_path):
    def read(text):
        (tmp_path / "net.inp").write_text(text)
        return read_network(tmp_path / "net.inp")

    return read


def solve(hydraulics, running=None, brim=0, more=0.0, delivering=()):
    """Solve under the file's demands, with `more` at the last junction."""
    network, demands = hydraulics.network, hydraulics.network.mean_demands()
    demands[network.junctions - 1] += more
    heads = network.elevations[network.junctions :] + [store.initial for store in hydraulics.stores]
    running = np.ones(len(hydraulics.switches), bool) if running is None else np.array(running)
    brims = np.array([brim * store.is_tank for store in hydraulics.stores])
    return hydraulics.solve(Boundary(demands, heads, running, brims, np.array(delivering, np.int64)))


def fail_once(monkeypatch):
    def fail(engine):
        monkeypatch.undo()
        raise SolverError

    monkeypatch.setattr(Engine, "solve", fail)


def linearised(hydraulics, **options):
    return Laplacian(hydraulics, Wiring(hydraulics.network), solve(hydraulics, **options))


@pytest.mark.parametrize(
    "text",
    [
        PUMPED,
        PUMPED.replace("lift 20 10", "lift 0 14\nlift 15 12\nlift 40 3"),
        PUMPED.replace("lift 20 10", "lift 1 14\nlift 5 13\nlift 10 12\nlift 15 10"),
        PUMPED.replace("HEAD lift", "POWER 1"),
        PIPED.replace(" 120", " 0.1").replace("b 0 20", "b 0 0.05").replace("100 200", "9000 20")
        + "[OPTIONS]\nHEADLOSS D-W",
        PIPED.replace("100 200", "900 80") + "[OPTIONS]\nDEMAND MODEL PDA\nREQUIRED PRESSURE 60\n",
    ],
    ids=["one point", "three points", "beyond the last point", "constant power", "laminar", "starved"],
)
def test_the_laplacian_gives_the_drop_that_a_small_draw_causes(text, network):
    hydraulics = Hydraulics(network(text))
    laplacian, draw = linearised(hydraulics), 0.01 * hydraulics.network.mean_demands().sum()
    before, after = laplacian.solution, solve(hydraulics, more=draw)
    # A starved consumer gets only a share of what is asked for.
    draw *= before.flows[hydraulics.network.link_ids.index("q")] / before.boundary.demands[1]
    expected = laplacian.head_changes(np.array([[0, draw, 0]]))[0, 1]
    assert after.heads[1] - before.heads[1] == pytest.approx(expected, rel=0.03)


def test_stagnant_pipes_and_lossless_valves_have_finite_conductances(network):
    text = PIPED + "[JUNCTIONS]\nc 0 0\nd 0 0\n[PIPES]\nstub b c 100 100 120\n[VALVES]\nv c d 100 TCV 0\n"
    laplacian = linearised(Hydraulics(network(text)))
    assert np.isfinite(laplacian.conductances).all()
    assert laplacian.conductances[2] < 1e4
    assert np.isfinite(laplacian.solution.outflow_slopes).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_stopped_pump_is_linearised(network):
    assert linearised(Hydraulics(network(PUMPED + TANK)), running=[False]).conductances[1] < 1e-6


def test_an_error_of_epanet_is_followed_by_other_options(network, monkeypatch):
    hydraulics = Hydraulics(network(PIPED))
    fail_once(monkeypatch)
    assert solve(hydraulics).flows == pytest.approx([20, 20])


def test_a_node_behind_a_closed_pipe_moves_no_sensor(network):
    laplacian = linearised(Hydraulics(network(PIPED + "[JUNCTIONS]\nc 0 0\n[PIPES]\nshut b c 100 100 120 0 Closed\n")))
    assert laplacian.cut_off.tolist() == [False, False, True, False]
    to_demand = laplacian.response(np.array([1]), np.zeros((0, 3))).to_demand[0]
    assert to_demand[1] < 0 == to_demand[2]


def test_a_pump_that_has_no_way_to_a_consumer_fails_at_the_first_attempt(network, monkeypatch):
    hydraulics, attempts, engine_solve = (
        Hydraulics(network(PUMPED + TANK + "[CONTROLS]\nLINK q CLOSED AT TIME 99\n")),
        [],
        Engine.solve,
    )
    assert solve(hydraulics, delivering=[1]).flows[1] > 20
    monkeypatch.setattr(Engine, "solve", lambda engine: attempts.append(engine_solve(engine)))
    with pytest.raises(SolverError, match="no way"):
        solve(hydraulics, running=[False, True], delivering=[1])
    assert len(attempts) == 1


def test_other_options_are_tried_until_the_flows_converge(monkeypatch):
    hydraulics, hasty = town.instruments().hydraulics, (2, 10, 0.0, 1)
    exact = solve(hydraulics).heads
    toolkit.setoption(hydraulics._project, toolkit.UNBALANCED, 0)
    monkeypatch.setattr(solver, "STRATEGIES", (hasty, solver.STRATEGIES[0], hasty))
    assert solve(hydraulics).heads == pytest.approx(exact)
    monkeypatch.setattr(solver, "STRATEGIES", (hasty, hasty))
    with pytest.raises(SolverError, match="converge"):
        solve(hydraulics)


def test_only_a_tank_on_one_plain_pipe_is_shut_off_when_full(network):
    assert Hydraulics(network(PIPED + TANK)).sealable.tolist() == [False, True]
    for more in "second a t 100 100 120\n", "fill a t 100 100 120 0 Closed\n[CONTROLS]\nLINK fill OPEN AT TIME 99\n":
        assert not Hydraulics(network(PIPED + TANK + more)).sealable.any()


def test_a_switched_link_is_in_the_other_state_than_the_files(network):
    hydraulics = Hydraulics(network(PIPED + "spare a b 100 200 120 0 Closed\n"))
    hydraulics.adjust(np.zeros(3), [1, 2])
    assert solve(hydraulics).flows == pytest.approx([20, 0, 20], abs=1e-3)


def test_a_pump_works_at_the_usual_speed_of_its_pattern_or_else_at_full_speed(network):
    patterned = PUMPED.replace("HEAD lift", "HEAD lift PATTERN speeds") + "[PATTERNS]\nspeeds "
    for text, speed in (patterned + "0 0 0 0.8", 0.8), (patterned + "0 0", 1), (PUMPED + "[STATUS]\npump 0", 1):
        hydraulics = Hydraulics(network(text))
        assert hydraulics.settings[1] == pytest.approx(speed)
        assert np.isnan(hydraulics.error_for(1, 0.0))


def test_a_closed_valve_has_the_setting_of_a_control_that_has_yet_to_act(network):
    text = REDUCED + "[PIPES]\nq a b 9000 50 120\n[STATUS]\nv CLOSED\n[CONTROLS]\nLINK v 17 AT TIME 999\n"
    assert solve(Hydraulics(network(text))).heads[1] == pytest.approx(17, abs=1e-3)


def test_a_file_needs_neither_demands_nor_coordinates(network):
    empty = network(PIPED.replace("b 0 20", "b 0").replace("a 0 0", "a 0"))
    assert np.isnan(empty.coordinates).all()
    assert solve(Hydraulics(empty), more=5).flows == pytest.approx([5, 5])
    assert usual_day(empty).largest_leaks.min() > 0


def test_a_demand_without_a_pattern_follows_the_default_one(network):
    assert network(PIPED + "[PATTERNS]\n1 0.5 2\n").demands_at(HOUR_S)[1] == pytest.approx(40)


def test_a_reservoirs_head_follows_its_pattern_on_the_wall_clock(network):
    with ExtendedPeriod(network(PIPED.replace("r 30", "r 30 tide") + "[PATTERNS]\ntide 1 2 3 4\n")) as run:
        assert [run.heads()[2] for _ in run.follow_patterns(-HOUR_S, 3)] == pytest.approx([120, 30, 60])


def test_a_valve_regulates_again_once_it_is_reopened_and_never_below_zero(network):
    with ExtendedPeriod(network(REDUCED)) as run:
        run.set_demands(run.network.mean_demands())
        run.set_shut({1})
        run.solve()
        assert run.pressures()[1] == VACUUM_M
        run.set_shut(set())
        run.solve()
        assert run.pressures()[1] == pytest.approx(12, abs=1e-3)
        run.add_to_setting(1, -20)
        assert run.settings()[1] == 0


def test_a_hole_lies_at_its_pipes_height_and_lets_no_water_in(network):
    for height, flow in (0, 10), (50, 0):
        with ExtendedPeriod(network(PIPED.replace("a 0 0", f"a {height} 0")), leaky_pipes=[0]) as run:
            run.set_leak(0, 10, 30)
            run.solve()
            assert (run.leak_flow(0), run.flows()[0]) == pytest.approx((flow, flow), abs=0.01)
    joined = network(PIPED.replace("r 30", "r 30\ns 29") + "between r s 100 100 120\n")
    assert usual_day(joined).link_pressures == pytest.approx([30, 30, 0], abs=0.1)


def test_water_with_no_way_out_is_trouble(network):
    with ExtendedPeriod(network(PIPED.replace("b 0 20", "b 0 -20") + "[STATUS]\nq CLOSED\n")) as run:
        next(run.follow_patterns(0, 1))
        assert "forced into node b" in run.trouble()


def test_a_run_starts_afresh_from_its_levels_and_closures_when_epanet_fails(monkeypatch):
    with ExtendedPeriod(town.blank().network) as run:
        run.set_shut({3})
        list(run.follow_patterns(0, 2))
        run.solve()
        before = run.heads()
        fail_once(monkeypatch)
        run.solve()
        assert run.heads() == pytest.approx(before, abs=2e-3)


def test_a_file_that_epanet_cannot_run_has_no_usual_day(network, monkeypatch):
    def fail(engine):
        raise SolverError("ill-conditioned")

    monkeypatch.setattr(Engine, "solve", fail)
    controlled = network(REDUCED + "[CONTROLS]\nLINK v 17 AT TIME 5\n")
    assert Hydraulics(controlled).settings[1] == pytest.approx(12)
    with pytest.raises(InputError, match=r"first day.*ill-conditioned"):
        usual_day(controlled)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_run_that_epanet_slows_to_seconds_coasts_to_the_same_levels(network, monkeypatch):
    tanks = network(PIPED + TANK.replace("8 0\n", "80 0\nflat 50 1 1 1 8 0\n") + "shut b flat 10 200 120 0 Closed\n")
    levels, steps, next_step = [], [], toolkit.nextH

    def one_second(project):
        toolkit.settimeparam(project, toolkit.HYDSTEP, 1)
        steps.append(next_step(project))
        return steps[-1]

    for step in next_step, one_second:
        monkeypatch.setattr(toolkit, "nextH", step)
        with ExtendedPeriod(tanks) as run:
            levels.append([run.pressures()[3:] for _ in run.follow_patterns(0, 2)][-1])
    assert levels[0][0] > 2.01
    assert levels[1] == pytest.approx(levels[0], abs=1e-3)
    assert len(steps) < 50


def test_spread_nodes_differ_even_where_several_are_one():
    assert Paths(town.blank().network).spread(np.array([4, 4, 4]), 3).tolist() == [0, 1, 2]
