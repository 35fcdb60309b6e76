"""Scoring every edge under the heat filter, Σ = σx²·exp(-2τL) + σw²·I, from one eigendecomposition.

A contour integral writes the exponential as a sum of a dozen complex resolvents, c·(z + 2τL)⁻¹, for any τ and L.
An edge changes each resolvent by rank one. In the Laplacian's eigenbasis all these changes are the edge's own vector
times a few fixed shapes of frequency, so that the whole change is of low rank.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.errors import InputError
from monitor.core.runtime.progress import progress
from monitor.graph.likelihood import low_rank_scores
from monitor.graph.spectrum import Spectrum, spectral_fit
from monitor.graph.topology import Graph

CONTOUR_POINTS = 26
"""The error of the sum falls as 3.89^-points, and meets rounding error here."""
SHAPE_TOLERANCE = 1e-14
"""Shapes weaker than this, relative to the strongest, are dropped."""
LEAST_VARIANCE = 1e-7
"""Relative to σx². Where a frequency has less, the sum's error would show, and each edge is decomposed on its own."""
BLOCK_VALUES = 2**19
"""The size of the signatures of one block of edges, which bounds memory."""


def _talbot_contour() -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
    """Return z and c with exp(-x) = Re Σ c / (z + x) for x ≥ 0 (Trefethen, Weideman and Schmelzer, BIT 46, 2006)."""
    angles = np.pi * np.arange(1, CONTOUR_POINTS, 2) / CONTOUR_POINTS
    cotangent = 1 / np.tan(0.6407 * angles)
    poles = CONTOUR_POINTS * (0.5017 * angles * cotangent - 0.6122 + 0.2645j * angles)
    slopes = 0.5017 * (cotangent - 0.6407 * angles * (1 + cotangent**2)) + 0.2645j
    return poles, -2j * np.exp(poles) * slopes


_POLES, _RESIDUES = _talbot_contour()


class HeatModel:
    def __init__(self, graph: Graph, tau: float, signal_var: float, noise_var: float) -> None:
        self.graph = graph
        self.tau, self.signal_var, self.noise_var = tau, signal_var, noise_var
        self.spectrum = Spectrum.of(graph)
        self.variances = signal_var * np.exp(-2 * tau * self.spectrum.frequencies) + noise_var
        if self.variances.min() < signal_var * np.finfo(float).tiny ** 0.5:
            raise InputError("this heat filter leaves no signal at the graph's highest frequency; give a noise_var")

    def given(self, covariance: Floats) -> "HeatHypothesis":
        return HeatHypothesis(self, covariance)

    def toggled(self, edge: int) -> Self:
        return type(self)(self.graph.toggled(edge), self.tau, self.signal_var, self.noise_var)

    def fit(self, covariance: Floats) -> float:
        return float(spectral_fit(self.variances, self.spectrum.energies(covariance)))

    @cached_property
    def covariance(self) -> Floats:
        return np.asarray(self.spectrum.basis * self.variances @ self.spectrum.basis.T)

    def change(self, edge: int) -> tuple[Floats, Floats]:
        vector = self.graph.across(self.spectrum.basis, edge)
        return self._shapes[0] * vector * self.variances**0.5 @ self.spectrum.basis.T, self._cores(vector, edge)

    def scores(self, covariance: Floats, edges: Ints) -> Floats:
        if self.variances.min() < LEAST_VARIANCE * self.signal_var:
            fits = [self.toggled(edge).fit(covariance) for edge in progress(edges, "Scoring edges")]
            return np.asarray(np.subtract(fits, self.fit(covariance)))
        whitener = self.spectrum.basis / self.variances**0.5
        whitened = whitener.T @ covariance @ whitener
        shapes = self._shapes[0]
        scores = np.empty(len(edges))
        step = BLOCK_VALUES // shapes.size
        for start in progress(range(0, len(edges), step), "Scoring edges"):
            block = edges[start : start + step]
            vectors = self.graph.across(self.spectrum.basis, block)
            signatures = vectors[:, None] * shapes
            projected = (signatures.reshape(-1, self.graph.nodes) @ whitened).reshape(signatures.shape)
            energy, evidence = signatures @ signatures.mT, projected @ signatures.mT
            scores[start : start + step] = low_rank_scores(self._cores(vectors, block), energy, evidence)
        return scores

    def _cores(self, vectors: Floats, edges: Ints | int) -> Floats:
        losses = 2 * self.tau * np.asarray(self.graph.losses[edges])[..., None]
        gains = losses / (1 - losses * (vectors**2 @ self._resolvents))
        return np.asarray(self.signal_var * np.tensordot(gains * _RESIDUES, self._shapes[1], 1).real)

    @cached_property
    def _resolvents(self) -> NDArray[np.complex128]:
        return np.asarray(1 / (_POLES + 2 * self.tau * self.spectrum.frequencies[:, None]))

    @cached_property
    def _shapes(self) -> tuple[Floats, NDArray[np.complex128]]:
        """Orthonormal rows that span the whitened resolvents, and each resolvent's outer product in that basis."""
        whitened = self._resolvents / self.variances[:, None] ** 0.5
        weighted = whitened * np.abs(_RESIDUES) ** 0.5
        _, strengths, shapes = np.linalg.svd(np.hstack([weighted.real, weighted.imag]).T, full_matrices=False)
        shapes = shapes[strengths > SHAPE_TOLERANCE * strengths[0]]
        loadings = (shapes @ whitened).T
        return shapes, loadings[:, :, None] * loadings[:, None]


@dataclass(frozen=True, eq=False)
class HeatHypothesis:
    model: HeatModel
    covariance: Floats

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def scores(self, candidates: Mask) -> Floats:
        scores = np.full(len(candidates), -np.inf)
        scores[candidates] = self.model.scores(self.covariance, np.flatnonzero(candidates))
        return scores

    def toggled(self, edge: int) -> Self:
        return type(self)(self.model.toggled(edge), self.covariance)
