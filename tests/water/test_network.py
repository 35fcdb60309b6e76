import numpy as np
import pytest

import monitor
from monitor.core.errors import InputError
from monitor.water.domain import DOMAIN
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.engine import Engine
from monitor.water.hydraulics.network import read_network
from tests.water import town


def written(folder, content):
    (folder / "town.inp").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "town.inp"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_ids_survive_the_files_encoding(tmp_path, encoding):
    title = "[TITLE]\n城市供水管网水力模型，包含水库、水泵、水池和减压阀，用于漏损监测与分析\n"
    content = (title + town.text().replace("hill", "山顶节点")).replace("\n", "\r\n")
    assert "山顶节点" in read_network(written(tmp_path, content.encode(encoding))).node_ids


def test_us_units_are_converted_and_remembered(tmp_path):
    network = read_network(written(tmp_path, town.text().replace("UNITS CMH\n", "")))
    assert (network.flow_unit, network.pressure_unit, network.length_unit) == ("gpm", "psi", "ft")
    assert network.lengths[0] == pytest.approx(220 * 0.3048)
    assert network.base_demands[0, 0] == pytest.approx(1.5 * 0.22712, rel=1e-3)


def test_all_of_epanets_faults_are_listed(tmp_path):
    content = town.text().replace("hill 50 8", "hill 50 eight").replace("main lake", "main sea")
    with pytest.raises(InputError) as refusal:
        read_network(written(tmp_path, content))
    assert "illegal numeric value eight" in refusal.value.faults[0]
    assert any("undefined node sea" in fault for fault in refusal.value.faults)
    assert not any("Error 200" in fault for fault in refusal.value.faults)


def test_a_fault_that_epanets_report_lacks_is_still_named(monkeypatch):
    def fail(project):
        raise toolkit.EpanetError("out of memory")

    monkeypatch.setattr(toolkit, "openH", fail)
    with pytest.raises(InputError, match="out of memory"):
        read_network(town.path())


def test_a_network_without_pipes_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no pipes"):
        read_network(written(tmp_path, "[JUNCTIONS]\na 0 1\n[RESERVOIRS]\nr 9\n[VALVES]\nv r a 100 TCV 1\n"))


def test_a_nul_does_not_cut_a_line_short():
    with Engine(town.text().replace("hill 50 8", "hill 50\0 8").encode()) as engine:
        assert engine.node_values(toolkit.BASEDEMAND).max() == pytest.approx(8)


def test_an_unconnected_node_is_named(tmp_path):
    with pytest.raises(InputError, match=r"unconnected node.*island"):
        read_network(written(tmp_path, town.text().replace("gate 5", "gate 5\nisland 3")))


@pytest.mark.parametrize("lead", ["", "  ", '"', "TRIALS 40".ljust(1022) + " "])
def test_options_cannot_name_other_files(tmp_path, monkeypatch, lead):
    monkeypatch.chdir(tmp_path)
    word = 'hydraulics"' if lead == '"' else "hydraulics"
    content = f"{town.text()}{lead}{word} SAVE saved.hyd\nMAP town.map\n[REPORT]\nFILE town.rpt\n"
    with Engine(read_network(written(tmp_path, content)).source) as engine:
        toolkit.openH(engine.project)
        toolkit.initH(engine.project, toolkit.SAVE)
        assert not (tmp_path / "saved.hyd").exists()
    assert [file.name for file in tmp_path.iterdir()] == ["town.inp"]


def test_assets_say_what_feeds_stores_and_flows_one_way():
    assets = DOMAIN.assets(read_network(town.path()))
    assert [node.id for node in assets.nodes if node.source] == ["lake"]
    assert [node.storage for node in assets.nodes if node.kind == "tank"] == [pytest.approx(2 * np.pi * 16)]
    assert [(link.id, link.kind) for link in assets.links if link.one_way] == [("pump", "pump"), ("valve", "valve")]


def test_public_networks_open_with_the_demands_that_epanet_computes(shared):
    files = sorted((shared / "data" / "water").glob("*/*.inp"))
    assert files
    for file in files:
        network = read_network(file)
        with Engine(network.source) as engine:
            toolkit.openH(engine.project)
            toolkit.initH(engine.project, toolkit.NOSAVE)
            engine.solve()
            computed = engine.node_values(toolkit.FULLDEMAND)[: network.junctions]
            clock = toolkit.gettimeparam(engine.project, toolkit.STARTTIME)
        ours = network.multipliers(np.array([clock]))[0] @ network.base_demands
        np.testing.assert_allclose(ours[: network.junctions], computed, atol=1e-9, err_msg=file.name)


def test_an_inflow_is_a_source_and_a_pump_that_starts_off_is_no_closed_link(tmp_path):
    content = town.text().replace("gate 5", "gate 5 -1") + "[STATUS]\npump CLOSED\ne22 CLOSED\n"
    assets = DOMAIN.assets(read_network(written(tmp_path, content)))
    assert [(node.id, node.demand) for node in assets.nodes if node.source] == [("gate", 0), ("lake", 0)]
    assert [link.id for link in assets.links if link.out_of_service] == ["e22"]


def test_in_a_file_without_patterns_only_a_valves_outlet_may_read_one_value(tmp_path):
    sensors = town.SENSORS.replace({"low": "gate"})[:12]
    model = monitor.fit(
        written(tmp_path, town.text().replace(town.DAILY, "1").replace("0 4 8 0", "0 4 800 0")), sensors=sensors
    )
    assert sensors.sensor[model.parameters.twin.steady].tolist() == ["Plow"]
