"""A water network in operation, solved by EPANET: leaks, repairs and shut pipes under noisy demand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import networkx as nx
import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, HOUR, SECOND, Micros, to_rfc3339
from monitor.core.errors import InputError
from monitor.core.readings import Readings
from monitor.core.sensors import Site
from monitor.water.engine import SolverError
from monitor.water.learning.replica import Gauges, ModelError, Replica, leakable_pipes
from monitor.water.learning.usual import UsualDay, usual_day
from monitor.water.network import LinkKind, Network, NodeKind
from monitor.water.routine import HOUR_S, wall_seconds
from simulators.plant import Plant, Stretch
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.water_demand import Consumers

# A leak is put where the usual pressure is at least this, in m, if there is such a pipe.
SERVICE_PRESSURE_M = 10.0
# A hole is sized for at least this pressure, in m, so that it stays finite on a pipe that has none.
LEAST_PRESSURE_M = 1.0
# A pipe is shut where that lowers no mean pressure by more than this, in m, so that consumers would not complain.
BEARABLE_DROP_M = 3.0
MOST_TRIES = 50


class WaterPlant(Plant):
    usual_step: ClassVar[float] = HOUR
    usual_duration: ClassVar[Micros] = 28 * DAY
    fault_kinds: ClassVar[frozenset[FaultKind]] = frozenset({FaultKind.LEAK, FaultKind.SHUT})

    def __init__(self, network: Network, site: Site, scenario: Scenario) -> None:
        if not 0 <= scenario.model_error < 1:
            raise InputError("the model error must be at least 0 and less than 1")
        self.network, self.site, self.scenario = network, site, scenario
        self._error = ModelError.draw(network, scenario.model_error, np.random.default_rng(scenario.seed))
        self._links = {name: index for index, name in enumerate(network.link_ids)}

    def elements(self, kind: FaultKind) -> Sequence[str]:
        return [self.network.link_ids[link] for link in self._places(kind)]

    def complete(self, fault: Fault, others: Sequence[Fault], random: np.random.Generator) -> Fault:
        if fault.element is None:
            fault = replace(fault, element=self.network.link_ids[self._choose(fault.kind, others, random)])
        if fault.size is None and fault.kind == FaultKind.LEAK:
            size = self._usual.draw_leaks(np.array([self._links[str(fault.element)]]), random)[0]
            fault = replace(fault, size=float(f"{size:.3g}"))
        if fault.kind == FaultKind.LEAK and not 0 < (fault.size or 0) < np.inf:
            raise InputError(f"the leak on {fault.element} must have a positive size in m³/h")
        return fault

    def run(self, times: Iterator[Ints], faults: Sequence[Fault], random: np.random.Generator) -> Iterator[Stretch]:
        leaks: dict[int, list[Fault]] = {}
        for fault in faults:
            if fault.kind == FaultKind.LEAK:
                leaks.setdefault(self._links[str(fault.element)], []).append(fault)
        shut = [(self._links[str(fault.element)], fault) for fault in faults if fault.kind == FaultKind.SHUT]
        pressures = {pipe: max(LEAST_PRESSURE_M, float(self._usual.link_pressures[pipe])) for pipe in leaks}
        consumers = Consumers(self.network, self._error.demands, random)
        gauges = Gauges(self.network, self.site.sensors)
        scenario = self.scenario

        def solve(time: Micros, clock: int, elapsed: int) -> None:
            replica.advance(elapsed)
            replica.set_clock(clock)
            scale = scenario.load_scale + scenario.load_ramp * (time - scenario.start) / max(scenario.duration, 1)
            replica.set_demands(consumers.demands(clock, elapsed, scale))
            for pipe, holes in leaks.items():
                replica.set_leak(pipe, sum(_size(hole, time) for hole in holes), pressures[pipe])
            replica.set_shut({link for link, fault in shut if _active(fault, time)})
            replica.solve()

        with Replica(self.network, self._error, list(leaks)) as replica:
            previous: int | None = None
            for frames in times:
                values, flows = np.empty((len(frames), len(self.site.sensors))), np.empty((len(leaks), len(frames)))
                clocks = wall_seconds(frames, self.site.timezone)
                for frame, (time, clock) in enumerate(zip(frames.tolist(), clocks.tolist(), strict=True)):
                    elapsed = 0 if previous is None else time // SECOND - previous // SECOND
                    try:
                        # Tanks would fill wrongly if one moment's demands held for more than an hour.
                        while elapsed > HOUR_S:
                            elapsed -= HOUR_S
                            solve(time - elapsed * SECOND, clock - elapsed, HOUR_S)
                        solve(time, clock, elapsed)
                    except SolverError as error:
                        raise InputError(f"EPANET can't solve the network at {to_rfc3339(time)} ({error})") from error
                    values[frame], flows[:, frame] = gauges.read(replica), [replica.leak_flow(pipe) for pipe in leaks]
                    previous = time
                sizes: dict[str, Floats] = {self.network.link_ids[p]: q for p, q in zip(leaks, flows, strict=True)}
                yield Stretch(Readings(frames, values), sizes)

    @cached_property
    def _usual(self) -> UsualDay:
        return usual_day(self.network)

    def _places(self, kind: FaultKind) -> Ints:
        if kind == FaultKind.LEAK:
            return leakable_pipes(self.network)
        with Replica(self.network) as replica:
            return replica.shuttable()

    def _choose(self, kind: FaultKind, others: Sequence[Fault], random: np.random.Generator) -> int:
        taken = {self._links[str(other.element)]: other.kind for other in others}
        shut = {link for link, fault_kind in taken.items() if fault_kind == FaultKind.SHUT}
        free = np.setdiff1d(self._places(kind), list(taken))
        if kind == FaultKind.SHUT:
            free = np.intersect1d(free, self._looped_pipes(shut))
        if not len(free):
            raise InputError(f"{self.site.name} has no pipe left that suits a fault of kind {kind}; name one")
        if kind == FaultKind.SHUT:
            return self._bearable_closure(free, shut, random)
        served = free[(self._usual.link_pressures[free] >= SERVICE_PRESSURE_M) & ~self.network.closed[free]]
        return int(random.choice(served if len(served) else free))

    def _bearable_closure(self, pipes: Ints, shut: set[int], random: np.random.Generator) -> int:
        """Prefer a pipe that carries enough to be missed, and settle for the least harm."""
        order = pipes[np.argsort(self._usual.link_flows[pipes], kind="stable")]
        quiet, busy = np.split(order, [len(order) // 2])
        drops: dict[int, float] = {}
        for pipe in np.r_[random.permutation(busy), quiet[::-1]][:MOST_TRIES].tolist():
            drops[pipe] = (self._usual.link_pressures - usual_day(self.network, {*shut, pipe}).link_pressures).max()
            if drops[pipe] <= BEARABLE_DROP_M:
                break
        return min(drops, key=drops.__getitem__)

    def _looped_pipes(self, without: set[int]) -> Ints:
        network = self.network
        passive = (network.link_kinds <= LinkKind.PIPE) | (network.link_kinds == LinkKind.TCV)
        links = [link for link in np.flatnonzero(passive & ~network.closed).tolist() if link not in without]
        nodes = np.where(network.node_kinds == NodeKind.RESERVOIR, -1, np.arange(len(network.node_ids)))
        ends = {link: (int(nodes[network.starts[link]]), int(nodes[network.ends[link]])) for link in links}
        bridges = {frozenset(bridge) for bridge in nx.bridges(nx.MultiGraph(list(ends.values())))}
        return np.intersect1d([link for link in links if frozenset(ends[link]) not in bridges], network.pipes).astype(
            np.int64
        )


def _active(fault: Fault, time: Micros) -> bool:
    return fault.start <= time and (fault.end is None or time < fault.end)


def _size(leak: Fault, time: Micros) -> float:
    grown = min(1.0, (time - leak.start) / leak.growth) if leak.growth else 1.0
    return (leak.size or 0.0) * grown if _active(leak, time) else 0.0
