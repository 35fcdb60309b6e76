"""The paper's three smooth graph filters. The signal is y = h(L)·x + w, with x and w white."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.graph.checks import number_faults
from monitor.graph.heat import HeatModel
from monitor.graph.incremental import EdgeModel
from monitor.graph.likelihood import CovarianceModel
from monitor.graph.responses import Field, Smoothed, inverse_of, solver
from monitor.graph.topology import Graph


class GraphFilter(ABC):
    def __post_init__(self) -> None:
        if faults := [fault for name, value in vars(self).items() for fault in number_faults(name, value)]:
            raise InputError(faults[0])

    @abstractmethod
    def gain(self, frequencies: Floats) -> Floats:
        """Return h(λ)."""

    @abstractmethod
    def model(self, graph: Graph, signal_var: float, noise_var: float) -> CovarianceModel: ...

    def scores(self, graph: Graph, covariance: Floats, signal_var: float, noise_var: float) -> Floats:
        """Return l - ρ for the loss of each edge."""
        return self.model(graph, signal_var, noise_var).given(covariance).scores(graph.live)


@dataclass(frozen=True)
class GMRF(GraphFilter):
    """h(λ) = 1/√λ, and 0 at λ = 0: a Gaussian Markov random field whose precision is the Laplacian."""

    def gain(self, frequencies: Floats) -> Floats:
        return np.where(frequencies > 0, frequencies, np.inf) ** -0.5

    def model(self, graph: Graph, signal_var: float, noise_var: float) -> CovarianceModel:
        return EdgeModel(graph, Field(signal_var, noise_var))

    def scores(self, graph: Graph, covariance: Floats, signal_var: float, noise_var: float) -> Floats:
        if noise_var > 0:
            return super().scores(graph, covariance, signal_var, noise_var)
        # Σ is singular, with the pseudo-inverse L/σx². By the matrix-tree theorem, its pseudo-determinant follows
        # from the share of the spanning trees that an edge is not in, or from the sizes of a bridge's two sides.
        shrinkage = 1 - graph.weights * graph.quadratic(inverse_of(graph, solver(graph, None)))
        bridges = graph.bridges
        side, island = bridges.stop - bridges.start, np.bincount(graph.islands)[graph.islands[graph.tails]]
        shrinkage[bridges.edges] = signal_var * side * (1 - side / island[bridges.edges]) / graph.weights[bridges.edges]
        return graph.weights * graph.quadratic(covariance) / signal_var + np.log(shrinkage)


@dataclass(frozen=True)
class Tikhonov(GraphFilter):
    """h(λ) = 1/(1 + αλ)."""

    alpha: float

    def gain(self, frequencies: Floats) -> Floats:
        return 1 / (1 + self.alpha * frequencies)

    def model(self, graph: Graph, signal_var: float, noise_var: float) -> CovarianceModel:
        return EdgeModel(graph, Smoothed(signal_var, noise_var, self.alpha))


@dataclass(frozen=True)
class Heat(GraphFilter):
    """h(λ) = exp(-τλ)."""

    tau: float

    def gain(self, frequencies: Floats) -> Floats:
        return np.exp(-self.tau * frequencies)

    def model(self, graph: Graph, signal_var: float, noise_var: float) -> CovarianceModel:
        return HeatModel(graph, self.tau, signal_var, noise_var)
