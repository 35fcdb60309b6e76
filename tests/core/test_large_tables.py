"""The limits on a table's size, and on the memory and work that reading it takes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor import InputError
from monitor.core.clock import HOUR
from monitor.core.files import readings_table, spill, tables, times
from monitor.core.files.readings import merging, parsed_table
from monitor.core.telemetry.readings import Readings
from tests.core.clean_table import CLEAN, LONG, TIMES, assert_is_the_clean_table, read
from tests.core.sites import pressure_site


def test_a_parquet_file_of_very_many_columns(tmp_path):
    values = np.random.default_rng(0).random((5, 600))
    frame = pd.DataFrame(values, pd.date_range("2025-01-01", periods=5, name="time")).add_prefix("P")
    frame.to_parquet(tmp_path / "wide.parquet", row_group_size=3)
    np.testing.assert_array_equal(read(tmp_path / "wide.parquet", pressure_site(*frame)).values, values)


def test_too_many_rows_are_refused_and_in_parquet_before_any_is_read(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_ROWS", 2)
    pd.DataFrame({"no time or sensor": range(3)}).to_parquet(tmp_path / "readings.parquet")
    for path in (saved(CLEAN), tmp_path / "readings.parquet"):
        with pytest.raises(InputError, match="limit of 2 rows"):
            read(path)


@pytest.mark.parametrize(
    ("module", "limit", "content", "name", "cause"),
    [
        (readings_table, "MOST_MERGED_CELLS", LONG, "a.csv", "more than 5 cells"),
        (tables, "LARGEST_WORKBOOK", CLEAN, "a.xlsx", "larger than the limit"),
        (tables, "LONGEST_LINE", CLEAN + "1" * 9, "a.csv", "a line longer than"),
    ],
)
def test_a_limit_on_size_holds(saved, monkeypatch, module, limit, content, name, cause):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(InputError, match=cause):
        read(saved(content, name))


def test_reading_stops_at_a_thousand_faults_and_the_message_is_short(saved, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 8 * 600)
    with pytest.raises(InputError, match=r"and 1150 more$"):
        read(saved("time,P1,Süd\n" + "2025-03-12 23:00,1 ish,2\n" * 3000))


def test_a_character_that_the_first_bytes_cut_in_two_does_not_spoil_the_encoding(saved, monkeypatch):
    content = ("time,tag,value\n" + "2025-03-12 23:00,P1,1\n" * 2 + "2025-03-12 23:00,Süd,2\n").encode()
    monkeypatch.setattr(tables, "HEADER_WITHIN_BYTES", content.index("ü".encode()) + 1)
    assert read(saved(content)).values.tolist() == [[1, 2]]


def test_a_long_file_goes_through_the_disk_and_a_late_row_tells_day_from_month(saved, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 128)
    monkeypatch.setattr(spill.SpillBuffer.__init__, "__defaults__", (0,))
    hours = pd.date_range("2025-02-01", periods=13 * 24, freq="h")
    frame = pd.DataFrame({"time": hours.strftime("%d/%m/%Y %H:%M"), "P1": np.arange(len(hours)), "Süd": 1.5})
    readings = read(saved(frame.to_csv(index=False)))
    assert set(np.diff(readings.times)) == {HOUR}
    assert readings.values[:, 0].tolist() == frame.P1.tolist()


def test_only_what_does_not_fit_in_memory_goes_through_the_disk():
    buffer, array = spill.SpillBuffer(room=100), np.arange(10.0)
    kept, spilled = buffer.put(array), buffer.put(array)
    assert (np.shares_memory(kept(), array), np.shares_memory(spilled(), array)) == (True, False)
    assert spilled().tolist() == array.tolist()


def test_a_table_without_columns_is_refused():
    with pytest.raises(InputError, match="has no time column"):
        read(pd.DataFrame())


def test_a_narrow_parquet_file_is_not_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 128)
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *_, **__: pytest.fail("it was read whole"))
    frame = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=200), "P1": np.arange(200)})
    frame.to_parquet(tmp_path / "narrow.parquet")
    assert read(tmp_path / "narrow.parquet", pressure_site("P1")).values[:, 0].tolist() == list(range(200))


def test_a_wide_parquet_file_may_repeat_a_title(tmp_path):
    names = [f"P{n}" for n in range(300)]
    columns = [pd.to_datetime(TIMES[:1], unit="us"), *([cell] for n in range(300) for cell in (float(n), "Good"))]
    titles = ["time", *(title for name in names for title in (name, "Status"))]
    pq.write_table(pa.table(list(map(pa.array, columns)), titles), tmp_path / "wide.parquet")
    assert read(tmp_path / "wide.parquet", pressure_site(*names)).values.tolist() == [list(range(300))]


@pytest.mark.parametrize(
    ("module", "slow_step"), [(parsed_table, "parse_numbers"), (times, "read_dates"), (np, "column_stack")]
)
def test_a_plain_table_skips_the_steps_for_text_odd_dates_and_quality_flags(saved, monkeypatch, module, slow_step):
    monkeypatch.setattr(module, slow_step, lambda *_: pytest.fail(f"{slow_step} was called"))
    assert_is_the_clean_table(read(saved(CLEAN)))


def test_many_short_lines_are_not_one_long_line(saved, monkeypatch):
    monkeypatch.setattr(tables, "LONGEST_LINE", 30)
    rows = "".join(f"\n{1_700_000_000 + second},1.000000000" for second in range(100_000))
    assert len(read(saved(f"time,P1{rows}"), pressure_site("P1"))) == 100_000


def test_a_parquet_file_of_numbers_is_gone_through_once(tmp_path, monkeypatch):
    def counted(*arguments, usual=pq.ParquetFile.iter_batches, **options):
        passes.append(None)
        return usual(*arguments, **options)

    passes = []
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    pd.DataFrame({"time": pd.date_range("2025-01-01", periods=3), "P1": 1.5}).to_parquet(tmp_path / "a.parquet")
    assert (len(read(tmp_path / "a.parquet", pressure_site("P1"))), len(passes)) == (3, 1)


def test_merging_blocks_in_time_order_stores_a_piece_for_each_and_not_one_for_each_pair(monkeypatch):
    stored = []
    monkeypatch.setattr(spill.SpillBuffer, "put", lambda _, piece: stored.append(piece) or (lambda: piece))
    monkeypatch.setattr(merging, "SPAN_ENTRIES", 4)
    monkeypatch.setattr(merging, "SAMPLE_EVERY", 4)
    entries = np.zeros(40, merging.ENTRY)
    entries["time"] = np.arange(40)
    assert len(Readings.join(merging.merged(lambda: iter(np.split(entries, 10)), ["P1"], "table"))) == 40
    assert len(stored) == 10
