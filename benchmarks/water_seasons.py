"""Rough seasons from our own simulator, with each method scored on the same leaks.

python -m benchmarks.water_seasons [NETWORK.inp:SEED ...]
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import monitor
from benchmarks.common import SHARED
from benchmarks.learning_scenario import START, boundary_sensors, pressure_sensors, spread_evenly
from monitor.core.clock import DAY, HOUR
from monitor.core.maps.distances import CREW_RADIUS_M
from monitor.water.hydraulics.network import read_network
from monitor.water.hydraulics.paths import Paths
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import Simulation

USUAL = [f"{SHARED}/data/water/networks/{name}.inp:1" for name in ("L-TOWN", "modena", "Balerma", "01-uk-style")]
HISTORY_DAYS = 21
# A new leak begins this often, and two run at most.
LEAK_EVERY = 12 * DAY
# An event lists ten pipes at most. This is the least that a true pipe is taken to have been given.
LEAST_PROBABILITY = 1e-3


class Season:
    def __init__(self, path, seed, leaks=8, sensors=None):
        self.path, self.network = path, read_network(path)
        self.sensors = self._spread_sensors(seed) if sensors is None else sensors
        random, live, faults = np.random.default_rng(seed), START + HISTORY_DAYS * DAY, []
        for number in range(leaks):
            start = live + number * LEAK_EVERY + int(random.integers(24, 96)) * HOUR
            faults.append(Fault(FaultKind.LEAK, start, end=start + 18 * DAY, growth=10 * DAY * (number % 4 == 3)))
            faults += [Fault(FaultKind.DRAW, start + 7 * DAY)] * (number % 2)
        scenario = Scenario(START, live - START + (leaks + 1) * LEAK_EVERY, HOUR, tuple(faults), seed)
        simulation = Simulation(monitor.fit(path, sensors=self.sensors), scenario)
        frame, self.faults = simulation.to_frame(), simulation.faults
        self.history, self.live = frame[: HISTORY_DAYS * 24], frame[HISTORY_DAYS * 24 :]
        self._places = {self.network.link_ids[pipe]: place for place, pipe in enumerate(self.network.pipes)}
        self._metres = {fault: Paths(self.network).from_pipe(self._places[fault.element]) for fault in self.faults}

    def score(self, method=None):
        """List outcomes under the names that `summary` takes."""
        model, lives = (
            monitor.fit(self.path, sensors=self.sensors, history=self.history, method=method),
            defaultdict(list),
        )
        for event in model.replay(self.live):
            lives[event.subject].append(event)
        tally, found = defaultdict(list), set()
        for life in lives.values():
            if life[0].finding.kind != "leak":
                tally["other_alarms"].append(life[0].finding.evidence.get("fault") != "silent")
            elif (fault := self._cause(life)) is None:
                tally["phantoms"].append(1)
            elif fault.kind == FaultKind.LEAK:
                found.add(fault)
                self._judge([event for event in life if event.stage != "cleared"], fault, tally)
        return tally | {"found": [fault in found for fault in self.faults if fault.kind == FaultKind.LEAK]}

    def _cause(self, life):
        """Return the fault, among those that ran when it was raised, whose onset is nearest to the anomaly's."""
        running = [fault for fault in self.faults if fault.start <= life[0].time <= fault.end + DAY // 2]
        sized = [
            fault for fault in running if any(1 / 3 < e.finding.measures["flow_m3h"] / fault.size < 3 for e in life)
        ]
        return min(sized, key=lambda fault: abs(fault.start - life[-1].finding.onset), default=None)

    def _judge(self, events, leak, tally):
        running = [event.finding for event in events if event.time <= leak.end] or [events[0].finding]
        near = [self._metres[leak][self._places[each.candidates[0].element]] <= CREW_RADIUS_M for each in running]
        tally["hits"] += [hit for hit, each in zip(near, running, strict=True) if each.located][:1]
        last = running[-1]
        given = sum(candidate.probability for candidate in last.candidates if candidate.element == leak.element)
        tally["log_loss"].append(-np.log(max(given, LEAST_PROBABILITY)))
        if last.search_area is not None:
            tally["overclaim"].append(
                np.mean([each.evidence["chance_within_300_m"] for each in running]) - np.mean(near)
            )
            tally["area_holds"].append(leak.element in last.search_area.pipes)
            tally["area_claims"].append(last.search_area.chance)

    def _spread_sensors(self, seed):
        network = self.network
        nodes = spread_evenly(network, int(np.sqrt(network.junctions)) + 4, seed % network.junctions)
        sensors = pressure_sensors(network, nodes) + boundary_sensors(network)
        return pd.DataFrame(
            [(s.name, s.kind, s.element, s.unit) for s in sensors], columns=["sensor", "kind", "element", "unit"]
        )


def summary(tallies):
    pooled = defaultdict(list)
    for tally in tallies:
        for name, outcomes in tally.items():
            pooled[name] += outcomes
    counts = {name: int(sum(pooled.pop(name, []))) for name in ("phantoms", "other_alarms")}
    means = {name: round(float(np.mean(outcomes)), 3) for name, outcomes in pooled.items() if outcomes}
    return {"leaks": len(pooled["found"]), "call_outs": len(pooled["hits"])} | counts | means


def main(cases):
    tallies = defaultdict(list)
    for case in cases:
        path, _, seed = case.rpartition(":")
        season = Season(Path(path), int(seed))
        for method in "likelihood", "full", "paper":
            tallies[method].append(season.score(method))
            print(Path(path).stem, seed, method, summary(tallies[method][-1:]), flush=True)
    for method, scored in tallies.items():
        print("all", method, summary(scored))


if __name__ == "__main__":
    main(sys.argv[1:] or USUAL)
