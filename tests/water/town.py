"""A small town for tests: a grid of streets below a reservoir, a pumped tank with a hill, and a reduced zone."""

from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import monitor
from monitor.core.clock import DAY, HOUR, from_rfc3339
from monitor.water.hydraulics.network import read_network
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.twin.instruments import Instruments
from simulators.scenario import Scenario
from simulators.simulation import Simulation

SIDE = 6
START = from_rfc3339("2025-03-03T00:00:00Z")
LIVE = START + 10 * DAY
ROUGHNESS = {"H-W": 110, "D-W": 0.3, "C-M": 0.012}
DAILY = "0.4 0.35 0.35 0.4 0.5 0.8 1.3 1.6 1.5 1.2 1.1 1.1 1.2 1.1 1 1 1.1 1.3 1.5 1.4 1.2 0.9 0.7 0.5"
SENSORS = pd.DataFrame(
    [
        *((f"P{n}", "pressure", f"n{n}", "m") for n in ("02", "05", "11", "14", "23", "30", "35", "42", "50", "54")),
        ("Phill", "pressure", "hill", "m"),
        ("Plow", "pressure", "low", "m"),
        ("Qin", "flow", "main", "m3/h"),
        ("Qpump", "flow", "pump", "m3/h"),
        ("Ltank", "level", "tank", "m"),
    ],
    columns=["sensor", "kind", "element", "unit"],
)


def text(formula="H-W"):
    """Pipe e23 runs east from junction n23, and s23 south."""
    c, crossings = ROUGHNESS[formula], list(product(range(SIDE), repeat=2))
    streets = [f"e{r}{k} n{r}{k} n{r}{k + 1} 220 {150 if r == 0 else 100} {c}" for r, k in crossings if k + 1 < SIDE]
    streets += [f"s{r}{k} n{r}{k} n{r + 1}{k} 220 {150 if k == 0 else 100} {c}" for r, k in crossings if r + 1 < SIDE]
    sections = {
        "JUNCTIONS": [*(f"n{r}{k} {10 + r} 1.5 day" for r, k in crossings), "hill 50 8 day", "gate 5", "low 0 4 day"],
        "RESERVOIRS": ["lake 60"],
        "TANKS": ["tank 75 2 0 4 8 0"],
        "PIPES": [
            *streets,
            f"main lake n00 400 200 {c}",
            f"up tank hill 300 100 {c}",
            f"down gate low 300 80 {c}",
        ],
        "PUMPS": ["pump n05 tank HEAD lift"],
        "VALVES": ["valve n55 gate 100 PRV 25"],
        "CURVES": ["lift 18 22"],
        "PATTERNS": [f"day {DAILY}"],
        "CONTROLS": ["LINK pump CLOSED IF NODE tank ABOVE 3.5", "LINK pump OPEN IF NODE tank BELOW 1.5"],
        "OPTIONS": ["UNITS CMH", f"HEADLOSS {formula}"],
    }
    return "".join(f"[{name}]\n" + "".join(f"{line}\n" for line in lines) for name, lines in sections.items())


_FOLDER = TemporaryDirectory()


@cache
def path(formula="H-W"):
    file = Path(_FOLDER.name) / f"{formula}.inp"
    file.write_text(text(formula))
    return file


@cache
def blank(formula="H-W"):
    return monitor.fit(path(formula), sensors=SENSORS, method="likelihood")


def instruments(formula="H-W"):
    return Instruments(Hydraulics(read_network(path(formula))), blank(formula).site)


def variant(folder, text, sensors=SENSORS):
    (folder / "town.inp").write_text(text)
    model = monitor.fit(folder / "town.inp", sensors=sensors)
    return Instruments(Hydraulics(model.network), model.site)


def readings(*faults, days=10, formula="H-W", model=None, **options):
    """Return ten days of history, and the days that follow."""
    scenario = replace(Scenario(START, LIVE - START + days * DAY, HOUR, faults, seed=1, roughness=0), **options)
    frame = Simulation(model or blank(formula), scenario).to_frame()
    frame = frame if "time" in frame else frame.reset_index()
    past = frame.time < pd.Timestamp(LIVE, unit="us", tz="UTC")
    return frame[past], frame[~past]


def fit(history, formula="H-W", sensors=SENSORS, **options):
    return monitor.fit(path(formula), sensors=sensors, history=history, method="likelihood", **options)


def lives(events):
    """List each anomaly's events."""
    by_subject = {}
    for event in events:
        by_subject.setdefault(event.subject, []).append(event)
    return list(by_subject.values())
