"""The twin and the simulator share one wrapper of EPANET, so both are held to wntr's own EPANET 2.2."""

import warnings

import numpy as np
import pytest
import wntr

import monitor
from monitor.core.clock import DAY, HOUR
from monitor.core.errors import InputError
from monitor.water.hydraulics.network import read_network
from monitor.water.hydraulics.solver import Boundary, Hydraulics
from simulators.scenario import Scenario
from simulators.simulation import Simulation
from tests.learning.helpers import LIBRARY
from tests.water import town

LINE = (
    "[JUNCTIONS]\na 0 0\nb 0 {demand} day\n[RESERVOIRS]\nr 30\n[PATTERNS]\nday 1 0.5 0.25 2\n[OPTIONS]\nUNITS {units}\n"
)
PUMPED = LINE + "[PUMPS]\npump r a POWER 10\n[PIPES]\np a b 100 200 120\n"
REDUCED = LINE.format(demand=20, units="CMH") + "[PIPES]\np r a 100 200 120\n[VALVES]\nv a b 200 PRV {setting}\n"


def plain_run(path, folder, hours=0):
    with warnings.catch_warnings(action="ignore"):
        network = wntr.network.WaterNetworkModel(str(path))
        network.options.time.duration, network.options.time.report_timestep = hours * 3600, 3600
        network.options.hydraulic.accuracy, network.options.quality.parameter = 1e-5, "NONE"
        return wntr.sim.EpanetSimulator(network).run_sim(str(folder / "plain"))


def assert_the_twin_agrees(path, folder, hour=0):
    """Give the twin the plain run's demands, stores and states, as sensors would, and compare the heads."""
    network, run = read_network(path), plain_run(path, folder, hour)
    hydraulics, nodes = Hydraulics(network), network.node_ids
    heads, demands = (run.node[name].iloc[-1][nodes].to_numpy(float) for name in ("head", "demand"))
    running = run.link["status"].iloc[-1][network.link_ids].to_numpy()[hydraulics.switches] > 0
    levels = (heads - network.elevations)[network.junctions :]
    brims = [
        store.is_tank * (int(level > store.highest - 1e-3) - int(level < store.lowest + 1e-3))
        for store, level in zip(hydraulics.stores, levels, strict=True)
    ]
    solution = hydraulics.solve(Boundary(3600 * demands, heads[network.junctions :], running, np.array(brims)))
    served = (demands > 0) & (np.arange(len(nodes)) < network.junctions)
    np.testing.assert_allclose(solution.heads[served], heads[served], atol=0.05, err_msg=path.name)


@pytest.mark.parametrize("name", ["Net1", "Net2", "Net3", "Net6", "ky4", "ky10"])
def test_the_twin_agrees_on_wntrs_networks(name, tmp_path):
    assert_the_twin_agrees(LIBRARY / f"{name}.inp", tmp_path)


@pytest.mark.parametrize("name", ["L-TOWN", "CTOWN", "modena", "Balerma", "01-uk-style", "02-us-style"])
def test_the_twin_agrees_on_public_networks(name, shared, tmp_path):
    assert_the_twin_agrees(shared / f"data/water/networks/{name}.inp", tmp_path, hour=5)


@pytest.mark.parametrize(("units", "demand", "watts"), [("CMH", 100, 10_000), ("GPM", 440, 7457)])
def test_a_pump_of_constant_power_delivers_that_power(units, demand, watts, tmp_path):
    (path := tmp_path / "pump.inp").write_text(PUMPED.format(units=units, demand=demand))
    network = read_network(path)
    boundary = Boundary(network.base_demands.sum(axis=0), network.elevations[-1:], np.ones(1, bool), np.zeros(1, int))
    solution = Hydraulics(network).solve(boundary)
    lift = solution.heads[0] - solution.heads[-1]
    assert 9810 * solution.flows[network.link_ids.index("pump")] / 3600 * lift == pytest.approx(watts, rel=0.005)


@pytest.mark.parametrize(
    ("setting", "more"),
    [
        (0, "[CONTROLS]\nLINK v 12 AT TIME 0\n"),
        (25, "[STATUS]\nv OPEN\n[CONTROLS]\nLINK v 12 AT TIME 0\n"),
        (12, "[CONTROLS]\nLINK v OPEN AT TIME 0\n"),
        (25, "[STATUS]\nv CLOSED\n[RULES]\nRULE 1\nIF SYSTEM TIME >= 0\nTHEN VALVE v SETTING IS 12\n"),
    ],
)
def test_a_valve_has_the_setting_that_its_controls_give_it(setting, more, tmp_path):
    (path := tmp_path / "valve.inp").write_text(REDUCED.format(setting=setting) + more)
    assert_the_twin_agrees(path, tmp_path, hour=2)


def test_patterns_start_at_the_files_clock_time(tmp_path):
    (path := tmp_path / "clock.inp").write_text(REDUCED.format(setting=12) + "[TIMES]\nSTART CLOCKTIME 1 AM\n")
    network = read_network(path)
    assert (network.multipliers(3600 * np.arange(1, 4)) @ network.base_demands[:, 1]).tolist() == pytest.approx(
        [20, 10, 5]
    )


def test_psi_follows_the_specific_gravity(tmp_path):
    text = LINE.format(demand=0.01, units="GPM") + "SPECIFIC GRAVITY 1.2\n[PIPES]\np r a 100 12 120\nq a b 100 12 120\n"
    (path := tmp_path / "brine.inp").write_text(text)
    readings = Simulation(monitor.fit(path), Scenario(0, HOUR, HOUR, noise=0, roughness=0)).to_frame()
    assert readings.iloc[0, 1] == pytest.approx(30 * 0.4333 * 1.2, rel=0.002)


def test_a_file_may_be_padded_with_nuls(tmp_path):
    (path := tmp_path / "padded.inp").write_bytes((town.text() + "[END]\n").encode() + bytes(500))
    assert read_network(path).link_ids == town.blank().network.link_ids


def test_a_model_that_runs_dry_is_said_to(tmp_path):
    (path := tmp_path / "dry.inp").write_text(
        town.text().replace("ABOVE 3.5", "ABOVE -1").replace("BELOW 1.5", "BELOW -1")
    )
    model = monitor.fit(path, sensors=town.SENSORS)
    assert "runs dry" in model.report()["warning"]
    with pytest.raises(InputError, match=r"runs dry.*node hill"):
        Simulation(model, Scenario(town.START, 3 * DAY, HOUR)).to_frame()


def test_a_design_models_history_may_have_far_more_pressure_than_its_peak_hour(tmp_path):
    text = town.text().replace(f"day {town.DAILY}", "day 1").replace(" 1.5 day", " 5 day")
    (path := tmp_path / "peak.inp").write_text(text)
    sensors = town.SENSORS[town.SENSORS.sensor.str.match(r"P\d|Qin")]
    blank = monitor.fit(path, sensors=sensors)
    history = Simulation(blank, Scenario(town.START, 2 * DAY, HOUR, load_scale=0.7)).to_frame()
    assert 1.3 < history.P42.quantile(0.9) / blank.site.usual_sizes[blank.site.names().index("P42")] < 1.6
    assert monitor.fit(path, sensors=sensors, history=history).report()["pressure_error_m"]["calibrated"] < 1


def test_a_leak_beside_a_valve_that_holds_its_flow_is_not_put_behind_it(shared):
    folder = shared / "data/cases/fcv-outlet"
    model = monitor.fit(folder / "net.inp", sensors=folder / "sensors.csv", history=folder / "history.csv")
    (life,) = town.lives(model.replay(folder / "leak.csv"))
    assert life[-1].finding.candidates[0].element in ("h12", "h13", "v03", "v13")
    assert life[-1].finding.measures["flow_m3h"] == pytest.approx(10.5, rel=0.2)
