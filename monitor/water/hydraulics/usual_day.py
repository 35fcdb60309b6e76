"""A usual day of the network as its file has it, and the leaks that are plausible on it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.errors import InputError
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.network import Network, NodeKind

# Leaks run from background losses to bursts: these shares of the network's mean demand, as in BattLeDIM...
LEAK_SHARES = (0.025, 0.125)
# ...but no more than the pipe carries at this speed, in m/s.
FASTEST_FEED = 1.0


@dataclass(frozen=True)
class UsualDay:
    """Each is (links,): the first day's mean pressure in m and mean absolute flow, and the largest leak, in m³/h."""

    link_pressures: Floats
    link_flows: Floats
    largest_leaks: Floats

    def draw_leaks(self, pipes: Ints, random: np.random.Generator) -> Floats:
        """Return a flow in m³/h for each pipe, log-uniform between a fifth of its largest leak and all of it."""
        return self.largest_leaks[pipes] * (LEAK_SHARES[0] / LEAK_SHARES[1]) ** random.random(len(pipes))


def usual_day(network: Network, shut: Iterable[int] = ()) -> UsualDay:
    pressures, flows = [], []
    try:
        with ExtendedPeriod(network) as run:
            run.set_shut(set(shut))
            for _ in run.follow_patterns(0, 24):
                pressures.append(run.pressures())
                flows.append(np.abs(run.flows()))
    except SolverError as error:
        raise InputError(f"EPANET can't solve the network's first day ({error})") from error
    # A reservoir's pressure is 0, which says nothing of that in its pipe.
    ends = np.stack([network.starts, network.ends])
    grounded = network.node_kinds[ends] != NodeKind.RESERVOIR
    link_pressures = np.mean(pressures, axis=0)[ends].sum(axis=0) / grounded.sum(axis=0).clip(1)
    capacities = FASTEST_FEED * HOUR_S * np.pi * (network.diameters / 2000) ** 2
    demand = network.mean_demands().clip(0).sum() or np.inf
    return UsualDay(link_pressures, np.mean(flows, axis=0), np.minimum(LEAK_SHARES[1] * demand, capacities))
