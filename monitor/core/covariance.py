"""The rolling sample covariance, and whitening by it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from monitor.core.arrays import Floats, Ints, Mask

INVERTED_VALUES = 1 << 18  # at a time, which bounds memory


@dataclass
class RollingCovariance:
    """The second moment of samples about zero, forgetting by a factor e every `memory` samples.

    A block X of n samples, (n, channels), gives S ← k S + XᵀX and w ← k w + n, with k = exp(−n / memory).
    S is `scatter`, (channels, channels), and w is `weight`.
    """

    scatter: Floats
    weight: float
    memory: float

    @classmethod
    def empty(cls, channels: int, memory: float) -> "RollingCovariance":
        return cls(np.zeros((channels, channels)), 0.0, memory)

    def add(self, block: Floats, prior: Floats | None = None) -> None:
        """Learn from samples (count, channels), NaN where missing.

        A missing value counts with its mean and covariance given the others in its sample, under the estimate
        so far (one step of expectation-maximisation). That needs `prior`, and keeps the result positive definite.
        """
        kept = float(np.exp(-len(block) / self.memory))
        scatter = kept * self.scatter
        if np.isnan(block).any():
            if prior is None:
                raise ValueError("missing values need a prior covariance")
            inverse_root = whitener(self.estimate(prior))
            block = completed(block, inverse_root.T @ inverse_root, scatter)
        scatter += block.T @ block
        self.scatter, self.weight = scatter, kept * self.weight + len(block)

    def estimate(self, prior: Floats, prior_weight: float | None = None) -> Floats:
        """Return (S + p·prior) / (w + p). The prior is worth p = `prior_weight` samples, or one for each channel."""
        worth = len(prior) if prior_weight is None else prior_weight
        return (self.scatter + worth * prior) / (self.weight + worth)


def completed(block: Floats, precision: Floats, uncertainty: Floats | None = None) -> Floats:
    """Put in place of each missing value its mean given the others in its sample.

    `block` is (samples, channels), and `precision` P is the inverse covariance. With m the missing channels and o the
    others, that mean is −P_mm⁻¹ P_mo x_o. Its covariance P_mm⁻¹, summed over the samples, is added to `uncertainty`.
    """
    missing = np.isnan(block)
    block = np.where(missing, 0.0, block)
    weighted = block @ precision
    for rows, absent in _alike(missing):
        square, cells = (absent[:, :, None], absent[:, None, :]), (rows[:, None], absent)
        conditional = np.linalg.inv(precision[square])
        block[cells] = -(weighted[cells][:, None] @ conditional)[:, 0]
        if uncertainty is not None:
            np.add.at(uncertainty, square, conditional * (len(rows) / len(absent)))
    return block


def _alike(missing: Mask) -> Iterator[tuple[Ints, Ints]]:
    """Yield rows that miss equally many values, and which: (rows, count), or (1, count) if all miss the same."""
    counts = missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        rows = np.flatnonzero(counts == count)
        absent = missing[rows].nonzero()[1].reshape(len(rows), count)
        if (absent == absent[0]).all():
            yield rows, absent[:1]
        else:
            most = INVERTED_VALUES // count**2 + 1
            yield from ((rows[at : at + most], absent[at : at + most]) for at in range(0, len(rows), most))


def whitener(covariance: Floats) -> Floats:
    """Return W = L⁻¹, where L Lᵀ is the covariance Σ, so that W Σ Wᵀ = I. All are (channels, channels)."""
    root, failed = dpotrf(covariance, lower=True)
    if failed or not np.isfinite(root.diagonal()).all():
        raise np.linalg.LinAlgError("the covariance is not positive definite")
    return np.asarray(dtrtri(root, lower=True, overwrite_c=True)[0])
