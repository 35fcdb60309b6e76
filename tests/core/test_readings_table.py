"""The forms that a table of readings may take, and the faults for which it is refused."""

import gzip
import io
import os
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import InputError
from monitor.core.clock import HOUR
from monitor.core.files import tables
from monitor.core.files.readings import merging
from monitor.core.files.readings_table import read_readings
from tests.core.clean_table import CLEAN, LONG, SITE, TIMES, assert_is_the_clean_table, read, with_times
from tests.core.sites import pressure_site

FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1033", "1.033"),
    "quoted thousands": CLEAN.replace("1033.25", '"1,033.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "title and empty rows": "Export of 13 March, site 4\n\n" + CLEAN.replace("34\n", "34\n\n,,\n") + "\n",
    "letter case and padding": CLEAN.replace("time,P1,Süd", " TIME , p1 ,SÜD"),
    "trailing separators": CLEAN.replace("34\n", "34,\n"),
    "row of totals": CLEAN + "Total,28.375,1102.25\n",
    "row of units": CLEAN.replace("Süd\n", "Süd\n,m,mH2O\n"),
    "repeated header": CLEAN.replace("34\n", "34\ntime,P1,Süd\n"),
    "words for missing": CLEAN.replace(",,", ",Bad,"),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "newest first": "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
    "repeated row": CLEAN + CLEAN.splitlines()[1],
    "extra columns": "".join(f"{number or ''},{row},note\n" for number, row in enumerate(CLEAN.splitlines())),
    "unit in the title": "time,P1 [cm],Süd (m)\n"
    + CLEAN.partition("\n")[2].replace("28.5", "2850").replace("0.125", "12.5"),
    "day first": with_times("12/03/2025 23:00", "13/03/2025", "13/03/2025 13:00:00"),
    "month first": with_times("3/12/2025 11:00 PM", "3/13/2025 12:00 AM", "3/13/2025 1:00 PM"),
    "dotted": with_times("12.03.25 23:00", "13.03.25 00:00", "13.03.25 13:00"),
    "month named": with_times("12-Mar-25 23:00:00", "13-Mar-25 00:00:00", "13-Mar-25 13:00:00"),
    "offsets": with_times("2025-03-13T00:00+01:00", "2025-03-12 19:00:00-05:00", "2025-03-13 13:00:00 UTC"),
    "compact": with_times("202503122300", "202503130000", "202503131300"),
    "epoch seconds": with_times(*(time // 10**6 for time in TIMES)),
    "epoch milliseconds": with_times(*(time // 10**3 for time in TIMES)),
    "date and time apart": CLEAN.replace("time", "Date,Time")
    .replace("T2", ",2")
    .replace("T0", ",0")
    .replace("T1", ",1"),
    "day and month in the title": with_times("12/03/25 23:00", "13/03/25", "13/03/25 13:00").replace(
        "time", "time (d/m/y)"
    ),
    "year first in the title": with_times("25/03/12 23:00", "25/03/13", "25/03/13 13:00").replace("time", "yy/mm/dd"),
    "end of the day": with_times("2025-03-12 23:00", "2025-03-12 24:00:00", "2025-03-13 13:00"),
    "offsets from GMT": with_times(*(f"Thu Mar 13 2025 {hour}:00:00 GMT+0100" for hour in ("00", "01", "14"))),
    "offset in the title": with_times("2025-03-12 18:00", "2025-03-12 19:00", "2025-03-13 08:00").replace(
        "time", '"Date Time, GMT-05:00"'
    ),
    "date and time apart in German": with_times("12.03.2025,23:00", "13.03.2025,00:00", "13.03.2025,13:00").replace(
        "time", "Datum,Uhrzeit"
    ),
    "a C library's missing value": CLEAN.replace(",,", ",-1.#IND,"),
    "a historian's state": CLEAN.replace(",,", ",[-11059] No Good Data,"),
    "units above the header": ",cm,-\n" + CLEAN.replace("28.5", "2850").replace("0.125", "12.5"),
    "units under a description": CLEAN.replace("Süd\n", "Süd\n,Inlet,Hill\n,cm,-\n")
    .replace("28.5", "2850")
    .replace("0.125", "12.5"),
    "quality of one sensor": CLEAN.replace("Süd", "Süd,P1_Quality").replace(",,34", ",0,34,Comm Fail"),
    "quality after each value": (
        "time,P1,Status,Süd,Status\n2025-03-12 23:00,28.5,Good,1033.25,Good\n2025-03-13 00:00,0,Bad,34,Good\n"
        "2025-03-13 13:00,-0.125,Fault,35,No error\n"
    ),
    "the same times for each sensor": "".join(
        "{0},{1},{0},{2}\n".format(*row.split(",")) for row in CLEAN.splitlines()
    ),
    "Java's dates": with_times(
        *(f"{day}:00:00 UTC 2025" for day in ("Wed Mar 12 23", "Thu Mar 13 00", "Thu Mar 13 13"))
    ),
    "dates in words": with_times('"March 12th, 2025 at 11:00 pm"', '"March 13th, 2025"', '"March 13th, 2025 1:00 PM"'),
    "units in the cells": CLEAN.replace("28.5", "2850 cm").replace("35", "35m"),
    "long": LONG,
    "long with units in the cells": LONG.replace("28.5", "2850 cm").replace("0.2", "0.2 mg/l"),
    "Grafana's series": "sep=;\n" + LONG.replace("Tag", "Series").replace(",", ";"),
    "InfluxDB's annotations": "#group,false,false,true,false\n#datatype,string,dateTime:RFC3339,string,double\n"
    + ",result,_time,_field,_value\n"
    + "".join(f",,{row}\n" for row in LONG.splitlines()[1:]),
    "a historian's data quality": LONG.replace("Value", "Value,DataQuality") + "2025-03-13 00:00,P1,0,Bad\n",
    "long with the unit in the title": LONG.replace("Value", "Value (cm)")
    .replace(",35", ",3500")
    .replace(",34", ",3400")
    .replace("1033.25", "103325")
    .replace("28.5", "2850")
    .replace("0.125", "12.5"),
    "long with a note in the title": LONG.replace("Value", "Value (raw)"),
    "long with another tag's times": LONG + "2025-03-13 14:00,chlorine,0.3\n",
    "another sensor's quality": "time,P1,Süd,Cl,Cl quality\n" + CLEAN.partition("\n")[2].replace("\n", ",0.2,Good\n"),
    "a title longer than a cell may be": "x;" * 70_000 + "\n" + CLEAN.replace(",", ";"),
    "long with another tag's words": LONG + "2025-03-13 13:00,mode,Pump 2 on duty\n",
    "long with units and quality": (
        "time,sensor,value,unit,quality\n2025-03-12 23:00,P1,2850,cm,Good\n2025-03-12 23:00,Süd,1033.25,,Good\n"
        "2025-03-13 00:00,P1,0,m,Bad\n2025-03-13 00:00,Süd,34,m,\n2025-03-13 13:00,P1,-0.125,m,Good\n"
        "2025-03-13 13:00,Süd,35,m,Good\n"
    ),
}


@pytest.mark.filterwarnings("error", "ignore:.* has fault, whose values are used")
@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_is_saved(saved, form):
    assert_is_the_clean_table(read(saved(FORMS[form])))


def test_other_containers(saved, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"])
    frame.set_index("time").to_parquet(tmp_path / "readings.parquet")
    with pd.ExcelWriter(tmp_path / "readings.xlsx") as workbook:
        pd.DataFrame({"About": ["An export"]}).to_excel(workbook, sheet_name="About")
        frame.assign(time=frame.time.dt.tz_localize(None)).to_excel(workbook, sheet_name="Data", startrow=2)
    in_tokyo = frame.assign(time=frame.time.dt.tz_convert("Asia/Tokyo"))
    zipped = saved(gzip.compress(CLEAN.encode()), "readings.csv.gz")
    for source in (frame, frame.set_index("time").rename_axis(None), in_tokyo, zipped, *tmp_path.glob("*.[px]*")):
        assert_is_the_clean_table(read(source))


def test_the_sheets_of_a_workbook_merge_and_its_statistics_are_left_out(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN.replace("Z", "")), parse_dates=["time"])
    sheets = {
        "Statistics": frame[["P1", "Süd"]].describe().reset_index(),
        "12 March": frame[:1],
        "Süd": frame[["time", "Süd"]],
        "Historian": frame[1:].melt("time", "P1", var_name="Tag"),
    }
    with pd.ExcelWriter(tmp_path / "readings.xlsx") as workbook:
        for title, sheet in sheets.items():
            sheet.to_excel(workbook, sheet_name=title, index=False, startrow=1)
    assert_is_the_clean_table(read(tmp_path / "readings.xlsx"))


def test_a_compressed_export_with_a_title_and_a_name_in_capitals(saved):
    export = "Export 13.03.2025\n\n" + FORMS["semicolons and decimal commas"]
    assert_is_the_clean_table(read(saved(gzip.compress(export.encode("cp1252")), "EXPORT.CSV.GZ")))


def test_a_late_value_tells_the_decimal_mark(saved, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLE_CELLS", 30)
    monkeypatch.setattr(tables, "CHUNK_CELLS", 128)
    whole = "".join(f"{1_700_000_000 + second};P1;1\n" for second in range(100))
    assert read(saved(f"time;tag;value\n{whole}1700000000;Süd;28,512\n")).values[0].tolist() == [1, 28.512]


@pytest.mark.parametrize(("factor", "unit"), [(1.422, "psi"), (0.0981, "bar"), (9.81, "kPa"), (1, None), (0.5, None)])
def test_pressures_in_another_unit_than_at_the_fit_are_refused(factor, unit):
    site = replace(pressure_site("a", "b", "c", "broken"), usual_sizes=(30.0, 41.0, 55.0, 20.0))
    frame = pd.DataFrame(factor * np.array([[29, 42, 54, 2]] * 3), pd.to_datetime(TIMES, unit="us"), site.names())
    with pytest.raises(InputError, match=f"usual in {unit}") if unit else nullcontext():
        assert len(read(frame, site)) == 3
    assert len(read(frame.add_suffix(f" [{unit or 'm'}]"), site)) == 3


def test_several_tables_merge_by_time_and_by_sensor():
    frame = pd.read_csv(io.StringIO(CLEAN))
    assert_is_the_clean_table(read([frame[:1], frame[1:]]))
    assert_is_the_clean_table(read([frame[["time", "Süd"]], frame[["time", "P1"]].dropna()]))


FAULTY = {
    "the day could be the month": with_times("01/02/2025 10:00", "01/02/2025 11:00", "02/02/2025 10:00"),
    "row 3: 'yesterday'": with_times("2025-03-12 23:00", "yesterday", "2025-03-13 13:00"),
    "row 3: .*2025-03-13 00:00'": with_times("2025-03-12 23:00Z", "2025-03-13 00:00", "2025-03-13 13:00Z"),
    "the day could be the year": with_times("25/03/12 23:00", "25/03/13 00:00", "25/03/13 13:00"),
    "row 2: '12 Mar 2025 23:00 EST'": with_times(*(f"{day} Mar 2025 23:00 EST" for day in (12, 13, 14))),
    "row 4: '13:00'": with_times("12 Mar 2025 23:00", "13 Mar 2025 00:00", "13:00"),
    "column 3 has another time": "time,P1,time,Süd\n2025-03-01 10:00,1,2025-03-01 10:07,2\n",
    "the columns change at row 5": CLEAN + "time,Süd,P1\n2025-03-14T00:00:00Z,35,28\n",
    "the units change at row 5": CLEAN + ",bar,bar\n2025-03-14T00:00:00Z,3.5,2.8\n",
    "'psia' is not a unit of pressure": CLEAN.replace("Süd\n", "Süd\n,m,psia\n"),
    "time elapsed": with_times(0, 1, 2),
    "decimals or thousands": 'time,P1,Süd\n2025-03-12,"1,033",34\n',
    "(?s)row 2, P1: '28.5.1'.*row 4, Süd: '35 ish'": CLEAN.replace("28.5", "28.5.1").replace("35", "35 ish"),
    "row 2 has more cells": CLEAN.replace("28.5", "28,5"),
    "(?s)no 'P1' .the closest is 'P11'.*no 'Süd'": CLEAN.replace("P1,Süd", "P11,Nord"),
    "(?s)different values.*Süd at 2025-03-13T13:00:00Z": CLEAN + "2025-03-13T13:00:00Z,-0.125,36\n",
    "no 'P1'": LONG.replace("P1", "Q1"),
    "row 3: the value has no sensor": LONG.replace("P1,28", ",28"),
    "'l/s' is not a unit of pressure": CLEAN.replace("P1", "P1 [l/s]"),
    "the readings of 'P1': 'kV'": CLEAN.replace("P1", "P1 [kV]"),
    r"lacks 1 of the 2 sensors\. Name": "time,P1\n2025-03-12 23:00,1\n",
    "^[^:]*: row 2 has more cells than": CLEAN.replace("28.5", "28,5"),
    "no readings": "time,P1,Süd\n",
    "no time column": "P1,Süd\n1,2\n",
    "is empty": "",
    "not a text file": bytes(range(256)) * 9,
}


@pytest.mark.parametrize("cause", FAULTY)
def test_a_faulty_table_is_refused_before_any_frame(saved, cause):
    with pytest.raises(InputError, match=cause):
        read_readings(saved(FAULTY[cause]), SITE)


def test_sources_that_are_no_table_are_refused(saved, tmp_path):
    openpyxl.Workbook().save(tmp_path / "empty.xlsx")
    os.mkfifo(tmp_path / "pipe")
    for source, cause in (
        ([], "list of readings is empty"),
        (5, "a path or a DataFrame, not int"),
        (saved(CLEAN, "readings.zip"), "is an archive"),
        (tmp_path / "empty.xlsx", "only empty sheets"),
        (tmp_path / "absent.csv", "does not exist"),
        (tmp_path, "is a folder"),
        (tmp_path / "pipe", "is a pipe"),
    ):
        with pytest.raises(InputError, match=cause):
            read(source)


@pytest.mark.parametrize("name", ["readings.parquet", "readings.xlsx", "readings.csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(saved, name):
    with pytest.raises(InputError, match="can't be read as a table"):
        read(saved(CLEAN, name))


@given(
    st.lists(st.tuples(st.integers(-(10**9), 10**9), st.integers(0, 5)), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ".")]),
)
def test_numbers_come_back_exactly(tmp_path_factory, numbers, marks):
    texts = [f"{digits / 10**places:.{places}f}" for digits, places in numbers]
    rows = [f"{1_700_000_000 + row}{marks[0]}{text.replace('.', marks[1])}" for row, text in enumerate(texts)]
    path = tmp_path_factory.mktemp("numbers") / "readings.csv"
    path.write_text("\n".join([f"time{marks[0]}P1", *rows]))
    assert read(path, pressure_site("P1")).values[:, 0].tolist() == [float(text) for text in texts]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 1)), min_size=1, max_size=120))
def test_readings_in_any_order_merge_span_by_span(cells):
    expected = np.full((61, 2), np.nan)
    for minute, sensor in cells:
        expected[minute, sensor] = minute + sensor / 2
    rows = [(1_700_000_000 + 60 * minute, SITE.names()[sensor], expected[minute, sensor]) for minute, sensor in cells]
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in [
            (tables, "CHUNK_CELLS", 1),
            (merging, "SPAN_ENTRIES", 8),
            (merging, "SAMPLE_EVERY", 4),
        ]:
            patch.setattr(module, name, value)
        readings = read(pd.DataFrame(rows, columns=["time", "sensor", "value"]))
    minutes = sorted({minute for minute, _ in cells})
    assert ((readings.times // 10**6 - 1_700_000_000) // 60).tolist() == minutes
    np.testing.assert_array_equal(readings.values, expected[minutes])


def test_the_competitions_own_export(shared):
    readings = read(shared / "data/water/odd-files/battledim-flows-week.csv", pressure_site("p227", "PUMP_1"))
    assert len(readings) >= 7 * 288
    assert set(np.diff(readings.times)) == {HOUR // 12}
    assert 50 < readings.values[:, 0].mean() < 150


def test_an_address_among_the_values_does_not_make_points_group_thousands(saved):
    rows = "2025-03-12 23:00,P1,28.512\n2025-03-12 23:00,gateway,192.168.100.200\n"
    assert read(saved(f"time,tag,value\n{rows}"), pressure_site("P1")).values.tolist() == [[28.512]]


def test_true_and_false_are_numbers_beside_a_column_of_text():
    frame = pd.DataFrame({"time": pd.to_datetime(TIMES[:2], unit="us"), "P1": [True, False], "Süd": ["Bad", "2"]})
    np.testing.assert_array_equal(read(frame).values, [[1, np.nan], [0, 2]])


def test_times_in_nanoseconds_are_read_to_the_microsecond():
    frame = pd.DataFrame({"time": pd.to_datetime([1000 * TIMES[0] + n * 33_333_333 for n in range(2)]), "P1": 1})
    assert (read(frame, pressure_site("P1")).times - TIMES[0]).tolist() == [0, 33_333]


def test_a_number_in_a_workbook_stays_one_beside_text_with_decimal_commas():
    frame = pd.DataFrame({"time": pd.to_datetime(TIMES[:2], unit="us"), "P1": [1.125, "2,5"]})
    assert read(frame, pressure_site("P1")).values[:, 0].tolist() == [1.125, 2.5]


def test_units_that_change_where_a_chunk_begins_are_refused(saved, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 8 * 16)
    rows = [f"2025-03-12 {hour:02}:00,1" for hour in range(20)]
    with pytest.raises(InputError, match="the units change at row 18"):
        read(saved("\n".join(["time,P1", *rows[:16], ",bar", *rows[16:]])), pressure_site("P1"))


def test_the_last_row_of_a_sheet_is_not_taken_for_units_above_its_header(tmp_path):
    pd.DataFrame({"time": ["2025-03-12 23:00", ""], "P1": [1, "bar"]}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(InputError, match="the units change at row 3"):
        read(tmp_path / "a.xlsx", pressure_site("P1"))


def test_readings_that_equal_numbered_sensors_names_are_not_taken_for_the_header(saved):
    path = saved("when,north,south\n2025-03-12 23:00,1,2\n2025-03-13 00:00,5,6\n")
    with pytest.raises(InputError, match="lacks 2 of the 2 sensors"):
        read(path, pressure_site("1", "2"))


def test_only_the_first_ten_absent_sensors_get_a_hint():
    frame = pd.DataFrame({"time": ["2025-03-12"]} | {f"logger {n}x": [1] for n in range(12)})
    with pytest.raises(InputError) as caught:
        read(frame, pressure_site(*(f"logger {n}" for n in range(12))))
    assert ["the closest is" in fault for fault in caught.value.faults] == [True] * 10 + [False] * 2
