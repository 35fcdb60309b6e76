"""Least squares on slots in which some channels, or the heads of some stores, are not measured."""

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.water.twin.linearisation import Linearisation

# A slot fits badly when its χ² is this many times that of noise.
DOUBTFUL_MISFIT = 2.5
# A step of the scale of demand is at most this many spreads, divided by how many times worse than that a slot fits.
GROSS = 30.0


class Gaps:
    """For each slot, the matrix M that takes from a whitened vector what the slot's missing values leave open."""

    def __init__(self, linear: Linearisation, missing: Floats) -> None:
        """`missing` (slots, channels + stores) is 1 for a missing value, and less for one that is only in doubt."""
        self._channels, self._rows = len(linear.blind), np.flatnonzero(missing.any(axis=1))
        if len(self._rows):
            _, self._directions = _unknown_directions(linear.white_unknowns, missing[self._rows])
            self._solved = np.linalg.solve(_normal(self._directions), self._directions)

    def seen(self, vectors: Floats) -> Floats:
        """Apply M to vectors (slots, count, channels)."""
        if len(self._rows):
            vectors = vectors.copy()
            vectors[self._rows] -= vectors[self._rows] @ self._directions.mT @ self._solved
        return vectors

    def shares(self, weights: Floats) -> Floats:
        """Return Σ weight·M, which is the covariance of the weighted sum of such residuals."""
        shares, flat = np.zeros((self._channels, self._channels)), (-1, self._channels)
        shares.flat[:: self._channels + 1] = weights.sum()
        if len(self._rows):
            shares -= (self._directions * weights[self._rows, None, None]).reshape(flat).T @ self._solved.reshape(flat)
        return shares


def fit_slots(
    linear: Linearisation, whitener: Floats, misses: Floats, per_scale: Floats, missing: Mask, spread: float
) -> tuple[Floats, Floats | None, Floats, Floats]:
    """Explain the metered channels' misses by the scale of demand, which may be `spread` off, and by what is missing.

    Return the steps of the scale, those of the stores' heads in deviations if any is missing, the whitened
    misses that are left, and their χ².
    """
    metered, heads = len(whitener), None
    white = np.where(missing[:, :metered] | linear.blind[:metered], 0, misses) @ whitener.T
    along = per_scale[:, :metered] @ whitener.T
    energy = np.vecdot(along, along)
    if missing.any():
        places, directions = _unknown_directions(whitener @ linear.unknowns[:metered], missing)
        design = np.concatenate([along[:, None], directions], axis=1)
        solved = np.linalg.solve(_normal(design), design @ white[..., None])
        unknowns = np.zeros(missing.shape)
        unknowns[np.arange(len(places))[:, None], places] = solved[:, 1:, 0]
        steps, heads, left = solved[:, 0, 0], unknowns[:, len(linear.blind) :], white - (solved.mT @ design)[:, 0]
    else:
        steps = np.vecdot(along, white) / (energy + 1)
        left = white - steps[:, None] * along
    # A slot that fits badly, as with a broken sensor, says that much less about the scale.
    misfits, information = np.vecdot(left, left), energy * spread**2
    badness = np.maximum(misfits / (DOUBTFUL_MISFIT * metered), 1)
    limits = spread * GROSS / badness
    steps = steps * (information + 1) / (information + badness)
    return np.minimum(np.maximum(steps, -limits), limits), heads, left, misfits


def _normal(directions: Floats) -> Floats:
    return np.asarray(directions @ directions.mT + np.eye(directions.shape[1]))


def _unknown_directions(unknowns: Floats, missing: Mask | Floats) -> tuple[Ints, Floats]:
    """Gather each slot's missing columns as (slots, most missing, channels), padded with zeros, and their places."""
    places = np.argsort(missing == 0, axis=1, kind="stable")[:, : np.count_nonzero(missing, axis=1).max()]
    return places, unknowns.T[places] * missing[np.arange(len(places))[:, None], places][..., None]
