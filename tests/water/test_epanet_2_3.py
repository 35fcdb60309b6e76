"""Files that use what EPANET 2.3 added are fitted, simulated and replayed."""

import numpy as np
import pytest

import monitor
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.network import read_network
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.twin.instruments import Instruments
from tests.water import town
from tests.water.test_detection import BURST, assert_is_the_burst
from tests.water.test_twin import baseline, solved

PLAIN = town.text()
STREETS = [line.split()[0] for line in PLAIN.splitlines() if line[0] in "es" and line[1].isdigit()]
FILES = {
    "leakage": PLAIN + "[LEAKAGE]\n" + "".join(f"{pipe} 0.3 0.002\n" for pipe in STREETS),
    "positional valve": PLAIN.replace("e10 n10 n11 220 100 110\n", "")
    + "[VALVES]\ngatevalve n10 n11 100 PCV 30 2 opening\n[CURVES]\nopening 0 0 VALVE\nopening 50 20\nopening 100 100\n",
    "disabled controls": PLAIN
    + "[CONTROLS]\nLINK e02 CLOSED AT TIME 2 DISABLED\n"
    + "[RULES]\nRULE 1\nIF TANK tank LEVEL ABOVE 0\nTHEN PIPE s20 STATUS IS CLOSED\nDISABLED\n",
    "options": PLAIN
    + "PRESSURE BAR\nBACKFLOW ALLOWED NO\nDEMAND MODEL PDA\nMINIMUM PRESSURE 0\nREQUIRED PRESSURE 2\n"
    + "[EMITTERS]\nn33 0.5\n",
}


@pytest.fixture(params=FILES)
def file(request, tmp_path):
    (tmp_path / "town.inp").write_text(FILES[request.param])
    return tmp_path / "town.inp"


def test_a_burst_is_found(file):
    history, live = town.readings(BURST, model=monitor.fit(file, sensors=town.SENSORS, method="likelihood"))
    model = monitor.fit(file, sensors=town.SENSORS, history=history, method="likelihood")
    (life,) = town.lives(model.replay(live))
    assert_is_the_burst(life)
    assert not model.report()["leaks_throughout_history"]


def test_sensitivities_match_epanets_own_differences(file):
    instruments = Instruments(Hydraulics(read_network(file)), town.blank().site)
    base = baseline(instruments)
    mode = np.r_[np.ones(len(instruments.hydraulics.switches), bool), False, False]
    linear = solved(instruments, base, mode=mode)
    base.losses[20] = 0.2
    np.testing.assert_allclose(
        solved(instruments, base, mode=mode).outputs - linear.outputs,
        linear.to_demand @ base.losses,
        rtol=0.06,
        atol=3e-4,
    )
    base.losses[20], base.link_errors[:] = 0, 0.01 * np.random.default_rng(0).standard_normal(len(base.link_errors))
    np.testing.assert_allclose(
        solved(instruments, base, mode=mode).outputs - linear.outputs,
        linear.to_error() @ base.link_errors,
        rtol=0.06,
        atol=5e-4,
    )


def test_disabled_controls_do_not_act(tmp_path):
    (tmp_path / "town.inp").write_text(FILES["disabled controls"])
    network = read_network(tmp_path / "town.inp")
    with ExtendedPeriod(network) as run:
        run.solve()
        run.advance(3 * 3600)
        run.solve()
        assert run.flows()[[network.link_ids.index(name) for name in ("e02", "s20")]].all()


def test_neither_a_pipes_resistance_nor_a_hole_in_it_changes_its_background_leakage(tmp_path):
    (tmp_path / "town.inp").write_text(PLAIN + "[LEAKAGE]\ne32 10 0.01\n")
    network = read_network(tmp_path / "town.inp")
    pipe, main = network.link_ids.index("e32"), network.link_ids.index("main")
    inflows = []
    for holes in [], [pipe]:
        with ExtendedPeriod(network, leaky_pipes=holes) as run:
            run.solve()
            inflows.append(run.flows()[main])
    assert inflows[1] == pytest.approx(inflows[0], abs=0.02)

    instruments = Instruments(Hydraulics(network), town.blank().site)
    base = baseline(instruments)
    before = solved(instruments, base).solution.flows[main]
    base.link_errors[pipe] = 0.5
    assert solved(instruments, base).solution.flows[main] == pytest.approx(before, abs=0.02)
