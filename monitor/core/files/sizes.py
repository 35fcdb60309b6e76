"""Telling that a table is in another unit than the model was fitted in, from the size of its values.

Only pressures and angles are judged. A flow can rightly change by the factor between two of its units.
"""

import warnings
from collections import defaultdict

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.readings import Readings
from monitor.core.sensors import SensorKind, Site
from monitor.core.units import unit_scale

# The units that are mistaken for each other, and the factor by which a sensor's size may change for other reasons.
_SUSPECTS = {
    SensorKind.PRESSURE: (("m", "psi", "ft", "bar", "kPa", "MPa", "mbar"), 1.12),
    SensorKind.ANGLE: (("deg", "rad"), 3.0),
}
# No fault in a network changes this many of its sensors, and this share of them, by one and the same factor.
LEAST_SENSORS = 3
LEAST_SHARE = 0.75
FRAMES_SAMPLED = 200


def sizes(readings: Readings, site: Site) -> Floats:
    """Take frames in inside units. A size is a high pressure, or how far an angle is from the others; else 0."""
    values, found = readings.values[:: len(readings) // FRAMES_SAMPLED + 1], np.zeros(len(site.sensors))
    pressures, angles = site.columns(SensorKind.PRESSURE), site.columns(SensorKind.ANGLE)
    with warnings.catch_warnings(action="ignore"):  # about sensors with no value
        if values[:, pressures].size:
            found[pressures] = np.nanmax(values[:, pressures], axis=0)
        if values[:, angles].size:
            middle = np.nanmedian(values[:, angles], axis=1, keepdims=True)
            found[angles] = np.nanmedian(np.abs(values[:, angles] - middle), axis=0)
    return np.nan_to_num(found)


def check_units(readings: Readings, site: Site, table: str) -> None:
    """Take frames in the sensors' own units."""
    sample = readings[:: len(readings) // FRAMES_SAMPLED + 1].scaled(site.scales())
    ratios = defaultdict(list)
    for sensor, usual, size in zip(site.sensors, site.usual_sizes, sizes(sample, site), strict=False):
        if usual > 0 and size > 0:
            ratios[sensor.kind, sensor.unit, sensor.scale].append(size / usual)
    for (kind, declared, scale), group in ratios.items():
        units, tolerated = _SUSPECTS[kind]
        if len(group) < LEAST_SENSORS or abs(np.log(ratio := np.median(group))) < 2 * np.log(tolerated):
            continue
        for unit in units:
            misses = np.abs(np.log(np.array(group) * unit_scale(kind, unit) / scale))
            if np.mean(misses < np.log(tolerated)) >= LEAST_SHARE:
                raise InputError(
                    f"{table}: the {kind}s are {ratio:.3g} times their usual size if in {declared}, but usual in "
                    f"{unit}. Give the unit in each title, as in 'P1 [{unit}]', or in the sensor table for a new fit"
                )
