"""How fast a worker catches up, beside Faust and Quix Streams: python -m benchmarks.stream_throughput"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.stream_cases import RATE, copies, cpu_seconds_of, grid, grid_readings, megabytes_of, workshop
from monitor.stream.publisher import Publisher
from monitor.stream.wire import encode_frames
from tests.stream.rig import REAL, Worker, until
from tests.stream.traffic import single_values, whole_frames

# One line trips and recloses in this time. Single frames reach as far as the trip.
SECONDS, TRIP_EVERY = 4000, 1500
SINGLE_FRAMES = 100_000
SINGLE_VALUES_FRAMES, FAUST_MESSAGES = 6000, 20_000


def catch_up(connection, scratch, paths, fill, frames, workers=1):
    """Hold ready workers still while the topic fills, and time them from their waking to the last frame."""
    with ExitStack() as stack:
        options = {"program": REAL, "MAINSIGHT_SESSION_TIMEOUT": "10min"}
        crew = [stack.enter_context(Worker(connection, scratch, paths, **options)) for _ in range(workers)]
        until(lambda: all(worker.lines(event="partitions assigned", partitions=6 // workers) for worker in crew))
        for worker in crew:
            worker.ready().process.suspend()
        with Publisher(connection) as publisher:
            fill(publisher)
        began, cpu = time.perf_counter(), sum(map(cpu_seconds_of, crew))
        for worker in crew:
            worker.process.resume()
        while (done := sum(worker.metric("frames_total") for worker in crew)) < frames:
            # Asking costs the worker time, so it is asked often only near the end.
            elapsed = time.perf_counter() - began
            time.sleep(max(0.02, min(elapsed, 0.6 * elapsed * (frames - done) / max(done, 1))))
        wall, cpu = time.perf_counter() - began, sum(map(cpu_seconds_of, crew)) - cpu
        assert not sum(worker.metric("rejected_messages_total") for worker in crew)
        return frames / wall, frames / cpu, sum(map(megabytes_of, crew))


def peer(python, name, connection, scratch, messages, frames, *more):
    script, topic = Path(__file__).with_name("stream_peers.py"), connection.readings_topic("power")
    line = [python, script, name, connection.broker, topic, *map(str, (messages, *more))]
    wall, cpu = map(float, subprocess.run(line, cwd=scratch, stdout=subprocess.PIPE, check=True).stdout.split()[-2:])
    return frames / wall, frames / cpu


def compare(connect, scratch, model, readings, quix_python):
    (site,), paths = copies(model, 1, scratch)
    few, fewer, sensors = readings[:SINGLE_FRAMES], readings[:SINGLE_VALUES_FRAMES], len(site.sensors)
    batches, binary, as_frames, as_values = (connect() for _ in range(4))

    def as_json(form, some):
        def fill(publisher):
            for part in some.batches(100):
                for value in form(site, part):
                    publisher.send_raw(site, value)

        return fill

    def show(name, rate, **peers):
        ratios = "".join(f"   {rate[1] / other[1]:.2f}x {title.replace('_', ' ')}" for title, other in peers.items())
        print(f"{name:28} {rate[0]:9,.0f} frames/s {rate[1]:9,.0f} frames/CPU s{ratios}", flush=True)
        return rate

    one_frame = catch_up(binary, scratch, paths, lambda p: p.send(site, few, None, 1), len(few))
    empty = {"empty_Faust": show("empty Faust", peer(sys.executable, "faust", binary, scratch, *[FAUST_MESSAGES] * 2))}
    if quix_python:
        empty["empty_Quix"] = show("empty Quix", peer(quix_python, "quix", binary, scratch, len(few), len(few)))
    show("batched", catch_up(batches, scratch, paths, lambda p: p.send(site, readings), len(readings)), **empty)
    # What it would cost to let Faust fetch.
    count = sum(1 for _ in encode_frames(site.names(), readings))
    show("  empty Faust on the batches", peer(sys.executable, "faust", batches, scratch, count, len(readings)))
    show("one frame, binary", one_frame, **empty)
    for name, connection, form, some, messages in (
        ("one frame, JSON", as_frames, whole_frames, few, len(few)),
        ("one value, JSON", as_values, single_values, fewer, len(fewer) * sensors),
    ):
        ours, peers = catch_up(connection, scratch, paths, as_json(form, some), len(some)), {}
        for title, frames in {"Quix_by_the_frame": 1, "Quix_by_the_second": RATE}.items() if quix_python else ():
            detector = paths[0], frames, os.pathsep.join(sys.path)
            rate = peer(quix_python, "quix", connection, scratch, messages, len(some), *detector)
            peers[title] = show(f"  {title.replace('_', ' ')}", rate)
        show(name, ours, **peers)


def scale(connect, scratch, model, readings):
    for networks, workers in ((1, 1), (10, 1), (100, 1), (100, 2)):
        sites, paths = copies(model, networks, scratch)
        each = readings[: max(len(readings) // networks, 120 * RATE)]

        def fill(publisher, sites=sites, each=each):
            for part in each.batches(10 * RATE):
                for site in sites:
                    publisher.send(site, part)

        wall, cpu, memory = catch_up(connect(), scratch, paths, fill, networks * len(each), workers)
        rates = f"{wall:9,.0f} frames/s {cpu:9,.0f} frames/CPU s"
        print(f"{networks:3} networks, {workers} workers {rates} {memory:6.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quix-python", help="the interpreter of an environment that has quixstreams")
    parser.add_argument("--scaling", action="store_true", help="from 1 to 100 networks, and from 1 worker to 2")
    options = parser.parse_args()
    with workshop() as (connect, scratch, cache):
        model, readings = grid(cache), grid_readings(cache, SECONDS, TRIP_EVERY)
        if options.scaling:
            scale(connect, scratch, model, readings)
        else:
            compare(connect, scratch, model, readings, options.quix_python)


if __name__ == "__main__":
    main()
