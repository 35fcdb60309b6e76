import csv
import json
import subprocess
from dataclasses import replace

import openpyxl
import pytest

from monitor import InputError
from monitor.core.reporting.events import SearchArea
from monitor.stream.kafka.embedded import embedded_broker
from monitor.stream.publisher import Publisher
from monitor.stream.recording import record
from monitor.web.export.geojson import write_geojson
from monitor.web.export.rows import selected
from monitor.web.export.tables import write_csv, write_workbook
from monitor.web.saved_events import read_saved_events
from tests.incidents.town import TOWN
from tests.web.rig import cleared, raised, town

# In UTM zone 31 north, an easting of 500 km on the equator is 3° east.
SURVEYED = replace(TOWN, nodes=tuple(replace(node, x=500_000 + 1113 * (node.x - 2)) for node in TOWN.nodes))
LEAK = raised("leak", {"z": 0.75, "w": 0.15}, area=SearchArea(("z", "w"), 800, 0.9), chance=0.95, flow_m3h=9.5)


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_csv_has_each_event_once_with_all_that_it_says_and_no_formula(tmp_path):
    opening = raised("disturbance", {"=1+1": 1}, evidence={"cause": "opening"})
    assert write_csv(tmp_path / "events.csv", selected([opening, LEAK, opening, cleared(LEAK)])) == 3
    first, _, last = rows_of(tmp_path / "events.csv")
    assert (first["element"], first["cause"], first["flow_m3h"]) == ("'=1+1", "opening", "")
    expected = {"element": "z", "other_candidates": "w 0.15", "flow_m3h": "9.5", "cleared_by": "repair"}
    expected |= {"chance": "0.95", "search_area": "z; w", "search_area_length_m": "800", "search_area_chance": "0.9"}
    assert expected.items() <= last.items()


def test_names_survive_a_real_spreadsheet(tmp_path, program):
    names = ["6-7", "007", "Straße 水", "=1+1", "1E5", "TRUE", "http://a"]
    events = [raised("outage", {name: 0.5}) for name in names]
    assert write_workbook(tmp_path / "events.xlsx", [*events, cleared(events[0], "reclosing")]) == 8
    profile, every_sheet = (
        f"-env:UserInstallation={tmp_path.as_uri()}",
        "csv:Text - txt - csv (StarCalc):44,34,76,,,,,,,,,-1",
    )
    command = [program("soffice"), profile, "--headless", "--convert-to", every_sheet, "events.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    anomalies = rows_of(tmp_path / "events-Anomalies.csv")
    assert [row["element"] for row in anomalies] == names
    assert (anomalies[0]["cleared_by"], anomalies[0]["time (UTC)"]) == ("reclosing", "2025-07-01 13:00:00.000")
    assert len(rows_of(tmp_path / "events-Events.csv")) == 8


def test_models_choose_the_networks_and_one_with_no_event_is_an_error():
    advice, outage = raised("incident", {"town/z": 1}), raised("outage", {"a-b": 1})
    assert list(selected([LEAK, outage, advice], ["town"])) == [LEAK, advice]
    with pytest.raises(InputError, match="no event is about village; they are about grid, town"):
        list(selected([LEAK, outage], ["town", "village"]))
    with pytest.raises(InputError, match="there are none at all"):
        list(selected([], ["town"]))


def test_geojson_places_the_last_word_on_each_anomaly_in_degrees(tmp_path):
    events = [LEAK, cleared(LEAK), raised("disturbance", {"P1": 1}, evidence={"cause": "setting_change"})]
    assert write_geojson(tmp_path / "map.geojson", events, {"town": town(SURVEYED)}, "EPSG:32631") == 4
    best, _, area, pump = json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert best["geometry"]["coordinates"] == [[3, 0], [pytest.approx(3.01, abs=1e-4), 0]]
    assert {"rank": 1, "open": False, "cleared_by": "repair", "chance": 0.95}.items() <= best["properties"].items()
    assert (area["properties"]["feature"], len(area["geometry"]["coordinates"])) == ("search_area", 2)
    assert (pump["geometry"]["type"], pump["properties"]["cause"]) == ("LineString", "setting_change")


@pytest.mark.parametrize(
    ("assets", "crs", "cause"),
    [
        (SURVEYED, "EPSG:4326", "not on Earth"),
        (SURVEYED, "EPSG:0", "not a coordinate system"),
        (replace(TOWN, laid_out=True), "EPSG:4326", "no coordinates"),
        (replace(SURVEYED, links=()), "EPSG:32631", "none of the elements"),
    ],
)
def test_geojson_is_refused_where_it_would_mislead(tmp_path, assets, crs, cause):
    with pytest.raises(InputError, match=cause):
        write_geojson(tmp_path / "map.geojson", [LEAK], {"town": town(assets)}, crs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_saved_events_come_back_and_a_stray_line_is_named(tmp_path, encoding):
    (tmp_path / "events.jsonl").write_text(json.dumps(LEAK.to_dict()) + "\n\nDone\n", encoding)
    events = read_saved_events(tmp_path / "events.jsonl")
    assert next(events) == LEAK
    with pytest.raises(InputError, match="line 3"):
        next(events)


def test_saved_events_may_be_a_recording_and_must_exist(tmp_path):
    with embedded_broker() as connection:
        with Publisher(connection) as publisher:
            publisher.announce(LEAK)
        record(connection, tmp_path / "march.recording")
    assert list(read_saved_events(tmp_path / "march.recording")) == [LEAK]
    with pytest.raises(InputError, match="does not exist"):
        next(read_saved_events(tmp_path / "events.jsonl"))


def test_a_workbook_is_refused_rather_than_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.web.export.tables.MOST_SHEET_ROWS", 1)
    with pytest.raises(InputError, match="can't hold 2 events"):
        write_workbook(tmp_path / "events.xlsx", [LEAK, cleared(LEAK)])


def test_a_workbook_has_text_as_text_in_columns_that_are_wide_enough(tmp_path):
    write_workbook(tmp_path / "events.xlsx", [raised("outage", {"=1+1": 1})])
    sheet = openpyxl.load_workbook(tmp_path / "events.xlsx")["Events"]
    cells = {title.value: cell for title, cell in sheet.columns}
    assert (cells["element"].value, cells["element"].data_type, cells["cause"].value) == ("=1+1", "s", None)
    widths = [each.width for each in sheet.column_dimensions.values() for _ in range(each.min, each.max + 1)]
    # A spreadsheet shows a time that doesn't fit as ####.
    assert widths[cells["time (UTC)"].column - 1] > len("2025-07-01 12:00:00.000")
    assert widths[cells["kind"].column - 1] > len("sensor_fault")


def test_a_workbook_that_cannot_be_made_is_named(tmp_path):
    with pytest.raises(InputError, match=r"can't write \S+events\.xlsx"):
        write_workbook(tmp_path / "absent" / "events.xlsx", [LEAK])
