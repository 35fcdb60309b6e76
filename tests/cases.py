"""Fitted models of the demo's networks, each with readings in which several things go wrong."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

import monitor
from monitor.core.clock import from_rfc3339
from monitor.core.telemetry.readings import Readings
from monitor.model.fitting import survey
from simulators.demo_city import GRID, TOWN, Act
from simulators.districts import town
from simulators.scenario import FaultKind
from simulators.simulation import Simulation

NOW = from_rfc3339("2025-03-03T00:00:00Z")
SECONDS = 60
STAGES = {
    "water": replace(
        TOWN, rounds=[[Act(FaultKind.LEAK, "243", 8, 40, size=150), Act(FaultKind.STUCK, "pressure_187", 20, 30)]]
    ),
    "power": replace(
        GRID,
        rounds=[
            [
                Act(FaultKind.TRIP, "16-21", 8, 40),
                Act(FaultKind.SILENT, "angle_25", 20, 30),
                Act(FaultKind.LOAD_STEP, "4", 50, 70, size=100),
            ]
        ],
    ),
}


@dataclass(frozen=True)
class Case:
    model: monitor.Model
    readings: Readings
    events: list


@cache
def history(domain):
    stage = STAGES[domain]
    return Simulation(survey(stage.network_file(), stage.sensor_table()), stage.past(NOW)).to_frame()


@cache
def case(domain, method=None, with_history=True):
    if domain == "districts":
        return districts_case()
    stage = STAGES[domain]
    past = history(domain) if with_history else None
    model = monitor.fit(
        stage.network_file(), sensors=stage.sensor_table(), history=past, name=stage.name, method=method
    )
    readings = Readings.join(Simulation(model, replace(stage.future(NOW, SECONDS), missing=0.005)).readings())
    share = np.arange(len(readings)) / len(readings)
    readings = readings[(share < 0.56) | (share > 0.58)]
    return Case(model, readings, model.detector().update(readings))


def districts_case():
    made = town(6, 40, seed=3, minutes=30)
    past, live = made.inflows[: 28 * 48], made.inflows[28 * 48 :].copy()
    model = monitor.fit(sensors=made.sensor_table(), history=past, name="districts")
    live.iloc[3 * 48 : 8 * 48, 1] += 0.3 * past["D2"].mean()
    live = live.mask(np.random.default_rng(0).random(live.shape) < 0.02).drop(live.index[200:211])
    readings = Readings(live.index.as_unit("us").asi8, live.to_numpy())
    return Case(model, readings, model.detector().update(readings))
