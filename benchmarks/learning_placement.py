"""Our placement of pressure sensors against random and evenly spread ones, on simulated leaks.

    python -m benchmarks.learning_placement [NETWORK:COUNT ...]

All layouts see the same leaks, solved by EPANET in copies of the network that are up to 10 % off its file, under the
simulator's demand noise. Inflows, pump flows and tank levels are metered in all. A matched filter decides on one day:
its signatures come from the file, and its mean and covariance from leak-free days of the copy.
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.common import SHARED, cpu_seconds
from benchmarks.learning_scenario import boundary_sensors, spread_evenly
from monitor.core.covariance import whitener
from monitor.core.maps.distances import CREW_RADIUS_M
from monitor.core.signatures import match_positive
from monitor.core.telemetry.sensors import SensorKind
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.extended_period import ModelError, leakable_pipes
from monitor.water.hydraulics.laplacian import Laplacian, Wiring
from monitor.water.hydraulics.network import LinkKind, NodeKind, read_network
from monitor.water.hydraulics.paths import Paths
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.hydraulics.usual_day import usual_day
from monitor.water.placement import place
from monitor.water.placement.moments import HOURS, usual_boundaries
from simulators.water_demand import Consumers

CASES = ("L-TOWN:10", "L-TOWN:30", "Net3:5", "Balerma:20", "ky4:20")
COPIES, QUIET_DAYS, LEAKS, LAYOUTS = 2, 200, 200, 10
# Of the sizes that the simulator picks, so that some leaks are missed.
LEAK_SCALE = 0.5
SPRING_S = 14 * 7 * 24 * HOUR_S


class Trial:
    """Readings at every junction and on the boundary, of which each layout takes its part."""

    def __init__(self, network, seed=0, copies=COPIES, leaks=LEAKS):
        self.network, random = network, np.random.default_rng(seed)
        tanks = np.flatnonzero(network.node_kinds == NodeKind.TANK)
        meters = [network.link_ids.index(s.element) for s in boundary_sensors(network) if s.kind == SensorKind.FLOW]
        inflows = 1.0 * (network.ends == tanks[:, None]) - (network.starts == tanks[:, None])
        self.nodes = np.r_[: network.junctions, tanks]
        self.flow_weights = np.vstack([np.eye(len(network.link_ids))[meters], inflows])
        hydraulics, wiring, usual = Hydraulics(network), Wiring(network), usual_day(network)
        boundaries = usual_boundaries(hydraulics)
        self.signatures, ends = [], np.stack([network.starts, network.ends])[:, network.pipes]
        for boundary in boundaries:
            laplacian = Laplacian(hydraulics, wiring, hydraulics.solve(boundary))
            self.signatures.append(laplacian.response(self.nodes, self.flow_weights).to_demand[:, ends].mean(axis=1))
        self.spread = np.median(usual.largest_leaks[network.pipes])
        self.copies = []
        for _ in range(copies):
            error = ModelError.draw(network, 0.1, random)
            hazen_williams = -4.871 * np.log(error.diameters) - 1.852 * np.log(error.roughness)
            hydraulics.adjust(hazen_williams * (network.link_kinds <= LinkKind.PIPE), [])
            consumers = Consumers(network, error.demands, random)
            pipes = random.choice(leakable_pipes(network), leaks)
            sizes = LEAK_SCALE * usual.draw_leaks(pipes, random)
            days = [(0, 0.0)] * QUIET_DAYS + list(zip(pipes, sizes, strict=True))
            readings = np.array([self._day(hydraulics, boundaries, consumers, *leak, random) for leak in days])
            self.copies.append((readings[:QUIET_DAYS], readings[QUIET_DAYS:], pipes))

    def _day(self, hydraulics, boundaries, consumers, pipe, size, random):
        network, rows = self.network, []
        for hour, boundary in zip(HOURS, boundaries, strict=True):
            demands = np.mean([consumers.demands(SPRING_S + hour * HOUR_S, HOUR_S, 1.0) for _ in range(6)], axis=0)
            demands[[network.starts[pipe], network.ends[pipe]]] += size / 2
            solution = hydraulics.solve(replace(boundary, demands=demands))
            flows = self.flow_weights @ solution.flows
            heads = solution.heads[self.nodes] + random.normal(0, 0.004, len(self.nodes))
            rows.append(np.r_[heads, flows + random.normal(0, 0.05 + 0.005 * np.abs(flows))])
        return rows

    def score(self, nodes):
        """Return the shares of leaks that are detected and located, with one false alarm in a hundred days."""
        network, paths = self.network, Paths(self.network)
        columns = np.r_[nodes, network.junctions : len(self.signatures[0])]
        detected, metres = [], []
        for quiet, leaking, pipes in self.copies:
            days = np.vstack([quiet, leaking])[:, :, columns] - quiet[:, :, columns].mean(axis=0)
            correlation, energy = 0, 0
            for moment, signatures in enumerate(self.signatures):
                whiten = whitener(np.cov(days[:QUIET_DAYS, moment].T))
                whitened = whiten @ signatures[columns]
                correlation += days[:, moment] @ whiten.T @ whitened
                energy += (whitened**2).sum(axis=0)
            odds = match_positive(correlation, energy, self.spread).log_odds
            detected += list(odds[QUIET_DAYS:].max(axis=1) > np.quantile(odds[:QUIET_DAYS].max(axis=1), 0.99))
            true, named = network.pipes.searchsorted(pipes), odds[QUIET_DAYS:].argmax(axis=1)
            metres += [paths.from_pipe(pipe)[other] for pipe, other in zip(true, named, strict=True)]
        return np.mean(detected), np.mean(np.array(detected) & (np.array(metres) <= CREW_RADIUS_M))


def compare(trial, count, layouts=LAYOUTS):
    """Return (layouts, 2) scores for each way of placing."""
    network, random = trial.network, np.random.default_rng(1)
    added = place(network, tuple(boundary_sensors(network)), count).added
    ways = {
        "ours": [[network.node_ids.index(sensor.element) for sensor in added]],
        "even": [spread_evenly(network, count, first) for first in random.choice(network.junctions, layouts)],
        "random": [random.choice(network.junctions, count, replace=False) for _ in range(layouts)],
    }
    return {way: np.array([trial.score(nodes) for nodes in choices]) for way, choices in ways.items()}


def main():
    trials = {}
    for case in sys.argv[1:] or CASES:
        name, count = case.split(":")
        if not (path := SHARED / f"data/water/networks/{name}.inp").exists():
            print(f"skipping {path}, which is absent")
            continue
        trial = trials[name] = trials.get(name) or Trial(read_network(path))
        seconds, _ = cpu_seconds(lambda trial=trial, count=count: place(trial.network, (), int(count)))
        print(f"{name}, {count} sensors, placed in {seconds:.1f} CPU s")
        for way, scores in compare(trial, int(count)).items():
            (detected, located), best = scores.mean(axis=0), scores[:, 1].max()
            print(f"  {way:6}  detected {detected:.1%}  located {located:.1%}  (best layout {best:.1%})")


if __name__ == "__main__":
    main()
