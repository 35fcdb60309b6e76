"""Least squares on slots in which some channels, or the heads of some stores, are not measured."""

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.water.anchor import Anchor

# A slot fits badly when its χ² is this many times that of noise.
DOUBTFUL_MISFIT = 2.5
# One that fits this many times worse still moves the scale of demand by one spread at most, and a worse one by less.
GROSS = 30.0


def without_missing(anchor: Anchor, missing: Mask, vectors: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Take from each slot's vectors (slots, count, channels) what its missing values leave open, by a matrix M.

    Also return Σ weight·M, which is the covariance of the weighted sum of such residuals.
    """
    shares = weights.sum() * np.eye(vectors.shape[2])
    if not len(rows := np.flatnonzero(missing.any(axis=1))):
        return vectors, shares
    _, directions = _unknown_directions(anchor.white_unknowns, missing[rows])
    solved = np.linalg.solve(directions @ directions.mT + np.eye(directions.shape[1]), directions)
    flat, seen = (-1, vectors.shape[2]), vectors.copy()
    shares -= (directions * weights[rows, None, None]).reshape(flat).T @ solved.reshape(flat)
    seen[rows] -= vectors[rows] @ directions.mT @ solved
    return seen, shares


def fit_slots(
    anchor: Anchor, whitener: Floats, misses: Floats, per_scale: Floats, missing: Mask, spread: float
) -> tuple[Floats, Floats | None, Floats]:
    """Explain the metered channels' misses by the scale of demand, which may be `spread` off, and by what is missing.

    Return the steps of the scale, those of the stores' heads in deviations if any is missing, and the χ² left.
    """
    metered, heads = len(whitener), None
    white = np.where(missing[:, :metered] | anchor.blind[:metered], 0, misses) @ whitener.T
    design = (per_scale[:, :metered] @ whitener.T)[:, None]
    if missing.any():
        places, directions = _unknown_directions(whitener @ anchor.unknowns[:metered], missing)
        design = np.concatenate([design, directions], axis=1)
        steps = np.linalg.solve(design @ design.mT + np.eye(design.shape[1]), design @ white[..., None])[..., 0]
        unknowns = np.zeros(missing.shape)
        unknowns[np.arange(len(places))[:, None], places] = steps[:, 1:]
        heads = unknowns[:, len(anchor.blind) :]
    else:
        steps = (design @ white[..., None])[..., 0] / ((design**2).sum(axis=2) + 1)
    misfits = ((white - (steps[:, None] @ design)[:, 0]) ** 2).sum(axis=1)
    # A slot that fits badly, as with a broken sensor, says that much less about the scale.
    information = (design[:, 0] ** 2).sum(axis=1) * spread**2
    badness = np.maximum(misfits / (DOUBTFUL_MISFIT * metered), 1)
    limits = spread * GROSS / badness
    return np.clip(steps[:, 0] * (information + 1) / (information + badness), -limits, limits), heads, misfits


def _unknown_directions(unknowns: Floats, missing: Mask) -> tuple[Ints, Floats]:
    """Gather each slot's missing columns as (slots, most missing, channels), padded with zeros, and their places."""
    places = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
    return places, unknowns.T[places] * missing[np.arange(len(places))[:, None], places][..., None]
