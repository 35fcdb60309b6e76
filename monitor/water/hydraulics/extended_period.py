"""A network as it might really be: somewhat unlike its file, with leaks and shut pipes, under its own controls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.clock import DAY_S, HOUR_S
from monitor.water.hydraulics.engine import Engine, SolverError
from monitor.water.hydraulics.network import LinkKind, Network, NodeKind

# Relative change of flows at which a solution is accepted. Files often allow 0.01, which would show as noise.
ACCURACY = 1e-4
# No pipe holds less than a vacuum, in m. The heads of nodes that are cut off from all sources mean nothing.
VACUUM_M = -10.0
# A solution means nothing once this share of the demand is cut off, or a head reaches this many m.
MOST_CUT_OFF = 0.05
HIGHEST_HEAD_M = 1e4
# Full tanks that take turns to top up make EPANET step by seconds. After `MOST_BRIEF_STEPS` steps shorter than
# `BRIEF_STEP_S`, the flows are held for `COASTING_S` instead.
BRIEF_STEP_S = 60
MOST_BRIEF_STEPS = 3
COASTING_S = 600
_ROUNDING_M = 1e-6
_EXTRA_TRIALS = 10
_TANK_MARGIN_M = 0.001
_FOREVER_S = 2**31 - 1


@dataclass(frozen=True)
class ModelError:
    """The real values as multiples of the file's: (links,) for pipes' diameters and roughness, (nodes,) for demands."""

    diameters: Floats
    roughness: Floats
    demands: Floats

    @classmethod
    def draw(cls, network: Network, largest: float, random: np.random.Generator) -> "ModelError":
        """Each value is off by up to `largest`, uniformly and independently, as in BattLeDIM."""
        counts = len(network.link_ids), len(network.link_ids), len(network.node_ids)
        return cls(*(random.uniform(1 - largest, 1 + largest, count) for count in counts))


class ExtendedPeriod:
    """Runs forward in time. The caller sets the demands; tanks, pumps, valves and their controls are the file's.

    Each of `leaky_pipes` gets a junction at its middle, where an emitter stands for the leak.
    """

    def __init__(self, network: Network, error: ModelError | None = None, leaky_pipes: Sequence[int] = ()) -> None:
        self.network = network
        self._engine = Engine(network.source)
        self._project = project = self._engine.project
        if error is not None:
            for code, factors in (toolkit.DIAMETER, error.diameters), (toolkit.ROUGHNESS, error.roughness):
                values = self._engine.link_values(code) * factors
                for pipe in network.pipes.tolist():
                    toolkit.setlinkvalue(project, pipe + 1, code, values[pipe])
        self._demands = np.zeros(network.junctions)
        self._take_over_demands()
        self._holes: dict[int, int] = {}
        for pipe in dict.fromkeys(leaky_pipes):
            self._holes[pipe] = self._split(pipe)
        self._engine.recount()
        nodes = np.arange(len(network.node_ids))
        # EPANET keeps junctions first, so the new ones have moved the tanks and reservoirs up.
        self._node_indices = nodes + 1 + len(self._holes) * (nodes >= network.junctions)
        self._emitter_exponent = float(toolkit.getoption(project, toolkit.EMITEXPON))
        self._before_shutting: dict[int, tuple[int, float]] = {}
        self._elapsed = 0
        self._start_solver()
        self.set_clock(0)

    def __enter__(self) -> "ExtendedPeriod":
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()

    def set_clock(self, seconds: int) -> None:
        """Say what the wall clock shows now, for patterns of heads and speeds and for clock controls."""
        shift = seconds - self._elapsed
        start = self.network.pattern_start + shift
        toolkit.settimeparam(self._project, toolkit.PATTERNSTART, start if start >= 0 else start % (7 * DAY_S))
        toolkit.settimeparam(self._project, toolkit.STARTTIME, shift % DAY_S)

    def follow_patterns(self, seconds: int, hours: int) -> Iterator[int]:
        """Run under the file's own demands from this time on the wall clock. Yield each hour's number once solved."""
        for hour in range(hours):
            self.set_clock(now := seconds + hour * HOUR_S)
            self.set_demands(self.network.demands_at(now))
            self.solve()
            yield hour
            self.advance(HOUR_S)

    def set_demands(self, demands: Floats) -> None:
        """Set what is drawn at each node, in m³/h."""
        demands = demands[: len(self._demands)]
        changed = np.flatnonzero(demands != self._demands)
        toolkit.set_each(toolkit.setbasedemand, self._project, (changed + 1).tolist(), 1, demands[changed].tolist())
        self._demands = demands.copy()

    def set_leak(self, pipe: int, flow: float, pressure: float) -> None:
        """Open a hole that loses `flow` m³/h at `pressure` m, and more or less as the pressure changes."""
        toolkit.setnodevalue(self._project, self._holes[pipe], toolkit.EMITTER, flow / pressure**self._emitter_exponent)

    def leak_flow(self, pipe: int) -> float:
        if not toolkit.getnodevalue(self._project, self._holes[pipe], toolkit.EMITTER):
            return 0.0
        return float(toolkit.getnodevalue(self._project, self._holes[pipe], toolkit.EMITTERFLOW))

    def shuttable(self) -> Ints:
        """List the pipes and valves that are open, and that no control would open again."""
        network = self.network
        free = ~np.isin(network.link_kinds, (LinkKind.CHECKED_PIPE, LinkKind.PUMP)) & ~network.closed
        controlled = self._engine.link_values(toolkit.LINK_INCONTROL)[: len(free)] > 0
        return np.flatnonzero(free & ~controlled)

    def set_shut(self, links: set[int]) -> None:
        """Shut these links, and put back those that were shut before."""
        project = self._project
        for link in sorted(links - self._before_shutting.keys()):
            regulates = toolkit.getlinkvalue(project, link + 1, toolkit.INITSTATUS) > toolkit.OPEN
            setting = toolkit.getlinkvalue(project, link + 1, toolkit.INITSETTING)
            self._before_shutting[link] = (toolkit.SETTING, setting) if regulates else (toolkit.STATUS, toolkit.OPEN)
            toolkit.setlinkvalue(project, link + 1, toolkit.STATUS, toolkit.CLOSED)
        for link in sorted(self._before_shutting.keys() - links):
            toolkit.setlinkvalue(project, link + 1, *self._before_shutting.pop(link))

    def set_open(self, link: int, *, is_open: bool) -> None:
        toolkit.setlinkvalue(self._project, link + 1, toolkit.STATUS, toolkit.OPEN if is_open else toolkit.CLOSED)

    def add_to_setting(self, link: int, change: float) -> None:
        setting = toolkit.getlinkvalue(self._project, link + 1, toolkit.SETTING)
        toolkit.setlinkvalue(self._project, link + 1, toolkit.SETTING, max(setting + change, 0.0))

    def solve(self) -> None:
        try:
            self._engine.solve()
        except SolverError:
            # Tanks that run dry can leave the solver with flows from which it finds no way back.
            self._start_afresh()
            self._engine.solve()

    def advance(self, seconds: int) -> None:
        """Let time pass after a `solve`, with tanks filling and controls acting. The new moment is not yet solved."""
        until, brief = self._elapsed + seconds, 0
        while self._elapsed < until:
            toolkit.settimeparam(self._project, toolkit.HYDSTEP, min(until - self._elapsed, HOUR_S))
            step = toolkit.nextH(self._project)
            self._elapsed += step
            brief += step < BRIEF_STEP_S
            if self._elapsed < until:
                self.solve()
            if self._elapsed < until and step < BRIEF_STEP_S and brief > MOST_BRIEF_STEPS:
                self._coast(min(until - self._elapsed, COASTING_S))
                if self._elapsed < until:
                    self.solve()

    def heads(self) -> Floats:
        return self._engine.node_values(toolkit.HEAD).take(self._node_indices - 1)

    def pressures(self) -> Floats:
        """Return the pressure at each node in m: a tank's is its level, and a reservoir's 0."""
        heights = self.heads() - self.network.elevations
        return np.where(self.network.node_kinds == NodeKind.RESERVOIR, 0.0, np.maximum(heights, VACUUM_M))

    def trouble(self) -> str | None:
        """Say why the solution means nothing, if so. EPANET forces water to consumers through whatever is closed."""
        network, heights = self.network, self.heads() - self.network.elevations
        if not np.isfinite(heights).all() or heights.max() > HIGHEST_HEAD_M:
            return f"water is forced into node {network.node_ids[heights.argmax()]}, and has no way out"
        demands, heights = self._demands.clip(0), heights[: network.junctions]
        if (dry := demands * (heights < VACUUM_M)).sum() > MOST_CUT_OFF * demands.sum():
            share, worst = dry.sum() / demands.sum(), network.node_ids[dry.argmax()]
            return f"it runs dry, and {share:.0%} of the demand gets no water, as at node {worst}"
        return None

    def settings(self) -> Floats:
        return self._engine.link_values(toolkit.SETTING)[: len(self.network.link_ids)]

    def flows(self) -> Floats:
        """Return the flow in each link in m³/h, at its first node."""
        return self._engine.link_values(toolkit.FLOW)[: len(self.network.link_ids)]

    def consumption(self) -> Floats:
        """Return what consumers get at each node in m³/h, leaks left out."""
        return self._engine.node_values(toolkit.DEMANDFLOW).take(self._node_indices - 1)

    def _coast(self, seconds: int) -> None:
        """Let the present flows fill and drain the tanks, without stopping when one reaches a limit."""
        project, levels = self._project, self.pressures()
        for node in np.flatnonzero(self.network.node_kinds == NodeKind.TANK).tolist():
            index = int(self._node_indices[node])
            lowest, highest, least, most, inflow = (
                toolkit.getnodevalue(project, index, code)
                for code in (toolkit.MINLEVEL, toolkit.MAXLEVEL, toolkit.MINVOLUME, toolkit.MAXVOLUME, toolkit.DEMAND)
            )
            if most > least:
                level = levels[node] + inflow * seconds / HOUR_S * (highest - lowest) / (most - least)
                toolkit.setnodevalue(
                    project, index, toolkit.TANKLEVEL, np.clip(level, lowest + _ROUNDING_M, highest - _ROUNDING_M)
                )
        self._elapsed += seconds
        toolkit.settimeparam(project, toolkit.HTIME, self._elapsed)

    def _take_over_demands(self) -> None:
        project = self._project
        toolkit.setoption(project, toolkit.DEMANDMULT, 1.0)
        toolkit.setoption(project, toolkit.DEMANDPATTERN, 0)
        for index in range(1, self.network.junctions + 1):
            for _ in range(toolkit.getnumdemands(project, index)):
                toolkit.deletedemand(project, index, 1)
            toolkit.adddemand(project, index, 0.0, "", "")

    def _split(self, pipe: int) -> int:
        project, network, link = self._project, self.network, pipe + 1
        name = f"~leak{pipe}"
        hole = int(toolkit.addnode(project, name, toolkit.JUNCTION))
        ends = np.array([network.starts[pipe], network.ends[pipe]])
        # A reservoir's elevation is that of its surface, not of its pipe.
        grounded = ends[network.node_kinds[ends] != NodeKind.RESERVOIR]
        toolkit.setnodevalue(project, hole, toolkit.ELEVATION, network.elevations[grounded].mean())
        start, end = toolkit.getlinknodes(project, link)
        half = toolkit.addlink(project, name, toolkit.PIPE, name, toolkit.getnodeid(project, end))
        toolkit.setlinknodes(project, link, start, hole)
        toolkit.setlinkvalue(project, link, toolkit.LENGTH, network.lengths[pipe] / 2)
        codes = toolkit.LENGTH, toolkit.DIAMETER, toolkit.ROUGHNESS
        toolkit.setpipedata(project, half, *(toolkit.getlinkvalue(project, link, code) for code in codes), 0.0)
        for code in toolkit.LEAK_AREA, toolkit.LEAK_EXPAN:  # background leakage, for each unit of length
            toolkit.setlinkvalue(project, half, code, toolkit.getlinkvalue(project, link, code))
        return hole

    def _start_solver(self) -> None:
        project = self._project
        toolkit.setoption(project, toolkit.ACCURACY, min(ACCURACY, toolkit.getoption(project, toolkit.ACCURACY)))
        toolkit.setoption(project, toolkit.UNBALANCED, _EXTRA_TRIALS)
        toolkit.setoption(project, toolkit.EMITBACKFLOW, 0)
        toolkit.settimeparam(project, toolkit.DURATION, _FOREVER_S)
        toolkit.settimeparam(project, toolkit.REPORTSTEP, _FOREVER_S)
        if not self._has_other_patterns():
            # EPANET would solve at each step of the demand patterns, which are no longer its business.
            toolkit.settimeparam(project, toolkit.PATTERNSTEP, _FOREVER_S)
        toolkit.openH(project)
        toolkit.initH(project, toolkit.NOSAVE)

    def _start_afresh(self) -> None:
        """Keep the time, the tank levels and the shut links, and forget the flows."""
        project, shut = self._project, set(self._before_shutting)
        lowest, highest = (self._engine.node_values(code) for code in (toolkit.MINLEVEL, toolkit.MAXLEVEL))
        tanks = self.network.node_kinds == NodeKind.TANK
        for index, level in zip(self._node_indices[tanks].tolist(), self.pressures()[tanks], strict=True):
            bounds = lowest[index - 1] + _TANK_MARGIN_M, highest[index - 1] - _TANK_MARGIN_M
            toolkit.setnodevalue(project, index, toolkit.TANKLEVEL, np.clip(level, *bounds))
        toolkit.initH(project, toolkit.INITFLOW)
        toolkit.settimeparam(project, toolkit.HTIME, self._elapsed)
        self._before_shutting.clear()
        self.set_shut(shut)

    def _has_other_patterns(self) -> bool:
        heads = self._engine.node_values(toolkit.PATTERN)[self._node_indices[self.network.junctions :] - 1]
        return bool(heads.any() or self._engine.link_values(toolkit.LINKPATTERN).any())


def leakable_pipes(network: Network) -> Ints:
    """List the pipes that have a junction at one end at least."""
    pipes = network.pipes
    return pipes[np.minimum(network.starts[pipes], network.ends[pipes]) < network.junctions]
