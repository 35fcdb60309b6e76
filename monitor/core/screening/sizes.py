"""Telling a unit by the size of the values. Drafting a sensor table, fitting and screening all go by this."""

import warnings
from functools import cache
from typing import TypeAlias

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import unit_scale

# The units that are mistaken for each other, the commonest first.
RIVAL_UNITS = {
    SensorKind.PRESSURE: ("m", "psi", "ft", "bar", "kPa", "MPa", "mbar", "Pa"),
    SensorKind.LEVEL: ("m", "ft", "cm", "mm"),
    SensorKind.FLOW: ("m3/h", "L/s", "gpm", "L/min", "m3/d", "MLD", "MGD", "m3/s"),
}
# No event in a network changes this many sensors, and this share of them, by one and the same factor.
LEAST_SENSORS, LEAST_SHARE = 3, 0.75
# Angles come many times a second, so this many frames are sampled. A pressure may be high in one hour of the day alone.
FRAMES_SAMPLED = 200
# A pressure's size leaves out the rarest highs, which may be spikes.
HIGH_QUANTILE = 0.995

UnitChanges: TypeAlias = dict[int, tuple[str, float] | None]
"""By sensor's column: the unit that it has changed to and how many times too large that makes it, or None if mended."""


@cache
def unit_factors(kind: SensorKind, scale: float) -> dict[str, float]:
    """How many times too large values in each rival unit seem, when they are read in a unit of this `Sensor.scale`."""
    return {unit: scale / unit_scale(kind, unit) for unit in RIVAL_UNITS[kind]}


def likely_units(kind: SensorKind, declared: str, ratio: float, within: float = np.inf) -> list[str]:
    """List the units that explain values `ratio` times their expected size to `within` a factor, the best first."""
    misfits = {unit: misfit(ratio, factor) for unit, factor in unit_factors(kind, unit_scale(kind, declared)).items()}
    return [unit for unit in sorted(misfits, key=lambda unit: float(misfits[unit])) if misfits[unit] < np.log(within)]


def misfit(values: Floats | float, references: Floats | float) -> Floats:
    """|log(value / reference)|, which is NaN or infinite for values that are not positive."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(np.log(np.divide(values, references))))


def usual_sizes(readings: Readings, site: Site) -> tuple[float, ...]:
    """Return `Site.usual_sizes` from frames in inside units.

    A pressure's size is its usual high. An angle's is its usual distance from the median angle. Other kinds get 0.
    """
    values, found = readings.values[:: len(readings) // FRAMES_SAMPLED + 1], np.zeros(len(site.sensors))
    pressures, angles = site.columns(SensorKind.PRESSURE), site.columns(SensorKind.ANGLE)
    with warnings.catch_warnings(action="ignore"):  # about sensors with no value
        found[pressures] = [np.nanquantile(readings.values[:, column], HIGH_QUANTILE) for column in pressures]
        middle = np.nanmedian(values[:, angles], axis=1, keepdims=True)
        found[angles] = np.nanmedian(np.abs(values[:, angles] - middle), axis=0)
    return tuple(float(f"{size:.3g}") for size in np.nan_to_num(found).clip(0))
