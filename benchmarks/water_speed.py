"""CPU time and memory of `fit` and `replay`, against one plain EPANET run of the same year.

python -m benchmarks.water_speed [ltown] [bwsn]

Each step runs in a process of its own, whose peak memory includes the libraries that it loads. L-Town's plain run and
replays take turns, and the quickest of each counts, because a shared machine only ever adds time.
"""

import importlib
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import monitor
from benchmarks.common import SHARED, cpu_seconds
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.engine import Engine
from monitor.water.hydraulics.network import read_network

WATER = SHARED / "data" / "water"
STEP_S = 900
YEAR_S = 365 * 24 * 3600
TURNS = 2


def plain_year(path):
    """Bare toolkit calls, with 15-minute hydraulic and pattern steps and no output."""
    with Engine(read_network(path).source) as engine:
        project = engine.project
        toolkit.settimeparam(project, toolkit.DURATION, YEAR_S)
        for step in toolkit.PATTERNSTEP, toolkit.REPORTSTEP, toolkit.HYDSTEP:
            toolkit.settimeparam(project, step, STEP_S)
        toolkit.openH(project)
        toolkit.initH(project, toolkit.NOSAVE)
        toolkit.runH(project)
        while toolkit.nextH(project):
            toolkit.runH(project)


def fit(path, scenario, model):
    monitor.fit(path, sensors=scenario / "sensors.csv", history=scenario / "history.csv", out=model)


def replay(scenario, model):
    return sum(event.label == "leak.raised" for event in monitor.load(model).replay(scenario / "live.parquet"))


def simulate(path, scenario):
    from benchmarks.learning_scenario import boundary_sensors, pressure_sensors, spread_evenly, write_scenario

    network = read_network(path)
    sensors = [*pressure_sensors(network, spread_evenly(network, 100, 0)), *boundary_sensors(network)]
    write_scenario(network, sensors, scenario, seed=1, days=14, history_days=7, minutes=60, leaks=2, shut=0)


def load_libraries():
    for name in "monitor.model.replaying", "monitor.water.domain", "pyarrow.parquet":
        importlib.import_module(name)


def measure(work, *arguments):
    """Return the CPU seconds of the work and of loading the libraries before it, the peak MB, and the result."""
    loading = 0 if work is plain_year else cpu_seconds(load_libraries)[0]
    seconds, result = cpu_seconds(lambda: work(*arguments))
    return seconds, loading, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, result


def apart(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, work, *arguments).result()


def show(label, seconds, loading, megabytes, result, plain=None):
    ratio = f"{seconds / plain:5.2f} plain runs, {(seconds + loading) / plain:5.2f} with loading" if plain else ""
    leaks = "" if result is None else f"{result} leaks"
    print(f"{label:24}{seconds:6.1f} + {loading:.1f} CPU s {megabytes:6.0f} MB ", ratio, leaks, flush=True)


def main(chosen):
    if not WATER.is_dir():
        sys.exit(f"needs the measurement data in {SHARED}")
    with tempfile.TemporaryDirectory() as name:
        model, scenario = Path(name) / "model", Path(name) / "scenario"
        if "ltown" in chosen:
            path = WATER / "networks" / "L-TOWN.inp"
            for year in "ltown-a", "ltown-b":
                fitted = apart(fit, path, WATER / year, model)
                turns = [(apart(plain_year, path), apart(replay, WATER / year, model)) for _ in range(TURNS)]
                plain, replayed = map(min, zip(*turns, strict=True))
                show("L-Town, plain year", *plain)
                show(f"{year}, fit", *fitted, plain[0])
                show(f"{year}, replay", *replayed, plain[0])
                print("  turn by turn:", *(f"{ours[0] / theirs[0]:.2f}" for theirs, ours in turns))
        if "bwsn" in chosen:
            path = WATER / "networks" / "BWSN_Network_2.inp"
            show("BWSN, simulate 21 days", *apart(simulate, path, scenario))
            show("BWSN, fit 7 days", *apart(fit, path, scenario, model))
            show("BWSN, replay 14 days", *apart(replay, scenario, model))


if __name__ == "__main__":
    main(sys.argv[1:] or ["ltown", "bwsn"])
