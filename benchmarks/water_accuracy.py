"""Leaks found, call-outs and sensors named, by the shared scorer.

python -m benchmarks.water_accuracy [ltown] [faults] [ky4] [days] [fresh]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import monitor
from benchmarks.common import SHARED
from monitor.water.hydraulics.paths import Paths

WATER = SHARED / "data" / "water"
NETWORKS = WATER / "networks"
L_TOWN = NETWORKS / "L-TOWN.inp"
SCORED = {
    "ltown": [(L_TOWN, year, *hourly) for year in ("ltown-a", "ltown-b") for hourly in ((), ("--hourly",))],
    "faults": [
        (L_TOWN, "ltown-quiet"),
        *((L_TOWN, "ltown-quiet", "--faults", str(seed)) for seed in (1, 2, 3)),
        (L_TOWN, "ltown-a", "--faults", "1"),
    ],
    "ky4": [(NETWORKS / "ky4.inp", "ky4")],
}
SEASON = "--minutes=60", "--days=150", "--leaks=6"
# Held out, but for Richmond's first, which led to the guard against leaks that run away.
FRESH = [
    *(("L-TOWN", seed, f"--sensors={WATER / 'ltown-a' / 'sensors.csv'}") for seed in (41, 42, 43, 44)),
    *(("ky4", seed, f"--sensors={WATER / 'ky4' / 'sensors.csv'}", *SEASON) for seed in (41, 42, 43, 44)),
    *(("Balerma", seed, "--pressures=20", *SEASON) for seed in (41, 42, 43, 44)),
    *(("Net3", seed, "--pressures=10", *SEASON) for seed in (41, 42, 43, 44)),
    *(("richmond", seed, "--pressures=30", *SEASON) for seed in (41, 42)),
]


def in_working_order(name, folder):
    """Richmond's file has two pumps and all controls commented out, so that its tanks run dry. Put them back."""
    if name != "richmond":
        return NETWORKS / f"{name}.inp"
    text = (NETWORKS / "richmond.inp").read_text()
    (folder / "richmond.inp").write_text(re.sub(r"(?m)^ ?;(?=LINK |.*\sHEAD H)", "", text))
    return folder / "richmond.inp"


def fresh_scenarios():
    """Yield the network file and the folder of each, which last until the next."""
    for name, seed, *options in FRESH:
        with tempfile.TemporaryDirectory() as folder:
            network, scenario = in_working_order(name, Path(folder)), Path(folder) / f"{name}-{seed}"
            command = [sys.executable, "-m", "benchmarks.learning_scenario", network, scenario, f"--seed={seed}"]
            subprocess.run([*command, *options], check=True)
            yield network, scenario


def score(network, scenario, *options):
    command = [sys.executable, SHARED / "tools" / "score_water.py", network, scenario, *options]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    print(scenario.name, *options, json.loads(lines[-1]), flush=True)


def competition_days():
    """Give the metres from each leak to the likeliest pipe of the largest leak that is open at the end of its day."""
    folder = WATER / "battledim-days"
    for day in sorted(folder.glob("p*")):
        model = monitor.fit(L_TOWN, sensors=folder / "sensors.csv", history=day / "history.csv")
        latest = {event.subject: event for event in model.replay(day / "live.csv")}
        leaks = [e.finding for e in latest.values() if e.finding.kind == "leak" and e.stage != "cleared"]
        if not leaks:
            print(day.name, "no leak raised", flush=True)
            continue
        leak = max(leaks, key=lambda finding: finding.measures["flow_m3h"])
        pipes = [model.network.link_ids[pipe] for pipe in model.network.pipes]
        metres = Paths(model.network).from_pipe(pipes.index(day.name))[pipes.index(leak.candidates[0].element)]
        print(day.name, f"{metres:.0f} m, located {leak.located}, {len(latest)} anomalies", leak.measures, flush=True)


def main(chosen):
    if not WATER.is_dir():
        sys.exit(f"needs the measurement data in {SHARED}")
    for group in chosen:
        for network, scenario, *options in SCORED.get(group, []):
            score(network, WATER / scenario, *options)
    if "days" in chosen:
        competition_days()
    if "fresh" in chosen:
        for network, scenario in fresh_scenarios():
            score(network, scenario)


if __name__ == "__main__":
    main(sys.argv[1:] or [*SCORED, "days", "fresh"])
