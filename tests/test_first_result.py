"""From what a new user has, a network and an export, to a result."""

import sys

import pandas as pd
import pytest

import monitor
from monitor.model.domains import domain_for, domain_of
from monitor.model.fitting import survey
from simulators.demo_city import GRID, TOWN
from tests import cases
from tests.cli.running import mainsight

pytestmark = pytest.mark.xdist_group("cases")


def drafted(network, readings):
    table = monitor.draft_sensors(network, readings).set_index("sensor")
    return {name: tuple(row) for name, row in table[["kind", "element", "unit"]].iterrows()}


@pytest.mark.parametrize("form", ["wide", "long"])
def test_a_sensor_table_is_drafted_from_tags_and_sizes(form):
    history, sensors = cases.history("water"), survey(TOWN.network_file(), TOWN.sensor_table()).site.sensors
    tags = {
        "pressure": ("PIT-{}.PV", "bar", 0.0981),
        "flow": ("Site 9/FT{}", "L/s", 1 / 3.6),
        "level": ("LVL_{}", "m", 1),
        "demand": ("AMR {}", "gpm", 4.403),
    }
    export, expected = history[["time"]].assign(chlorine=0.2), {"chlorine": ("", "", "")}
    for sensor in sensors:
        tag, unit, factor = tags[sensor.kind]
        export[name := tag.format(sensor.element)] = history[sensor.name] * sensor.scale * factor
        expected[name] = (sensor.kind, sensor.element, unit)
    assert drafted(TOWN.network_file(), export if form == "wide" else export.melt("time", var_name="tag")) == expected


def test_stated_units_are_kept_and_tell_the_kind():
    export = pd.DataFrame({"time": ["2025-03-01"], "101 [gpm]": 5, "n 105": "3 bar", "remark": "ok"})
    assert drafted(TOWN.network_file(), export) == {
        "101": ("flow", "101", "gpm"),
        "n 105": ("pressure", "105", "bar"),
    }
    export = pd.DataFrame({"time": ["2025-03-01"], "BUS16_VA": 5, "BUS16_VM": 345, "PMU 16-21 I": 300})
    assert drafted(GRID.network_file(), export) == {
        "BUS16_VA": ("angle", "16", "deg"),
        "BUS16_VM": ("voltage", "16", "kV"),
        "PMU 16-21 I": ("current", "16-21", "A"),
    }


def test_a_pumps_status_is_no_sensor_even_if_it_never_ran():
    export = pd.DataFrame({"time": ["2025-03-01", "2025-03-02"], "F_10": 0.0, "S_10": 0, "S_335": [0, 1], "ALARM": 0})
    assert list(drafted(TOWN.network_file(), export)) == ["F_10"]


def test_a_draft_finds_the_header_and_needs_no_network_that_runs(tmp_path, monkeypatch):
    def run_dry(*_):
        raise monitor.InputError("the model runs dry")

    monkeypatch.setattr(type(domain_of(TOWN.network_file())), "expected", run_dry)
    (tmp_path / "a.csv").write_text("Export,of,the,town,in,early,March,by,night\ntime,P_101\n2025-03-01 00:00,44.2\n")
    assert drafted(TOWN.network_file(), tmp_path / "a.csv") == {"P_101": ("pressure", "101", "psi")}


def test_the_draft_is_ready_for_fit_and_is_never_overwritten(tmp_path):
    (tmp_path / "flows.csv").write_text("Zeit;Nord [l/s];Süd [m3/h]\n01.03.2025 00:00;4,5;12\n")
    line = "sensors", "--readings", "flows.csv", "--out", "sensors.csv"
    assert "Drafted 2 sensors" in mainsight(*line, cwd=tmp_path).stdout
    assert [sensor.unit for sensor in monitor.fit(sensors=tmp_path / "sensors.csv").site.sensors] == ["l/s", "m3/h"]
    assert "would be lost" in mainsight(*line, cwd=tmp_path, status=2).stderr


def test_networks_as_a_notebook_holds_them():
    import pandapower
    import wntr

    held = wntr.network.WaterNetworkModel(str(TOWN.network_file())), pandapower.from_json(str(GRID.network_file()))
    for stage, network in zip((TOWN, GRID), held, strict=True):
        ours, theirs = (survey(source, stage.sensor_table()) for source in (network, stage.network_file()))
        domain = domain_for(ours.site)
        demands = [{node.id: node.demand for node in domain.assets(each.network).nodes} for each in (ours, theirs)]
        assert demands[0] == pytest.approx(demands[1], rel=1e-4)
        assert ours.site.sensors == theirs.site.sensors
    with pytest.raises(monitor.InputError, match="a wntr model or a pandapower net, not dict"):
        monitor.fit({})


def test_a_replay_gives_a_table_in_one_call():
    case = cases.case("districts")
    frame = pd.DataFrame(case.readings.values, pd.to_datetime(case.readings.times, unit="us"), case.model.site.names())
    table, first = case.model.replay(frame).to_frame(), case.events[0]
    assert len(table) == len(case.events)
    assert table.loc[0, ["kind", "stage", "element", "flow_m3h"]].tolist() == [
        "leak",
        "raised",
        "D2",
        first.finding.measures["flow_m3h"],
    ]
    assert table.loc[0, "time"] == pd.Timestamp(first.time, unit="us", tz="UTC")
    assert list(case.model.replay(frame[:9]).to_frame())[:3] == ["time", "kind", "stage"]


def test_a_method_that_needs_torch_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(monitor.InputError, match=r"extra \[learning\]"):
        monitor.fit(TOWN.network_file(), method="paper")
