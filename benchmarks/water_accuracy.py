"""Leaks found, call-outs and sensors named, by the shared scorers.

python -m benchmarks.water_accuracy [field] [week] [days] [batadal] [demo] [ltown] [faults] [ky4]
"""

import json
import subprocess
import sys

import pandas as pd

import monitor
from benchmarks.common import SHARED
from monitor.core.clock import HOUR, from_rfc3339, to_rfc3339
from monitor.water.hydraulics.paths import Paths
from simulators.demo_city import TOWN
from simulators.simulation import Simulation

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


def shared_scorer(name, *arguments):
    subprocess.run([sys.executable, SHARED / "tools" / f"{name}.py", *arguments], check=True)


def falsified_readings():
    """BATADAL's C-Town has no leak, and spells of falsified readings."""
    folder = WATER / "batadal"
    history, live = (pd.read_csv(folder / f"{name}.csv.gz") for name in ("normal-2014", "falsified-2016"))
    sensors = pd.read_csv(folder / "sensors.csv")
    for table in history, live:
        table["time"] = pd.to_datetime(table.DATETIME, format="%d/%m/%y %H", utc=True)
    columns = ["time", *sensors.sensor]
    model = monitor.fit(NETWORKS / "CTOWN.inp", sensors=sensors, history=history[columns][: 28 * 24])
    events = list(model.replay(live[columns]))
    for event in (event for event in events if event.stage != "updated"):
        finding = event.finding
        cause = finding.evidence.get("cause", finding.evidence.get("fault", ""))
        print(to_rfc3339(event.time), event.label, cause, [c.element for c in finding.candidates[:1]], finding.measures)


def demo_starts(hours=range(168)):
    """Play the demo's first round from each starting hour of a week, and count the leaks that it didn't inject."""
    blank, false, missed = monitor.fit(TOWN.network_file(), sensors=TOWN.sensor_table()), [], []
    for hour in hours:
        now = from_rfc3339("2025-03-03T00:00:00Z") + hour * HOUR
        history = Simulation(blank, TOWN.past(now)).to_frame()
        model = monitor.fit(TOWN.network_file(), sensors=TOWN.sensor_table(), history=history)
        simulation = Simulation(model, TOWN.future(now, TOWN.round_seconds))
        raised = [event for event in model.replay(simulation.to_frame()) if event.label == "leak.raised"]
        true = [event for event in raised if simulation.faults[0].start <= event.time <= simulation.faults[0].end][:1]
        false, missed = false + [hour] * (len(raised) - len(true)), missed + [hour] * (not true)
    print(f"demo: false leaks from the hours {false}, and missed leaks from {missed}")


GROUPS = {
    "field": lambda: shared_scorer("score_field", NETWORKS, *sorted(WATER.glob("field/*"))),
    "week": lambda: shared_scorer("score_week"),
    "days": competition_days,
    "batadal": falsified_readings,
    "demo": demo_starts,
}


def main(chosen):
    if not WATER.is_dir():
        sys.exit(f"needs the measurement data in {SHARED}")
    for group in chosen:
        for network, scenario, *options in SCORED.get(group, []):
            score(network, WATER / scenario, *options)
        if group not in SCORED:
            GROUPS[group]()


if __name__ == "__main__":
    main(sys.argv[1:] or [*GROUPS, *SCORED])
