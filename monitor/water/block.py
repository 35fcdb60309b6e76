"""Some hours of residuals, pooled by tier of demand into the rows of one Kalman step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.covariance import RollingCovariance, whitener
from monitor.water.anchor import Anchor
from monitor.water.missing import Gaps
from monitor.water.precision import single
from monitor.water.survey import inverse_root, mean_pushes, outlier_weights
from monitor.water.twin import Residuals, by_anchor

# The noise model counts as this many slots for each channel, against the rolling sample covariance.
MODEL_WEIGHT = 10
# No slot counts as more than this χ² a channel, so that a few in a wrong mode are outweighed by those that fit.
LOUDEST_SLOT = 15.0


@dataclass(frozen=True)
class Design:
    """An anchor's whitened answers: to the field and the offsets, and to pushes followed by demand factors."""

    matrix: Floats
    to_causes: Floats
    probes: Floats
    """For the screen."""


@dataclass(frozen=True)
class Block:
    """Whitened rows: innovations = design·Δ(field, offsets) + to_errors·Δerrors + per_scale·Δscale + unit noise."""

    innovations: Floats
    design: Floats
    to_errors: Floats
    """For link errors and demand factors."""
    per_scale: Floats
    tiers: Ints
    times: Floats
    """For each row, the mean time of its slots."""
    slots: int


def pool(
    residuals: Residuals,
    tiers: Ints,
    anchors: list[Anchor],
    design_of: Callable[[Anchor], Design],
    rolling: list[RollingCovariance],
) -> Block:
    """Pool residuals that are taken at the expected scale of demand, and teach `rolling` their scatter."""
    channels = residuals.white.shape[1]
    identity = np.eye(channels)
    vectors = np.stack([residuals.white, residuals.per_scale], axis=1)
    parts = []
    for tier, members in by_anchor(tiers):
        groups = [(anchors[number], members[rows]) for number, rows in by_anchor(residuals.anchors[members])]
        gaps = [Gaps(anchor, residuals.missing[rows]) for anchor, rows in groups]
        for (_, rows), own_gaps in zip(groups, gaps, strict=True):
            vectors[rows] = own_gaps.seen(vectors[rows])
        weights = np.zeros(len(residuals))
        white = vectors[members, 0]
        loudest = LOUDEST_SLOT * channels
        weights[members] = np.minimum(
            outlier_weights(white - np.sort(white, axis=0)[len(members) // 2]),
            loudest / np.maximum((white**2).sum(axis=1), loudest),
        )
        total, sums = weights.sum(), np.tensordot(weights, vectors, 1)
        each = [own_gaps.shares(weights[rows]) for (_, rows), own_gaps in zip(groups, gaps, strict=True)]
        shares, whole = np.sum(each, axis=0), not residuals.missing[members].any()
        whitening = whitener(rolling[tier].estimate(identity, MODEL_WEIGHT * channels))
        whitening = whitening / np.sqrt(total) if whole else whitening @ inverse_root(shares)

        first = design_of(groups[0][0])
        design, to_errors = np.zeros_like(first.matrix), np.zeros_like(first.to_causes)
        sizes = np.ones(to_errors.shape[1], np.float32)
        for (anchor, rows), share in zip(groups, each, strict=True):
            own, mixing = design_of(anchor), whitening @ share
            sizes[: residuals.error_pushes.shape[1]] = mean_pushes(residuals, rows, weights)
            design += mixing @ own.matrix
            to_errors += single(mixing) @ (own.to_causes * sizes)
        time = residuals.times[0] + weights @ (residuals.times - residuals.times[0]) / total
        white_sum, per_scale = sums @ whitening.T
        parts.append((white_sum, design, to_errors, per_scale, np.full(channels, tier), np.full(channels, time)))
        if len(members) > 2:
            rolling[tier].add((white - sums[0] / total) * np.sqrt(weights[members, None] / (1 - 1 / len(members))))
            # What the slots could not show counts as the noise model has it.
            rolling[tier].scatter += len(members) * identity - shares
    innovations, design, to_errors, per_scale, tiers, times = map(np.concatenate, zip(*parts, strict=True))
    return Block(innovations, design, to_errors, per_scale, tiers, times, len(residuals))
