"""Values that are plainly in another unit than their sensor's, which raise a `unit` fault and are not used.

Only pressures and angles are judged. A flow can rightly change by the factor between two of its units.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from math import log, pi

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.core.screening.health import held
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import unit_scale

PRESSURE_UNITS = ("m", "psi", "ft", "bar", "kPa", "MPa", "mbar", "Pa")
# A pressure's size is its highest in the history. Between these shares of that, it is as expected.
LOWEST_SHARE, HIGHEST_SHARE = 0.2, 1.15
# Units that are closer than this factor can't be told from an ordinary change.
LEAST_JUMP = 1.2
# How far a converted pressure may be from the one before: the factor by which pressures move in an hour, and the
# closer match that is asked of a jump which a burst or a failed valve could also make.
LOOSE_MATCH, CLOSE_MATCH = 1.2, 1.05
# No hydraulic event multiplies or divides a pressure by this much, and then follows the daily pattern.
IMPLAUSIBLE_FACTOR = 3
# No event changes this many sensors, and this share of them, by one and the same factor.
LEAST_SENSORS, LEAST_SHARE = 3, 0.75
# The factor by which the spread of a grid's angles may change for other reasons than the 57 between their units.
SPREAD_MATCH = 3
ANGLES_PROBED = 4

_DEGREES = 180 / pi


@dataclass
class UnitFault:
    factor: float
    """How many times too large the values are."""
    subject: str


@dataclass
class UnitFaults:
    """All that the screen remembers."""

    levels: list[float] = field(default_factory=list)
    """Each pressure's last possible value, in the right unit; NaN before the first."""
    faults: dict[int, UnitFault] = field(default_factory=dict)

    def forgive(self, subject: str) -> bool:
        ours = [sensor for sensor, fault in self.faults.items() if fault.subject == subject]
        for sensor in ours:
            del self.faults[sensor]
        return bool(ours)


class UnitScreen:
    def __init__(self, site: Site) -> None:
        self._site, self._sizes = site, np.array(site.usual_sizes or [0.0] * len(site.sensors))
        pressures = site.columns(SensorKind.PRESSURE)
        self._pressures = pressures[self._sizes[pressures] > 0]
        by_scale = defaultdict(list)
        for column in site.columns(SensorKind.ANGLE):
            by_scale[site.sensors[column].scale].append(column)
        groups = (np.array(group) for group in by_scale.values() if len(group) >= LEAST_SENSORS)
        # In order of their distance from the rest.
        self._angles = [
            group[np.argsort(-self._sizes[group], kind="stable")] for group in groups if np.median(self._sizes[group])
        ]

    def screen(self, readings: Readings, state: UnitFaults, book: AnomalyBook, now: Micros = 0) -> Mask | None:
        """Take frames in inside units, and mark the values in a wrong one. Events are no earlier than `now`."""
        judges = [self._judge_pressures] if len(self._pressures) and self._pressures_jump(readings, state) else []
        if any(self._angles_stray(readings, group, state) for group in self._angles):
            judges.append(self._judge_angles)
        if not judges:
            return None
        wrong = np.zeros(readings.values.shape, dtype=bool)
        for frame, (time, values) in enumerate(zip(readings.times.tolist(), readings.values, strict=True)):
            for judge in judges:
                for sensor, verdict in judge(values, state).items():
                    self._announce(sensor, verdict, time, max(time, now), state, book)
            wrong[frame, list(state.faults)] = True
        return wrong

    def _pressures_jump(self, readings: Readings, state: UnitFaults) -> bool:
        """Say whether frames need judging one by one. If they don't, note their levels."""
        values, sizes = readings.values[:, self._pressures], self._sizes[self._pressures]
        state.levels = state.levels or [np.nan] * len(sizes)
        before = np.array(state.levels)
        levels = held(values, _is_possible(values, sizes), before)
        if state.faults or _jumps(values, np.vstack([before, levels[:-1]]), sizes).any():
            return True
        state.levels = levels[-1].tolist()
        return False

    def _judge_pressures(self, frame: Floats, state: UnitFaults) -> dict[int, tuple[str, float] | None]:
        """Return the sensors whose verdict changes: to a unit and its factor, or to None."""
        columns = self._pressures
        values, sizes, levels = frame[columns], self._sizes[columns], np.array(state.levels)
        references = np.where(np.isnan(levels), sizes, levels)
        factors = np.array([fault.factor if (fault := state.faults.get(c)) else 1.0 for c in columns.tolist()])
        mended = _are_mended(values, factors, references, sizes)
        factors[mended] = 1.0
        verdicts: dict[int, tuple[str, float] | None] = dict.fromkeys(columns[mended].tolist())
        if (_jumps(values, levels, sizes) & (factors == 1)).any():
            for unit, candidates in _factors(self._site, tuple(columns.tolist())):
                is_common = 2 * (factors == candidates)[candidates != 1].sum() > len(factors)
                found = _in_unit(values, candidates, levels, sizes, is_common) & (factors == 1)
                factors[found] = candidates[found]
                verdicts |= {int(columns[n]): (unit, float(candidates[n])) for n in np.flatnonzero(found)}
        state.levels = np.where(_is_possible(values / factors, sizes), values / factors, levels).tolist()
        return verdicts

    def _angles_stray(self, readings: Readings, group: Ints, state: UnitFaults) -> bool:
        """Say whether frames need judging one by one."""
        if int(group[0]) in state.faults:
            return True
        values = readings.values
        if self._site.sensors[group[0]].scale != 1:  # a few angles rule most frames out
            probes = group[:: max(1, len(group) // ANGLES_PROBED)]
            values = values[self._is_off_scale(values.take(probes, axis=1), group)]
        return bool(len(values) and self._is_off_scale(values.take(group, axis=1), group).any())

    def _is_off_scale(self, angles: Floats, group: Ints) -> Mask:
        """Mark the frames with no angle beyond 2π degrees or, for sensors in radians, some beyond 2π and far apart."""
        highest, lowest = np.fmax.reduce(angles, axis=-1), np.fmin.reduce(angles, axis=-1)
        largest = np.maximum(highest, -lowest)
        if self._site.sensors[group[0]].scale != 1:
            return np.asarray(~(largest > 2 * pi / _DEGREES))
        return np.asarray((largest > 2 * pi) & (highest - lowest > SPREAD_MATCH * self._sizes[group[len(group) // 2]]))

    def _judge_angles(self, frame: Floats, state: UnitFaults) -> dict[int, tuple[str, float] | None]:
        verdicts: dict[int, tuple[str, float] | None] = {}
        for group in self._angles:
            present = group[~np.isnan(frame[group])]
            is_faulty = int(group[0]) in state.faults
            if len(present) < LEAST_SENSORS:
                continue
            is_off_scale = self._is_off_scale(frame[present], group)
            if not (is_faulty or is_off_scale):
                continue
            unit, factor = ("deg", _DEGREES) if self._site.sensors[group[0]].scale == 1 else ("rad", 1 / _DEGREES)
            usual = np.median(self._sizes[present])
            converted, as_sent = _spread(frame[present] / factor), _spread(frame[present])
            fits = usual / SPREAD_MATCH < converted < usual * SPREAD_MATCH
            fits_as_sent = usual / SPREAD_MATCH < as_sent < usual * SPREAD_MATCH
            if fits and not fits_as_sent and is_off_scale:
                verdicts |= {column: (unit, factor) for column in group.tolist() if column not in state.faults}
            elif is_faulty and (fits_as_sent or not fits):
                verdicts |= dict.fromkeys(group.tolist())
        return verdicts

    def _announce(
        self,
        sensor: int,
        verdict: tuple[str, float] | None,
        onset: Micros,
        time: Micros,
        state: UnitFaults,
        book: AnomalyBook,
    ) -> None:
        if (fault := state.faults.pop(sensor, None)) and fault.subject in book.anomalies:
            book.clear(time, fault.subject, "recovery")
        if verdict:
            name, declared = self._site.sensors[sensor].name, self._site.sensors[sensor].unit
            evidence = {"fault": "unit", "expected_unit": declared, "likely_unit": verdict[0]}
            finding = Finding(Kind.SENSOR_FAULT, onset, True, (Candidate(name, 1.0),), evidence=evidence)
            state.faults[sensor] = UnitFault(verdict[1], book.open(time, finding))


@cache
def _factors(site: Site, columns: tuple[int, ...]) -> list[tuple[str, Floats]]:
    """For each unit, how many times too large it makes each sensor's values. Loading the units takes a moment."""
    scales = site.scales()[list(columns)]
    return [(unit, scales / unit_scale(SensorKind.PRESSURE, unit)) for unit in PRESSURE_UNITS]


def _in_unit(values: Floats, factors: Floats, levels: Floats, sizes: Floats, is_common: bool) -> Mask:
    """Mark the pressures that make sense once divided by their factors, and no sense as they are.

    `is_common` says that most sensors are known to be in this unit already.
    """
    is_first = np.isnan(levels)
    references = np.where(is_first, sizes, levels)
    misfit, distance = _misfit(values / factors, references), np.abs(np.log(factors))
    better = (distance > log(LEAST_JUMP)) & (misfit < _misfit(values, references))
    impossible = ~_is_plausible(values, sizes)
    if is_common:
        return np.asarray(impossible & _is_plausible(values / factors, sizes))
    is_drastic = distance > log(IMPLAUSIBLE_FACTOR)
    # A first value has only the highest of the history to go by, and may be well below that.
    loose = better & (misfit < log(LOOSE_MATCH) * np.where(is_drastic, 2 + is_first, 1))
    loose &= _is_plausible(references, sizes)  # near zero, ordinary changes are large factors
    close = loose & (is_drastic | (is_first & (factors > 1)) | (misfit < log(CLOSE_MATCH)))
    together = loose.sum() >= max(LEAST_SENSORS, LEAST_SHARE * (values > 0).sum()) and 2 * close.sum() >= loose.sum()
    # Pressures that come back after a drop also jump together, but not beyond their usual size.
    if together and (np.median(factors[loose]) < 1 or (loose & impossible).any()):
        return np.asarray(better)
    # A pressure that falls with others, each by a factor of its own, is in a burst.
    others_fall = (~close & ~is_first & (values < references / LEAST_JUMP)).any()
    return np.asarray(close & impossible & ((factors > 1) | ~others_fall))


def _are_mended(values: Floats, factors: Floats, references: Floats, sizes: Floats) -> Mask:
    """Mark the pressures with a unit fault that are not to be divided by their factors any more."""
    judged = (factors != 1) & (values > 0)
    converted, as_sent = _misfit(values / factors, references), _misfit(values, references)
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
    return np.asarray((values > 0) & ((_misfit(values, references) > log(LEAST_JUMP)) | ~_is_plausible(values, sizes)))


def _misfit(values: Floats, references: Floats) -> Floats:
    """|log(value / reference)|, which is NaN or infinite for values that are not positive."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(np.log(values / references)))


def _spread(angles: Floats) -> float:
    """The median distance from the middle, in rad."""
    return float(np.median(np.abs(angles - np.median(angles))))
