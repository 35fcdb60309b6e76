"""A worker under live load: python -m benchmarks.stream_live (latency | memory) [--seconds N] [--grids N]

Each grid has 118 PMUs and sends one frame a message, 60 a second. L-Town sends a 15-minute frame every second.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np

from benchmarks.stream_cases import RATE, copies, cpu_seconds_of, grid, grid_readings, megabytes_of, town, workshop
from monitor.stream.kafka.reader import read_events
from monitor.stream.publisher import Publisher
from tests.stream.rig import REAL, Worker
from tests.stream.traffic import malformed

# Each grid's readings begin this many frames after the previous one's, so that their trips don't coincide.
STAGGER = 90
# A line trips in each grid this often, in seconds, and recloses half-way to the next.
TRIP_EVERY = 60


def play(publisher, feeds, seconds, sent, each_second):
    """Send each feed's frames at its rate, and note in `sent` when each left."""
    names, began = {site.source: site.names() for site, _, _ in feeds}, time.perf_counter()
    for tick in range(seconds * RATE):
        time.sleep(max(0, began + tick / RATE - time.perf_counter()))
        for site, readings, ticks_per_frame in feeds:
            if tick % ticks_per_frame == 0:
                frame = readings[tick // ticks_per_frame : tick // ticks_per_frame + 1]
                if sent is not None:
                    sent[site.source, int(frame.times[0])] = time.perf_counter()
                publisher.send(site, frame, names[site.source])
        if tick % RATE == 0:
            each_second(tick // RATE)


def latency(connection, worker, publisher, feeds, seconds):
    sent, stop = {}, Event()

    def listen():
        return [(event, time.perf_counter()) for event in read_events(connection, follow=True, stop=stop)]

    with ThreadPoolExecutor(1) as background:
        heard, cpu = background.submit(listen), cpu_seconds_of(worker)
        try:
            play(publisher, feeds, seconds, sent, lambda _: None)
            worker.reaches("frames_total", len(sent))
            time.sleep(1)
        finally:
            stop.set()
    print(f"the worker used {(cpu_seconds_of(worker) - cpu) / seconds:.0%} of a core and {megabytes_of(worker):.0f} MB")
    for domain in ("power", "water"):
        delays = [1000 * (at - sent[e.source, e.time]) for e, at in heard.result() if e.source.startswith(f"/{domain}")]
        if delays:
            p50, p90, p99 = np.percentile(delays, [50, 90, 99])
            print(f"{domain}: {len(delays)} events, ms p50 {p50:.0f} p90 {p90:.0f} p99 {p99:.0f} max {max(delays):.0f}")


def memory(_connection, worker, publisher, feeds, seconds):
    site, readings, _ = feeds[0]
    garbage, samples = malformed(site, readings, 1000), []

    def each_second(second):
        for value in garbage[second * 10 % 1000 :][:10]:
            publisher.send_raw(site, value)
        if second % 15 == 0:
            samples.append((second / 60, megabytes_of(worker), worker.metric("frames_total")))

    play(publisher, feeds, seconds, None, each_second)
    for minutes, megabytes, frames in [*samples[:: len(samples) // 10], samples[-1]]:
        print(f"{minutes:5.1f} min {megabytes:7.1f} MB {frames:11,.0f} frames")
    minutes, megabytes, _ = np.array(samples[len(samples) // 3 :]).T
    print(f"over the last two thirds: {np.polyfit(minutes, megabytes, 1)[0]:+.3f} MB/min")
    print(f"{worker.metric('events_total'):.0f} events, {worker.metric('rejected_messages_total'):.0f} rejections")
    assert not worker.metric("network_failures_total")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["latency", "memory"])
    parser.add_argument("--seconds", type=int, help="default: 180 for latency, 1800 for memory")
    parser.add_argument("--grids", type=int, default=20)
    parser.add_argument("--no-water", action="store_true", help="leave L-Town out")
    options = parser.parse_args()
    measure, seconds = (latency, 180) if options.measure == "latency" else (memory, 1800)
    seconds = options.seconds or seconds
    with workshop() as (connect, scratch, cache):
        connection, (sites, paths) = connect(), copies(grid(cache), options.grids, scratch)
        readings = grid_readings(cache, seconds + options.grids * STAGGER // RATE + TRIP_EVERY, TRIP_EVERY)
        feeds = [(site, readings[STAGGER * number :], 1) for number, site in enumerate(sites)]
        if not options.no_water:
            model, year = town(cache)
            feeds.append((model.site, year, RATE))
            paths.append(cache / "town")
        defaults = {"program": REAL, "MAINSIGHT_SESSION_TIMEOUT": "10s"}
        with Worker(connection, scratch, paths, **defaults) as worker, Publisher(connection) as publisher:
            measure(connection, worker.ready(), publisher, feeds, seconds)


if __name__ == "__main__":
    main()
