"""The networks, readings and broker that the stream's benchmarks share."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandapower
import pandapower.networks

import monitor
from benchmarks.common import SHARED
from monitor.core.clock import SECOND, from_rfc3339
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import Simulation
from tests.kafka.server import Kafka, fresh_topics

RATE = 60
START = from_rfc3339("2025-03-01T00:00:00Z")
LTOWN = SHARED / "data" / "water" / "ltown-a"


@contextmanager
def workshop():
    """Give a way to get fresh topics on Apache Kafka, a scratch folder, and a folder for models and readings.

    MAINSIGHT_BENCHMARK_BROKER names a broker to use, and MAINSIGHT_BENCHMARK_CACHE a folder to keep.
    """
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        broker = (
            os.environ.get("MAINSIGHT_BENCHMARK_BROKER") or stack.enter_context(Kafka(Path(scratch, "kafka"))).broker
        )
        cache = Path(os.environ.get("MAINSIGHT_BENCHMARK_CACHE", scratch))
        cache.mkdir(exist_ok=True)
        yield partial(fresh_topics, broker), Path(scratch), cache


def grid(cache):
    """The IEEE 118-bus grid with a PMU on each bus, fitted on a minute of history."""
    if not (folder := cache / "grid").exists():
        pandapower.to_json(pandapower.networks.case118(), str(network := cache / "grid.json"))
        past = Scenario(START - 60 * SECOND, 60 * SECOND, SECOND / RATE)
        monitor.fit(network, history=Simulation(monitor.fit(network), past).to_frame()).save(folder)
    return monitor.load(folder)


def grid_readings(cache, seconds, trip_every):
    """A line trips every so many seconds, and recloses half-way to the next."""
    if not (path := cache / f"grid-{seconds}-{trip_every}.npz").exists():
        starts = [START + second * SECOND for second in range(trip_every, seconds - trip_every, trip_every)]
        trips = tuple(Fault(FaultKind.TRIP, start, end=start + trip_every * SECOND // 2) for start in starts)
        simulation = Simulation(grid(cache), Scenario(START, seconds * SECOND, SECOND / RATE, trips))
        readings = Readings.join(simulation.readings())
        np.savez(path, times=readings.times, values=readings.values)
    return Readings(**np.load(path))


def town(cache):
    """L-Town and a year of its readings."""
    if not LTOWN.is_dir():
        raise SystemExit(f"needs the measurement data in {SHARED}; set MAINSIGHT_SHARED to use another folder")
    if not (folder := cache / "town").exists():
        network = SHARED / "data" / "water" / "networks" / "L-TOWN.inp"
        monitor.fit(network, sensors=LTOWN / "sensors.csv", history=LTOWN / "history.csv").save(folder)
    model = monitor.load(folder)
    return model, Readings.join(read_readings(LTOWN / "live.parquet", model.site))


def copies(model, count, folder):
    """Save a model under many names, and return their sites and folders."""
    sites = [replace(model.site, name=f"grid{number}") for number in range(count)]
    for site in sites:
        if not (folder / site.name).exists():
            replace(model, site=site).save(folder / site.name)
    return sites, [folder / site.name for site in sites]


def cpu_seconds_of(worker):
    return sum(sum(process.cpu_times()[:2]) for process in (worker.process, *worker.process.children()))


def megabytes_of(worker):
    return sum(process.memory_info().rss for process in (worker.process, *worker.process.children())) / 1e6
