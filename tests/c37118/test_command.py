"""From mock PMUs on loopback, through the real command, to the topic on the embedded broker."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pandapower
import pandapower.networks
import pandas as pd
import pytest

import monitor
from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.stream.kafka.cluster import Cluster
from monitor.stream.kafka.embedded import embedded_broker
from monitor.stream.kafka.reader import read_batches
from monitor.stream.pipeline.alignment import Aligner
from monitor.stream.tools.replay import replay_broker
from monitor.stream.wire import Decoder
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import Simulation
from tests.c37118.device import EPOCH, STOP, Device, Station, Stream

COMMAND = [sys.executable, "-m", "monitor.cli", "bridge"]
PATIENCE = 120


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("grid")
    pandapower.to_json(pandapower.networks.case14(), str(root / "grid.json"))
    monitor.fit(root / "grid.json").save(root / "model")
    return root / "model"


@pytest.fixture
def broker():
    with embedded_broker() as connection:
        yield connection


@contextmanager
def running_bridge(*arguments):
    with subprocess.Popen([*COMMAND, "c37118", *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
            process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE) == 0, process.stderr.read()
        finally:
            process.kill()


def aligned(broker, site, frames, process):
    """Wait until the topic's messages, joined as the worker joins them, make so many frames."""
    decoder, aligner, parts = Decoder(site), Aligner(len(site.sensors)), []
    deadline = time.monotonic() + PATIENCE
    for batch in read_batches(Cluster(broker), lambda topic, _: topic == "mainsight.power.readings", follow=True):
        for message in batch:
            assert message.key == b"grid"
            assert aligner.add(decoder.decode(message.value), message.offset, message.received()) == []
        parts.append(aligner.take()[0])
        if sum(map(len, parts)) >= frames:
            break
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
    return Readings.join(parts)


def test_a_concentrator_and_a_pmu_make_whole_frames_on_the_topic(folder, broker, tmp_path):
    site = monitor.load(folder).site
    angles = np.random.default_rng(0).uniform(-3, 3, (10, 14))
    concentrator = Stream([Station(f"SUB {n}", n, ("V1", "IA"), n) for n in range(13)])
    lone = Stream([Station("LONE", 50)], idcode=50, time_base=2**24 - 1)
    joined = b"".join(concentrator.data(n, row[:13]) for n, row in enumerate(angles))
    pieces = [joined[start : start + 77] for start in range(0, len(joined), 77)]
    datagrams = [lone.data(n, row[13:], status=0x8000 * (n == 4)) for n, row in enumerate(angles)]
    table = tmp_path / "channels.csv"
    with Device(concentrator, [pieces]) as first, Device(lone, [datagrams], "udp") as second:
        addresses = [first.address, second.address + "?config=3"]
        listing = subprocess.run([*COMMAND, "channels", *addresses, "--out", table], capture_output=True, text=True)
        assert "LONE" in listing.stdout, listing.stderr
        pd.read_csv(table).query("unit == 'V'").assign(sensor=site.names()).to_csv(table, index=False)
        first.bursts, second.bursts = [pieces], [datagrams]
        with running_bridge(folder, *addresses, "--channels", table, "--broker", broker.broker) as process:
            readings = aligned(broker, site, 10, process)
    angles[4, 13] = np.nan
    assert readings.times.tolist() == [EPOCH * SECOND + round(n * SECOND / 30) for n in range(10)]
    np.testing.assert_allclose(readings.values, np.degrees(angles), atol=0.005)
    assert first.commands[-1] == second.commands[-1] == STOP


def test_a_line_that_trips_is_named_from_the_bridged_stream(folder, broker):
    model, start = monitor.load(folder), EPOCH * SECOND
    scenario = Scenario(start, 30 * SECOND, SECOND / 30, (Fault(FaultKind.TRIP, start + 25 * SECOND, "2-3"),))
    angles = np.radians(Readings.join(Simulation(model, scenario).readings()).values)
    stream = Stream([Station(name, n) for n, name in enumerate(model.site.names())])
    with (
        Device(stream, [[stream.data(n, row) for n, row in enumerate(angles)]]) as device,
        running_bridge(folder, device.address, "--broker", broker.broker) as process,
    ):
        aligned(broker, model.site, len(angles), process)
    outages = [event for event in replay_broker(model, broker) if event.label == "outage.raised"]
    assert [event.finding.candidates[0].element for event in outages] == ["2-3"]


def test_stations_that_match_no_sensor_end_the_command_with_advice(folder, broker):
    with Device(Stream(), []) as device:
        arguments = ["c37118", folder, device.address, "--broker", broker.broker, "--duration", f"{PATIENCE}s"]
        ended = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert ended.returncode == 2
    assert "none of the stations ('NORTH')" in ended.stderr
    assert "Traceback" not in ended.stderr
