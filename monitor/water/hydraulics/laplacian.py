"""The network linearised at a solution: a Laplacian whose weights are the conductances g = dq/dh, in m³/h per m.

With the incidence matrix A (links, nodes), changes of head Δh answer changes of demand Δd and *pushes* p by

    (Aᵀ·diag(g)·A + grounding)·Δh = -Δd - Aᵀ·p

A push is a flow forced through a link beyond what its end heads drive. Any small change of a link acts as one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from monitor.core.arrays import Floats, Ints
from monitor.water.hydraulics.network import LinkKind, Network
from monitor.water.hydraulics.settings import ACTIVE
from monitor.water.hydraulics.solver import Hydraulics, Solution

# Conductances in m³/h per m: of what ties a tank or reservoir to its head, of a valve that holds a pressure, and of a
# closed link.
GROUNDED = 1e10
HOLDING = 1e7
CLOSED = 1e-7


@dataclass(frozen=True)
class Sensitivities:
    """How some heads and flows, one a row, answer small causes."""

    to_demand: Floats
    """(rows, nodes), per m³/h drawn at a node."""
    to_push: Floats
    """(rows, links), per m³/h forced through a link beyond what its end heads drive."""
    to_head: Floats
    """(rows, stores), per m of a reservoir's or tank's head."""


class Wiring:
    """What all of a network's Laplacians share: their pattern, in an order that factorises with little fill."""

    def __init__(self, network: Network) -> None:
        self.starts, self.ends = starts, ends = network.starts, network.ends
        nodes, links = len(network.node_ids), np.arange(len(starts))
        signs = np.repeat([1.0, -1.0], len(links))
        self.incidence = sparse.csr_array((signs, (np.tile(links, 2), np.r_[starts, ends])), (len(links), nodes))
        self.outflows = sparse.csr_array(self.incidence.T)
        pattern = sparse.csc_matrix(self.outflows @ self.incidence + sparse.eye_array(nodes))
        self.places: Ints = splu(pattern, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}).perm_c
        self.order = np.argsort(self.places)
        rows = self.places[np.r_[starts, starts, ends, ends, :nodes]].astype(np.int64)
        columns = self.places[np.r_[starts, ends, starts, ends, :nodes]].astype(np.int64)
        cells, self._cell_of = np.unique(columns * nodes + rows, return_inverse=True)
        self._rows = (cells % nodes).astype(np.int32)
        self._column_starts = cells.searchsorted(np.arange(nodes + 1) * nodes).astype(np.int32)

    def matrix(self, by_start: Floats, by_end: Floats, grounding: Floats) -> sparse.csc_array:
        """Assemble the Laplacian, in this order, from `Laplacian`'s factors (links,) and the grounding (nodes,)."""
        entries = np.bincount(self._cell_of, np.concatenate([by_start, -by_end, -by_start, by_end, grounding]))
        return sparse.csc_array((entries, self._rows, self._column_starts), (len(grounding), len(grounding)))


class Laplacian:
    """A link's flow changes by `by_start`·Δh(start) - `by_end`·Δh(end) + its push.

    Both factors are the conductance, except in a valve that holds a pressure, which heeds one end alone.
    """

    def __init__(self, hydraulics: Hydraulics, wiring: Wiring, solution: Solution) -> None:
        network = hydraulics.network
        self.wiring, self.solution, self._junctions = wiring, solution, network.junctions
        kinds, flows = network.link_kinds, solution.flows
        self.drops = drops = solution.heads[wiring.starts] - solution.heads[wiring.ends]
        slopes, self.exponents = hydraulics.head_loss.slopes(flows, drops, hydraulics.factors, hydraulics.settings)
        self.moving = hydraulics.head_loss.moving(flows)
        active, closed = solution.statuses == ACTIVE, solution.statuses == 0
        reducing, sustaining, breaking, limiting = (
            active & (kinds == kind) for kind in (LinkKind.PRV, LinkKind.PSV, LinkKind.PBV, LinkKind.FCV)
        )
        self.passive = ~(closed | reducing | sustaining | breaking | limiting)
        """The links that follow their power law."""
        self.conductances = np.where(self.passive, 1 / np.maximum(slopes, 1 / HOLDING), CLOSED)
        self.by_start = np.where(sustaining | breaking, HOLDING, self.conductances)
        self.by_end = np.where(reducing | breaking, HOLDING, self.conductances)

        # More resistance pushes back by g·loss. A pump's flow follows the affinity laws, and a valve's its setting.
        driven = self.conductances * drops
        pushes = np.where(kinds == LinkKind.PUMP, flows - 2 * driven, -driven)
        pushes[(kinds > LinkKind.PUMP) & ~((kinds == LinkKind.TCV) & active) | closed] = 0
        pushes[reducing], pushes[sustaining | breaking], pushes[limiting] = HOLDING, -HOLDING, flows[limiting]
        self.error_pushes = pushes
        """The push of one unit of each link's error, as `Hydraulics.adjust` defines it."""

        grounding = solution.outflow_slopes.copy()
        grounding[self._junctions :] = GROUNDED
        self._factors = splu(
            wiring.matrix(self.by_start, self.by_end, grounding), "NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1
        )
        # A node behind closed links can only be supplied through them, so a demand there lowers its head enormously.
        self.cut_off = self.head_changes(np.ones((1, len(grounding))))[0] < -1e-3 / CLOSED

    def head_changes(self, demands: Floats, heads: Floats | None = None) -> Floats:
        """Answer changes of demand (cases, nodes), and of the stores' heads (cases, stores), with (cases, nodes)."""
        inflows = -demands
        if heads is not None:
            inflows[:, self._junctions :] = GROUNDED * heads
        solved = self._factors.solve(inflows.take(self.wiring.order, axis=1).T)
        return np.asarray(solved.T.take(self.wiring.places, axis=1))

    def flow_changes(self, head_changes: Floats) -> Floats:
        """Turn changes of head (cases, nodes) into those of flow (cases, links), without pushes."""
        starts, ends = head_changes.take(self.wiring.starts, axis=1), head_changes.take(self.wiring.ends, axis=1)
        return np.asarray(self.by_start * starts - self.by_end * ends)

    def response(self, nodes: Ints, flow_weights: Floats) -> Sensitivities:
        """Linearise the heads at `nodes`, followed by weighted sums of flows (sums, links), with one solve a row."""
        wiring, count = self.wiring, len(nodes)
        # The rows are many and long, so they are kept in the factors' order of nodes until the end.
        starts, ends = wiring.places[wiring.starts], wiring.places[wiring.ends]
        rows = np.zeros((count + len(flow_weights), len(self.cut_off)))
        rows[np.arange(count), wiring.places[nodes]] = 1
        sums, links = np.nonzero(flow_weights)
        np.add.at(rows, (count + sums, starts[links]), flow_weights[sums, links] * self.by_start[links])
        np.add.at(rows, (count + sums, ends[links]), -flow_weights[sums, links] * self.by_end[links])
        to_inflow = self._factors.solve(rows.T, "T").T  # type: ignore[call-overload]
        to_push = to_inflow.take(ends, axis=1)
        to_push -= to_inflow.take(starts, axis=1)
        to_push[count:] += flow_weights
        to_demand = to_inflow.take(wiring.places, axis=1)
        to_head = GROUNDED * to_demand[:, self._junctions :]
        to_demand *= -1.0 * ~self.cut_off
        return Sensitivities(to_demand, to_push, to_head)

    def bypass_shares(self, links: Ints) -> Floats:
        """Return the share of a push through each link that comes back by other ways: 0 for a bridge.

        Closing a link is a rank-one change, which acts as the push -flow / share.
        """
        pushed = self.wiring.incidence[links].toarray()
        return np.asarray(1 + self.flow_changes(self.head_changes(pushed))[np.arange(len(links)), links])
