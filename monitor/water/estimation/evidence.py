"""What the readings say about the effects of a change, and the odds of a signature that is itself in doubt."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from monitor.core.arrays import Floats, Ints
from monitor.core.signatures import log_total, match, match_positive

# The error of a signature is log-normal about its usual share of the fault's size, with this deviation. It is
# integrated over these multiples of the error that the best-fitting fault would have.
DOUBT_SPREAD = 0.7
DOUBTS = np.array([0.1, 0.3, 1.0, 3.0])[:, None]


@dataclass(frozen=True)
class Evidence:
    """The log likelihood xᵀ·correlation - xᵀ·information·x / 2 of effects x."""

    correlation: Floats
    information: Floats

    def along(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return the correlation and the energy of each column."""
        return self.correlation @ columns, np.maximum(np.einsum("ij,ij->j", self.information @ columns, columns), 0)

    def axes(self, spread: Floats) -> tuple[Floats, Floats]:
        """For effects spread·u with white u, return the uncorrelated directions that show, and the χ² of each."""
        strengths, axes = np.linalg.eigh(spread.T @ self.information @ spread)
        return spread @ axes[:, strengths > 1e-3], strengths[strengths > 1e-3]

    def broadly(self, spread: Floats, sizes: Floats) -> Floats:
        """Return the log odds of effects size·spread·u with white u, for each size."""
        directions, strengths = self.axes(spread)
        squares, seen = sizes[:, None] ** 2, (self.correlation @ directions) ** 2
        return np.asarray((seen * squares / (1 + squares * strengths) - np.log1p(squares * strengths)).sum(axis=1) / 2)


@dataclass(frozen=True)
class Elements:
    """The places that a cause can have."""

    numbers: Ints
    """Links, or gauges."""
    columns: Floats
    """(effects, elements), for a size of 1."""
    spreads: Floats
    """The usual sizes."""
    log_prior: Floats
    groups: Floats | None = None
    """(elements, numbers), where an element may be several links that change together."""

    @classmethod
    def alike(cls, numbers: Ints, columns: Floats, spreads: Floats) -> "Elements":
        return cls(numbers, columns, spreads, np.full(len(numbers), -np.log(max(len(numbers), 1))))

    @property
    def members(self) -> "Floats | sparse.dia_array":
        """(elements, numbers): the share of an element's probability that each of its links gets."""
        if self.groups is None:
            return sparse.eye_array(len(self.numbers))
        return np.asarray(self.groups / self.groups.sum(axis=1, keepdims=True))

    def with_groups(self, groups: list[list[int]], share: float) -> "Elements":
        """Add elements that are several of these, changed alike, with this share of the prior between them."""
        if not groups:
            return self
        members = np.array([np.isin(np.arange(len(self.numbers)), group) for group in groups], float)
        columns, spreads = (
            np.hstack([self.columns, self.columns @ members.T]),
            np.r_[self.spreads, self.spreads[[g[0] for g in groups]]],
        )
        log_prior = np.r_[self.log_prior + np.log1p(-share), np.full(len(groups), np.log(share / len(groups)))]
        return Elements(self.numbers, columns, spreads, log_prior, np.vstack([np.eye(len(self.numbers)), members]))


@dataclass(frozen=True, eq=False)
class Explanation:
    log_odds: float
    probabilities: Floats
    """Of each of the cause's elements, if this is the cause."""
    sizes: Floats
    """On each element, for a course of 1."""
    sharp: Floats | None = None
    """For a leak: each pipe's log likelihood if its signature were exact."""

    @classmethod
    def summed(cls, log_odds: Floats, sizes: Floats) -> "Explanation":
        """Sum up log odds and sizes (doubts, elements)."""
        total = log_total(log_odds)
        return cls(total, np.exp(log_odds - total).sum(axis=0), (softmax(log_odds, axis=0) * sizes).sum(axis=0))

    @property
    def size(self) -> float:
        return float(self.probabilities @ self.sizes)


@dataclass(frozen=True)
class Blur:
    """Evidence for effects that are off by doubt·directions·u, with white u and each of the `DOUBTS`."""

    evidence: Evidence
    directions: Floats
    strengths: Floats
    loudness: float = 1.0
    """The root of the χ² of a fault whose usual error the directions are."""

    @classmethod
    def none(cls, evidence: Evidence) -> "Blur":
        return cls(evidence, np.zeros((len(evidence.correlation), 0)), np.zeros(0))

    def along(self, columns: Floats, correlation: Floats, energy: Floats) -> tuple[Floats, Floats, Floats]:
        """Blur each column's correlation and energy into (doubts, columns), and add the doubts' own log odds."""
        evidence, gains = self.evidence, DOUBTS**2 * self.strengths
        shared, seen = self.directions.T @ evidence.information @ columns, evidence.correlation @ self.directions
        weights = DOUBTS**2 / (1 + gains)
        alone = (weights @ seen**2 - np.log1p(gains).sum(axis=1)) / 2
        return correlation - weights * seen @ shared, np.maximum(energy - weights @ shared**2, 0), alone[:, None]

    def weigh(self, elements: Elements, sharp: tuple[Floats, Floats], *, positive: bool) -> Explanation:
        """Integrate out each element's size and doubt. `sharp` is the evidence along the elements' columns."""
        correlation, energy, alone = self.along(elements.columns, *sharp)
        # Sizes have a heavy tail: one that is far beyond the usual costs a power of its size, not a square.
        excess = np.hypot(1, correlation / (energy + 0.01 / elements.spreads**2) / elements.spreads / 2)
        spreads = elements.spreads * excess
        found = match_positive(correlation, energy, spreads) if positive else match(correlation, energy, 0.0, spreads)
        sizes = np.maximum(found.amplitude, np.sqrt(found.variance) / 2) if positive else found.amplitude
        doubts = log_doubts(np.abs(found.amplitude) * np.sqrt(sharp[1]) / self.loudness)
        return Explanation.summed(found.log_odds - np.log(excess) + alone + doubts + elements.log_prior, sizes)


def log_doubts(shares: Floats | float) -> Floats:
    """Return the log prior of each of the `DOUBTS`, for faults that are these shares of the best-fitting one."""
    expected, step = np.log(np.clip(shares, DOUBTS[0], DOUBTS[-1])), np.log(DOUBTS[1] / DOUBTS[0])
    return np.asarray(
        -(((np.log(DOUBTS) - expected) / DOUBT_SPREAD) ** 2) / 2 + np.log(step / DOUBT_SPREAD / np.sqrt(2 * np.pi))
    )


def principal(spread: Floats) -> Floats:
    """Return as few columns as have the same covariance."""
    strengths, axes = np.linalg.eigh(spread @ spread.T)
    kept = strengths > 1e-9 * strengths[-1]
    return np.asarray(axes[:, kept] * np.sqrt(strengths[kept]))
