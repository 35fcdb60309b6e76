"""PSS/E and CGMES cases, and COMTRADE recordings."""

import struct
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from monitor import InputError
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import make_sensor
from monitor.power.formats.comtrade_records import read_comtrade
from monitor.power.formats.reading import read_grid

# Two circuits, a spare line, a tap, and a generator that holds the voltage of another bus than its own.
RAW = """0, 100.00, 33, 0, 0, 50.00 / made for this test
four buses

101,'NORTH', 400.0,3,1,1,1,1.02,0.0,1.1,0.9,1.1,0.9
205,'SOUTH', 400.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
310,'EAST', 400.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
311,'PLANT', 20.0,2,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9
0 / END OF BUS DATA, BEGIN LOAD DATA
205,'1',1,1,1,400.0,80.0,0,0,0,0,1,1,0
0 / END OF LOAD DATA, BEGIN FIXED SHUNT DATA
205,'1',1,0.0,50.0
0 / END OF FIXED SHUNT DATA, BEGIN GENERATOR DATA
101,'1',250.0,0,500,-500,1.02,0,600,0,0.25,0,0,1,1,100,500,0,1,1
311,'1',150.0,0,500,-500,1.01,310,300,0,0.25,0,0,1,1,100,250,0,1,1
0 / END OF GENERATOR DATA, BEGIN BRANCH DATA
101,205,'1',0.004,0.05,0.10,0,0,0,0,0,0,0,1,1,0,1,1
101,205,'2',0.005,0.06,0.10,0,0,0,0,0,0,0,1,1,0,1,1
205,310,'1',0.003,0.04,0.05,0,0,0,0,0,0,0,1,1,0,1,1
101,310,'1',0.003,0.07,0.05,0,0,0,0,0,0,0,0,1,0,1,1
0 / END OF BRANCH DATA, BEGIN TRANSFORMER DATA
310,311,0,'1',1,1,1,0,0,2,'STEP UP',1,1,1,0,1,0,1,0,1,' '
0.0,0.04,100.0
1.025,0,0,0,0,0,0,0,1.1,0.9,1.1,0.9,33,0,0,0,0
1.0,0
0 / END OF TRANSFORMER DATA
Q
"""


@pytest.fixture(scope="module")
def powsybl():
    return pytest.importorskip("pypowsybl")


def solved(network, powsybl):
    powsybl.loadflow.run_ac(network, powsybl.loadflow.Parameters(distributed_slack=False))
    return network


def assert_same_flows(grid, network):
    theirs, ours = network.get_branches().dropna(subset="p1"), grid.flows()[grid.closed, 0] * grid.base_mva
    assert np.sort(ours.real) == pytest.approx(np.sort(theirs.p1), abs=0.05)
    assert np.sort(ours.imag) == pytest.approx(np.sort(theirs.q1), abs=0.05)


def test_a_raw_case_keeps_its_bus_numbers_and_flows(tmp_path, powsybl):
    (path := tmp_path / "grid.raw").write_text(RAW)
    grid = read_grid(path)
    states = {"101-205": True, "101-205#2": True, "205-310": True, "101-310": False, "310-311": True}
    assert dict(zip(grid.branches, grid.closed.tolist(), strict=True)) == states
    assert np.abs(grid.voltage[grid.bus_indices(["101", "310"])]) == pytest.approx([1.02, 1.01], abs=1e-4)
    assert grid.base_kv[grid.bus_indices(["101", "311"])].tolist() == [400, 20]
    assert_same_flows(grid, solved(powsybl.network.load(path), powsybl))


def test_a_cgmes_case_keeps_its_node_names_and_flows(tmp_path, powsybl):
    (raw := tmp_path / "grid.raw").write_text(RAW)
    network = solved(powsybl.network.load(raw), powsybl)
    network.save(path := tmp_path / "grid.zip", "CGMES")
    grid = read_grid(path)
    assert sorted(grid.buses) == ["EAST", "NORTH", "PLANT", "SOUTH"]
    assert_same_flows(grid, network)


@pytest.mark.parametrize(("name", "form"), [("grid.raw", "PSS/E"), ("grid.zip", "CGMES")])
def test_a_file_that_is_no_case_is_refused(tmp_path, powsybl, name, form):
    (path := tmp_path / name).write_text("hello\n")
    with pytest.raises(InputError, match=form):
        read_grid(path)


def test_without_powsybl_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypowsybl", None)
    with pytest.raises(InputError, match=r"mainsight\[grids\]"):
        read_grid(tmp_path / "grid.raw")


SENSORS = (
    make_sensor("V1", SensorKind.VOLTAGE, "1", "kV"),
    make_sensor("North:V1", SensorKind.ANGLE, "1", "deg"),
    make_sensor("I1", SensorKind.CURRENT, "1-2", "A"),
)
SITE = Site("power", "grid", "UTC", "default", SENSORS)
SAMPLES = [(23000, 5000, 200), (23010, -5000, 210), (23020, 0, 220)]


def recording(folder, form="ASCII", revision="2013", rate=50, announced=3):
    lines = [
        f"North,7,{revision}",
        "3,3A,0D",
        "1,V1,+m,,V,10,0,0,-32767,32767,1,1,P",
        "2,V1,+a,,rad,0.0001,0,0,-32767,32767,1,1,P",
        "3,I1,+m,,A,0.01,0,0,-32767,32767,1000,5,S",
        *("50", "1", f"{rate},{announced}", *["03/02/2025,12:00:00.000000"] * 2, form, "1"),
        *["-5h30,-5h30", "0,0"] * (revision == "2013"),
    ]
    (folder / "event.cfg").write_text("\r\n".join(lines) + "\r\n")
    rows = [(number, 0, *values) for number, values in enumerate(SAMPLES, 1)]
    text = "".join(",".join(map(str, row)) + "\r\n" for row in rows).encode()
    (folder / "event.dat").write_bytes(text if form == "ASCII" else b"".join(struct.pack("<2I3h", *r) for r in rows))
    return folder / "event.cfg"


@pytest.mark.parametrize("form", ["ASCII", "BINARY"])
@pytest.mark.parametrize(("revision", "start"), [("2013", "2025-02-03 17:30Z"), ("1999", "2025-02-03 12:00")])
def test_comtrade_gives_primary_values_in_the_sensors_units(tmp_path, form, revision, start):
    table = read_comtrade(recording(tmp_path, form, revision), SITE)
    assert table.time.tolist() == list(pd.date_range(start, periods=3, freq="20ms"))
    expected = [[230, 28.648, 400], [230.1, -28.648, 420], [230.2, 0, 440]]
    assert table[SITE.names()].to_numpy() == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"rate": 4000}, "waveforms"), ({"announced": 5}, "cut short"), ({"announced": 10**10}, "limit")],
)
def test_comtrade_that_is_of_no_use_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        read_comtrade(recording(tmp_path, **options), SITE)


def test_comtrade_names_a_sensor_that_it_lacks(tmp_path):
    site = Site("power", "grid", "UTC", "default", (make_sensor("V2", SensorKind.ANGLE, "2", "deg"),))
    with pytest.raises(InputError, match="no channel 'V2'"):
        read_comtrade(recording(tmp_path), site)


def test_comtrade_without_its_data_is_refused(tmp_path):
    recording(tmp_path).with_suffix(".dat").unlink()
    with pytest.raises(InputError, match="can't be read as COMTRADE"):
        read_comtrade(tmp_path / "event.cfg", SITE)


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path, powsybl, monkeypatch):
    monkeypatch.setattr("monitor.power.formats.powsybl.LARGEST_ARCHIVE", 10)
    with zipfile.ZipFile(tmp_path / "grid.zip", "w") as archive:
        archive.writestr("EQ.xml", " " * 11)
    with pytest.raises(InputError, match="unpacks to more"):
        read_grid(tmp_path / "grid.zip")


def test_a_raw_case_that_its_author_solved_keeps_those_voltages(tmp_path, powsybl):
    (path := tmp_path / "grid.raw").write_text(RAW.replace("20.0,2,1,1,1,1.0,0.0", "20.0,2,1,1,1,0.97,-1.0"))
    grid = read_grid(path)
    assert np.abs(grid.voltage[grid.buses.index("311")]) == pytest.approx(0.97)


@pytest.mark.parametrize("unit", ["", "counts"])
def test_comtrade_names_a_channel_whose_unit_is_unknown(tmp_path, unit):
    path = recording(tmp_path)
    path.write_text(path.read_text().replace(",,A,", f",,{unit},"))
    with pytest.raises(InputError, match=f"'I1' needs one channel that converts to A, and has: {unit}"):
        read_comtrade(path, SITE)


def test_a_second_synchronous_area_is_read_and_solved_too(tmp_path, powsybl):
    rows = {
        "BUS": "401,'ISLE', 110.0,3,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9\n402,'PORT', 110.0,1,1,1,1,1.0,0.0,1.1,0.9,1.1,0.9",
        "LOAD": "402,'1',1,1,1,50.0,10.0,0,0,0,0,1,1,0",
        "GENERATOR": "401,'1',50.0,0,500,-500,1.04,0,600,0,0.25,0,0,1,1,100,500,0,1,1",
        "BRANCH": "401,402,'1',0.0,0.05,0.10,0,0,0,0,0,0,0,1,1,0,1,1",
    }
    text = RAW
    for section, added in rows.items():
        text = text.replace(f"0 / END OF {section} ", f"{added}\n0 / END OF {section} ")
    (path := tmp_path / "grid.raw").write_text(text)
    grid = read_grid(path)
    assert grid.buses == ("101", "205", "310", "311", "401", "402")
    assert (grid.branches[-1], grid.flows()[-1, 0].real) == ("401-402", pytest.approx(0.5))
    assert np.abs(grid.voltage[[0, 4]]) == pytest.approx([1.02, 1.04])


def test_a_raw_case_with_no_bus_in_service_is_refused(tmp_path, powsybl):
    (path := tmp_path / "grid.raw").write_text(RAW[: RAW.index("101,")] + "0 / END OF BUS DATA\nQ\n")
    with pytest.raises(InputError, match="has no bus in service"):
        read_grid(path)


def test_cgmes_buses_keep_their_node_names_though_their_voltage_levels_share_a_name(tmp_path, powsybl):
    (raw := tmp_path / "grid.raw").write_text(RAW)
    network = powsybl.network.load(raw)
    levels = network.get_voltage_levels().index.tolist()
    network.update_voltage_levels(id=levels, name=["400 kV"] * len(levels))
    network.save(path := tmp_path / "grid.zip", "CGMES")
    assert sorted(read_grid(path).buses) == ["EAST", "NORTH", "PLANT", "SOUTH"]


def test_a_raw_case_names_a_phase_shifter_that_is_at_neutral(tmp_path, powsybl):
    (path := tmp_path / "grid.raw").write_text(RAW)
    assert read_grid(path).phase_shifters.tolist() == []
    path.write_text(RAW.replace("1.025,0,0,0,0,0,0,0,1.1,0.9,1.1,0.9,33", "1.025,0,0,0,0,0,3,0,16,-16,200,100,33"))
    grid = read_grid(path)
    assert [grid.branches[branch] for branch in grid.phase_shifters] == ["310-311"]
    path.write_text(path.read_text().replace("'STEP UP',1", "'STEP UP',0"))
    assert read_grid(path).phase_shifters.tolist() == []


def test_a_dc_link_whose_converters_hold_their_voltage_is_named_and_carries_its_power(tmp_path, powsybl):
    converters = "".join(f"{bus},{kind},1,{setting},1.0,0,0,0,200,0,1,100,-100,0,100\n" for bus, kind, setting in
        [(101, 1, 300), (205, 2, 80)])  # fmt: skip
    ends = ("AREA", "TWO-TERMINAL DC")
    link = "".join(f"0 / END OF {section} DATA\n" for section in ends) + f"'LINK',1,0.0,1,1\n{converters}0\nQ\n"
    (path := tmp_path / "grid.raw").write_text(RAW.replace("Q\n", link))
    grid = read_grid(path)
    assert [[grid.buses[bus] for bus in ends] for ends in grid.dc_links] == [["101", "205"]]
    assert np.abs(grid.load.real[:2] - [0, 4]) == pytest.approx([0.8, 0.8], abs=0.01)
