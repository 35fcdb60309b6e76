"""Scoring every edge from one factorisation, and updating the factors by low rank after a pick.

The symbols are those of `responses` and `likelihood`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.graph.likelihood import Gaussian, low_rank_scores
from monitor.graph.responses import Solver, Transfer, inverse_of, solver
from monitor.graph.topology import Graph


@dataclass(frozen=True, eq=False)
class Factors:
    signatures: Floats
    """X (nodes, rank, channels)."""
    duals: Floats
    """X·Σ⁻¹."""
    resistance: Floats
    """bᵀGb for each edge."""
    power: Floats
    """bᵀGCGb for each edge."""


class EdgeModel:
    """What a response looks like on one topology. It holds no data, so one model serves any number of covariances."""

    def __init__(self, graph: Graph, response: Transfer, factors: Factors | None = None) -> None:
        self.graph = graph
        self.response = response
        self.factors = factors or self._factorise()
        self._joined: dict[int, Gaussian] = {}

    def given(self, covariance: Floats) -> "EdgeHypothesis":
        """Hold the model against a second moment (channels, channels), taken about zero."""
        return EdgeHypothesis(self, covariance, _times(self.factors.duals, covariance))

    def toggled(self, edge: int) -> "EdgeModel":
        """Return the model with the edge taken out, or put back if it is out."""
        return self.update(edge)[0]

    def update(self, edge: int) -> tuple["EdgeModel", Floats | None]:
        """As `toggled`. Where the change is of low rank, also give the Z that adds Z·(bᵀ·duals) to the duals."""
        graph, old = self.graph, self.factors
        if self.changes_islands[edge]:
            return EdgeModel(graph.toggled(edge), self.response), None
        gain, core, energy = self._gains[edge], self.cores[edge], self.energies[edge]
        incidence = np.zeros(graph.nodes)
        np.add.at(incidence, [graph.tails[edge], graph.heads[edge]], [1, -1])
        reach = self._solve(incidence)
        coupling, shared = graph.across(reach), graph.across(self._solve(self.response.drive(reach)))
        signature, dual = graph.across(old.signatures, edge), graph.across(old.duals, edge)
        woodbury = np.linalg.solve(np.eye(len(core)) + core @ energy, core)
        shift = self.response.shift(gain, reach, self._solve)
        signatures = old.signatures + _times(shift, signature)
        dual_shift = shift - _times(signatures, dual.T @ woodbury)
        factors = Factors(
            signatures,
            old.duals + _times(dual_shift, dual),
            old.resistance + gain * coupling**2,
            old.power + gain * coupling * (2 * shared + gain * coupling * old.power[edge]),
        )
        return EdgeModel(graph.toggled(edge), self.response, factors), dual_shift

    def change(self, edge: int) -> tuple[Floats, Floats]:
        if not self.changes_islands[edge]:
            return self.graph.across(self.factors.signatures, edge), self.cores[edge]
        bridge = np.searchsorted(self.graph.bridges.edges, edge)
        return self._bridge_signatures[bridge], self.bridge_cores[bridge]

    @cached_property
    def covariance(self) -> Floats:
        return self.response.covariance(self.graph, self.factors.signatures)

    @cached_property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.covariance)

    @cached_property
    def changes_islands(self) -> Mask:
        """The edges whose toggle changes the rank of L⁺."""
        special = np.zeros(len(self.graph.weights), dtype=bool)
        if self.response.alpha is None:
            special[self.graph.bridges.edges] = special[self.graph.joins] = True
        return special

    @cached_property
    def cores(self) -> Floats:
        return self.response.core(self._gains[:, None, None], self.factors.power[:, None, None])

    @cached_property
    def energies(self) -> Floats:
        return self.graph.products(self.factors.signatures, self.factors.duals)

    @cached_property
    def bridge_cores(self) -> Floats:
        """Cutting a bridge adds its centred side ν to the null space: G → (I - ννᵀ/νᵀν)·G·(I - ννᵀ/νᵀν)."""
        graph, bridges = self.graph, self.graph.bridges
        sides = graph.centred(bridges.sides().astype(float))
        columns = np.stack([sides, self._solve(sides)], axis=-1)
        length, overlap = np.einsum("nb,nbi->ib", sides, columns)
        change = np.array([[overlap / length, -np.ones_like(length)], [-np.ones_like(length), 0 * length]]) / length
        driven = self.response.drive(columns.reshape(graph.nodes, -1)).reshape(columns.shape)
        cores = self.response.core(change.transpose(2, 0, 1), columns.transpose(1, 2, 0) @ driven.transpose(1, 0, 2))
        cores[:, 0, 0] += self.response.offset_var / length
        # G·b is ν divided by the bridge's weight, and by -1 if the side holds its head.
        scale = graph.weights[bridges.edges] * np.sign(
            graph.across(np.argsort(bridges.order).astype(float), bridges.edges)
        )
        cores[:, ::2, :] *= scale[:, None, None]
        cores[:, :, ::2] *= scale[:, None, None]
        return cores

    @cached_property
    def bridge_energies(self) -> Floats:
        return np.asarray(self._bridge_signatures @ self.bridge_duals.mT)

    def joined(self, edge: int) -> Gaussian:
        """Work out afresh the covariance with an edge that joins two islands. Such edges are few."""
        if edge not in self._joined:
            self._joined[edge] = self.toggled(edge).gaussian
        return self._joined[edge]

    def at_bridges(self, values: Floats) -> Floats:
        """Return Dᵀ·values (bridges, 2·rank, channels), where D is a bridge's incidence vector and its side."""
        bridges = self.graph.bridges
        pairs = np.stack([self.graph.across(values, bridges.edges), bridges.side_sums(values)], axis=2)
        return pairs.reshape(len(bridges.edges), -1, values.shape[-1])

    @cached_property
    def bridge_duals(self) -> Floats:
        return self.at_bridges(self.factors.duals)

    @cached_property
    def _bridge_signatures(self) -> Floats:
        return self.at_bridges(self.factors.signatures)

    @cached_property
    def _solve(self) -> Solver:
        return solver(self.graph, self.response.alpha)

    @cached_property
    def _gains(self) -> Floats:
        """M for each edge, by Sherman and Morrison's formula."""
        losses = self.graph.losses * (self.response.alpha or 1.0) * ~self.changes_islands
        with np.errstate(divide="ignore"):
            return losses / (1 - losses * self.factors.resistance)

    def _factorise(self) -> Factors:
        graph, response = self.graph, self.response
        inverse = inverse_of(graph, self._solve)
        signatures = response.signatures(inverse, self._solve)
        self.gaussian = Gaussian(response.covariance(graph, signatures))
        duals = self.gaussian.divide(signatures)
        return Factors(signatures, duals, graph.quadratic(inverse), response.power(graph, inverse))


@dataclass(frozen=True, eq=False)
class EdgeHypothesis:
    model: EdgeModel
    covariance: Floats
    projected: Floats = field(repr=False)
    """X·Σ⁻¹·S."""

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def fit(self) -> float:
        return self.model.gaussian.fit(self.covariance)

    def scores(self, candidates: Mask | None = None) -> Floats:
        model, duals = self.model, self.model.factors.duals
        wanted = np.ones_like(self.graph.out) if candidates is None else candidates
        scores = low_rank_scores(model.cores, model.energies, self.graph.products(duals, self.projected))
        if (wanted & model.changes_islands).any():
            bridges, joins = self.graph.bridges.edges, self.graph.joins
            if wanted[bridges].any():
                evidence = model.bridge_duals @ model.at_bridges(self.projected).mT
                scores[bridges] = low_rank_scores(model.bridge_cores, model.bridge_energies, evidence)
            for edge in joins[wanted[joins]].tolist():
                scores[edge] = model.joined(edge).fit(self.covariance) - self.fit()
        return np.where(wanted, scores, -np.inf)

    def toggled(self, edge: int) -> Self:
        model, shift = self.model.update(edge)
        if shift is None:
            return type(self)(model, self.covariance, _times(model.factors.duals, self.covariance))
        projected = self.projected + _times(shift, self.graph.across(self.projected, edge))
        return type(self)(model, self.covariance, projected)


def _times(stack: Floats, matrix: Floats) -> Floats:
    """Multiply (nodes, rank, k) by (k, channels) as one product, where `@` would loop over the nodes."""
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], -1)
