"""Training the published recipe on days that are simulated from the network file, each with a leak for half of it."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, HOUR
from monitor.core.errors import InputError
from monitor.core.runtime.progress import progress
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import ExtendedPeriod, leakable_pipes
from monitor.water.hydraulics.gauges import Gauges
from monitor.water.hydraulics.network import Network
from monitor.water.hydraulics.usual_day import usual_day
from monitor.water.learning.paper.cells import Cells
from monitor.water.learning.paper.classifier import NodeClassifier
from monitor.water.learning.paper.parameters import MEMORY_FRAMES, PaperParameters, Tally

# Simulated days: as many as a few seconds allow, which is this number divided by the nodes, within these limits.
NODE_DAYS = 200_000
DAYS = (28, 250)
# Leak-free days that set the alarm level where there is no history, and the most days of history that are used.
QUIET_DAYS = 7
HISTORY_DAYS = 28
# The alarm level is a majority of the votes, and this much above the highest mean vote without a leak.
ALARM_MARGIN = 0.1
# So that a cell whose pressure hardly answers a leak gives a finite flow, in m for each m³/h.
LEAST_DROP = 1e-4


@dataclass(frozen=True)
class _Run:
    """Each (hours, cells): pressures in m, leaks in m³/h, and the pressures that the same moment has without them."""

    pressures: Floats
    leaks: Floats
    sound: Floats


def fit_paper(network: Network, site: Site, history: Readings) -> PaperParameters:
    cells, random = Cells.around_sensors(network, site), np.random.default_rng(0)
    days = int(np.clip(NODE_DAYS // len(network.node_ids), *DAYS))
    run = _simulate(network, site, cells, _draw_leaks(network, cells, days, random))
    classifier = NodeClassifier.train(cells.graph, run.pressures, run.leaks > 0, random)

    quiet = _simulate(network, site, cells, np.zeros((QUIET_DAYS * 24, len(network.node_ids)))).pressures
    start = quiet.mean(axis=0)
    recent = history[history.times > history.times.max(initial=0) - HISTORY_DAYS * DAY]
    measured = [pressures for _, pressures in Tally(start, start, start).due(recent, cells.columns)]
    if len(measured) >= 2 * MEMORY_FRAMES:
        quiet = np.array(measured)
    usual_votes = np.mean([classifier.votes(cells.graph, pressures) for pressures in quiet[:24]], axis=0)
    tally, highest = Tally(start, start, usual_votes), usual_votes
    for pressures in quiet:
        tally.count(classifier, cells.graph, pressures)
        highest = np.maximum(highest, tally.mean_votes)

    drops = ((run.sound - run.pressures) * run.leaks).sum(axis=0) / (run.leaks**2).sum(axis=0).clip(1e-12)
    patience = Patience.learn(history, silence=6 * HOUR, repetition=2 * DAY)
    alarm_votes = np.maximum(0.5, highest + ALARM_MARGIN)
    return PaperParameters(classifier, patience, quiet.mean(axis=0), usual_votes, alarm_votes, drops.clip(LEAST_DROP))


def _draw_leaks(network: Network, cells: Cells, days: int, random: np.random.Generator) -> Floats:
    """Return (hours, nodes) in m³/h. Cells take turns, several on one day if each would not get a turn otherwise."""
    pipes = leakable_pipes(network)
    pipes, nodes = np.tile(pipes, 2), np.r_[network.starts[pipes], network.ends[pipes]]
    places: dict[int, list[int]] = {}
    for place in np.flatnonzero(nodes < network.junctions).tolist():
        places.setdefault(int(cells.of_nodes[nodes[place]]), []).append(place)
    turns, usual = cycle(random.permutation(list(places)).tolist()), usual_day(network)
    leaks = np.zeros((days, 24, len(network.node_ids)))
    for day in leaks:
        for cell in islice(turns, -(-len(places) // days)):
            chosen: Ints = random.choice(places[cell], 1)
            day[(random.integers(24) + np.arange(12)) % 24, nodes[chosen]] = usual.draw_leaks(pipes[chosen], random)
    return leaks.reshape(days * 24, -1)


def _simulate(network: Network, site: Site, cells: Cells, leaks: Floats) -> _Run:
    """A leak is more demand at a junction, as in the paper."""
    gauges = Gauges(network, [site.sensors[column] for column in cells.columns])
    run = _Run(*np.zeros((3, len(leaks), cells.graph.nodes)))
    try:
        with ExtendedPeriod(network) as period:
            for hour in progress(range(len(leaks)), "simulating leaks"):
                demands = network.multipliers(np.array([hour * HOUR_S]))[0] @ network.base_demands
                period.set_demands(demands)
                period.solve()
                run.sound[hour] = run.pressures[hour] = gauges.read(period)
                if leaks[hour].any():
                    period.set_demands(demands + leaks[hour])
                    period.solve()
                    run.pressures[hour] = gauges.read(period)
                    run.leaks[hour] = np.bincount(cells.of_nodes, leaks[hour], cells.graph.nodes)
                period.advance(HOUR_S)
    except SolverError as error:
        raise InputError(f"EPANET can't solve the network with the leaks to train on ({error})") from error
    return run
