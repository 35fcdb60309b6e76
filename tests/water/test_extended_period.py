import numpy as np
import pytest

from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.extended_period import ExtendedPeriod, ModelError
from tests.learning.helpers import LIBRARY, library_network


def play(run, hours, leak=None):
    network, pressures, lost = run.network, [], []
    for hour in range(hours):
        run.set_demands(network.multipliers(np.array([hour * HOUR_S]))[0] @ network.base_demands)
        run.solve()
        pressures.append(run.pressures())
        lost.append(0 if leak is None else run.leak_flow(leak))
        run.advance(HOUR_S)
    return np.array(pressures), np.array(lost)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "leaking", "shut"), [("Net1", "22", "113"), ("Net3", "177", "111")])
def test_agrees_with_wntrs_own_solver_under_model_error_a_leak_and_a_shut_pipe(name, leaking, shut):
    import wntr

    network, hours = library_network(name), 20
    error = ModelError.draw(network, 0.1, np.random.default_rng(1))
    pipe = network.link_ids.index(leaking)
    with ExtendedPeriod(network, error, [pipe]) as run:
        run.set_leak(pipe, 40.0, 50.0)
        run.set_shut({network.link_ids.index(shut)})
        pressures, lost = play(run, hours, pipe)
    with ExtendedPeriod(network, error) as run:
        sound, _ = play(run, hours)

    model = wntr.network.WaterNetworkModel(str(LIBRARY / f"{name}.inp"))
    for index in network.pipes:
        link = model.get_link(network.link_ids[index])
        link.diameter *= error.diameters[index]
        link.roughness *= error.roughness[index]
    model.get_link(shut).initial_status = "CLOSED"
    model = wntr.morph.split_pipe(model, leaking, "half", "hole")
    model.get_node("hole").add_leak(model, 40 / 3600 / np.sqrt(2 * 9.81 * 50), discharge_coeff=1, start_time=0)
    model.options.time.duration = (hours - 1) * HOUR_S
    model.reset_initial_values()
    theirs = wntr.sim.WNTRSimulator(model).run_sim().node

    junctions = network.node_ids[: network.junctions]
    assert pressures[:, : network.junctions] == pytest.approx(theirs["pressure"][junctions].to_numpy(), abs=0.03)
    assert lost == pytest.approx(theirs["leak_demand"]["hole"].to_numpy() * 3600, rel=0.002)
    assert np.abs(pressures - sound).max() > 0.5


def test_a_reopened_pipe_and_a_repaired_leak_leave_no_trace():
    network = library_network("Net3")
    pipe = network.link_ids.index("177")
    with ExtendedPeriod(network, leaky_pipes=[pipe]) as run:
        run.set_demands(network.mean_demands())
        run.solve()
        before = run.pressures()
        run.set_shut({network.link_ids.index("111")})
        run.set_leak(pipe, 100, 40)
        run.solve()
        assert run.flows()[network.link_ids.index("111")] == 0
        run.set_shut(set())
        run.set_leak(pipe, 0, 40)
        run.solve()
        assert run.leak_flow(pipe) == 0
        assert run.pressures() == pytest.approx(before, abs=1e-3)
