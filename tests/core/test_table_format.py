"""Tables that are read once their owner says what they are, and refused with the option's name until then."""

from dataclasses import replace

import pandas as pd
import pytest

import monitor
from monitor import InputError, InputWarning, TableFormat
from tests.cli.running import mainsight
from tests.core.clean_table import CLEAN, LONG, SITE, TIMES, assert_is_the_clean_table, read, with_times
from tests.core.sites import pressure_site

START = "2025-03-12T23:00"


def with_codes(title, good, bad):
    header, *rows = LONG.splitlines()
    return "\n".join([f"{header},{title}", *(f"{row},{good}" for row in rows), f"2025-03-13 00:00,P1,0,{bad}"])


TOLD = {
    "columns": (
        LONG.replace("Timestamp,Tag,Value", "Zeit,Messstelle,Wert"),
        "--sensor-column",
        {"time_column": "zeit", "sensor_column": "Messstelle", "value_column": "Wert"},
    ),
    "hours alone": (
        with_times("12/03/25 23", "13/03/25 00", "13/03/25 13"),
        "--time-format",
        {"time_format": "%d/%m/%y %H"},
    ),
    "German months": (
        with_times("12. März 2025 23:00", "13. März 2025 00:00", "13. Mär 2025 13:00"),
        "--language",
        {"language": "de"},
    ),
    "French months in a format": (
        with_times("mercredi 12 mars 2025 23h00", "jeudi 13 mars 2025 00h00", "jeudi 13 mars 2025 13h00"),
        "--time-format",
        {"language": "fr", "time_format": "%A %d %B %Y %Hh%M"},
    ),
    "a zone's abbreviation": (
        with_times(*(f"{day}:00:00 WET 2025" for day in ("Wed Mar 12 23", "Thu Mar 13 00", "Thu Mar 13 13"))),
        "--time-format",
        {"time_format": "%a %b %d %H:%M:%S %Z %Y"},
    ),
    "elapsed hours": (with_times(0, 1, 14), "--time-start", {"time_format": "hours", "time_start": START}),
    "elapsed on a clock": (
        with_times("24:00", "25:00:00", "38:00"),
        "--time-format",
        {"time_start": "2025-03-11T23:00Z"},
    ),
    "a spreadsheet's days": (
        with_times(45728.958333, 45729, 45729.541667),
        "1899-12-30",
        {"time_format": "days", "time_start": "1899-12-30"},
    ),
    "bad codes": (with_codes("Quality", 192, 0), "--bad-quality", {"bad_quality": ("0", "8")}),
    "good codes": (with_codes("Quality", 192, 24), "--good-quality", {"good_quality": ("192",)}),
    "another title for the quality": (
        with_codes("Güte", "Good", "Bad"),
        "--quality-column",
        {"quality_column": "Güte"},
    ),
    "the same in a wide table": (
        "time,P1,QF,Süd\n2025-03-12 23:00,28.5,Good,1033.25\n2025-03-13 00:00,0,Bad,34\n"
        "2025-03-13 13:00,-0.125,Good,35",
        "--quality-column",
        {"quality_column": "QF"},
    ),
    "another title for the unit": (
        with_codes("EngUnits", "m", "m").rpartition("\n")[0],
        "--unit-column",
        {"unit_column": "EngUnits"},
    ),
    "a column that means nothing": (
        with_codes("Mood", "Good", "").rpartition("\n")[0],
        "--ignore-column",
        {"ignore_columns": ("mood",)},
    ),
    "an encoding": (CLEAN.encode("cp850"), "--encoding", {"encoding": "cp850"}),
}


def saved(folder, content):
    (path := folder / "readings.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def told(site=SITE, **said):
    return replace(site, table_format=TableFormat(**said))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", TOLD)
def test_a_refusal_names_the_option_that_reads_the_table(tmp_path, form):
    content, option, said = TOLD[form]
    with pytest.raises(InputError, match=option):
        read(saved(tmp_path, content))
    assert_is_the_clean_table(read(saved(tmp_path, content), told(**said)))
    assert_is_the_clean_table(read(saved(tmp_path, CLEAN.encode(said.get("encoding", "utf-8"))), told(**said)))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.033), (".", 1033)])
def test_the_decimal_mark_can_be_given(tmp_path, decimal, value):
    path = saved(tmp_path, 'time,P1,Süd\n2025-03-12,"1,033",34\n')
    assert read(path, told(decimal=decimal)).values.tolist() == [[value, 34]]


@pytest.mark.parametrize(("title", "codes"), [("Flag", (0, 1)), ("Status", ("Good", "Uncertain"))])
def test_a_column_that_may_qualify_the_values_is_not_passed_over_in_silence(tmp_path, title, codes):
    with pytest.warns(InputWarning, match=title):
        assert read(saved(tmp_path, with_codes(title, *codes))).values[1, 0] == 0


def test_zones_in_a_format(tmp_path):
    offsets = with_times("13/03/25 00 +0100", "13/03/25 01 +0100", "13/03/25 14 +0100")
    tokyo = pressure_site("P1", "Süd", timezone="Asia/Tokyo")
    assert_is_the_clean_table(read(saved(tmp_path, offsets), told(tokyo, time_format="%d/%m/%y %H %z")))
    named = with_times("13/03/25 08 JST", "13/03/25 09 JST", "13/03/25 22 JST")
    assert_is_the_clean_table(read(saved(tmp_path, named), told(tokyo, time_format="%d/%m/%y %H %Z")))


def test_elapsed_times_need_their_start(tmp_path):
    with pytest.raises(InputError, match="give --time-start"):
        read(saved(tmp_path, with_times(0, 1, 14)), told(time_format="hours"))


def test_new_quality_codes_replace_the_remembered_ones():
    assert TableFormat(bad_quality=("0",)).over(TableFormat(good_quality=("192",))) == TableFormat(bad_quality=("0",))


def test_a_simulators_results_run_on_through_summer_time():
    site = told(pressure_site("P1", timezone="Europe/Paris"), time_format="seconds", time_start="2025-03-30")
    for index in (pd.Index([0, 7200, 10800]), pd.to_timedelta([0, 2, 3], "h")):
        times = read(pd.DataFrame({"P1": [1.0, 2, 3]}, index), site).times
        assert list(pd.to_datetime(times, unit="us").strftime("%d %H")) == ["29 23", "30 01", "30 02"]


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"sensor_column": "Tag", "quality_column": "Qualty"}, "no --quality-column 'Qualty'"),
        ({"time_format": "%Q"}, "not one for strptime"),
        ({"time_format": "dd/mm/yyyy"}, "neither a format"),
        ({"language": "klingon", "time_format": "%b"}, "not a code such as de"),
        ({"time_start": "soon"}, "not a time such as"),
        ({"encoding": "morse"}, "unknown encoding"),
        ({"decimal": ";"}, "a point or a comma"),
    ],
)
def test_a_slip_in_an_option_is_refused(tmp_path, said, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path, LONG), told(**said))


def test_a_model_remembers_the_format_and_so_does_its_successor(tmp_path):
    path, out = saved(tmp_path, TOLD["hours alone"][0]), tmp_path / "model"
    (sensors := tmp_path / "sensors.csv").write_text("sensor,kind,element,unit\nP1,flow,A,L/s\nSüd,flow,B,L/s\n")
    options = ["--time-format", "%d/%m/%y %H", "--name", "east", "--timezone", "Europe/London"]
    mainsight("fit", "--sensors", sensors, "--out", out, *options)
    site = monitor.fit(sensors=sensors, out=out).site
    assert (site.name, site.timezone) == ("east", "Europe/London")
    assert read(path, monitor.load(out).site).times.tolist() == TIMES
    assert "'13/03/25 00'" in mainsight("replay", out, path, "--time-format", "%m/%d/%y %H", status=2).stderr


@pytest.mark.parametrize("export", ["influx-field", "grafana-series", "ignition-java-dates"])
def test_real_systems_exports(shared, export):
    folder = shared / "data/cases" / export
    readings = read(folder / "readings.csv", pressure_site(*pd.read_csv(folder / "sensors.csv")["sensor"]))
    assert readings.values.shape == (48, 6)
    assert readings.values[1, 0] == 45.926
