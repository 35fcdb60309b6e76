"""The Gaussian likelihood that every test here rests on.

M samples with second moment S have, under a covariance Σ, the log-likelihood M/2 · fit plus a constant, where
fit = -tr(Σ⁻¹S) - log|Σ|. An edge's score is the rise in fit when it is toggled: l - ρ in the paper's terms.
"""

from typing import Protocol, Self

import numpy as np
from scipy.linalg import cho_solve

from monitor.core.arrays import Floats, Mask
from monitor.core.errors import InputError
from monitor.graph.topology import Graph


class ScoredTopology(Protocol):
    """One topology, held against one sample covariance."""

    @property
    def graph(self) -> Graph: ...

    def scores(self, candidates: Mask) -> Floats:
        """Score the toggle of each edge. Edges that aren't candidates get -inf."""

    def toggled(self, edge: int) -> Self: ...


class CovarianceModel(Protocol):
    """The covariance that one topology gives, and how each edge would change it."""

    @property
    def graph(self) -> Graph: ...

    @property
    def covariance(self) -> Floats: ...

    def change(self, edge: int) -> tuple[Floats, Floats]:
        """Return Vᵀ (rank, channels) and K (rank, rank) such that losing the edge adds V·K·Vᵀ to the covariance."""

    def given(self, covariance: Floats) -> ScoredTopology: ...

    def toggled(self, edge: int) -> "CovarianceModel": ...


class Gaussian:
    """A covariance Σ, factorised."""

    def __init__(self, covariance: Floats) -> None:
        try:
            self._factor = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            raise InputError("the model's covariance is singular; give it more noise") from None

    def divide(self, rows: Floats) -> Floats:
        """Return rows·Σ⁻¹ for rows (..., channels). A product with an explicit inverse would lose weak signatures."""
        flat = rows.reshape(-1, rows.shape[-1])
        return np.asarray(cho_solve((self._factor.T, False), flat.T, check_finite=False).T.reshape(rows.shape))

    def fit(self, covariance: Floats) -> float:
        return -float(np.trace(self.divide(covariance)) + 2 * np.log(self._factor.diagonal()).sum())


def low_rank_scores(core: Floats, energy: Floats, evidence: Floats) -> Floats:
    """Score many changes Σ → Σ + V·K·Vᵀ at once, by Woodbury's identity.

    All three are (changes, rank, rank): `core` is K, `energy` is Q = VᵀΣ⁻¹V and `evidence` is T = VᵀΣ⁻¹SΣ⁻¹V.
    The score is tr((I + KQ)⁻¹KT) - log|I + KQ|, or -inf where the result is no covariance.
    """
    with np.errstate(all="ignore"):
        growth = np.eye(core.shape[-1]) + core @ energy
        sign, penalty = np.linalg.slogdet(growth)
        valid = (sign > 0) & np.isfinite(penalty)
        growth[~valid] = np.eye(core.shape[-1])
        scores = np.einsum("eij,eji->e", np.linalg.solve(growth, core), evidence) - penalty
    return np.where(valid, scores, -np.inf)
