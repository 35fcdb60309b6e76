import contextlib
import csv
import json
import os
import pty
import subprocess
import sys

import pandas as pd
import pytest

import monitor
from simulators.demo_city import GRID
from tests.cli.running import MAINSIGHT, mainsight, printed_events

pytestmark = pytest.mark.xdist_group("commands")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What a newcomer does: fit from the file alone, simulate a history, fit on that, and simulate a trip."""
    folder = tmp_path_factory.mktemp("commands")
    GRID.sensor_table().to_csv(folder / "sensors.csv", index=False)
    fit = "fit", GRID.network_file(), "--sensors", "sensors.csv", "--name", "grid", "--out", "grid"
    mainsight(*fit, cwd=folder)
    mainsight("simulate", "grid", "--out", "history.parquet", "--duration", "40s", cwd=folder)
    mainsight(*fit, "--history", "history.parquet", cwd=folder)
    later = "--start", "2025-02-01", "--duration", "30s", "--step", "30/s"
    mainsight("simulate", "grid", "--out", "live.csv", *later, "--trip", "21-16,start=10s,end=20s", cwd=folder)
    return folder


def test_help_imports_no_heavy_library():
    program = "import sys; from monitor.cli import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "replay" in output
    assert not {"torch", "wntr", "pandapower", "numpy", "pandas", "faust"} & set(output.split())


def test_replay_prints_what_python_gives_and_finds_what_the_truth_lists(folder):
    events = printed_events(mainsight("replay", "grid", "live.csv", cwd=folder))
    assert events == [event.to_dict() for event in monitor.load(folder / "grid").replay(folder / "live.csv")]
    (fault,) = json.loads((folder / "live.truth.json").read_text())["faults"]
    assert (fault["element"], fault["start"], fault["end"]) == ("16-21", "2025-02-01T00:00:10Z", "2025-02-01T00:00:20Z")
    assert (events[0]["type"], events[-1]["type"]) == ("mainsight.outage.raised", "mainsight.outage.cleared")
    assert events[0]["data"]["candidates"][0]["element"] == "16-21"


def test_replay_prints_a_table_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*MAINSIGHT, "replay", "grid", "live.csv"], stdout=theirs, cwd=folder):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert b"outage.raised" in shown
    assert b"specversion" not in shown


def test_a_report_and_an_export(folder):
    replayed = mainsight("replay", "grid", "live.csv", "--report", "r.html", "--truth", "live.truth.json", cwd=folder)
    assert '<tr data-result="detection">' in (folder / "r.html").read_text()
    (folder / "events.jsonl").write_text(replayed.stdout)
    mainsight("export", "--events", "events.jsonl", "--out", "events.csv", cwd=folder)
    rows = list(csv.DictReader((folder / "events.csv").read_text().splitlines()))
    assert [row["id"] for row in rows] == [event["id"] for event in printed_events(replayed)]


def test_a_seed_fixes_a_simulation(folder):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        mainsight(
            "simulate", "grid", "--out", f"{name}.csv", "--duration", "2s", "--trip", "any", "--seed", seed, cwd=folder
        )
    assert (folder / "a.csv").read_text() == (folder / "b.csv").read_text() != (folder / "c.csv").read_text()


def test_a_history_in_several_files_and_in_a_zone_with_no_summer_time(folder):
    history = pd.read_parquet(folder / "history.parquet")
    history.time = history.time.dt.tz_localize(None) + pd.Timedelta(hours=1)
    history[:600].to_csv(folder / "part1.csv", index=False)
    history[600:].to_csv(folder / "part2.csv", index=False)
    fit = "fit", GRID.network_file(), "--sensors", "sensors.csv", "--history", "part1.csv", "part2.csv"
    mainsight(*fit, "--timezone", "UTC+1", "--out", "parts", cwd=folder)
    parts, whole = (monitor.load(folder / name) for name in ("parts", "grid"))
    assert parts.site.timezone == "Etc/GMT-1"
    assert parts.report() == whole.report()


def test_placed_sensors_are_ready_for_fit(folder):
    mainsight("place", GRID.network_file(), "--count", 2, "--sensors", "sensors.csv", "--out", "more.csv", cwd=folder)
    assert pd.read_csv(folder / "more.csv").element.nunique() == len(GRID.sensor_table()) + 2
    assert len(monitor.fit(GRID.network_file(), sensors=folder / "more.csv").site.sensors) == 22


@pytest.mark.parametrize(
    ("line", "causes"),
    [
        ("fit absent.inp --out m", ["absent.inp does not exist"]),
        ("fit sensors.csv --out m", ["not a network file"]),
        (
            "fit NETWORK --sensors wrong.csv --timezone Europe/Pariss --out m",
            ["Europe/Paris'", "'99'", "'psi'", "'flow'"],
        ),
        ("fit NETWORK sensors.csv --out m", ["sensors.csv needs an option"]),
        ("replay absent live.csv", ["model absent does not exist"]),
        ("replay grid wrong.csv", ["lacks 20 of the 20 sensors"]),
        ("replay grid live.csv --report nowhere/r.html", ["its folder does not exist"]),
        ("replay grid live.csv --report ./live.csv", ["would be lost"]),
        ("place NETWORK --count 1 --sensors sensors.csv --out sensors.csv", ["would be lost"]),
        ("place NETWORK --count 1 --out sensors.xlsx", ["must end in .csv"]),
        ("simulate grid --out x.csv --trip any,growth=1,5h --stuck any,start=14:00:00", ["'1,5h'", "'14:00:00'"]),
        ("simulate grid --out x.csv --trip 1-99 --leak any", ["no '1-99'", "can't have this fault"]),
        ("simulate grid --out x.csv --trip any,start=soon --stuck any,colour=red", ["'soon'", "colour"]),
    ],
)
def test_bad_input_gets_one_message_with_every_cause(folder, line, causes):
    (folder / "wrong.csv").write_text("sensor,kind,element,unit\na,angle,99,deg\nb,angle,1,psi\nc,flow,1-2,MW\n")
    done = mainsight(
        *(GRID.network_file() if word == "NETWORK" else word for word in line.split()), status=2, cwd=folder
    )
    assert done.stderr.startswith("error: ")
    assert [cause for cause in causes if cause not in done.stderr] == []
    assert not (folder / "m").exists()
