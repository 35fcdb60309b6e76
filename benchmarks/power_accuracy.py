"""How often the power detector is right, beyond the layouts and grids that come with the recordings.

python -m benchmarks.power_accuracy [layouts] [simulated] [quiet] [real]
"""

import json
import sys
from collections import Counter

import numpy as np
import pandas as pd

import monitor
from benchmarks.common import SHARED, cpu_seconds
from benchmarks.power_speed import CASES, random_buses, sensor_table
from monitor.core.clock import DAY, MINUTE, SECOND
from monitor.core.telemetry.readings import Readings
from monitor.model.fitting import survey
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import Simulation, readings_frame

RECORDINGS = SHARED / "data" / "power"
STEP = SECOND / 30


def corridor(branch):
    return frozenset(branch.split("#")[0].split("-"))


def grade(tally, kind, events, lines, recloses=False):
    """A run is right when the first candidates are its lines, and they clear only if they reclose."""
    raised = [corridor(e.finding.candidates[0].element) for e in events if e.label == "outage.raised"]
    cleared = sum(event.label == "outage.cleared" for event in events)
    tally[kind, "right"] += Counter(raised) == Counter(lines) and cleared == recloses
    tally[kind, "runs"] += 1


def show(title, tally):
    kinds = dict.fromkeys(kind for kind, _ in tally)
    print(f"{title}:", ", ".join(f"{kind} {tally[kind, 'right']}/{tally[kind, 'runs']}" for kind in kinds), flush=True)


def layouts():
    """The time-domain recordings, seen by fresh random layouts and by those that `place` chooses."""
    for folder in (RECORDINGS / "ieee39", RECORDINGS / "npcc140"):
        case, history = folder / "grid.m", pd.read_parquet(folder / "history.parquet")
        grid, runs = survey(case, None).network, json.loads((folder / "truth.json").read_text())
        tables = [pd.read_parquet(folder / run["file"]) for run in runs]
        choices = {f"{share:.0%} at random": [random_buses(grid, share, s) for s in range(4)] for share in (0.5, 0.25)}
        choices["25% placed"] = [[s.element for s in monitor.place(case, round(len(grid.buses) / 4)).added]]
        for name, each in choices.items():
            tally = Counter()
            for buses in each:
                model = monitor.fit(case, sensors=sensor_table(buses), history=history)
                for run, table in zip(runs, tables, strict=True):
                    lines, kind = [frozenset(map(str, line["buses"])) for line in run["lines"]], run["kind"]
                    grade(tally, kind if lines else "no outage", list(model.replay(table)), lines, "reclosed" in run)
                    if kind == "trip" or not lines:
                        grade(tally, "standing" if lines else "no outage", list(model.replay(table.tail(120))), lines)
            show(f"{folder.name}, {name}", tally)


def trained(case, buses):
    bare = survey(case, sensor_table(buses))
    history = Simulation(bare, Scenario(0, MINUTE, STEP)).to_frame()
    return monitor.fit(case, sensors=sensor_table(buses), history=history)


def simulated():
    """Other grids, with every branch and load up to 10 % off the file's and the whole load 30 % off, ramping."""
    kinds = [FaultKind.TRIP] * 20 + [FaultKind.LOAD_STEP, FaultKind.GENERATOR_TRIP, FaultKind.SHORT_CIRCUIT] * 4
    for name in ("case30", "case57", "case118", "case_illinois200", "case300"):
        case = CASES / f"{name}.json"
        for share in (0.5, 0.25):
            model, tally = trained(case, random_buses(survey(case, None).network, share, 0)), Counter()
            for run, kind in enumerate(kinds, start=2):
                faults = (Fault(kind, run * MINUTE + 5_010_000),)
                scenario = Scenario(run * MINUTE, 12 * SECOND, STEP, faults, load_scale=0.7, load_ramp=0.02)
                simulation = Simulation(model, scenario)
                lines = [corridor(simulation.faults[0].element)] if kind == FaultKind.TRIP else []
                events = model.detector().update(Readings.join(simulation.readings()))
                grade(tally, "trip" if lines else "no outage", events, lines)
            show(f"{name}, {share:.0%} at random", tally)


def quiet():
    case = CASES / "case39.json"
    for share in (1, 0.25):
        model = trained(case, random_buses(survey(case, None).network, share, 0))

        def day(model=model):
            detector, batches = model.detector(), Simulation(model, Scenario(DAY, DAY, STEP)).readings()
            return Counter(event.label for batch in batches for event in detector.update(batch))

        seconds, events = cpu_seconds(day)
        print(f"a quiet day at 30 frames/s, {share:.0%}: {dict(events)}; simulated and replayed in {seconds:.0f} s")


def real():
    """ISO New England's twelve substations, each laid over a random bus of the 39-bus case."""
    table, case = pd.read_csv(RECORDINGS / "isone/case3_angles_deg.csv", index_col="time"), RECORDINGS / "ieee39/grid.m"
    table, grid = table.loc[:, ~table.columns.str.split(":").str[1].duplicated()], survey(case, None).network
    times, tally = np.rint(table.index.to_numpy() * SECOND).astype(np.int64), Counter()
    for seed in range(40):
        buses = np.random.default_rng(seed).choice(39, 12, replace=False)
        angles = (table - table.iloc[0]).to_numpy() + np.degrees(np.angle(grid.voltage[buses]))
        readings, sensors = Readings(times, (angles + 180) % 360 - 180), sensor_table([grid.buses[b] for b in buses])
        frames = 1800 * (seed % 2)
        history = readings_frame(readings[:frames], survey(case, sensors).site) if frames else None
        events = monitor.fit(case, sensors=sensors, history=history).detector().update(readings[frames:])
        grade(tally, "no outage", events, [])
        jumped = {e.finding.candidates[0].element for e in events if e.finding.evidence.get("fault") == "clock_jump"}
        tally["substation 12 alone blamed", "right"] += jumped == {sensors.sensor.iloc[11]}
        tally["substation 12 alone blamed", "runs"] += 1
    show("ISO New England", tally)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (layouts, simulated, quiet, real)}
    for part in sys.argv[1:] or parts:
        if part in ("layouts", "real") and not RECORDINGS.is_dir():
            print(f"{part}: skipped, because there are no recordings in {RECORDINGS}")
        else:
            parts[part]()
