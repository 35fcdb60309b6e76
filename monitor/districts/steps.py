"""Page's CUSUM test for a lasting step in each district's residuals, for several sizes of step at once.

    S ← max(0, S + min((log f((r − q) / s) − log f(r / s)) / c, cap))

S is in nats. r is the hour's residual, s its spread and q the step, all in m³/h, and c is how many correlated hours
weigh as one. f is Student's density with a heavier upper tail: flow often jumps up for some hours, which is no leak,
and an hour back at the usual flow tells against one. The cap makes a small step last through a night and a day.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Ints

# As shares of the district's mean inflow...
SIZES: Any = np.array([0.04, 0.08, 0.16, 0.35, 0.8, 2.0], np.float32)[:, None]
# ...with the most evidence that one hour can give for each, in nats...
CAPS: Any = np.array([0.3, 0.3, 0.3, 0.3, 0.7, 3.1], np.float32)[:, None]
# ...and the evidence that raises it. Large bursts are rarer than small ones.
THRESHOLD = 4.0
THRESHOLDS = THRESHOLD + 0.7 * np.log(SIZES / np.float32(0.1))
UPPER_TAIL, LOWER_TAIL = 3, 8  # degrees of freedom
# Flow meters alone can't tell a leak from a new draw that never stops, so a raised step's chance stays within these.
CHANCES = 0.25, 0.85
# In nats beyond the threshold: the scale on which the chance moves from the middle of that range towards an end.
TELLING_EVIDENCE = 5.0


@dataclass
class Cusum:
    """Both are (sizes, districts)."""

    evidence: Floats
    first_hours: Ints
    """When the evidence last rose from zero, which is the likeliest onset."""

    @classmethod
    def starting(cls, sizes: int, districts: int) -> "Cusum":
        return cls(np.zeros((sizes, districts), np.float32), np.zeros((sizes, districts), np.int64))

    def add(self, hour: int, evidence: Floats) -> None:
        np.copyto(self.first_hours, hour, where=self.evidence == 0)
        np.maximum(self.evidence + evidence, 0, out=self.evidence)


def evidence_for(steps: Floats | float, residuals: Floats, spreads: Floats, hours: Floats, caps: Floats) -> Floats:
    """What each hour adds, in nats; 0 where anything is unknown."""
    ratio = _log_density((residuals - steps) / spreads) - _log_density(residuals / spreads)
    evidence = np.minimum(ratio / hours, caps)
    evidence[np.isnan(evidence)] = 0
    return np.asarray(evidence)


def nearest_size(share: Floats | float) -> Ints:
    """The row of `SIZES` for steps of these shares of the mean inflow."""
    return np.asarray(np.searchsorted(np.sqrt(SIZES[:-1, 0] * SIZES[1:, 0]), share))


def smallest_step(spreads: Floats, correlated_hours: Floats, mean_inflow: Floats) -> Floats:
    """In m³/h, the step that a day's readings raise, were they normal: q² Σ 1/s² / 2c is then the threshold."""
    precision = np.maximum(np.nansum(spreads**-2.0, axis=0), np.finfo(np.float32).eps)
    return np.asarray(np.maximum(np.sqrt(2 * THRESHOLD * correlated_hours / precision), SIZES[0] * mean_inflow))


def chance(margin: float) -> float:
    """That a step is a leak, from its evidence beyond the threshold. At the threshold it is about even."""
    return float(np.mean(CHANCES) + np.ptp(CHANCES) / 2 * np.tanh(margin / TELLING_EVIDENCE))


def _log_density(sizes: Floats) -> Floats:
    freedom = np.float32(LOWER_TAIL) + np.float32(UPPER_TAIL - LOWER_TAIL) * (sizes > 0)
    return np.asarray(-(freedom + 1) / 2 * np.log(1 + sizes * sizes / freedom))
