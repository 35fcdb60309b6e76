"""The few directions, among all leaks and all errors of the model, that the sensors can tell apart.

The estimator works in these coordinates, so its size follows the number of sensors and not that of nodes.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, Micros
from monitor.water.calibration.priors import Priors
from monitor.water.twin.cache import OperatingPoints
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Baseline, Linearisation
from monitor.water.twin.precision import single

# Leaks' coordinates leave out at most this share of the signatures' energy.
LEFT_OUT = 1e-3
# Leaks, and errors, each get at most this many coordinates a channel, and at most this many in all.
PER_CHANNEL = 2.0
MOST_COORDINATES = 120
# An error that gives less than this χ² in a day is left to the noise.
FAINTEST_ERROR = 0.3


@dataclass(frozen=True)
class LeakBasis:
    nodes: Floats
    """(coordinates, nodes): 1 m³/h at each node. Its squared length is the χ² that it causes in a day."""
    lift: Floats
    """(nodes, coordinates): the m³/h lost at each node for one unit of each coordinate; `nodes @ lift` is I."""


def bases(
    instruments: Instruments, baseline: Baseline, points: OperatingPoints, slot: Micros
) -> tuple[LeakBasis, Floats]:
    """Return the coordinates of leaks, and the directions of the links' errors (links, coordinates).

    Both are principal components of the whitened sensitivities at these operating points. Each point is weighted
    by the root of the slots that it serves in a day, so that a column's squared length is a day's χ².
    """
    instruments.hydraulics.adjust(baseline.link_errors, baseline.switched)
    priors = Priors(instruments)
    spreads, to_losses, to_errors = single(priors.spreads[priors.links]), [], []
    for inputs, mode, uses in zip(points.inputs, points.modes, points.uses, strict=True):
        linear = Linearisation(instruments, baseline, inputs, mode)
        daily = single(linear.whitener * np.sqrt(uses / sum(points.uses) * DAY / slot))
        to_losses.append(daily @ linear.to_loss())
        to_errors.append(daily @ linear.to_error() * spreads)
    directions = _error_directions(np.vstack(to_errors), instruments.channels)
    return _leak_basis(np.vstack(to_losses), instruments.channels), directions * spreads[:, None]


def _leak_basis(daily: Floats, channels: int) -> LeakBasis:
    """Take a day's whitened sensitivities (rows, nodes)."""
    sizes = np.linalg.norm(daily, axis=0)
    # Columns are scaled to one length, so that zones where leaks show faintly keep their coordinates. Those that
    # hardly show at all are mostly rounding, and stay short.
    sizes = np.maximum(sizes, 0.05 * np.median(sizes) + 1e-9)
    strengths, axes = _principal(daily / sizes, channels)
    energy = np.sum((daily / sizes) ** 2)
    count = 1 + np.count_nonzero(np.cumsum(strengths**2)[:-1] < (1 - LEFT_OUT) * energy)
    strengths, axes = strengths[:count], axes[:, :count]
    return LeakBasis((axes * strengths).T * sizes, (axes / strengths / sizes[:, None]).astype(np.float32))


def _error_directions(daily: Floats, channels: int) -> Floats:
    """Return the orthonormal directions (errors, coordinates) that show most, among errors of unit variance."""
    strengths, axes = _principal(daily, channels)
    return np.asarray(axes[:, : max(1, np.count_nonzero(strengths**2 > FAINTEST_ERROR))], np.float32)


def _principal(matrix: Floats, channels: int) -> tuple[Floats, Floats]:
    """Return the largest singular values and their right vectors, from the smaller of the two Gram matrices."""
    matrix = matrix.astype(float)
    wide = matrix.shape[0] < matrix.shape[1]
    squares, axes = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    count = min(int(PER_CHANNEL * channels), MOST_COORDINATES)
    strengths, axes = np.sqrt(np.maximum(squares[::-1][:count], 1e-18)), axes[:, ::-1][:, :count]
    return strengths, matrix.T @ axes / strengths if wide else axes
