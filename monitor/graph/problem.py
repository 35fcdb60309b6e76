"""A user's graph, filter and variances, checked, with the variances that were left out estimated on demand."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.graph.checks import adjacency_faults, covariance_faults, number_faults, symmetric_matrix
from monitor.graph.filters import GraphFilter
from monitor.graph.likelihood import CovarianceModel
from monitor.graph.spectrum import Spectrum, likeliest_variances, spectral_fit
from monitor.graph.topology import Graph

MatrixLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix
Edge: TypeAlias = tuple[int, int]

LEAST_NOISE = 2e-7
"""Relative to the signal's energy. With less noise, likelihoods of topologies with different islands can't be
compared, so this much is added to both the model and the data."""
FAINT_SHARE = 0.1
"""A second start is tried only if it has ten times the signal of the first."""
LEAST_GAIN_SHARE = 1e-3
"""Of the mean gain. It bounds the second start's signal under a filter that passes only the lowest frequencies."""


@dataclass(frozen=True, eq=False)
class Problem:
    graph: Graph
    covariance: Floats
    graph_filter: GraphFilter
    signal_var: float | None
    noise_var: float | None

    @classmethod
    def checked(
        cls,
        weights: MatrixLike,
        covariance: MatrixLike,
        graph_filter: GraphFilter,
        signal_var: float | None,
        noise_var: float | None,
        other_faults: Iterable[str] = (),
    ) -> Self:
        faults: list[str] = []
        if (adjacency := symmetric_matrix("weights", weights, faults)) is not None:
            faults += adjacency_faults(adjacency)
        if (moment := symmetric_matrix("covariance", covariance, faults)) is not None:
            faults += covariance_faults(moment, None if adjacency is None else len(adjacency))
        if not isinstance(graph_filter, GraphFilter):
            faults += [f"graph_filter must be GMRF(), Tikhonov(alpha) or Heat(tau), not {graph_filter!r}"]
        if signal_var is not None:
            faults += number_faults("signal_var", signal_var)
        if noise_var is not None:
            faults += number_faults("noise_var", noise_var, zero=True)
        if adjacency is not None and not np.triu(adjacency, 1).any():
            faults += ["weights has no edges"]
        faults += other_faults
        if faults or adjacency is None or moment is None:
            raise InputError("the edges can't be tested", faults)
        tails, heads = np.nonzero(np.triu(adjacency, 1))
        graph = Graph.of(len(adjacency), tails, heads, adjacency[tails, heads])
        return cls(graph, moment, graph_filter, signal_var, noise_var)

    @cached_property
    def edges(self) -> list[Edge]:
        return list(zip(self.graph.tails.tolist(), self.graph.heads.tolist(), strict=True))

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.graph)

    def variances(self, covariance: Floats, lost: tuple[int, ...] = ()) -> tuple[float, float]:
        """Return the signal's and the noise's variance. What wasn't given is estimated with the `lost` edges out."""
        if self.signal_var is not None and self.noise_var is not None:
            return float(self.signal_var), float(self.noise_var)
        return likeliest_variances(*self._gains_and_energies(covariance, lost), self.signal_var, self.noise_var)

    def first_variances(self) -> list[tuple[float, float]]:
        """Return the variances to start searching from.

        A graph that has fallen apart lacks the intact one's slowest signals, so that all can pass for noise, which no
        loss then explains better. Hence a second start, in which half of a middling frequency's energy is signal.
        """
        signal, noise = self.variances(self.covariance)
        if self.signal_var is None:
            gains, energies = self._gains_and_energies(self.covariance, ())
            half, gain = float(np.median(energies)) / 2, max(np.median(gains), LEAST_GAIN_SHARE * gains.mean())
            if 0 < signal * gain < half * FAINT_SHARE:
                return [(signal, noise), (half / float(gain), half if self.noise_var is None else noise)]
        return [(signal, noise)]

    def fit(self, lost: tuple[int, ...], signal_var: float, noise_var: float) -> float:
        gains, energies = self._gains_and_energies(self.covariance, lost)
        return float(spectral_fit(signal_var * gains + noise_var, energies))

    def _gains_and_energies(self, covariance: Floats, lost: tuple[int, ...]) -> tuple[Floats, Floats]:
        """Return h² and ψ for each frequency, without the level that all nodes of an original island share.

        No score depends on that level, and users often shift or remove it.
        """
        spectrum = Spectrum.of(self.graph.toggled(*lost)) if lost else self.spectrum
        energies = spectrum.energies(self.graph.centred(self.graph.centred(covariance).T)).clip(min=0)
        if energies.sum() <= self.graph.nodes * np.finfo(float).eps * covariance.trace():
            raise InputError("the signal is the same on all nodes, so that its variances can't be estimated")
        levels, islands = len(self.graph.roots), np.count_nonzero(spectrum.frequencies == 0)
        energies[levels:islands] = energies[:islands].sum() / max(islands - levels, 1)
        return self.graph_filter.gain(spectrum.frequencies[levels:]) ** 2, energies[levels:]

    def floored_model(self, signal_var: float, noise_var: float) -> tuple[CovarianceModel, Floats]:
        """Return a model that has enough noise to be searched, and the noise that the data needs to match it."""
        energy = self.covariance.trace() - self.covariance.sum() / self.graph.nodes
        least = LEAST_NOISE * max(energy, signal_var * self.graph_filter.gain(np.zeros(1)).item()) or LEAST_NOISE
        added = max(least - noise_var, 0.0)
        return self.graph_filter.model(self.graph, signal_var, noise_var + added), added * np.eye(self.graph.nodes)
