"""One EPANET solution, and the predictions that it gives for the operating points near it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.covariance import whitener
from monitor.water.hydraulics.laplacian import Laplacian
from monitor.water.hydraulics.network import LinkKind
from monitor.water.hydraulics.settings import ACTIVE
from monitor.water.hydraulics.solver import Boundary
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.noise import PIPES, NoiseSources
from monitor.water.twin.precision import single

# A linearisation serves until the pipes' flows differ from its own by this share, as a root mean square, or until the
# second-order terms add up to this many deviations a channel. What `predict` misses is a small part of those.
REACH = 0.3
MOST_BENDING = 2.0
# A change of flow is measured against the pipe's own flow, or against this share of the typical velocity if more.
SLOW_SHARE = 0.5
# How far a check valve's flow (m³/h) or a head (m) may pass the point where a status would change.
FLOW_SLACK = 0.2
HEAD_SLACK = 0.02
# Standard deviations for what is not measured: wide enough that the rest is read as if nothing were known of it.
UNKNOWN_SENSOR = 1e3  # times the channel's own
UNKNOWN_HEAD_M = 20.0
# A first-order estimate misses this share of all head losses together, and this share of each.
ROUGH_TOGETHER = 0.1
ROUGH_ALONE = 0.03
# A leak's flow goes with the root of its pressure, down to this pressure in m, and up to this multiple of its usual.
LEAST_PRESSURE = 1.0
MOST_SWOLLEN = 2.0


@dataclass(frozen=True)
class Baseline:
    """What the twin takes the network to be."""

    link_errors: Floats
    """As `Hydraulics.adjust` takes them."""
    switched: list[int]
    """The links that are not in the state that the file gives them."""
    demand_factors: Floats
    """For each entry of unmetered demand."""
    losses: Floats
    """(nodes,): the m³/h that leak at the usual pressure."""
    usual_pressures: Floats
    offsets: Floats
    """What each gauge reads too high."""
    variances: Floats
    """Of the causes of noise."""
    reliefs: Floats = field(default_factory=lambda: np.zeros(1))
    """The m by which the losses learned since the calibration lower each usual pressure."""
    gains: Floats = field(default_factory=lambda: np.zeros(1))
    """The share that each flow meter reads too high."""
    loadings: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """(patches, demand modes): the share of its mean that each patch draws more, for one deviation of each mode."""


@dataclass(frozen=True, eq=False)
class Amendment:
    """What has been learned since the linearisations were solved. Each field is added to the baseline's."""

    link_errors: Floats
    losses: Floats
    offsets: Floats
    gains: Floats

    @classmethod
    def none(cls, instruments: Instruments) -> "Amendment":
        network = instruments.network
        sizes = network.link_ids, network.node_ids, instruments.gauge_sensors, instruments.flow_links
        return cls(*(np.zeros(len(size)) for size in sizes))


@dataclass(frozen=True)
class _Amended:
    """The first-order effects of an amendment at a linearisation's own inputs."""

    amendment: Amendment
    relative_changes: Floats
    outputs: Floats
    friction: Floats
    """The factor on each pipe's head loss."""
    pushes: Floats
    """Those of the pipes that `outputs` hold."""
    losses: Floats
    """The baseline's too."""


def boundary_at(instruments: Instruments, baseline: Baseline, inputs: Floats, mode: Mask) -> tuple[Boundary, Floats]:
    """Return what EPANET is given at an operating point, and the demands (inputs, nodes) of one unit of each input."""
    first_head, switches = instruments.first_head, len(instruments.hydraulics.switches)
    demands_per_input = np.zeros((len(inputs), len(baseline.losses)))
    entries = instruments.entry_patterns, instruments.entry_nodes
    demands_per_input[entries] = instruments.entry_demands * baseline.demand_factors
    demands_per_input[np.arange(instruments.patterns, first_head), instruments.meter_nodes] = 1
    heads = inputs[first_head:]
    upper = heads - instruments.bottoms > (instruments.lowest + instruments.highest) / 2
    brims = np.where(mode[switches:], np.where(upper, 1, -1), 0)
    delivering = instruments.hydraulics.switches[mode[:switches] & instruments.metered_pumps]
    demands = inputs @ demands_per_input + baseline.losses
    return Boundary(demands, heads, mode[:switches], brims, delivering), demands_per_input


class Linearisation:
    """`mode` tells which switches run, and then which stores are full or empty."""

    def __init__(self, instruments: Instruments, baseline: Baseline, inputs: Floats, mode: Mask) -> None:
        self.instruments, self.baseline, self.inputs, self.mode = instruments, baseline, inputs, mode
        hydraulics, first_head = instruments.hydraulics, instruments.first_head
        boundary, demands_per_input = boundary_at(instruments, baseline, inputs, mode)
        self._unmetered = inputs[: instruments.patterns] @ demands_per_input[: instruments.patterns]
        self.solution = solution = hydraulics.solve(boundary)
        self.laplacian = laplacian = Laplacian(hydraulics, instruments.wiring, solution)
        response = laplacian.response(instruments.head_nodes, instruments.flow_weights)
        self.blind = np.zeros(instruments.channels, bool)
        """The channels behind closed links, whose heads the model can't know."""
        self.blind[: len(instruments.head_nodes)] = laplacian.cut_off[instruments.head_nodes]
        seen = ~self.blind[:, None]
        self.to_demand = (response.to_demand * seen).astype(np.float32)
        # What a tank loses is missing from its net inflow.
        self._tanks = instruments.network.junctions + instruments.balanced
        self.to_demand[np.arange(instruments.metered, instruments.channels), self._tanks] = -1
        self.to_push = (response.to_push * seen).astype(np.float32)
        self._to_head = response.to_head * seen

        # The demand modes follow the inputs in these arrays, but play no part in choosing a linearisation.
        draws = np.vstack([demands_per_input, baseline.loadings.T @ instruments.patch_demands * ~laplacian.cut_off])
        self._heads_per_input = laplacian.head_changes(draws, np.eye(len(draws))[:, first_head : len(inputs)])
        self._flows_per_input = laplacian.flow_changes(self._heads_per_input)
        self.outputs = instruments.outputs(solution.heads, solution.flows)
        self.outputs[instruments.metered :] -= baseline.losses[self._tanks]
        self._outputs_per_move = instruments.outputs(self._heads_per_input, self._flows_per_input) * seen.T
        self.outputs_per_input, self.outputs_per_mode = np.split(self._outputs_per_move, [len(inputs)])
        self.to_offset = np.hstack([np.eye(instruments.channels, instruments.metered), -self._to_head])
        """(channels, gauges): the residual of a gauge that reads one unit too high."""
        self.margins = self._margins()

        self._exponents = (laplacian.exponents - 1).astype(np.float32)
        self._relative_flows = single(solution.flows / laplacian.moving)
        self._relative_per_input = (self._flows_per_input / laplacian.moving).astype(np.float32)
        self._heads_per_input = self._heads_per_input.astype(np.float32)
        self._change_scales = (laplacian.passive * laplacian.moving).astype(np.float32)
        self._push_scales = self._change_scales / (self._exponents + 1)
        self._driven = self._relative_flows * self._power(self._relative_flows) * self._push_scales
        self._is_pipe = instruments.network.link_kinds <= LinkKind.PIPE
        self._not_pipes = np.flatnonzero(~self._is_pipe)
        self._error_pushes = np.where(self._is_pipe, -self._driven, laplacian.error_pushes.astype(np.float32))
        # A leak that takes its own pressure away follows the network's that much less, so its own drop is left out.
        self._pressures = single(solution.heads - instruments.leak_elevations + baseline.reliefs)
        self._usual_pressures = baseline.usual_pressures.astype(np.float32)
        self._amended: _Amended | None = None

        covariance = self.causes.covariance(baseline.variances) + self.outputs_per_mode.T @ self.outputs_per_mode
        self.whitener = whitener(covariance + 1e-9 * np.diag(covariance.diagonal()))
        self.remoteness = self._remoteness()
        self.white_modes = self.whitener @ self.outputs_per_mode.T
        self.unknown_sizes = UNKNOWN_SENSOR * np.sqrt(covariance.diagonal())
        self.unknowns = np.hstack([np.diag(self.unknown_sizes), UNKNOWN_HEAD_M * self._to_head])
        """(channels, channels + stores): one deviation of a channel or of a store's head that is missing."""
        self.white_unknowns = self.whitener @ self.unknowns
        metered = instruments.metered
        bent = (self.to_push[:metered] @ (self._error_pushes * self._is_pipe)).astype(float)
        rough = ROUGH_TOGETHER**2 * np.outer(bent, bent) + ROUGH_ALONE**2 * self.causes.broad[PIPES, :metered, :metered]
        rough += covariance[:metered, :metered]
        self.rough_whitener = whitener(rough + 1e-9 * np.diag(rough.diagonal()))
        """For the errors of `estimate`, without the tanks' inflows."""

    @cached_property
    def causes(self) -> NoiseSources:
        instruments, to_demand = self.instruments, self.to_demand
        demands = np.abs(self._unmetered)
        typical = demands.sum() / max(np.count_nonzero(demands), 1)
        to_error = self.to_error()
        factors = (
            to_demand * demands.astype(np.float32),
            to_demand * np.sqrt(demands * typical).astype(np.float32),
            (instruments.patches[0] @ (to_demand * self._unmetered).T).T,
            to_error[:, instruments.network.pipes],
        )
        # In single precision the products would not stay positive semidefinite.
        broad = np.array([(exact := factor.astype(float)) @ exact.T for factor in factors])
        scale = self.inputs[: instruments.patterns] @ self.outputs_per_input[: instruments.patterns]
        meters = self.to_gain(self.solution.flows[instruments.flow_links])
        narrow = np.column_stack([scale, self._to_head, to_error[:, instruments.devices], meters, np.eye(len(scale))])
        return NoiseSources(broad, narrow, (instruments.patch_demands @ to_demand.T).T)

    def to_error(self) -> Floats:
        """Return (channels, links): the answer to each link's error."""
        return np.asarray(self.to_push * self._error_pushes)

    def to_demand_factor(self) -> Floats:
        """Return (channels, entries): the answer to each entry's demand factor."""
        instruments = self.instruments
        demands = instruments.entry_demands * self.inputs[instruments.entry_patterns]
        return np.asarray(self.to_demand[:, instruments.entry_nodes] * demands.astype(np.float32))

    def to_gain(self, flows: Floats) -> Floats:
        """Return (channels, flow meters): the residual of a meter that reads these flows twice over."""
        return np.asarray(self.to_offset[:, len(self.instruments.head_nodes) : self.instruments.metered] * flows)

    def to_loss(self) -> Floats:
        """Return (channels, nodes): the answer to a leak of 1 m³/h at the usual pressure."""
        return np.asarray(self.to_demand * self._leak_factors(self._pressures))

    def estimate(self, inputs: Floats, amendment: Amendment) -> Floats:
        """Return the channels (cases, channels) for other inputs, to first order."""
        return np.asarray(self._amend(amendment).outputs + (inputs - self.inputs) @ self.outputs_per_input)

    def predict(self, inputs: Floats, amounts: Floats, amendment: Amendment) -> tuple[Floats, Floats]:
        """As `estimate`, to second order and with these amounts of the demand modes.

        Also return the push (cases, links) of one unit of each link's error.

        The flows of the linearised network go through each link's power law, and what that adds to its head loss
        acts as a push. This is one Newton step with the linearisation's Jacobian.
        """
        amended, moves = self._amend(amendment), np.hstack([inputs - self.inputs, amounts])
        rough_moves = moves.astype(np.float32)
        bending, error_pushes = self._bending(
            rough_moves @ self._relative_per_input + amended.relative_changes, amended
        )
        factors = self._leak_factors(self._pressures + rough_moves @ self._heads_per_input)
        factors -= 1
        factors *= amended.losses
        second_order = bending @ self.to_push.T + factors @ self.to_demand.T
        return amended.outputs + moves @ self._outputs_per_move + second_order, error_pushes

    def strain(self, amendment: Amendment) -> float:
        """Return the χ² in one slot of what is not linear in an amendment."""
        amended = self._amend(amendment)
        return float(
            np.sum((self.whitener @ (self.to_push @ self._bending(amended.relative_changes, amended)[0])) ** 2)
        )

    def _bending(self, relative_changes: Floats, amended: _Amended) -> tuple[Floats, Floats]:
        driven = self._relative_flows + relative_changes
        driven *= self._power(driven)
        driven *= -self._push_scales * amended.friction
        bending = relative_changes * self._change_scales
        bending += driven
        bending += self._driven - amended.pushes
        driven[..., self._not_pipes] = self._error_pushes[self._not_pipes]
        return bending, driven

    def _amend(self, amendment: Amendment) -> _Amended:
        if self._amended is None or self._amended.amendment is not amendment:
            instruments, laplacian = self.instruments, self.laplacian
            friction = np.exp(amendment.link_errors * self._is_pipe)
            pushes = self._error_pushes * np.where(self._is_pipe, friction - 1, amendment.link_errors)
            draws = amendment.losses * ~laplacian.cut_off + instruments.wiring.outflows @ pushes
            heads = laplacian.head_changes(draws[None])
            flows = laplacian.flow_changes(heads)[0] + pushes
            outputs = self.outputs + instruments.outputs(heads[0], flows) * ~self.blind
            outputs[instruments.metered :] -= amendment.losses[self._tanks]
            self._amended = _Amended(
                amendment,
                ((flows - pushes * ~self._is_pipe) / laplacian.moving).astype(np.float32),
                outputs,
                friction.astype(np.float32),
                (pushes * self._is_pipe).astype(np.float32),
                single(self.baseline.losses + amendment.losses),
            )
        return self._amended

    def _power(self, relative_flows: Floats) -> Floats:
        # A pump of constant power has a negative exponent, which would make a flow of zero infinite.
        return np.asarray(np.maximum(np.abs(relative_flows), 1e-3) ** self._exponents)

    def _leak_factors(self, pressures: Floats) -> Floats:
        return np.asarray(
            np.minimum(np.sqrt(np.maximum(pressures, LEAST_PRESSURE) / self._usual_pressures), MOST_SWOLLEN)
        )

    def _remoteness(self) -> Floats:
        """Return M (inputs, inputs) such that this linearisation serves while Δinputs·M·Δinputs is at most 1.

        It sums two terms. The mean square of the pipes' relative changes of flow bounds the error of the slopes. But
        one main can decide a reading, as between two tanks at nearly one level. So the second term adds each link's
        second-order push, (exponent - 1) / 2 · Δq² / q, by how many deviations the channels show of it.
        """
        pipes, moving, inputs = self.instruments.network.pipes, self.laplacian.moving, len(self.inputs)
        unit_flows = self.instruments.hydraulics.head_loss.unit_flows[pipes]
        slow = SLOW_SHARE * np.mean(moving[pipes] / unit_flows) * unit_flows
        shown = np.sqrt(((single(self.whitener) @ self.to_push) ** 2).sum(axis=0) / max(len(self.whitener), 1))
        weights = shown * self.laplacian.passive * np.abs(self._exponents) / (2 * moving * MOST_BENDING)
        weights[pipes] += 1 / (len(pipes) * (REACH * np.maximum(moving[pipes], slow)) ** 2)
        return np.asarray(self._flows_per_input[:inputs] * weights @ self._flows_per_input[:inputs].T)

    def _margins(self) -> Floats:
        """Return G (inputs, checks) such that no link changes its status while Δinputs·G stays above -1."""
        network, solution, drops = self.instruments.network, self.solution, self.laplacian.drops
        kinds, starts, ends = network.link_kinds, network.starts, network.ends
        sealable = self.instruments.hydraulics.sealable
        at_brim = np.r_[np.zeros(network.junctions, bool), (solution.boundary.brims != 0) & ~sealable]
        by_pressure = (kinds == LinkKind.PRV) | (kinds == LinkKind.PSV)
        one_way = (kinds == LinkKind.CHECKED_PIPE) | at_brim[starts] | at_brim[ends] | by_pressure
        flowing = np.flatnonzero(one_way & (solution.statuses > 0))
        holding = (solution.statuses == ACTIVE) & (by_pressure | (kinds == LinkKind.FCV))
        straining = np.flatnonzero((one_way & (solution.statuses == 0)) | holding)
        straining = straining[~(self.laplacian.cut_off[starts[straining]] | self.laplacian.cut_off[ends[straining]])]
        idle = np.flatnonzero(by_pressure & (solution.statuses != ACTIVE))
        watched = np.where(kinds[idle] == LinkKind.PRV, ends[idle], starts[idle])
        excess = solution.heads[watched] - network.elevations[watched] - self.instruments.hydraulics.settings[idle]
        heads = self._heads_per_input[: len(self.inputs)]
        checks = (
            (self._flows_per_input[: len(self.inputs), flowing], solution.flows[flowing], FLOW_SLACK),
            (heads[:, starts[straining]] - heads[:, ends[straining]], drops[straining], HEAD_SLACK),
            (heads[:, watched], excess, HEAD_SLACK),
        )
        return np.hstack([changes / (sizes + np.copysign(slack, sizes)) for changes, sizes, slack in checks])
