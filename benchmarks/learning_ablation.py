"""The published recipe, the likelihood alone and the full pipeline, on leaks that none of them was trained on.

python -m benchmarks.learning_ablation leaks [NETWORK:SEED ...]    single leaks from the simulator
python -m benchmarks.learning_ablation years [NETWORK.inp:FOLDER ...]    whole scenarios, by BattLeDIM's rule
python -m benchmarks.learning_ablation fresh    the same on the fresh scenarios of `water_accuracy`
"""

import contextlib
import io
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import monitor
from benchmarks.common import SHARED
from benchmarks.learning_scenario import START, boundary_sensors, pressure_sensors, read_sensors, spread_evenly
from benchmarks.water_accuracy import fresh_scenarios
from monitor.core.clock import DAY, HOUR
from monitor.core.events import Kind
from monitor.core.readings import Readings
from monitor.core.sensors import Site
from monitor.model import Model
from monitor.water.domain import DOMAIN
from monitor.water.hydraulics.paths import CREW_RADIUS_M, Paths
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import Simulation

WATER = SHARED / "data/water"
METHODS = ("paper", "likelihood", "full")
SINGLE_LEAKS = ("L-TOWN:21", "Net3:21", "Balerma:21", "ky4:21")
YEARS = tuple(
    f"{WATER}/networks/{network}.inp:{WATER}/{folder}"
    for network, folder in (("L-TOWN", "ltown-a"), ("L-TOWN", "ltown-b"), ("L-TOWN", "ltown-quiet"), ("ky4", "ky4"))
)
TRIALS, HISTORY_DAYS, LEAK_DAYS = 60, 28, 3
# An event lists ten pipes at most. This is the least that a true pipe is taken to have been given.
LEAST_PROBABILITY = 1e-3


def sensors_for(name, network):
    if (table := WATER / {"L-TOWN": "ltown-a"}.get(name, name) / "sensors.csv").exists():
        return read_sensors(table)
    nodes = spread_evenly(network, int(np.sqrt(network.junctions)), 0)
    return pressure_sensors(network, nodes) + boundary_sensors(network)


def leak_trials(network, sensors, seed, trials):
    """Return an hourly history, and trials (pipe, readings) that each follow it with one burst on their second day."""
    site = Site("water", "trial", "UTC", "full", tuple(sensors))
    # The simulator needs the site and the network alone.
    unfitted = Model(site, network, None)
    history = Simulation(unfitted, Scenario(START, HISTORY_DAYS * DAY, HOUR, seed=seed))
    runs = []
    for trial in range(trials):
        start = START + HISTORY_DAYS * DAY + (1 + trial) * HOUR
        leak = Fault(FaultKind.LEAK, start + DAY)
        simulation = Simulation(unfitted, Scenario(start, (1 + LEAK_DAYS) * DAY, HOUR, (leak,), seed))
        runs.append((simulation.faults[0].element, Readings.join(simulation.readings())))
    return site, Readings.join(history.readings()).scaled(site.scales()), runs


def judge(network, site, parameters, runs):
    """Return for each trial the columns that `show` names."""
    paths, places = Paths(network), {network.link_ids[pipe]: place for place, pipe in enumerate(network.pipes)}
    rows = []
    for pipe, readings in runs:
        detector = DOMAIN.detector(network, site, parameters)
        detector.update(readings)
        leaks = [anomaly.finding for anomaly in detector.status().anomalies if anomaly.finding.kind == Kind.LEAK]
        leak = max(leaks, key=lambda leak: leak.measures["flow_m3h"], default=None)
        candidates, located = (leak.candidates, leak.located) if leak else ((), False)
        metres = paths.from_pipe(places[pipe])[places[candidates[0].element]] if leaks else np.inf
        given = sum(candidate.probability for candidate in candidates if candidate.element == pipe)
        near, loss = metres <= CREW_RADIUS_M, -np.log(max(given, LEAST_PROBABILITY))
        rows.append((bool(leaks), metres == 0, near, located and near, located and not near, loss))
    return np.array(rows, float)


def single_leaks(cases):
    results = {method: [] for method in METHODS}
    for case in cases:
        name, seed = case.split(":")
        network = DOMAIN.read_network(WATER / f"networks/{name}.inp")
        site, history, runs = leak_trials(network, sensors_for(name, network), int(seed), TRIALS)
        for method in METHODS:
            site = replace(site, method=method)
            results[method].append(judge(network, site, DOMAIN.fit(network, site, history), runs))
            show(f"{case} {method}", results[method][-1])
    for method in METHODS:
        show(f"all {method}", np.vstack(results[method]))
    gains = np.vstack(results["full"]) - np.vstack(results["likelihood"])
    errors = gains.std(axis=0) / np.sqrt(len(gains))
    print("full less likelihood:", *(f"{g:+.3f} ± {e:.3f}" for g, e in zip(gains.mean(axis=0), errors, strict=True)))


def show(label, rows):
    *shares, loss = rows.mean(axis=0)
    names = "raised", "right pipe", "within 300 m", "crew sent rightly", "wrongly"
    cells = (f"{name} {share:.1%}" for name, share in zip(names, shares, strict=True))
    print(f"{label:24}", *cells, f"log loss {loss:.3f}", sep="  ", flush=True)


def years(cases):
    scorer, rows = runpy.run_path(str(SHARED / "tools/score_water.py")), []
    for network, folder in cases:
        distance, live = scorer["pipe_distance"](network), pd.read_parquet(folder / "live.parquet")
        for method in METHODS:
            model = monitor.fit(network, sensors=folder / "sensors.csv", history=folder / "history.csv", method=method)
            with contextlib.redirect_stdout(io.StringIO()):
                score = scorer["score"]([event.to_dict() for event in model.replay(live)], folder, distance)
            shown = ("share_of_perfect", "found", "leaks", "false_callouts", "repeat_callouts", "median_metres")
            print(f"{folder.name:12} {method:10}", *(f"{name} {score[name]}" for name in shown), sep="  ", flush=True)
            rows.append({"network": network.stem, "method": method} | score)
    sums = {"share_of_perfect": "mean"} | dict.fromkeys(("found", "leaks", "false_callouts", "repeat_callouts"), "sum")
    for keys in ["network", "method"], ["method"]:
        print(pd.DataFrame(rows).groupby(keys, sort=False).agg(sums).round(3).to_string())


def main():
    if not WATER.is_dir():
        sys.exit(f"needs the measurement data in {SHARED}")
    match sys.argv[1:]:
        case ["leaks", *cases]:
            single_leaks(cases or SINGLE_LEAKS)
        case ["years", *cases]:
            years(map(Path, case.split(":")) for case in cases or YEARS)
        case ["fresh"]:
            years(fresh_scenarios())
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
