"""Local times in a table of readings, and the changes of the clocks."""

import io

import numpy as np
import pandas as pd
import pytest

from monitor import InputError
from monitor.core.clock import HOUR, to_rfc3339
from monitor.core.files import tables
from tests.core.clean_table import CLEAN, assert_is_the_clean_table, read
from tests.core.sites import pressure_site


@pytest.mark.parametrize("heading", ["Timestamp (UTC)", "time_utc", "time,P1,Süd\nGMT"])
def test_a_title_that_says_utc_outranks_the_models_zone(saved, heading):
    text = CLEAN.replace("Z", "").replace("time,P1,Süd", heading if "," in heading else f"{heading},P1,Süd")
    assert_is_the_clean_table(read(saved(text), pressure_site("P1", "Süd", timezone="Europe/Paris")))


def test_the_hour_that_comes_twice_keeps_its_order_when_the_last_sensor_ended_early(saved):
    rows = [f"2025-10-26 0{hour}:00,P1,{value}" for value, hour in enumerate((1, 2, 2, 3))]
    path = saved("\n".join(["time,tag,value", *rows, "2025-10-26 00:00,Süd,1"]))
    assert read(path, pressure_site("P1", "Süd", timezone="Europe/Paris")).values[1:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("layout", ["wide", "newest first", "long"])
def test_local_times_cross_both_clock_changes(layout, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 8 * 1015)  # a chunk ends inside the hour that comes twice
    times = pd.date_range("2025-03-29", "2025-10-27", freq="30min", tz="UTC")
    frame = pd.DataFrame({"time": times.tz_convert("Europe/Paris").strftime("%d.%m.%Y %H:%M")})
    frame["P1"] = frame["Süd"] = np.arange(len(times))
    frame = {"wide": frame, "newest first": frame[::-1], "long": frame.melt("time", var_name="sensor")}[layout]
    readings = read(frame, pressure_site("P1", "Süd", timezone="Europe/Paris"))
    assert set(np.diff(readings.times)) == {HOUR // 2}
    assert to_rfc3339(readings.times[0]) == "2025-03-29T00:00:00Z"
    assert (np.arange(len(times)) == readings.values.T).all()


def test_the_hour_that_comes_twice_in_a_zone_whose_winter_is_the_exception(saved):
    path = saved("time,P1\n" + "".join(f"2025-10-26 0{hour}:00,1\n" for hour in (0, 1, 1, 2)))
    assert set(np.diff(read(path, pressure_site("P1", timezone="Europe/Dublin")).times)) == {HOUR}


def test_times_with_an_offset_are_not_moved_to_the_models_zone(saved):
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"])
    for source in (saved(CLEAN), frame):
        assert_is_the_clean_table(read(source, pressure_site("P1", "Süd", timezone="Asia/Tokyo")))


def test_a_time_that_the_zone_skipped_is_refused(saved):
    with pytest.raises(InputError, match="never happened in Europe/Paris"):
        read(saved("time,P1\n2025-03-30 02:30,1\n"), pressure_site("P1", timezone="Europe/Paris"))
