"""The network at one instant, solved by EPANET under a given boundary instead of the file's controls and clock."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.engine import Engine, SolverError
from monitor.water.hydraulics.headloss import HeadLoss
from monitor.water.hydraulics.network import LinkKind, Network, NodeKind
from monitor.water.hydraulics.routes import have_routes
from monitor.water.hydraulics.settings import working_settings
from monitor.water.hydraulics.stores import Store, read_store

# EPANET stops when the flows change by this share. Its usual 0.001 leaves millimetres of error, like a small leak.
ACCURACY = 1e-5
# EPANET checks the statuses of pumps and check valves while it iterates, and among several of them it can go round in
# circles. So these values of its options CHECKFREQ, MAXCHECK, DAMPLIMIT and TRIALS are tried in turn, ending with its
# defaults.
STRATEGIES = ((5, 20, 0.0, 50), (2, 10, 0.01, 60), (2, 0, 0.1, 80), (2, 10, 0.0, 40))
# A pump that moves less than this stands still.
STANDING_M3H = 0.05
# Flows that still change by this share after the last trial are no solution.
UNBALANCED = 0.02


@dataclass(frozen=True)
class Boundary:
    demands: Floats
    """(nodes,) in m³/h."""
    heads: Floats
    """Of the reservoirs and tanks, in m."""
    running: Mask
    """For each of the `switches`."""
    brims: Ints
    """For each reservoir and tank: 1 if it is full, -1 if empty, else 0."""
    delivering: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The pumps that are seen to move water."""


@dataclass(frozen=True)
class Solution:
    boundary: Boundary
    heads: Floats
    """(nodes,) in m."""
    flows: Floats
    """(links,) in m³/h."""
    statuses: Ints
    """(links,): 0 if closed, 1 if open, and 2 for a valve that holds its setting."""
    outflow_slopes: Floats
    """(nodes,): how emitters, background leakage and pressure-driven demands grow with head, in m³/h per m."""


class Hydraulics:
    """Each solution starts cold, so it depends on its boundary and the last `adjust` alone."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._engine = engine = Engine(network.source)
        self._project = project = engine.project
        self.stores = [read_store(engine, network, node) for node in range(network.junctions, engine.nodes)]
        self.head_loss = HeadLoss(engine, network)
        pumps = network.link_kinds == LinkKind.PUMP
        self.constant_power = engine.link_values(toolkit.PUMP_POWER) > 0
        controlled = engine.link_values(toolkit.LINK_INCONTROL) > 0
        self.switches = np.flatnonzero(pumps | (controlled & (network.link_kinds != LinkKind.CHECKED_PIPE)))
        """The links that operators open and close."""
        self._risers = [self._riser(store) for store in self.stores]
        self.sealable = np.array([riser is not None for riser in self._risers])
        """The tanks that are shut off altogether when full or empty. The others still pass water one way."""
        self._file_settings, self._regulating = working_settings(engine, network)
        self._by_pressure = (network.link_kinds >= LinkKind.PRV) & (network.link_kinds <= LinkKind.PBV)
        self._emitter_exponent = toolkit.getoption(project, toolkit.EMITEXPON)
        self._leakages = {code: engine.link_values(code) for code in (toolkit.LEAK_AREA, toolkit.LEAK_EXPAN)}
        self._operated = np.flatnonzero(network.link_kinds > LinkKind.PIPE).tolist() + self.switches.tolist()
        self._operated += [riser for riser in self._risers if riser is not None]
        self._switched = frozenset[int]()
        _remove_schedules(engine, network)
        toolkit.setoption(project, toolkit.ACCURACY, ACCURACY)
        toolkit.setoption(project, toolkit.UNBALANCED, 10)
        toolkit.openH(project)
        self.adjust(np.zeros(engine.links), [])

    def adjust(self, errors: Floats, switched: list[int]) -> None:
        """Correct the file's links, and put some into the other state than the file has.

        An error is the log of a factor on a pipe's resistance, a pump's speed or the setting of a flow or throttle
        valve, and for a pressure valve it is added to the setting in m.
        """
        network, project = self.network, self._project
        self.factors = np.exp(errors)
        self.settings = np.where(self._by_pressure, self._file_settings + errors, self._file_settings * self.factors)
        touched, self._switched = {*self._operated, *self._switched, *switched}, frozenset(switched)
        pipes = network.pipes
        # Friction is proportional to length under every head-loss formula.
        for pipe, length in zip(pipes.tolist(), (network.lengths * self.factors)[pipes].tolist(), strict=True):
            toolkit.setlinkvalue(project, pipe + 1, toolkit.LENGTH, length)
        # So is the file's background leakage, which must stay as it is.
        for code, per_length in self._leakages.items():
            for pipe in np.flatnonzero(per_length).tolist():
                toolkit.setlinkvalue(project, pipe + 1, code, per_length[pipe] / self.factors[pipe])
        for link in sorted(touched):
            self._set_open(link, not network.closed[link])

    def error_for(self, link: int, setting: float) -> float:
        """Return the error that gives a pump or valve this setting, which is not finite if none does."""
        given = float(self._file_settings[link])
        if self._by_pressure[link]:
            return setting - given
        return float(np.log(setting / given)) if setting > 0 and given > 0 else np.nan

    def schedule(self, settings: Floats) -> tuple[Floats, Floats]:
        """Take the settings (times, links) that a run of the file used, with 0 where a link was idle.

        Return each link's error that gives its mean setting, and the standard deviation about that in the same terms.
        """
        errors, swings = np.zeros((2, settings.shape[1]))
        for link in np.flatnonzero((self._file_settings > 0) & (settings > 0).any(axis=0)).tolist():
            used, given = settings[settings[:, link] > 0, link], self._file_settings[link]
            usual = np.mean(used)
            swing = np.sqrt(np.mean((used - usual) ** 2))
            by_pressure = self._by_pressure[link]
            errors[link], swings[link] = (
                (usual - given, swing) if by_pressure else (np.log(usual / given), swing / usual)
            )
        return errors, swings

    def solve(self, boundary: Boundary) -> Solution:
        """Raise `SolverError` if the equations have no solution."""
        self._set_boundary(boundary)
        if not self._settles(STRATEGIES[0], boundary.delivering):
            if not self._can_deliver(boundary):
                raise SolverError("a pump that delivers has no way from a source to a consumer or a tank")
            if not any(self._settles(strategy, boundary.delivering) for strategy in STRATEGIES[1:-1]):
                self._iterate(STRATEGIES[-1])
        if toolkit.getstatistic(self._project, toolkit.RELATIVEERROR) > UNBALANCED:
            raise SolverError("the flows do not converge")
        return self._solution(boundary)

    def _set_boundary(self, boundary: Boundary) -> None:
        project, network = self._project, self.network
        set_node, demands = toolkit.setnodevalue, boundary.demands[: network.junctions].tolist()
        toolkit.set_each(set_node, project, range(1, len(demands) + 1), toolkit.BASEDEMAND, demands)
        for store, riser, head, brim in zip(
            self.stores, self._risers, boundary.heads.tolist(), boundary.brims.tolist(), strict=True
        ):
            if riser is not None:
                self._set_open(riser, not brim)
            if store.is_tank:
                # A tank 2 m deep stands in, at the height that gives it this head while it is full, empty or neither.
                level = 1.0 + brim * (riser is None)
                toolkit.settankdata(project, store.node + 1, head - level, level, 0.0, 2.0, 1.0, 0.0, "")
            else:
                set_node(project, store.node + 1, toolkit.TANKLEVEL, head)
        for link, running in zip(self.switches.tolist(), boundary.running.tolist(), strict=True):
            self._set_open(link, running)

    def _solution(self, boundary: Boundary) -> Solution:
        engine, network = self._engine, self.network
        heads = engine.node_values(toolkit.HEAD)
        # An outflow q ∝ pressure^n has the slope n·q / pressure. Leakage and starved demands have n = 1/2.
        starved = engine.node_values(toolkit.DEMANDDEFICIT) > 1e-3 * np.abs(boundary.demands)
        growing = self._emitter_exponent * engine.node_values(toolkit.EMITTERFLOW) + 0.5 * (
            engine.node_values(toolkit.LEAKAGEFLOW) + starved * engine.node_values(toolkit.DEMANDFLOW)
        )
        slopes = np.abs(growing) / np.maximum(heads - network.elevations, 1.0)
        statuses = engine.link_values(toolkit.STATUS).astype(np.int64)
        return Solution(boundary, heads, engine.link_values(toolkit.FLOW), statuses, slopes)

    def _can_deliver(self, boundary: Boundary) -> bool:
        is_open, switched = ~self.network.closed, list(self._switched)
        is_open[self.switches] = boundary.running
        for riser, brim in zip(self._risers, boundary.brims.tolist(), strict=True):
            if riser is not None:
                is_open[riser] = not brim
        is_open[switched] = self.network.closed[switched]
        stores, emitters = self.network.node_kinds != NodeKind.JUNCTION, self._engine.node_values(toolkit.EMITTER) > 0
        sources, sinks = stores | (boundary.demands < 0), stores | emitters | (boundary.demands > 0)
        return have_routes(self.network, boundary.delivering, is_open, sources, sinks)

    def _iterate(self, strategy: tuple[float, ...]) -> None:
        codes = toolkit.CHECKFREQ, toolkit.MAXCHECK, toolkit.DAMPLIMIT, toolkit.TRIALS
        for code, value in zip(codes, strategy, strict=True):
            toolkit.setoption(self._project, code, value)
        toolkit.initH(self._project, toolkit.INITFLOW)
        self._engine.solve()

    def _settles(self, strategy: tuple[float, ...], delivering: Ints) -> bool:
        try:
            self._iterate(strategy)
        except SolverError:
            return False
        converged = toolkit.getstatistic(self._project, toolkit.ITERATIONS) <= strategy[-1]
        return bool(converged and (self._engine.link_values(toolkit.FLOW)[delivering] >= STANDING_M3H).all())

    def _riser(self, store: Store) -> int | None:
        """Return the plain pipe through which a tank both fills and drains, if it has no other link."""
        network = self.network
        links = np.flatnonzero(((network.starts == store.node) | (network.ends == store.node)) & ~network.closed)
        plain = len(links) == 1 and network.link_kinds[links[0]] == LinkKind.PIPE
        attached = np.isin(store.node, [network.starts[self.switches], network.ends[self.switches]])
        return int(links[0]) if store.is_tank and plain and not attached else None

    def _set_open(self, link: int, is_open: bool) -> None:
        is_open = bool(self.network.closed[link]) if link in self._switched else is_open
        if is_open and self._regulating[link]:
            toolkit.setlinkvalue(self._project, link + 1, toolkit.INITSETTING, self.settings[link])
            if self.network.link_kinds[link] != LinkKind.PUMP:
                return  # a status would override the valve's setting
        toolkit.setlinkvalue(self._project, link + 1, toolkit.INITSTATUS, int(is_open))


def _remove_schedules(engine: Engine, network: Network) -> None:
    """Leave each junction one demand, and nothing that depends on time or on another element's state."""
    project = engine.project
    for control in range(toolkit.getcount(project, toolkit.CONTROLCOUNT), 0, -1):
        toolkit.deletecontrol(project, control)
    for rule in range(toolkit.getcount(project, toolkit.RULECOUNT), 0, -1):
        toolkit.deleterule(project, rule)
    for pump in np.flatnonzero(network.link_kinds == LinkKind.PUMP).tolist():
        toolkit.setlinkvalue(project, pump + 1, toolkit.LINKPATTERN, 0)
    for pattern in range(1, toolkit.getcount(project, toolkit.PATCOUNT) + 1):
        toolkit.setpattern(project, pattern, np.ones(1), 1)
    toolkit.setoption(project, toolkit.DEMANDMULT, 1.0)
    for node in range(1, network.junctions + 1):
        for category in range(toolkit.getnumdemands(project, node), 1, -1):
            toolkit.deletedemand(project, node, category)
