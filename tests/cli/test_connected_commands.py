"""Commands that take a broker, or a file in its place. These run in this process, on the embedded broker."""

import asyncio
import json
import signal
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pandas as pd
import pytest

import monitor
from monitor.c37118.bridge import Bridge
from monitor.core.commands import Switch
from monitor.core.runtime.serving import serving
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.stream.kafka.embedded import embedded_broker
from monitor.stream.publisher import Publisher
from monitor.stream.wire import Decoder
from tests.c37118.device import Device, Stream
from tests.cli.running import PIPELINE, invoke, printed_events
from tests.districts.test_metering import SENSORS
from tests.stream.rig import topic_messages
from tests.web.rig import ask, raised

LEAK = raised("leak", {"North": 1}, source="/water/districts")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds a model of two districts. The commands leave this process's logs and signals as they are."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("monitor.stream.logs.configure_logs", Mock())
    monkeypatch.setattr(signal, "signal", Mock())
    monitor.fit(sensors=SENSORS, out="m")


def test_events_are_exported_from_a_broker_that_the_environment_names_or_from_a_file(tmp_path):
    (tmp_path / "events.jsonl").write_text(json.dumps(LEAK.to_dict()))
    with embedded_broker() as connection:
        with Publisher(connection) as publisher:
            publisher.announce(LEAK)
        invoke("export", "--out", "topic.csv", env={"MAINSIGHT_BROKER": connection.broker})
    invoke("export", "--out", "file.csv", "--events", "events.jsonl")
    assert list(pd.read_csv("topic.csv").id) == list(pd.read_csv("file.csv").id) == [LEAK.id]


def test_incidents_are_printed_for_a_file_of_events(tmp_path):
    (tmp_path / "events.jsonl").write_text(json.dumps(LEAK.to_dict()))
    (tmp_path / "rules.py").write_text(
        "from monitor.incidents import Incident\n"
        "def any_leak(city):\n"
        "    return [Incident(city.suspects(leak)[0][0], 'A leak', [leak]) for leak in city.anomalies('leak')]\n"
        "RULES = [any_leak]\n"
    )
    done = invoke("incidents", "m", "--rules", "rules.py", "--events", "events.jsonl", "--port", 0)
    assert [incident["data"]["evidence"]["causes"] for incident in printed_events(done)] == [[LEAK.subject]]


def test_a_broker_and_its_recording_are_replayed_with_a_count_of_what_was_not_used():
    with embedded_broker() as connection:
        with Publisher(connection) as publisher:
            publisher.send_raw(monitor.load("m").site, b"junk")
        invoke("record", "--out", "day.recording", "--broker", connection.broker)
        assert "not used in full: 1 malformed" in invoke("replay", "m", "--broker", connection.broker).stderr
    assert "not used in full: 1 malformed" in invoke("replay", "m", "day.recording").stderr


@pytest.mark.parametrize("command", [["events"], ["record", "--out", "day.recording"]])
def test_ctrl_c_aborts_a_read_to_the_end_so_that_a_part_is_not_taken_for_the_whole(command):
    with embedded_broker() as connection:
        invoke(*command, "--broker", connection.broker)
    signal.signal.assert_not_called()


def test_a_switching_without_times_takes_effect_at_the_latest_reading_and_lasts():
    with embedded_broker() as connection:
        invoke("control", "m", "close", "V1", "--timeout", "0s", "--broker", connection.broker)
        (message,) = topic_messages(connection, connection.readings_topic("water"))
    assert Decoder(monitor.load("m").site).decode(message.value) == Switch("V1", closed=True)


@pytest.mark.parametrize(("options", "status"), [([], 409), (["--read-only"], 403)])
def test_a_read_only_console_takes_no_commands(monkeypatch, options, status):
    @contextmanager
    def asked_once(*arguments):
        with serving(*arguments) as port:
            form, page = {"action": "acknowledge", "subject": "none"}, SimpleNamespace(port=port)
            answers.append(ask(page, "/commands", form, Origin=f"http://127.0.0.1:{port}").status)
            yield port

    answers = []
    monkeypatch.setattr("monitor.core.runtime.serving.serving", asked_once)
    monkeypatch.setattr("monitor.web.console.following.following", MagicMock())
    monkeypatch.setattr("monitor.cli.watching._refitted", lambda *_: [])
    with embedded_broker() as connection:
        invoke("console", "m", "--port", 0, "--broker", connection.broker, *options)
    assert answers == [status]


def test_planned_work_is_confirmed_with_its_times():
    with embedded_broker() as connection:
        times = "--start", "2025-03-01T08:00+01:00", "--until", "2h"
        done = invoke("control", "m", "planned-work", *times, "--timeout", "0s", "--broker", connection.broker)
    assert done.stderr.endswith("from 2025-03-01 07:00:00.000 until 2025-03-01 09:00:00.000 UTC\n")


def test_a_simulation_is_sent_to_a_broker(tmp_path):
    (tmp_path / "line.inp").write_text(PIPELINE)
    monitor.fit("line.inp", out="line")
    with embedded_broker() as connection:
        invoke("simulate", "line", "--duration", "2h", "--step", "1h", "--broker", connection.broker)
        assert {message.key for message in topic_messages(connection, connection.readings_topic("water"))} == {b"line"}


def test_a_listing_of_channels_is_written_as_a_table():
    with Device(Stream(), [[Stream().data(0)]]) as device:
        invoke("bridge", "channels", device.address, "--out", "channels.csv")
    assert pd.read_csv("channels.csv")[["station", "channel"]].to_numpy().tolist() == [["NORTH", "V1"]]


def test_the_bridge_stops_by_itself_after_its_duration(monkeypatch):
    site = Site("power", "grid", "UTC", "default", (Sensor("NORTH", SensorKind.ANGLE, "1", "rad", 1),))
    monkeypatch.setattr("monitor.model.store.read_site", lambda _: site)
    monkeypatch.setattr(Bridge, "run", lambda self, stop, run=Bridge.run: asyncio.wait_for(run(self, stop), 20))
    with embedded_broker() as connection, Device(Stream(), []) as device:
        done = invoke("bridge", "c37118", "m", device.address, "--duration", "0.1s", "--broker", connection.broker)
    assert done.exit_code == 0
