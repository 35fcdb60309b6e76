"""Telling a pressure that has jumped to another unit from one that a burst or a pump has moved.

Values are in m, as if they were in their sensor's declared unit. For each pressure, its *size* is its usual high in
the history, its *level* is its last possible value, and its *factor* is how many times too large it is, or 1.
"""

from collections.abc import Mapping
from math import log

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.screening.sizes import LEAST_SENSORS, LEAST_SHARE, RIVAL_UNITS, UnitChanges, misfit, unit_factors
from monitor.core.screening.spells import forward_filled
from monitor.core.telemetry.sensors import SensorKind, Site

# Between these shares of its size, a pressure is plausible.
LOWEST_SHARE, HIGHEST_SHARE = 0.2, 1.15
# Units that are closer than this factor can't be told from an ordinary change.
LEAST_JUMP = 1.2
# How far a converted pressure may be from its level: the factor by which pressures move in an hour, and the
# closer match that is asked of a jump which a burst or a failed valve could also make.
LOOSE_MATCH, CLOSE_MATCH = 1.2, 1.05
# No hydraulic event multiplies or divides a pressure by this much, and then follows the daily pattern.
IMPLAUSIBLE_FACTOR = 3


class PressureUnits:
    """Its methods update `levels`, which has one entry for each pressure. `faults` has the factors by column."""

    def __init__(self, site: Site, sizes: Floats) -> None:
        pressures = site.columns(SensorKind.PRESSURE)
        self._columns = pressures[sizes[pressures] > 0]
        self._sizes, self._scales = sizes[self._columns], site.scales()[self._columns].tolist()

    def need_judging(self, values: Floats, levels: list[float], faults: Mapping[int, float]) -> bool:
        """Say whether any of these frames (frames, sensors) could change a verdict. If not, take them in."""
        if not len(self._columns):
            return False
        values, sizes = values[:, self._columns], self._sizes
        levels[:] = levels or [np.nan] * len(sizes)
        before = np.array(levels)
        after = forward_filled(values, _is_possible(values, sizes), before)
        if faults or _jumps(values, np.vstack([before, after[:-1]]), sizes).any():
            return True
        levels[:] = after[-1].tolist()
        return False

    def judge(self, frame: Floats, levels: list[float], faults: Mapping[int, float]) -> UnitChanges:
        columns, sizes = self._columns, self._sizes
        values, before = frame[columns], np.array(levels)
        factors = np.array([faults.get(column, 1.0) for column in columns.tolist()])
        mended = _are_mended(values, factors, np.where(np.isnan(before), sizes, before), sizes)
        factors[mended] = 1.0
        changes: UnitChanges = dict.fromkeys(columns[mended].tolist())
        if (_jumps(values, before, sizes) & (factors == 1)).any():
            for unit in RIVAL_UNITS[SensorKind.PRESSURE]:
                rival = np.array([unit_factors(SensorKind.PRESSURE, scale)[unit] for scale in self._scales])
                found = _in_unit(values, rival, before, sizes) & (factors == 1)
                factors[found] = rival[found]
                changes |= {int(columns[n]): (unit, float(rival[n])) for n in np.flatnonzero(found)}
        levels[:] = np.where(_is_possible(values / factors, sizes), values / factors, before).tolist()
        return changes


def _in_unit(values: Floats, factors: Floats, levels: Floats, sizes: Floats) -> Mask:
    """Mark the pressures that make sense once divided by their factors, and no sense as they are."""
    is_first = np.isnan(levels)
    references = np.where(is_first, sizes, levels)
    converted, distance = misfit(values / factors, references), np.abs(np.log(factors))
    better = (distance > log(LEAST_JUMP)) & (converted < misfit(values, references))
    impossible = ~_is_plausible(values, sizes)
    is_drastic = distance > log(IMPLAUSIBLE_FACTOR)
    # A first value has only the highest of the history to go by, and may be well below that.
    loose = better & (converted < log(LOOSE_MATCH) * np.where(is_drastic, 2 + is_first, 1))
    loose &= _is_plausible(references, sizes)  # near zero, ordinary changes are large factors
    close = loose & (is_drastic | (is_first & (factors > 1)) | (converted < log(CLOSE_MATCH)))
    together = loose.sum() >= max(LEAST_SENSORS, LEAST_SHARE * (values > 0).sum()) and 2 * close.sum() >= loose.sum()
    # Pressures that come back after a drop also jump together, but not beyond their usual size.
    if together and (np.median(factors[loose]) < 1 or (loose & impossible).any()):
        return np.asarray(better & ~_is_common_shift(values[loose], levels[loose], converted[loose]))
    # A pressure that falls with others, each by a factor of its own, is in a burst.
    # One that is too high with such others is in a surge.
    others_fall = (~close & ~is_first & (values < references / LEAST_JUMP)).any()
    others_high = (~close & (HIGHEST_SHARE * sizes < values) & (values < IMPLAUSIBLE_FACTOR * sizes)).any()
    is_hydraulic = np.where(factors < 1, others_fall, others_high & ~is_drastic)
    return np.asarray(close & impossible & _is_possible(values / factors, sizes) & ~is_hydraulic)


def _is_common_shift(values: Floats, levels: Floats, converted: Floats) -> Mask:
    """Say whether the pressures have moved by the same metres, as in a surge, rather than by the same factor.

    `converted` is each one's misfit under the factor. Where all pressures are alike both fit, and the factor wins.
    """
    shifted = misfit(values - np.median(values - levels), levels)
    return np.asarray(converted.mean() > np.maximum(2 * shifted.mean(), log(CLOSE_MATCH)))


def _are_mended(values: Floats, factors: Floats, references: Floats, sizes: Floats) -> Mask:
    """Mark the pressures with a unit fault that are not to be divided by their factors any more."""
    judged = (factors != 1) & (values > 0)
    converted, as_sent = misfit(values / factors, references), misfit(values, references)
    fits_as_sent = judged & (as_sent <= converted) & _is_possible(values, sizes)
    # A pump can move one pressure by as much as a unit would, so a few that seem mended among many are not.
    if judged.sum() >= LEAST_SENSORS and fits_as_sent.sum() < (1 - LEAST_SHARE) * judged.sum():
        fits_as_sent &= converted > log(2)
    return np.asarray(fits_as_sent | (judged & (converted > log(IMPLAUSIBLE_FACTOR))))


def _is_plausible(values: Floats, sizes: Floats) -> Mask:
    return np.asarray((LOWEST_SHARE * sizes < values) & (values < HIGHEST_SHARE * sizes))


def _is_possible(values: Floats, sizes: Floats) -> Mask:
    """A burst can take a pressure down to nothing."""
    return np.asarray((values > 0) & (values < HIGHEST_SHARE * sizes))


def _jumps(values: Floats, levels: Floats, sizes: Floats) -> Mask:
    references = np.where(np.isnan(levels), sizes, levels)
    return np.asarray((values > 0) & ((misfit(values, references) > log(LEAST_JUMP)) | ~_is_plausible(values, sizes)))
