"""Case files as they are published, and as they go wrong."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandapower
import pandapower.networks
import pandas as pd
import pytest
from pandapower.control import SplineCharacteristic

import monitor
from monitor import InputError
from monitor.core.runtime.packing import pack
from monitor.power.detection import fitting
from monitor.power.domain import DOMAIN
from monitor.power.formats import case
from monitor.power.formats.reading import read_grid
from monitor.power.physics.flow import injections, solve
from monitor.power.placement import choosing
from simulators.simulation import readings_frame
from tests.power import rig

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="case.m", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_grid(tmp_path / name)

    return read_text


def test_a_case_keeps_its_numbers_and_is_solved(odd):
    assert odd.buses == ("10", "20", "30", "45", "50", "60", "70", "80", "81", "99")
    assert odd.branches[:3] == ("10-30", "30-10#2", "10-20")
    assert np.array(odd.branches)[~odd.closed].tolist() == ["20-30"]
    assert odd.islands().tolist() == [0, 0, 0, 0, 0, 0, 1, 1, 1, -1]
    assert np.abs(odd.voltage[[0, 1, 6]]) == pytest.approx([1.03, 1.02, 1.01])
    assert odd.generation[[1, 3]].real == pytest.approx([1.5, 0])
    assert injections(odd)[:9] == pytest.approx((odd.generation - odd.load)[:9], abs=1e-6)


def test_taps_and_shifts_mean_what_they_mean_in_pandapower(odd):
    rows = [[float(cell) for cell in line.strip(" ;").split()] for line in rig.ODD_CASE.splitlines() if line[0] == " "]
    branch = np.zeros((11, 26))
    branch[:, :11] = rows[14:]
    to_to, from_from, from_to, to_from = pandapower.pypower.makeYbus.branch_vectors(branch, 11)
    expected = np.array([[from_from, from_to], [to_from, to_to]]).transpose(2, 0, 1)
    assert odd.admittance[odd.closed] == pytest.approx(expected[odd.closed])


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff% Zürich's grid; mpc.bus = [1 2 3];\n" + text,
        lambda text: text.replace(";\n  ", "; "),
        lambda text: text.replace(" 0 1;", ", 0, 1 % it's in; really\n"),
        lambda text: text.replace("1.03 100", "1.03 ... more\n 100"),
        lambda text: text.replace("mpc", "net"),
        lambda text: text.replace("= 100;", "= 1e3/10;"),
        lambda text: text + "%{\nmpc.baseMVA = 1;\n%}\nmpc.bus_name = {'50% [a';\n'b'};\nmpc.gencost(:, 2) = 0;\n",
        lambda text: text + "fixed = 0;\nif fixed\n  mpc.gen(find(x), 2) = 0;\nend\n",
        lambda text: text + "return\nmpc.baseMVA = 1;\n",
    ],
)
def test_matlab_spelling_changes_nothing(read, odd, retype):
    assert pack(read(retype(rig.ODD_CASE))) == pack(odd)


def test_a_case_in_utf_16_is_the_same(read, odd):
    assert pack(read(rig.ODD_CASE, encoding="utf-16")) == pack(odd)


def test_arithmetic_after_the_tables_is_carried_out(read, odd):
    scaled = read(
        rig.ODD_CASE
        + "[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, ...\n PD, QD] = idx_bus;\nbase = mpc.bus(3, PD) / 90;\n"
        + "mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD QD]) / (base^2 / 2);\nmpc.branch(1, BR_STATUS) = 0;\n"
    )
    assert scaled.load == pytest.approx(odd.load / 2)
    assert not scaled.closed[0]


@pytest.mark.parametrize(
    "statement",
    [
        "mpc = scale_load(2, mpc);",
        "mpc.branch(3, :) = [];",
        "mpc.bus(:, 3) = mpc.bus(:, 3) * unknown;",
        "mpc.bus = [mpc.bus; 100 1 0 0 0 0 1 1 0 0 1 1 1];",
        "for k = 1:3\n mpc.bus(k, 3) = 0;\nend",
        "if 0\n x = 1;\nelse\n mpc.baseMVA = 10;\nend",
        "fix_the_case;",
        "x = __import__('os').getcwd();",
        "mpc.bus(0, 3) = 1;",
        "mpc.bus(1, 3).x = 1;",
        "mpc.baseMVA = 10^2^1;",
        "x = 1;" * 1000,
    ],
    ids=lambda statement: statement[:30],
)
def test_a_statement_that_is_not_understood_is_refused(read, statement):
    with pytest.raises(InputError, match="not a usable MATPOWER case"):
        read(rig.ODD_CASE + statement)


def test_a_direct_current_link_is_a_pair_of_injections(read, odd):
    linked = read(rig.ODD_CASE + "mpc.dcline = [30 80 1 10 9 0 0 1 1];")
    assert (linked.load - odd.load).real[[2, 7]] == pytest.approx([0.1, -0.09])
    assert linked.dc_links.tolist() == [[2, 7]]
    assert read(rig.ODD_CASE + "mpc.dcline = [30 80 0 10 9 0 0 1 1];").dc_links.tolist() == []


def test_a_shift_marks_a_phase_shifter_unless_it_is_that_of_a_vector_group(read, odd):
    assert [odd.branches[branch] for branch in odd.phase_shifters] == ["20-45"]
    radial = "45 60 0.01   0.08 0    0 0 0 0    0 1"
    assert read(rig.ODD_CASE.replace(radial, "45 60 0.01 0.08 0 0 0 0 1 150 1")).phase_shifters.tolist() == [3]


def test_pandapowers_dc_lines_and_phase_shifting_taps_are_known_even_at_neutral(read):
    net = pandapower.networks.case14()
    pandapower.create_dcline(net, 3, 11, 5, 0, 0, 1.02, 1.05)
    pandapower.create_dcline(net, 4, 12, 5, 0, 0, 1.02, 1.05, in_service=False)
    taps = ["tap_side", "tap_pos", "tap_neutral", "tap_changer_type", "tap_step_percent", "tap_step_degree"]
    net.trafo.loc[0, taps] = "hv", 0, 0, "Ideal", 2.0, np.nan
    net.trafo.loc[2, taps] = "hv", 0, 0, "Ratio", 2.0, 90.0
    grid = read(pandapower.to_json(net), "case.json")
    assert [[grid.buses[bus] for bus in ends] for ends in grid.dc_links] == [["4", "12"]]
    assert [grid.branches[branch] for branch in grid.phase_shifters] == ["4-7", "5-6"]


def test_all_faults_are_listed(read):
    with pytest.raises(InputError) as syntax:
        read(rig.ODD_CASE.replace("180", "1B0").replace("0.98 2 1", "0.98").replace("mpc.gen", "mpc.generators"))
    assert syntax.value.faults == (
        "bus row 3: '1B0' is not a number",
        "branch row 4 has 9 values, and the first has 11",
        "mpc.gen is missing",
    )
    with pytest.raises(InputError) as content:
        read(rig.ODD_CASE.replace("99 4", "81 7").replace("45 60", "45 61").replace("0.004", "NaN"))
    assert set(content.value.faults) == {
        "branch row 3: r is nan",
        "bus 81 is listed 2 times",
        "bus 81: type 7 is none of 1, 2, 3 and 4",
        "branch row 8: there is no bus 61",
    }


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("", "case.m", "mpc.bus is missing"),
        (rig.ODD_CASE[:700], "case.m", "no closing bracket"),
        (rig.ODD_CASE.replace(" 180 40", " 180000 40"), "case.m", "has no solution"),
        (rig.ODD_CASE + "mpc.dcline = [30 7 1 10 9 0 0 1 1];", "case.m", "dcline at bus 7"),
        (rig.ODD_CASE.replace("= 100;", "= 0;"), "case.m", "baseMVA is 0"),
        (rig.ODD_CASE.replace("99 4", "9.5 4"), "case.m", "9.5 is not a whole number"),
        (rig.ODD_CASE + "mpc.gen = [10 0];", "case.m", "has 2 columns"),
        (rig.ODD_CASE + "mpc.gen = [];", "case.m", "the gen table is empty"),
        (rig.ODD_CASE + "mpc.branch(:, BR_STATUS) = 0;", "case.m", "no branch in service"),
        ("{", "case.json", "JSONDecodeError"),
        ("[1]", "case.json", "no bus table"),
        ("[" * 100_000, "case.json", "RecursionError"),
    ],
    ids=["empty", "cut", "kW", "dcline", "base", "number", "narrow", "gen", "open", "broken", "other", "nested"],
)
def test_a_wrong_file_says_why(read, text, name, cause):
    with pytest.raises(InputError, match=cause):
        read(text, name)


@pytest.mark.parametrize("build", ["case14", "example_multivoltage"])
def test_a_pandapower_network_solves_as_pandapower_solves_it(read, build):
    net = getattr(pandapower.networks, build)()
    net.line.loc[0, "parallel"] = 2
    net.line["c_nf_per_km"] *= ~net.line.index.isin(net.switch.element[(net.switch.et == "l") & ~net.switch.closed])
    grid = read(pandapower.to_json(net), "net.json")
    pandapower.runpp(net, numba=False, calculate_voltage_angles=True)
    fed = net.res_bus.dropna()
    ours = grid.voltage[grid.bus_indices([str(name) for name in net.bus.name[fed.index]])]
    theirs = (fed.vm_pu * np.exp(1j * np.radians(fed.va_degree))).to_numpy()
    assert ours * np.exp(1j * np.angle(theirs[0] / ours[0])) == pytest.approx(theirs, abs=2e-4)
    assert grid.branches[1] == grid.branches[0] + "#2"


def test_buses_without_unique_names_go_by_their_index(read):
    net = pandapower.networks.case9()
    net.bus["name"] = "busbar"
    assert read(pandapower.to_json(net), "net.json").buses == tuple(map(str, range(9)))


def test_a_pandapower_file_imports_nothing_and_opens_no_other_file(read, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Thing: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    document = json.loads((rig.CASES / "case9.json").read_text())
    thing = {"_module": "stranger", "_class": "Thing", "_object": "{}"}
    buses = json.loads(document["_object"]["bus"]["_object"])
    buses["data"][0][buses["columns"].index("zone")] = thing
    document["_object"]["bus"]["_object"] = json.dumps(buses)
    document["_object"]["bus"]["dtype"]["zone"] = "object"
    document["_object"] |= {"name": thing, "extra": thing | {"_class": "function", "_object": "Thing"}}
    assert len(read(json.dumps(document), "net.json").buses) == 9
    assert not (tmp_path / "ran").exists()

    (tmp_path / "other.json").write_text(document["_object"]["bus"]["_object"])
    document["_object"]["bus"]["_object"] = str(tmp_path / "other.json")
    with pytest.raises(InputError):
        read(json.dumps(document), "net.json")


def test_replay_needs_neither_pandapower_nor_torch(tmp_path, quarter):
    quarter.save(tmp_path / "model")
    readings = rig.simulate(quarter, 3, rig.fault("trip", "16-17", 1))
    readings_frame(readings, quarter.site).to_csv(tmp_path / "live.csv", index=False)
    script = (
        "import sys, monitor; events = list(monitor.load('model').replay('live.csv'));"
        "print(events[0].label, {'pandapower', 'torch', 'matpowercaseframes'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "outage.raised set()\n"


def test_a_history_in_the_wrong_unit_is_refused(quarter):
    table = readings_frame(rig.simulate(quarter, 400, rate=1), quarter.site).set_index("time")
    sensors = pd.DataFrame({"sensor": rig.QUARTER, "kind": "angle", "element": rig.QUARTER, "unit": "deg"})
    with pytest.raises(InputError, match="looks like rad"):
        monitor.fit(rig.CASES / "case39.json", sensors=sensors, history=np.radians(table))
    with pytest.raises(InputError, match="looks like deg"):
        monitor.fit(rig.CASES / "case39.json", sensors=sensors.assign(unit="rad"), history=table)


def ring():
    """Four buses at 110 kV, and a load behind a YNd5 transformer."""
    net = pandapower.create_empty_network()
    for number, kv in enumerate([110, 110, 110, 110, 20]):
        pandapower.create_bus(net, kv, name=f"B{number}")
    for start in range(4):
        pandapower.create_line(net, start, (start + 1) % 4, 20, "243-AL1/39-ST1A 110.0")
    pandapower.create_ext_grid(net, 0, 1.02)
    pandapower.create_transformer(net, 2, 4, "40 MVA 110/20 kV", tap_pos=1)
    pandapower.create_load(net, 4, 20, 3)
    return net


def as_it_is(net):
    assert net.trafo.shift_degree[0] == 150


def second_external_grid(net):
    pandapower.create_ext_grid(net, 2, 1.0, va_degree=-5)


def tap_table(net):
    steps = {"id_characteristic": 0, "step": [0, 1], "voltage_ratio": [1, 1.02], "angle_deg": 0.0}
    net["trafo_characteristic_table"] = pd.DataFrame(steps | {"vk_percent": [12.0, 20], "vkr_percent": [0.3, 0.4]})
    net.trafo["id_characteristic_table"], net.trafo["tap_dependency_table"] = pd.array([0], "Int64"), True


def tap_curve(net):
    curve = SplineCharacteristic(net, [-2, 0, 2], [8, 12, 24])
    net.trafo = net.trafo.drop(columns=["id_characteristic_table", "tap_dependency_table"], errors="ignore")
    net.trafo["tap_dependent_impedance"], net.trafo["vk_percent_characteristic"] = True, curve.index


@pytest.mark.parametrize("change", [as_it_is, second_external_grid, tap_table, tap_curve])
def test_shifts_external_grids_and_tap_dependent_impedances_give_pandapowers_voltages(read, change):
    change(net := ring())
    grid = read(pandapower.to_json(net), "net.json")
    pandapower.runpp(net, numba=False, calculate_voltage_angles=True, init="dc")
    theirs = net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))
    assert grid.voltage == pytest.approx(theirs.to_numpy(), abs=1e-6)


def test_a_solution_at_collapsed_voltages_is_never_accepted(read):
    grid = read(pandapower.to_json(ring()), "net.json")
    assert solve(replace(grid, voltage=np.abs(grid.voltage) + 0j)) is None


def test_a_case_without_angles_is_solved(read, odd):
    assert read(rig.ODD_CASE + "mpc.bus(:, VA) = NaN;").voltage == pytest.approx(odd.voltage)


def test_all_faults_of_a_pandapower_network_are_listed(read):
    net = ring()
    net.ext_grid["in_service"], net.line.loc[0, "parallel"], net.load.loc[0, "bus"] = False, 0, 9
    with pytest.raises(InputError) as refusal:
        read(pandapower.to_json(net), "net.json")
    assert refusal.value.faults == (
        "load 0: bus 9 is not a bus",
        "line 0: parallel is 0, not 1 to 16",
        "no external grid or slack generator is in service",
    )


def test_currents_need_the_base_voltage(odd):
    with pytest.raises(InputError, match="need its base kV"):
        rig.fitted(odd, everything=True)


@pytest.mark.parametrize(
    ("module", "limit"), [(case, "MOST_BUSES"), (fitting, "MOST_CHANNELS"), (choosing, "MOST_BUSES")]
)
def test_a_grid_that_is_too_large_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 9)
    with pytest.raises(InputError, match=r"limit.* 9"):
        DOMAIN.place(rig.fitted(read(rig.ODD_CASE)).network, (), 1)


def test_a_stray_bracket_does_not_hide_the_statements_after_it(read):
    assert read(rig.ODD_CASE + "mpc.gencost = [2 0 0]];\nmpc.baseMVA = 200;\nx = 1;").base_mva == 200


def test_a_load_behind_two_branches_that_cancel_has_no_solution(read):
    with pytest.raises(InputError, match="has no solution"):
        read(rig.ODD_CASE.replace("45 60 0.01   0.08", "45 60 0 0.08 0 0 0 0 0 0 1;\n45 60 0 -0.08"))


def test_a_bus_with_a_negative_load_has_no_demand_on_the_map(read):
    nodes = DOMAIN.assets(read(rig.ODD_CASE.replace("81 1  30", "81 1 -30"))).nodes
    assert [node.demand for node in nodes[7:9]] == pytest.approx([60, 0])


def test_a_users_own_table_with_two_levels_of_index_is_passed_over(read):
    net = ring()
    net["notes"] = pd.DataFrame({"year": [1990, 2005]}, pd.MultiIndex.from_tuples([(0, 1), (0, 2)]))
    assert len(read(pandapower.to_json(net), "net.json").buses) == 5


def test_a_line_from_a_bus_to_itself_is_left_out(read):
    pandapower.create_line(net := ring(), 1, 1, 1, "243-AL1/39-ST1A 110.0")
    assert read(pandapower.to_json(net), "net.json").branches == ("B0-B1", "B1-B2", "B2-B3", "B3-B0", "B2-B4")


def test_a_bus_has_a_position_only_where_its_geo_is_geojson_text(read):
    net = ring()
    net.bus["geo"] = ['{"type": "Point", "coordinates": [8.5, 47.4]}', "null", None, [1, 2], 7]
    positions = read(pandapower.to_json(net), "net.json").positions
    np.testing.assert_array_equal(positions, [[8.5, 47.4]] + [[np.nan] * 2] * 4)
