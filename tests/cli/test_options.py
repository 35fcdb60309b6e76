"""Options that don't go together, and small outputs. These run in this process, on a model of two districts."""

import asyncio
import io
import json
import shlex
import socket
import subprocess
import sys
import time
from threading import Event as Signal
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pandas as pd
import pytest

import monitor
from monitor.cli import main, watching
from monitor.cli.demo import running
from monitor.cli.output import event_line, print_events, print_report
from monitor.cli.scenarios import typed_scenario
from monitor.core.clock import HOUR, SECOND
from monitor.core.reporting.events import Event, Finding, Kind, Stage
from monitor.stream.wire.recordings import FORMAT_KEY
from simulators.demo_city import TOWN
from tests.cli.running import PIPELINE, invoke
from tests.core.sites import pressure_site
from tests.districts.test_metering import SENSORS, steady_week
from tests.stream.toy import Toy


@pytest.fixture
def address():
    """Of a socket of our own that takes no connection, for commands that should be refused before they connect."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monitor.fit(sensors=SENSORS, out="m")
    SENSORS.to_csv("sensors.csv", index=False)
    steady_week().to_csv("week.csv")
    (steady_week() * float("nan")).to_csv("blank.csv")
    (tmp_path / "words.csv").write_text("time,mode\n2025-03-01 00:00,auto\n")
    (tmp_path / "a.recording").write_bytes(b"\xff\xff\xff\xff" + FORMAT_KEY)


def run(line):
    return invoke(*(TOWN.network_file() if word == "NETWORK" else word for word in shlex.split(line)))


REFUSED = {
    "fit --out x": "give a network file, or else a table",
    "fit sensors.csv --out x": "not a network file",
    "fit NETWORK sensors.csv --out x": "needs an option before it",
    "fit NETWORK --districts sensors.csv --out x": "for a model with no network file",
    "fit --sensors sensors.csv --method best --out x": "'best' is not one of districts",
    "fit --sensors absent.csv --out x": "^the sensors file absent.csv does not exist$",
    "fit --sensors sensors.csv --history blank.csv --out x": "holds no values",
    "fit --sensors sensors.csv --out week.csv": "a model is saved as a folder",
    "sensors --readings words.csv --out x.csv": "no column of numbers",
    "place NETWORK --count -1": "can't be negative",
    "replay absent week.csv": "the model absent does not exist",
    "replay m": "give the files",
    "replay m week.csv --since 2025-03-01": "don't apply to files",
    "replay m week.csv --truth sensors.csv": "give --report",
    "replay m week.csv --report week.csv": "would be lost",
    "replay m a.recording --state s": "are for tables",
    "replay m absent.cfg": "the COMTRADE file absent.cfg does not exist",
    "simulate m": "give --out",
    "simulate m --out x.csv --speed 2": "paces what is sent to a broker",
    "simulate m --out x.csv --noise inf": "must be finite",
    "simulate m --out x.csv --step 0s": "1 ms or more",
    "simulate m --out x.csv --step 0/s": "1 ms or more",
    "simulate m --out x.csv --start soon": "'soon' is not a time",
    "simulate m --out x.csv --duration long": "'long' is not a duration",
    "simulate m --out x.csv --leak any,size=large --stuck any,start=soon": "(?s)--leak any,size=large: .*'soon'",
    "simulate m --out x.csv --duration 14": "has no unit",
    "simulate m --out x.csv --duration 1,5h": "not a duration",
    "simulate m --out x.csv --leak any,size=nan": "'nan' is not a number",
    "simulate m --out x.csv --leak any,colour=red": "colour is not one of",
    "control m repaired North --start 2025-03-01 --broker ADDRESS": "has no --start",
    "console m --read-only --port 0 --commands-from http://ADDRESS --broker ADDRESS": "give only one",
    "events --broker ADDRESS --sasl-username me --sasl-password-file absent": "password file can't be read",
    "export m m --out x.csv --events week.csv": "more than one model is named",
    "export --out x.csv": "give --broker",
    "demo --duration 7h --prepare x": "runs for 1 to",
    "bridge c37118 m tcp://ADDRESS/1 --clock-error -1 --broker ADDRESS": "must be 0 or more",
    "bridge channels tcp://ADDRESS/1 --out week.csv": "name a new file",
}


@pytest.mark.parametrize("line", REFUSED)
def test_a_refusal_names_its_cause(line, address, monkeypatch):
    monkeypatch.setattr(watching, "stop_on_signal", lambda: pytest.fail("the command went on to serve"))
    with pytest.raises(monitor.InputError, match=REFUSED[line]):
        run(line.replace("ADDRESS", address))


def test_a_recording_takes_no_commands():
    with pytest.raises(monitor.InputError, match="holds its own commands"):
        monitor.load("m").replay("a.recording", commands=[])


def test_without_faust_the_demo_points_to_wsl(monkeypatch):
    monkeypatch.setitem(sys.modules, "faust", None)
    with pytest.raises(monitor.InputError, match="WSL"):
        run("demo --duration 0")


def test_the_version():
    assert run("--version").stdout.startswith("mainsight 0.")


def test_a_fit_over_a_model_keeps_its_name_and_zone():
    assert json.loads(run("fit --sensors sensors.csv --name east --timezone UTC+1 --out m --json").stdout)["verdict"]
    run("fit --sensors sensors.csv --out m")
    assert (monitor.load("m").name, monitor.load("m").site.timezone) == ("east", "Etc/GMT-1")


def test_a_fit_replaces_a_damaged_model(tmp_path):
    (tmp_path / "m/model.json").write_text('{"format": 1}')
    run("fit --sensors sensors.csv --out m")
    assert monitor.load("m").name == "districts"


def test_a_draft_lists_the_rows_to_finish():
    assert "rows of: works, link, P" in run("sensors --readings week.csv --out draft.csv").stdout


def test_a_draft_takes_a_meters_name_for_its_district_but_not_a_pressure_loggers():
    draft = monitor.draft_sensors(None, steady_week()[["link", "P"]].set_axis(["East [l/s]", "Hill [m]"], axis=1))
    assert list(draft.element) == ["East", ""]


def test_a_figure_that_is_unknown_is_printed_as_none_and_is_null_in_json():
    assert "smallest burst m3h: North none, South none" in run("fit --sensors sensors.csv --out m").stdout
    report = json.loads(run("fit --sensors sensors.csv --history week.csv --out m --json").stdout)
    assert [row["unaccounted_m3d"] for row in report["districts"]] == [None, None]


def test_a_simulation_to_a_file_starts_on_a_fixed_day(tmp_path):
    (tmp_path / "line.inp").write_text(PIPELINE)
    run("fit line.inp --out line")
    run("simulate line --out x.csv --duration 2h")
    assert pd.read_csv("x.csv").time[0].startswith("2025-01-06 00:00")


def test_the_districts_figures_are_written():
    assert run("replay m week.csv --districts figures.csv").stderr == ""
    assert len(pd.read_csv("figures.csv")) == 2


def test_a_worker_that_fails_ends_the_demo():
    with pytest.raises(ChildProcessError, match="worker failed"):
        running._watch_worker(SimpleNamespace(poll=lambda: 1), SimpleNamespace(wait=Mock(side_effect=[False, True])))


def test_a_long_list_is_cut_short_and_an_incident_shows_its_summary(capsys):
    print_report({"pipes": list(range(20))})
    assert capsys.readouterr().out.endswith("11, and 8 more\n")
    finding = Finding(Kind.INCIDENT, 0, True, (), evidence={"summary": "no supply"})
    assert event_line(Event("1", "/incidents/city", "city/1", Stage.RAISED, 0, finding, False)).endswith("no supply")


@pytest.mark.parametrize(("speed", "ago"), [(0.5, 0), (2, HOUR // 2)])
def test_a_live_simulation_starts_on_a_whole_second_and_sends_nothing_from_the_future(speed, ago):
    scenario = typed_scenario(pressure_site("a"), None, "1h", "30/s", {}, speed)
    assert scenario.start % SECOND == 0
    assert scenario.start == pytest.approx(time.time() * SECOND - ago, abs=60 * SECOND)


def test_the_console_outlasts_a_model_that_is_away_and_notices_a_new_fit(tmp_path, monkeypatch):
    def wait(_):
        rounds.append(None)
        if len(rounds) == 1:
            (tmp_path / "m/model.json").unlink()
        if len(rounds) == 2:
            monitor.fit(sensors=SENSORS, name="new", out="m")
        return len(rounds) > 3

    rounds, stop = [], Signal()
    monkeypatch.setattr(stop, "wait", wait)
    assert [model.name for model in watching._refitted([tmp_path / "m"], stop)] == ["new"]


def test_an_element_and_a_size_may_be_typed_or_left_to_the_simulator():
    faults = typed_scenario(pressure_site("a"), None, None, None, {"leak": ["p1,size=2.5", "any"]}, None).faults
    assert [(leak.element, leak.size) for leak in faults] == [("p1", 2.5), (None, None)]


def test_a_replay_says_why_it_has_no_districts_figures(monkeypatch):
    monkeypatch.setattr(monitor, "load", lambda _: Toy(sensors=1))
    pd.DataFrame({"time": ["2025-03-01 10:00"], "s0": [1]}).to_csv("one.csv", index=False)
    assert "the model has none" in run("replay toy one.csv --districts figures.csv").stderr


def test_a_placement_is_written_with_its_coverage(tmp_path):
    (tmp_path / "line.inp").write_text(PIPELINE)
    run("place line.inp --count 1 --out placed.csv --coverage coverage.csv")
    assert list(pd.read_csv("placed.csv").kind) == ["pressure"]
    assert sorted(pd.read_csv("coverage.csv").iloc[:, 0]) == ["p1", "p2"]


def test_a_table_of_events_has_one_heading(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_events([Event("1", "/water/town", "town/1", Stage.RAISED, 0, Finding(Kind.LEAK, 0, True, ()), False)] * 2)
    assert ["time (UTC)" in line for line in capsys.readouterr().out.splitlines()] == [True, False, False]


def test_a_name_that_the_output_cannot_spell_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    monkeypatch.setattr(sys, "argv", ["mainsight", "fit", "--sensors", "sensors.csv", "--out", "水"])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"in \u6c34" in sys.stdout.buffer.getvalue()


def test_ctrl_c_while_the_demo_starts_ends_it_quietly(monkeypatch):
    pytest.importorskip("faust")  # once it is imported it has no module spec, and must still be found
    monkeypatch.setattr(running, "prepare_city", Mock(side_effect=KeyboardInterrupt))
    monkeypatch.setattr(running.signal, "signal", Mock())
    assert run("demo --port 0").stdout == "The demo has stopped.\n"


def test_the_demo_waits_for_its_workers_port_until_the_worker_ends(address):
    with pytest.raises(ChildProcessError, match="did not start"):
        running._await_ready(SimpleNamespace(poll=Mock(side_effect=[None, 1])), int(address.rpartition(":")[2]))


def test_the_demos_metrics_are_unavailable_while_its_worker_is(address):
    assert asyncio.run(running._relay_metrics(int(address.rpartition(":")[2]), None)).status == 503


def test_a_worker_that_does_not_stop_is_killed(tmp_path, monkeypatch):
    worker = MagicMock(**{"wait.side_effect": subprocess.TimeoutExpired("run", 10)})
    worker.__enter__.return_value = worker
    monkeypatch.setattr(subprocess, "Popen", Mock(return_value=worker))
    monkeypatch.setattr(running, "_await_ready", Mock())
    with running._worker([tmp_path / "m"], SimpleNamespace(broker=""), 0):
        worker.kill.assert_not_called()
    worker.kill.assert_called_once()


def test_a_fit_with_no_verdict_prints_no_blank_line(monkeypatch):
    monkeypatch.setattr(monitor.Model, "report", lambda _: {"method": "paper"})
    assert run("fit --sensors sensors.csv --out m").stdout.endswith("  method: paper\n")


def test_bad_input_ends_the_program_with_one_line_and_status_2(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mainsight", "replay", "m", "absent.csv"])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with pytest.raises(SystemExit, match="2"):
        main()
    assert capsys.readouterr().err == "error: the readings file absent.csv does not exist\n"
