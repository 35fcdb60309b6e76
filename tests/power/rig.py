"""Small grids, fitted models and simulated readings for the power tests."""

import importlib.util
import tracemalloc
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from monitor import Model
from monitor.core.clock import SECOND
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import make_sensor
from monitor.power.detection.watch import Watch
from monitor.power.domain import DOMAIN
from monitor.power.physics import flow
from monitor.power.physics.channels import UNITS, terminal_names
from simulators.scenario import Fault, Scenario
from simulators.simulation import Simulation

CASES = Path(importlib.util.find_spec("pandapower").origin).parent / "networks" / "power_system_test_case_jsons"
START = 1000 * SECOND
QUARTER = ("2", "7", "12", "21", "32", "33", "34", "36", "37", "38")

# Bus numbers with gaps, two circuits, a tap, a phase shifter, a series capacitor, a spare line, a radial load,
# a second island and a bus that nothing feeds.
ODD_CASE = """function mpc = odd
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
  10 3   0  0 0  0 1 1 0 0 1 1.1 0.9;
  20 2  50 10 0  0 1 1 0 0 1 1.1 0.9;
  30 1 180 40 0 20 1 1 0 0 1 1.1 0.9;
  45 1 120 30 0  0 1 1 0 0 1 1.1 0.9;
  50 1   0  0 0  0 1 1 0 0 1 1.1 0.9;
  60 1  40 10 0  0 1 1 0 0 1 1.1 0.9;
  70 3   0  0 0  0 1 1 0 0 1 1.1 0.9;
  80 1  60 10 0  0 1 1 0 0 1 1.1 0.9;
  81 1  30  5 0  0 1 1 0 0 1 1.1 0.9;
  99 4   5  0 0  0 1 1 0 0 1 1.1 0.9;
];
mpc.gen = [
  10   0 0 300 -300 1.03 100 1 400 0;
  20 150 0 300 -300 1.02 100 1 300 0;
  45  90 0 300 -300 1.00 100 0 100 0;
  70   0 0 300 -300 1.01 100 1 200 0;
];
mpc.branch = [
  10 30 0.005  0.06 0.02 0 0 0 0    0 1;
  30 10 0.005  0.06 0.02 0 0 0 0    0 1;
  10 20 0.004  0.05 0.02 0 0 0 0    0 1;
  20 45 0      0.05 0    0 0 0 0.98 2 1;
  30 50 0.006  0.09 0.02 0 0 0 0    0 1;
  50 45 0     -0.02 0    0 0 0 0    0 1;
  20 30 0.005  0.07 0.02 0 0 0 0    0 0;
  45 60 0.01   0.08 0    0 0 0 0    0 1;
  70 80 0.01   0.08 0    0 0 0 0    0 1;
  70 81 0.01   0.10 0    0 0 0 0    0 1;
  80 81 0.01   0.10 0    0 0 0 0    0 1;
];
"""


@cache
def grid(case="case39"):
    return DOMAIN.read_network(CASES / f"{case}.json")


def site_on(buses):
    names = (f"{bus}{chr(39) * buses[:place].count(bus)}" for place, bus in enumerate(buses))
    sensors = (make_sensor(name, SensorKind.ANGLE, bus, "deg") for name, bus in zip(names, buses, strict=True))
    return Site("power", "grid", "UTC", "default", tuple(sensors))


def with_all_signals(network, site):
    buses = dict.fromkeys(sensor.element for sensor in site.sensors)
    ends = [name for name in terminal_names(network) if name.split("-")[0] in buses]
    places = {kind: ends if "current" in kind else buses for kind in UNITS if kind != SensorKind.ANGLE}
    more = (make_sensor(f"{kind}_{at}", kind, at, UNITS[kind]) for kind, own in places.items() for at in own)
    return replace(site, sensors=(*site.sensors, *more))


def fitted(network, buses=None, history=None, everything=False):
    """`history` is in the sensors' units. With `everything`, the PMUs send more than their angles."""
    site = site_on(buses or network.buses)
    site = with_all_signals(network, site) if everything else site
    past = Readings.empty(len(site.sensors)) if history is None else history.scaled(site.scales())
    return Model.of(site, network, DOMAIN.fit(network, site, past))


@cache
def trained(network, buses=None, rate=30.0, frames=900, everything=False):
    history = simulate(fitted(network, buses, None, everything), frames / rate, rate=rate, start=0)
    return fitted(network, buses, history, everything)


def simulate(model, seconds, *faults, rate=30.0, start=START, **options):
    scenario = Scenario(start, round(seconds * SECOND), SECOND / rate, faults, **options)
    return Readings.join(Simulation(model, scenario).readings())


def fault(kind, element, start, end=None, size=None, growth=0):
    """Times are in seconds of the run."""
    return Fault(kind, at(start), element, end and at(end), size, round(growth * SECOND))


def at(seconds):
    return START + round(seconds * SECOND)


def power_flows(model, spells, rate=30.0):
    """Readings that jump from one steady power flow to the next. A spell is (seconds, open branches)."""
    network = model.network
    grids = ((seconds, network.closed & ~np.isin(network.branches, opened)) for seconds, opened in spells)
    return steady_states(model, [(seconds, replace(network, closed=closed)) for seconds, closed in grids], rate)


def steady_states(model, spells, rate=30.0):
    """The same, where a spell is (seconds, a grid)."""
    buses, rows = model.network.bus_indices([sensor.element for sensor in model.site.sensors]), []
    for seconds, unsolved in spells:
        state = flow.solve(unsolved)
        rows += [np.degrees(np.angle(state.voltage[buses]))] * round(seconds * rate)
    noise = np.random.default_rng(len(rows)).normal(0, 0.005, (len(rows), len(buses)))
    return Readings(START + np.rint(np.arange(len(rows)) * SECOND / rate).astype(np.int64), rows + noise)


def story(events, *kinds):
    """The raisings and clearings, each as its label and its first candidate."""
    return [
        (event.label, event.finding.candidates[0].element if event.finding.candidates else None)
        for event in events
        if event.stage != "updated" and (not kinds or event.finding.kind in kinds)
    ]


def run(model, readings):
    return model.detector().update(readings)


def watch_of(model, detector):
    """What a detector's tests work on, for calling them one at a time."""
    return Watch(model.network, model.site, model.parameters.shape, detector.memory, detector.book)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
