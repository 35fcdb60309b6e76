"""Medians of many short series with gaps."""

import numpy as np

from monitor.core.arrays import Floats

# A normal variable's standard deviation, in medians of its absolute value.
SIGMAS_PER_MEDIAN = 1.4826


def median(values: Floats, least: int = 1) -> Floats:
    """Along the first axis, and NaN where fewer than `least` values are known. Ten times as fast as `nanmedian`."""
    ordered = np.sort(values, axis=0)  # puts NaN last
    known = len(values) - np.isnan(ordered).sum(axis=0, keepdims=True, dtype=np.int16)
    low, high = (np.take_along_axis(ordered, place, axis=0) for place in ((known - 1) // 2, known // 2))
    return np.asarray(np.where(known >= least, (low + high) / 2, np.nan)[0])


def spread(errors: Floats, least: int) -> Floats:
    """The standard deviation about zero, along the first axis, that outliers don't inflate."""
    return SIGMAS_PER_MEDIAN * median(np.abs(errors), least)


def weighted_median(values: Floats, weights: Floats) -> float:
    """Of one series; 0 if no value is known."""
    known = np.flatnonzero(np.isfinite(values * weights))
    if not len(known):
        return 0.0
    known = known[np.argsort(values[known], kind="stable")]
    reached = np.cumsum(weights[known])
    return float(values[known[reached.searchsorted(reached[-1] / 2)]])
