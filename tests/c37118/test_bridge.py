"""The bridge against mock PMUs on loopback."""

import asyncio
import socket
import threading
from contextlib import closing
from itertools import accumulate

import numpy as np
import pytest

from monitor import InputError
from monitor.c37118 import bridge, link, session
from monitor.c37118.bridge import Bridge
from monitor.c37118.channels import read_channels
from monitor.c37118.frames import FrameParser
from monitor.c37118.session import Session
from monitor.c37118.sources import parse_sources
from monitor.c37118.survey import survey
from monitor.core.files.writing import write_rows
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from tests.c37118.device import CFG3, EPOCH, SEND_CFG2, SEND_CFG3, START, STOP, Device, Station, Stream, udp_socket

PATIENCE = 60


def site_of(*names):
    sensors = tuple(Sensor(name, SensorKind.ANGLE, "1", "deg", np.pi / 180) for name in names)
    return Site("power", "grid", "UTC", "default", sensors)


class Topic(dict):
    """Each sensor's values, by the count of frames at 30 a second."""

    def send(self, _site, readings, sensors):
        assert (np.diff(readings.times) > 0).all()
        for time, row in zip(readings.times, readings.values, strict=True):
            for sensor, value in zip(sensors, row, strict=True):
                self.setdefault(sensor, {})[round((time / 1e6 - EPOCH) * 30, 3)] = value

    def angles(self, sensor):
        return np.radians(list(self[sensor].values())).round(3).tolist()


def bridged(addresses, values, names=("NORTH",)):
    """Run a bridge until so many values have been sent."""
    topic, stop = Topic(), asyncio.Event()

    def send(*message):
        topic.send(*message)
        if sum(map(len, topic.values())) >= values:
            stop.set()

    asyncio.run(asyncio.wait_for(Bridge(site_of(*names), parse_sources(addresses), send).run(stop), PATIENCE))
    return topic


def offline(names, *streams, table=None, site=None, **options):
    """Feed a bridge each stream's configuration and then its frames, without sockets."""
    topic, site = Topic(), site or site_of(*names)
    sources = parse_sources([f"tcp://127.0.0.1:{n + 1}/7" for n in range(len(streams))])
    relay = Bridge(site, sources, topic.send, table and read_channels(table, site), **options)
    for source, frames in zip(sources, streams, strict=True):
        for news in Session(7).receive(FrameParser().feed(b"".join(frames))):
            if not isinstance(news, int):
                relay.hear(source, news)
    return topic


def warnings(caplog):
    return [record.msg for record in caplog.records if record.levelname == "WARNING"]


def free_port(opened):
    with closing(opened):
        return opened.getsockname()[1]


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(session, "TICK_SECONDS", 0.3)
    monkeypatch.setattr(bridge, "START_SECONDS", 0.3)


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "channels.csv").write_text(text, encoding)
        return tmp_path / "channels.csv"

    return write


@pytest.mark.parametrize("scheme", ["tcp", "udp"])
@pytest.mark.parametrize(("option", "request_"), [("", SEND_CFG2), ("?config=3", SEND_CFG3)])
def test_a_pmu_is_configured_started_and_stopped(scheme, option, request_):
    stream = Stream()
    with Device(stream, [[stream.data(n, [n / 10]) for n in range(5)]], scheme) as device:
        topic = bridged([device.address + option], 5)
    assert topic.angles("NORTH") == [0, 0.1, 0.2, 0.3, 0.4]
    assert device.commands == [STOP, request_, START, STOP]


def test_two_pmus_commanded_over_tcp_may_send_to_one_udp_port():
    port, north, south = free_port(udp_socket()), Stream(), Stream([Station("SOUTH")], idcode=8, time_base=2**24 - 1)
    with (
        Device(north, [[north.data(n, [1]) for n in range(3)]], data_port=port) as first,
        Device(south, [[south.data(n, [2]) for n in range(3)]], data_port=port) as second,
    ):
        topic = bridged([f"{device.address}?listen={port}" for device in (first, second)], 6, ("NORTH", "SOUTH"))
    assert list(topic["NORTH"]) == list(topic["SOUTH"]) == [0, 1, 2]
    assert (topic.angles("NORTH"), topic.angles("SOUTH")) == ([1] * 3, [2] * 3)


def test_a_spontaneous_pmu_is_heard_and_a_stranger_is_not():
    port, stream, done = free_port(udp_socket()), Stream(), threading.Event()

    def broadcast():
        with udp_socket() as pmu, socket.socket(type=socket.SOCK_DGRAM) as stranger:
            stranger.bind(("127.0.0.2", 0))
            for count in range(0, 100_000, 2):
                pmu.sendto(stream.configuration() + stream.data(count, [1]), ("127.0.0.1", port))
                stranger.sendto(stream.data(count + 1, [2]), ("127.0.0.1", port))
                if done.wait(0.01):
                    return

    (sender := threading.Thread(target=broadcast)).start()
    try:
        topic = bridged([f"spontaneous://127.0.0.1:{port}/7"], 6)
    finally:
        done.set()
        sender.join()
    assert set(topic.angles("NORTH")) == {1}


def test_a_connection_that_closes_in_the_middle_of_a_frame_is_made_again():
    stream = Stream()
    with Device(stream, [[stream.data(0), stream.data(1)[:20], None], [stream.data(2)]]) as device:
        assert list(bridged([device.address], 2)["NORTH"]) == [0, 2]
    assert device.connections == 2


@pytest.mark.usefixtures("quick")
def test_a_connection_that_falls_silent_is_made_again():
    with Device(Stream(), [[Stream().data(0)]], ignore=2 + link.SILENT_TICKS + 1) as device:
        assert list(bridged([device.address], 1)["NORTH"]) == [0]
    assert device.connections >= 2


@pytest.mark.usefixtures("quick")
def test_lost_commands_are_repeated_and_frame_3_is_tried_too():
    with Device(Stream(), [[Stream().data(0)], [Stream().data(1)]], "udp", kinds=[CFG3], ignore=2) as device:
        assert list(bridged([device.address], 2)["NORTH"]) == [0, 1]


@pytest.mark.usefixtures("quick")
def test_a_pmu_that_is_down_does_not_hold_up_the_others(caplog):
    with Device(Stream(), [[Stream().data(0)]]) as device, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{closed.getsockname()[1]}/9"
        assert list(bridged([device.address, down], 1, ("NORTH", "SOUTH"))) == ["NORTH"]
    assert [log["event"] for log in warnings(caplog) if log.get("source") == down] == [
        "connecting again: Connection refused"
    ]


def test_a_broker_that_fails_ends_the_bridge():
    def refuse(*_):
        raise InputError("the broker did not take a message")

    with Device(Stream(), [[Stream().data(0)]]) as device:
        relay = Bridge(site_of("NORTH"), parse_sources([device.address]), refuse)
        with pytest.raises(InputError, match="broker"):
            asyncio.run(asyncio.wait_for(relay.run(asyncio.Event()), PATIENCE))


CONCENTRATOR = Stream(
    [Station("NORTH 1", 11, ("IA", "VA", "VB")), Station("SOUTH", 12, ("VA", "V1")), Station("=EAST", 13, ("V", "V"))]
)
ONE_FRAME = [CONCENTRATOR.configuration(), CONCENTRATOR.data(0, [0, 1, 3])]


def test_sensors_are_matched_by_name_without_a_table():
    topic = offline(["south", "NORTH_1:vb", "12"], [CONCENTRATOR.configuration(CFG3), ONE_FRAME[1]])
    assert {name: topic.angles(name) for name in topic} == {"south": [1.1], "NORTH_1:vb": [0.2]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_names_stations_channels_and_offsets(table, encoding):
    rows = "Sensor;Station;Channel;Offset\r\na;north 1;VA;\r\n;SOUTH;VA;\r\nb;12;#2;-57,29578\r\nc;13;#2;120\r\n"
    topic = offline("abc", ONE_FRAME, table=table(rows, encoding))
    assert [topic.angles(name) for name in "abc"] == [[0.1], [0.1], [-1.089]]


def test_a_listing_becomes_a_table_once_its_sensors_are_filled_in(tmp_path):
    twin = Stream([Station("SOUTH", 12)])
    with (
        Device(CONCENTRATOR, [ONE_FRAME[1:]] * 2) as first,
        Device(twin, [[twin.data(0, [-1])]] * 2) as second,
    ):
        sources = parse_sources([first.address, second.address])
        listed = asyncio.run(survey(sources, PATIENCE))
        rows = [row for row in listed if row["unit"] == "V"]
        assert [row["channel"][0] for row in listed if row["unit"] == "A"] == ["I"]
        assert [row["source"] for row in rows] == ["", "", first.address, first.address, "", "", second.address]
        write_rows(tmp_path / "channels.csv", [row | {"sensor": f"s{n}"} for n, row in enumerate(rows)])
        site, topic, stop = site_of(*(f"s{n}" for n in range(7))), Topic(), asyncio.Event()

        def send(*message):
            topic.send(*message)
            if len(topic) == 7:
                stop.set()

        relay = Bridge(site, sources, send, read_channels(tmp_path / "channels.csv", site))
        asyncio.run(asyncio.wait_for(relay.run(stop), PATIENCE))
    assert [topic.angles(f"s{n}")[0] for n in range(7)] == [0.1, 0.2, 1, 1.1, 3, 3.1, -1]
    assert [row["degrees"] for row in rows] == [round(topic[f"s{n}"][0], 2) for n in range(7)]


@pytest.mark.usefixtures("quick")
def test_a_listing_says_why_a_source_is_silent():
    with Device(Stream(), []) as device, pytest.raises(InputError, match="/8: no configuration has come"):
        asyncio.run(survey(parse_sources([device.address[:-1] + "8"]), 1))


@pytest.mark.parametrize(
    ("rows", "faults"),
    [
        ("sensor,pmu\na,SOUTH\n", ["no column named 'station'"]),
        ("sensor,station,Offset (rad)\na,SOUTH,2.1\n", ["'Offset (rad)' would not be used"]),
        ("sensor,station\n,SOUTH\n", ["no row names a sensor"]),
        ("sensor,station,offset\naa,S,\nb,,\nb,S,left\n", ["'aa'", "row 3: the station", "'left'", "row 3 feeds"]),
        ("sensor,station,channel\na,11,IA\nb,SOUTH,\nc,13,V\n", ["are VA, VB", "name the channel", "are #1, #2"]),
        ("sensor,station\na,WEST\n", ["none of the stations"]),
    ],
)
def test_a_wrong_table_gets_all_its_faults(table, rows, faults):
    with pytest.raises(InputError) as caught:
        offline("abc", ONE_FRAME, table=table(rows))
    listed = caught.value.faults or [caught.value.summary]
    assert [part in fault for part, fault in zip(faults, listed, strict=True)] == [True] * len(faults)


def test_stations_of_one_name_are_never_merged():
    frames = [Stream().configuration(), Stream().data(0)]
    with pytest.raises(InputError, match="'NORTH' could be IDCODE 1 at"):
        offline(["NORTH"], frames, frames)


def test_sensors_follow_their_stations_through_a_change_of_configuration(caplog):
    before, after = Stream([Station("A"), Station("B"), Station("C")]), Stream([Station("C"), Station("A")])
    frames = [before.configuration(), before.data(0, [1, 2, 3]), after.configuration(), after.data(1, [3, 1])]
    topic = offline("ABC", frames)
    assert [topic.angles(name) for name in "ABC"] == [[1, 1], [2], [3, 3]]
    assert [log["sensors"] for log in warnings(caplog)] == ["'B'"]


def test_flagged_and_dead_voltages_are_missing_values_with_one_warning_each(caplog):
    stream = Stream()
    conditions = [
        {},
        {"volts": 1e20},
        {"status": 0x8000},
        {"quality": 15},
        {"volts": 900},
        {"volts": 0},
        {"volts": 5e4},
    ]
    frames = [stream.data(n, **condition) for n, condition in enumerate(conditions * 2)]
    topic = offline(["NORTH"], [stream.configuration(), *frames])
    assert np.isnan(topic.angles("NORTH")).tolist() == [False, False, True, True, True, True, False] * 2
    assert len([log for log in warnings(caplog) if "withheld" in log["event"]]) == 3


def test_frames_out_of_order_are_sorted_and_a_faster_source_can_be_thinned():
    stream = Stream(rate=60)
    topic = offline(["NORTH"], [stream.configuration(), *map(stream.data, [0, 1, 4, 2, 2, 3, 5])], rate=30)
    assert list(topic["NORTH"]) == [0, 1, 2]


def test_addresses_have_the_standard_s_ports():
    parsed = parse_sources(
        ["localhost/1", "udp://[::1]/2", "spontaneous://127.0.0.1/3", "TCP://127.0.0.1:9/4?listen=5"]
    )
    assert [(source.scheme, source.host, source.port, source.idcode, source.listen) for source in parsed] == [
        ("tcp", "localhost", 4712, 1, None),
        ("udp", "::1", 4713, 2, 0),
        ("spontaneous", "127.0.0.1", 4713, 3, 4713),
        ("tcp", "127.0.0.1", 9, 4, 5),
    ]


def test_all_wrong_addresses_are_listed():
    wrong = ["localhost:4712", "http://localhost/1", "tcp:///1", "localhost:x/1", "localhost/70000", "a..b/1"]
    wrong += ["localhost/1?port=1", "localhost/1?config=1"]
    with pytest.raises(InputError) as caught:
        parse_sources([*wrong, "localhost/1", "tcp://localhost:4712/1"])
    assert len(caught.value.faults) == len(wrong) + 1


def test_magnitudes_currents_and_frequency_are_published_too(table):
    units = {"voltage": ("kV", 1e3), "frequency": ("Hz", 1), "current": ("A", 1), "current_angle": ("rad", 1)}
    sensors = [Sensor(f"NORTH:{kind}", SensorKind(kind), "1", *unit) for kind, unit in units.items()]
    stream, (source,) = Stream([Station("NORTH", phasors=("V1", "IA"))]), parse_sources(["tcp://127.0.0.1:1/7"])
    frames = [
        stream.configuration(),
        stream.data(0, [0.5]),
        stream.data(1, [0.5], volts=0),
        stream.data(2, status=0x8000),
    ]

    def published(sensors, rows=None):
        topic, site = Topic(), Site("power", "grid", "UTC", "default", tuple(sensors))
        relay = Bridge(site, [source], topic.send, rows and read_channels(table(rows), site))
        for news in Session(7).receive(FrameParser().feed(b"".join(frames))):
            if not isinstance(news, int):
                relay.hear(source, news)
        return np.array([list(topic[sensor.name].values()) for sensor in sensors]).T

    expected = [[130, 60.025, 130_000, 0.6], [np.nan, 60.025, 0, 0], [np.nan] * 4]
    np.testing.assert_allclose(published(sensors), expected, rtol=1e-6)
    per_unit = [Sensor("NORTH", SensorKind.VOLTAGE, "1", "pu", 1)]
    assert published(per_unit, "sensor,station,channel,kv\nNORTH,NORTH,,230\n")[0] == pytest.approx(0.979, abs=1e-3)
    for rows in (None, "sensor,station,channel\nNORTH,NORTH,\n"):
        with pytest.raises(InputError, match="nominal voltage"):
            published(per_unit, rows)


def test_an_absent_station_and_rates_that_differ_are_warned_of(table, caplog):
    north, south = Stream(), Stream([Station("SOUTH")], rate=25)
    channels = table("sensor,station\nNORTH,NORTH\nSOUTH,SOUTH\nEAST,EAST\n")
    offline(("NORTH", "SOUTH", "EAST"), [north.configuration()], [south.configuration()], table=channels)
    said = str(warnings(caplog))
    assert "no source has these stations" in said
    assert "set --rate" in said


def test_bytes_that_are_no_frame_are_warned_of(caplog):
    stream = Stream()
    with Device(stream, [[b"noise", stream.data(0)]]) as device:
        bridged([device.address], 1)
    assert "bytes were dropped" in str(warnings(caplog))


@pytest.mark.parametrize("phasors", [("VA", "VB"), ("IA",), ()])
def test_a_frequency_needs_no_obvious_voltage_nor_any_phasor(phasors):
    site = Site("power", "grid", "UTC", "default", (Sensor("NORTH", SensorKind.FREQUENCY, "1", "Hz", 1),))
    stream = Stream([Station("NORTH", phasors=phasors)])
    assert offline((), [stream.configuration(), stream.data(0)], site=site) == {"NORTH": {0: pytest.approx(60.025)}}


def test_retries_slow_down_to_one_in_five_seconds_and_are_quick_again_after_a_good_connection():
    delays = accumulate([0, 0, 0, 0, 0, 0, 0, 3600, 0], link.retry_delay, initial=0.1)
    assert list(delays) == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5, 0.1, 0.2]


def test_a_udp_port_is_given_up_with_its_last_source():
    async def listen_and_bind_again():
        await survey(parse_sources([f"{device.address}?listen={port}"]), PATIENCE)
        await asyncio.sleep(0)
        return free_port(udp_socket(port))

    port = free_port(udp_socket())
    with Device(Stream(), [[Stream().data(0)]], data_port=port) as device:
        assert asyncio.run(listen_and_bind_again()) == port


def test_a_listing_of_a_source_with_no_phasors_is_refused():
    stream = Stream([Station("NORTH", phasors=())])
    with Device(stream, [[stream.data(0)]]) as device, pytest.raises(InputError, match="have no phasors"):
        asyncio.run(survey(parse_sources([device.address]), PATIENCE))


@pytest.mark.parametrize("step", ["data._Numbers._as_integers", "sampling.Sampler._withheld"])
def test_good_floating_point_frames_skip_the_steps_for_integers_and_flags(monkeypatch, step):
    monkeypatch.setattr(f"monitor.c37118.{step}", lambda *_: pytest.fail(f"{step} was called"))
    assert offline(["NORTH"], [Stream().configuration(), Stream().data(0)]).angles("NORTH") == [0.5]
