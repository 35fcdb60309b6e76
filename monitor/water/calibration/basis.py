"""The few directions, among all leaks and all errors of the model, that the sensors can tell apart.

The estimator works in these coordinates, so its size follows the number of sensors and not that of nodes.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats

# Leaks' coordinates leave out at most this share of the signatures' energy.
LEFT_OUT = 1e-3
# There are at most so many coordinates of either kind for each channel, and in all.
PER_CHANNEL = 2.0
MOST_COORDINATES = 120
# An error that gives less than this χ² in a day is left to the noise.
FAINTEST_ERROR = 0.3


@dataclass(frozen=True)
class LeakBasis:
    nodes: Floats
    """(coordinates, nodes): 1 m³/h at each node. Its squared length is the χ² that it causes in a day."""
    lift: Floats
    """(nodes, coordinates): losses that have each coordinate alone."""


def leak_basis(daily: Floats, channels: int) -> LeakBasis:
    """Take a day's whitened sensitivities (rows, nodes)."""
    sizes = np.linalg.norm(daily, axis=0)
    # Each node counts alike, so that zones where leaks show faintly keep their coordinates.
    sizes = np.maximum(sizes, 0.05 * np.median(sizes) + 1e-9)
    strengths, axes = _principal(daily / sizes, channels)
    energy = np.sum((daily / sizes) ** 2)
    count = 1 + np.count_nonzero(np.cumsum(strengths**2)[:-1] < (1 - LEFT_OUT) * energy)
    strengths, axes = strengths[:count], axes[:, :count]
    return LeakBasis((axes * strengths).T * sizes, (axes / strengths / sizes[:, None]).astype(np.float32))


def error_directions(daily: Floats, channels: int) -> Floats:
    """Return the orthonormal directions (errors, coordinates) that show most, among errors of unit variance."""
    strengths, axes = _principal(daily, channels)
    return np.asarray(axes[:, : max(1, np.count_nonzero(strengths**2 > FAINTEST_ERROR))], np.float32)


def _principal(matrix: Floats, channels: int) -> tuple[Floats, Floats]:
    """Return the largest singular values and their right vectors, from the smaller of the two Gram matrices."""
    matrix = matrix.astype(float)
    wide = matrix.shape[0] < matrix.shape[1]
    squares, axes = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    most = min(int(PER_CHANNEL * channels), MOST_COORDINATES)
    count = int(np.clip(np.count_nonzero(squares > 1e-12 * squares[-1]), 1, most))
    strengths, axes = np.sqrt(np.maximum(squares[::-1][:count], 1e-18)), axes[:, ::-1][:, :count]
    return strengths, matrix.T @ axes / strengths if wide else axes
