"""The bridge's work on each frame, against unpacking it with `struct`: python -m benchmarks.graph_bridge"""

import struct
from binascii import crc_hqx
from functools import partial
from math import degrees, pi

from benchmarks.common import cpu_seconds
from monitor.c37118.bridge import Bridge
from monitor.c37118.frames import FrameParser, PmuCommand
from monitor.c37118.session import Session
from monitor.c37118.sources import parse_sources
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.stream.wire import encode_frames
from tests.c37118.device import CFG3, Station, Stream

RATE = 60
FRAMES = 300
PHASORS = ("V1", "VA", "VB", "VC", "I1", "IA", "IB", "IC")


def bridged(stream, configuration, frames):
    """From bytes to a message, one frame at a time as on a live link, without the sockets."""
    sensors = tuple(Sensor(station.name, SensorKind.ANGLE, "1", "deg", pi / 180) for station in stream.stations)
    sources, messages = parse_sources(["localhost/7"]), []
    site = Site("power", "grid", "UTC", "default", sensors)
    bridge = Bridge(site, sources, lambda _, readings, names: messages.extend(encode_frames(names, readings)))
    session, parser = Session(stream.idcode), FrameParser()

    def feed(chunks):
        for chunk in chunks:
            for news in session.receive(parser.feed(chunk)):
                if not isinstance(news, PmuCommand):
                    bridge.hear(sources[0], news)

    feed([configuration])
    seconds, _ = cpu_seconds(partial(feed, frames), repeats=3)
    assert len(messages) == 3 * len(frames)
    return seconds


def unpacked(frames):
    """Only the checksum, and one angle a PMU from a known format."""
    block = struct.Struct(f">H{2 * len(PHASORS)}f2f")
    return [
        [degrees(pmu[2]) for pmu in block.iter_unpack(frame[14:-2])] for frame in frames if not crc_hqx(frame, 0xFFFF)
    ]


if __name__ == "__main__":
    for count in (1, 118, 700):
        stream = Stream([Station(f"BUS {n}", n, PHASORS) for n in range(count)], rate=RATE)
        frames = [stream.data(n) for n in range(FRAMES)]
        ours = bridged(stream, stream.configuration(CFG3), frames) / FRAMES
        bare = cpu_seconds(partial(unpacked, frames), repeats=3)[0] / FRAMES
        print(
            f"{count} PMUs a frame: {1e6 * ours:.0f} µs, {1 / (ours * RATE):.0f}x real time at {RATE} frames/s, "
            f"{ours / bare:.1f}x the time of bare unpacking"
        )
