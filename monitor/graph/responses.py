"""Models in which an edge changes the covariance by rank one or two.

Each is built on a matrix G that inverts the Laplacian, L⁺ or (I + αL)⁻¹. A toggle changes G by U·M·Uᵀ with
U = G·D, where D is the edge's incidence vector b, and for a bridge also the nodes on one side. The covariance
then changes by V·K·Vᵀ with V = XᵀD. A response says what the signatures X and the core K are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.graph.topology import Graph

Matrix: TypeAlias = Floats | sparse.csr_array
Solver: TypeAlias = Callable[[Floats], Floats]


def solver(graph: Graph, alpha: float | None) -> Solver:
    """Return the product with G, which is (I + αL)⁻¹, or L⁺ without an α."""
    if alpha is not None:
        return _factorised(sparse.eye_array(graph.nodes, format="csc") + alpha * graph.laplacian)
    # Tying one node of each island to ground changes the answer to a balanced input only by a constant.
    ties = np.zeros(graph.nodes)
    ties[graph.roots] = np.abs(graph.laplacian.diagonal()[graph.roots])
    ties[graph.roots[ties[graph.roots] == 0]] = 1
    grounded = _factorised(graph.laplacian + sparse.diags_array(ties, format="csc"))

    return lambda values: graph.centred(grounded(graph.centred(values)))


def inverse_of(graph: Graph, solve: Solver) -> Floats:
    """Return G in full."""
    # The solver works by columns and the scores by rows, and G is its own transpose.
    return np.ascontiguousarray(solve(np.eye(graph.nodes, order="F")).T)


def factorise(matrix: sparse.csc_array) -> SuperLU:
    """Factorise a matrix with a network's symmetric pattern, in an order that keeps the factors sparse."""
    return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True})


def _factorised(matrix: sparse.csc_array) -> Solver:
    try:
        return factorise(matrix).solve
    except RuntimeError:
        raise InputError("the graph's weights cancel, so that its Laplacian can't be inverted") from None


class Transfer(Protocol):
    @property
    def alpha(self) -> float | None:
        """Which G the model is built on; see `solver`."""

    @property
    def offset_var(self) -> float:
        """The variance of the signal along each vector of the Laplacian's null space."""

    def drive(self, values: Floats) -> Floats:
        """Multiply values (nodes, count) by the input's second moment C."""

    def power(self, graph: Graph, inverse: Floats) -> Floats:
        """Return bᵀGCGb for each edge, given G."""

    def covariance(self, graph: Graph, signatures: Floats) -> Floats:
        """Return Σ (channels, channels)."""

    def signatures(self, inverse: Floats, solve: Solver) -> Floats:
        """Return X (nodes, rank, channels), given G as a matrix and as a product."""

    def core(self, change: Floats, power: Floats) -> Floats:
        """Return K for each M in `change`, given UᵀCU in `power`. Both are (changes, width, width)."""

    def shift(self, gain: float, reach: Floats, solve: Solver) -> Floats:
        """Return Z (nodes, rank, rank) such that G → G + gain·reach·reachᵀ, with reach = Gb, makes X → X + Z·Vᵀ."""


@dataclass(frozen=True, eq=False)
class Field:
    """A Gaussian Markov random field in white noise: Σ = σx²·L⁺ + σw²·I."""

    signal_var: float
    noise_var: float
    alpha: None = None
    offset_var: float = 0.0

    def drive(self, values: Floats) -> Floats:
        return self.signal_var * values

    def power(self, graph: Graph, inverse: Floats) -> Floats:
        return np.zeros(len(graph.out))  # the core doesn't depend on it

    def covariance(self, graph: Graph, signatures: Floats) -> Floats:
        return _with_noise(self.signal_var * signatures[:, 0], self.noise_var)

    def signatures(self, inverse: Floats, solve: Solver) -> Floats:
        return inverse[:, None, :]

    def core(self, change: Floats, power: Floats) -> Floats:
        return self.signal_var * change

    def shift(self, gain: float, reach: Floats, solve: Solver) -> Floats:
        return gain * reach[:, None, None]


class _Driven(ABC):
    """A signal H·G·p, whose signatures are G·Hᵀ and G·C·G·Hᵀ."""

    @abstractmethod
    def drive(self, values: Floats) -> Floats: ...

    def core(self, change: Floats, power: Floats) -> Floats:
        return np.block([[change @ power @ change, change], [change, np.zeros_like(change)]])

    def shift(self, gain: float, reach: Floats, solve: Solver) -> Floats:
        driven = self.drive(reach)
        shift = np.zeros((len(reach), 2, 2))
        shift[:, 0, 0] = shift[:, 1, 1] = gain * reach
        shift[:, 1, 0] = gain * (solve(driven) + gain * (reach @ driven) * reach)
        return shift


@dataclass(frozen=True, eq=False)
class Smoothed(_Driven):
    """White input through Tikhonov's filter, in white noise: Σ = σx²·(I + αL)⁻² + σw²·I."""

    signal_var: float
    noise_var: float
    alpha: float
    offset_var: float = 0.0

    def drive(self, values: Floats) -> Floats:
        return self.signal_var * values

    def power(self, graph: Graph, inverse: Floats) -> Floats:
        return self.signal_var * graph.products(inverse[:, None], inverse[:, None])[:, 0, 0]

    def covariance(self, graph: Graph, signatures: Floats) -> Floats:
        return _with_noise(signatures[:, 1].copy(), self.noise_var)

    def signatures(self, inverse: Floats, solve: Solver) -> Floats:
        signatures = np.stack([inverse, inverse @ inverse.T], axis=1)
        signatures[:, 1] *= self.signal_var
        return signatures


@dataclass(frozen=True, eq=False)
class Injections(_Driven):
    """Potentials that answer an input at the nodes: y = H·L⁺·p + noise, so that Σ = H·L⁺·C·L⁺·Hᵀ + noise.

    The input's second moment is C = patternsᵀ·patterns + spread. The nodes of an island share its
    surplus equally, and its mean potential is zero but for an offset of variance `offset_var` / its nodes.
    """

    observation: Matrix
    """H (channels, nodes)."""
    patterns: Floats
    """(count, nodes): the mean input p₀, and any other shapes in which the inputs move together."""
    spread: Matrix
    """(nodes, nodes): the covariance of the rest of the input."""
    noise: Floats
    """(channels, channels)."""
    offset_var: float = 0.0
    alpha: None = None

    def drive(self, values: Floats) -> Floats:
        return np.asarray(self.patterns.T @ (self.patterns @ values) + self.spread @ values)

    def power(self, graph: Graph, inverse: Floats) -> Floats:
        shaped = np.sum(graph.across(inverse @ self.patterns.T) ** 2, axis=1)
        driven = np.ascontiguousarray(inverse @ self.spread)
        return np.asarray(shaped + graph.products(inverse[:, None], driven[:, None])[:, 0, 0])

    def covariance(self, graph: Graph, signatures: Floats) -> Floats:
        seen = signatures[:, 0]
        offsets = self.observation @ graph.null_space.T.toarray()
        return np.asarray(seen.T @ self.drive(seen) + self.offset_var * offsets @ offsets.T + self.noise)

    def signatures(self, inverse: Floats, solve: Solver) -> Floats:
        signatures = np.empty((len(inverse), 2, len(self.noise)))
        signatures[:, 0] = seen = (self.observation @ inverse).T
        signatures[:, 1] = solve(self.drive(seen))
        return signatures


def _with_noise(covariance: Floats, noise_var: float) -> Floats:
    covariance[np.diag_indices_from(covariance)] += noise_var
    return covariance
