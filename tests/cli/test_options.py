"""Options that don't go together, and small outputs. These run in this process, on a model of two districts."""

import json
import shlex
import socket
import sys
import time
from threading import Event as Signal
from types import SimpleNamespace
from unittest.mock import Mock

import pandas as pd
import pytest
from typer.testing import CliRunner

import monitor
from monitor.cli import app, watching
from monitor.cli.demo import running
from monitor.cli.output import event_line, print_report
from monitor.cli.scenarios import typed_scenario
from monitor.core.clock import HOUR, SECOND
from monitor.core.reporting.events import Event, Finding, Kind, Stage
from monitor.stream.wire.recordings import FORMAT_KEY
from simulators.demo_city import TOWN
from tests.core.sites import pressure_site
from tests.districts.test_metering import SENSORS, steady_week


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
    words = [str(TOWN.network_file()) if word == "NETWORK" else word for word in shlex.split(line)]
    return CliRunner().invoke(app, words, catch_exceptions=False)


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
    "simulate m": "give --out",
    "simulate m --out x.csv --speed 2": "paces what is sent to a broker",
    "simulate m --out x.csv --noise inf": "must be finite",
    "simulate m --out x.csv --step 0s": "1 ms or more",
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
def test_a_refusal_names_its_cause(line, address):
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


def test_the_console_notices_a_new_fit(tmp_path, monkeypatch):
    def wait(_):
        rounds.append(None)
        if len(rounds) == 2:
            monitor.fit(sensors=SENSORS, name="new", out="m")
        return len(rounds) > 3

    rounds, stop = [], Signal()
    monkeypatch.setattr(stop, "wait", wait)
    assert [model.name for model in watching._refitted([tmp_path / "m"], stop)] == ["new"]
