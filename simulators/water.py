"""A water network in operation, solved by EPANET: leaks, shut pipes and daily operations under noisy demand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import networkx as nx
import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, HOUR, SECOND, Micros, to_rfc3339
from monitor.core.errors import InputError
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.water.hydraulics.clock import HOUR_S, wall_seconds
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import ExtendedPeriod, ModelError, leakable_pipes
from monitor.water.hydraulics.gauges import Gauges
from monitor.water.hydraulics.network import LinkKind, Network, NodeKind
from monitor.water.hydraulics.usual_day import UsualDay, usual_day
from simulators.plant import Plant, Stretch
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.water_demand import Consumers
from simulators.water_districts import Districts, read_demand_series

# A leak is put where the usual pressure is at least this, in m, if there is such a pipe.
SERVICE_PRESSURE_M = 10.0
# A hole is sized for at least this pressure, in m, so that it stays finite on a pipe that has none.
LEAST_PRESSURE_M = 1.0
# A pipe is shut where that lowers no mean pressure by more than this, in m, so that consumers would not complain.
BEARABLE_DROP_M = 3.0
MOST_TRIES = 50
FLOWS = FaultKind.LEAK, FaultKind.INFLOW, FaultKind.DRAW, FaultKind.RECURRING_USE
USUAL_DRAW = 2 * HOUR
DAILY_USE = 4 * HOUR
USUAL_SETTING_CHANGE_M = -2.0
# In a rough town this share of the demand seeps away unseen, and the pipes of each size have aged alike, up to this
# share of their width.
SEEPAGE = 0.08
AGEING = 0.06


class WaterPlant(Plant):
    usual_step: ClassVar[float] = HOUR
    usual_duration: ClassVar[Micros] = 28 * DAY
    fault_kinds: ClassVar[frozenset[FaultKind]] = frozenset(
        {FaultKind.SHUT, FaultKind.OPENING, FaultKind.SETTING_CHANGE, *FLOWS}
    )

    def __init__(self, network: Network, site: Site, scenario: Scenario) -> None:
        if not 0 <= scenario.model_error < 1:
            raise InputError("the model error must be at least 0 and less than 1")
        self.network, self.site, self.scenario = network, site, scenario
        fixed, roughness = np.random.default_rng(scenario.seed), scenario.roughness
        error = ModelError.draw(network, scenario.model_error, fixed)
        widths, size_of = np.unique(network.diameters, return_inverse=True)
        self._error = replace(
            error,
            diameters=error.diameters * (1 - roughness * AGEING * fixed.random(len(widths)))[size_of],
            demands=error.demands * (1 - roughness * SEEPAGE),
        )
        self._seepage = (
            roughness * SEEPAGE * network.mean_demands().clip(0) * fixed.exponential(1, len(network.node_ids))
        )
        self._series = None if scenario.demand_series is None else read_demand_series(scenario.demand_series)
        self._links = {name: index for index, name in enumerate(network.link_ids)}

    def elements(self, kind: FaultKind) -> Sequence[str]:
        return [self.network.link_ids[link] for link in self._places(kind)]

    def complete(self, fault: Fault, others: Sequence[Fault], random: np.random.Generator) -> Fault:
        if fault.element is None:
            fault = replace(fault, element=self.network.link_ids[self._choose(fault.kind, others, random)])
        if fault.size is None and fault.kind in FLOWS:
            size = self._usual.draw_leaks(np.array([self._links[str(fault.element)]]), random)[0]
            fault = replace(fault, size=float(f"{size:.3g}"))
        if fault.kind in FLOWS and not 0 < (fault.size or 0) < np.inf:
            raise InputError(f"the {fault.kind} on {fault.element} must have a positive size in m³/h")
        if fault.kind == FaultKind.SETTING_CHANGE and fault.size is None:
            return replace(fault, size=USUAL_SETTING_CHANGE_M)
        if fault.kind == FaultKind.DRAW and fault.end is None:
            return replace(fault, end=fault.start + USUAL_DRAW)
        return fault

    def run(self, times: Iterator[Ints], faults: Sequence[Fault], random: np.random.Generator) -> Iterator[Stretch]:
        leaks: dict[int, list[Fault]] = {}
        for fault in faults:
            if fault.kind == FaultKind.LEAK:
                leaks.setdefault(self._links[str(fault.element)], []).append(fault)
        shut = [(self._links[str(fault.element)], fault) for fault in faults if fault.kind == FaultKind.SHUT]
        pressures = {pipe: max(LEAST_PRESSURE_M, float(self._usual.link_pressures[pipe])) for pipe in leaks}
        scenario, operated = self.scenario, set[Fault]()
        fixed = np.random.default_rng([scenario.seed, 1])
        districts = Districts(self.network, scenario.roughness, self._series, fixed, *random.spawn(1))
        consumers = Consumers(self.network, self._error.demands, random, districts)
        gauges = Gauges(self.network, self.site.sensors)

        def solve(time: Micros, clock: int, elapsed: int) -> None:
            run.advance(elapsed)
            run.set_clock(clock)
            scale = scenario.load_scale + scenario.load_ramp * (time - scenario.start) / max(scenario.duration, 1)
            run.set_demands(consumers.demands(clock, elapsed, scale) + self._seepage + self._draws(faults, time))
            self._operate(run, faults, operated, time)
            for pipe, holes in leaks.items():
                run.set_leak(pipe, sum(_size(hole, time) for hole in holes), pressures[pipe])
            run.set_shut({link for link, fault in shut if _active(fault, time)})
            run.solve()

        with ExtendedPeriod(self.network, self._error, list(leaks)) as run:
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
                    # A fault may rightly leave consumers dry.
                    if not any(_active(fault, time) for fault in faults) and (trouble := run.trouble()):
                        raise InputError(f"the model of {self.site.name} fails at {to_rfc3339(time)}: {trouble}")
                    values[frame], flows[:, frame] = gauges.read(run), [run.leak_flow(pipe) for pipe in leaks]
                    previous = time
                sizes: dict[str, Floats] = {self.network.link_ids[p]: q for p, q in zip(leaks, flows, strict=True)}
                yield Stretch(Readings(frames, values), sizes)

    def _draws(self, faults: Sequence[Fault], time: Micros) -> Floats:
        network, draws = self.network, np.zeros(len(self.network.node_ids))
        for fault in faults:
            idle = fault.kind == FaultKind.RECURRING_USE and (time - fault.start) % DAY >= DAILY_USE
            if fault.kind in FLOWS and fault.kind != FaultKind.LEAK and not idle:
                pipe = self._links[str(fault.element)]
                junction = network.starts[pipe] if network.starts[pipe] < network.junctions else network.ends[pipe]
                draws[junction] += _size(fault, time) * (-1 if fault.kind == FaultKind.INFLOW else 1)
        return draws

    def _operate(self, run: ExtendedPeriod, faults: Sequence[Fault], operated: set[Fault], time: Micros) -> None:
        """Begin and end openings and new settings. `operated` are those that are under way."""
        for fault in faults:
            if fault.kind in (FaultKind.OPENING, FaultKind.SETTING_CHANGE) and (on := _active(fault, time)) != (
                fault in operated
            ):
                operated ^= {fault}
                if fault.kind == FaultKind.OPENING:
                    run.set_open(self._links[str(fault.element)], is_open=on)
                else:
                    run.add_to_setting(self._links[str(fault.element)], (fault.size or 0.0) * (1 if on else -1))

    @cached_property
    def _usual(self) -> UsualDay:
        return usual_day(self.network)

    def _places(self, kind: FaultKind) -> Ints:
        kinds = self.network.link_kinds
        if kind in FLOWS:
            return leakable_pipes(self.network)
        if kind == FaultKind.OPENING:
            return np.flatnonzero(self.network.closed & (kinds != LinkKind.PUMP))
        if kind == FaultKind.SETTING_CHANGE:
            return np.flatnonzero((kinds >= LinkKind.PRV) & (kinds <= LinkKind.PBV))
        with ExtendedPeriod(self.network) as run:
            return run.shuttable()

    def _choose(self, kind: FaultKind, others: Sequence[Fault], random: np.random.Generator) -> int:
        taken = {self._links[str(other.element)]: other.kind for other in others}
        shut = {link for link, fault_kind in taken.items() if fault_kind == FaultKind.SHUT}
        free = np.setdiff1d(self._places(kind), list(taken))
        if kind == FaultKind.SHUT:
            free = np.intersect1d(free, self._looped_pipes(shut))
        if not len(free):
            raise InputError(f"{self.site.name} has no link left that suits a fault of kind {kind}; name one")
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
