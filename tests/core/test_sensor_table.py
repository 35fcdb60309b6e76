import pandas as pd
import pytest

from monitor import InputError
from monitor.core.files.records import read_records
from monitor.core.files.sensor_table import default_sensors, read_sensors, write_sensors
from monitor.core.telemetry.sensors import Catalogue, SensorKind
from monitor.core.telemetry.units import conversion, make_sensor, unit_scale

PRESSURE, FLOW = SensorKind.PRESSURE, SensorKind.FLOW
CATALOGUE = Catalogue({PRESSURE: ["007", "7", "J1", "=J2"], FLOW: ["main"]}, {PRESSURE: "psi", FLOW: "gpm"}, PRESSURE)


def read(tmp_path, text):
    (tmp_path / "sensors.csv").write_text(text)
    return read_sensors(tmp_path / "sensors.csv", CATALOGUE)


def test_a_table_as_someone_typed_it(tmp_path):
    sensors = read(
        tmp_path,
        "Loggers\n\nUnit;Sensor;Kind;Element;Note\nBAR;a; Pressure;007;x\n;;;;\n;b;pressure;7,0\nL/s;c;FLOW;Main\n",
    )
    assert [(s.name, s.kind, s.element, round(s.scale, 3)) for s in sensors] == [
        ("a", PRESSURE, "007", 10.197),
        ("b", PRESSURE, "7", 0.703),
        ("c", FLOW, "main", 3.6),
    ]


def test_every_fault_is_listed_at_once(tmp_path):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, "sensor,kind,element,unit\na,pressure,J11,gpm\na,flow,main,\nb,angle,J1,deg\n,flow,J1,\n")
    expected = [
        "closest is 'J1'",
        "not a unit of pressure",
        "row 2 has the same",
        "'angle'",
        "no name",
        "no element 'J1'",
    ]
    assert len(refusal.value.faults) == len(expected)
    assert all(words in fault for words, fault in zip(expected, refusal.value.faults, strict=True))


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(InputError, match="no column named 'unit'"):
        read(tmp_path, "sensor,kind,element\na,pressure,J1\n")


def test_without_a_table_every_node_has_a_sensor_in_the_files_unit():
    assert [(s.name, s.unit) for s in default_sensors(CATALOGUE)][:2] == [("007", "psi"), ("7", "psi")]


def test_a_written_table_holds_no_formula_and_reads_back(tmp_path):
    write_sensors(tmp_path / "placed.csv", [make_sensor("-P", PRESSURE, "=J2", "m")])
    assert ",'=J2," in (tmp_path / "placed.csv").read_text()
    assert [(s.name, s.element) for s in read_sensors(tmp_path / "placed.csv", CATALOGUE)] == [("-P", "=J2")]


@pytest.mark.parametrize(
    ("kind", "unit", "scale"),
    [
        (PRESSURE, "ft", 0.3048),
        (PRESSURE, "kPa", 1 / 9.80665),
        (PRESSURE, "PSI", 6894.757 / 9806.65),
        (FLOW, "m³/h", 1),
        (FLOW, "GPM", 3.785411784 * 0.06),
        (FLOW, "MLD", 1000 / 24),
        (SensorKind.ANGLE, "deg", 0.01745329),
    ],
)
def test_units_convert(kind, unit, scale):
    assert unit_scale(kind, unit) == pytest.approx(scale, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "encoding"), [("Niñ Dälô-Goçdérü", "utf-8"), ("Depósito São João", "cp1252"), ("Насосная Север", "cp1251")]
)
def test_one_name_in_a_short_file_tells_its_encoding(tmp_path, name, encoding):
    (tmp_path / "sensors.csv").write_text(f"sensor,kind,element,unit\n{name},pressure,J1,m\n", encoding)
    assert read_sensors(tmp_path / "sensors.csv", CATALOGUE)[0].name == name


def test_a_table_must_be_one_and_have_some_rows(tmp_path):
    table = pd.DataFrame({"name": ["a", "b"], "place": "x"})
    with pd.ExcelWriter(tmp_path / "two.xlsx") as workbook:
        for title in ("North", "South"):
            table.to_excel(workbook, sheet_name=title, index=False)
    for source, cause in (
        (tmp_path / "two.xlsx", "keep only one"),
        (table, "limit of 1 rows"),
        (table[:0], "lists no"),
    ):
        with pytest.raises(InputError, match=cause):
            read_records(source, "valves", ("name", "place"), most=1)


def test_volts_and_per_unit_are_not_converted():
    with pytest.raises(InputError, match="kV can't be converted to pu"):
        conversion(make_sensor("v", SensorKind.VOLTAGE, "1", "pu"), "kV")
