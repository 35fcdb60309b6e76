"""How large each sensor's values usually are, by which readings in another unit are told later."""

import warnings

import numpy as np

from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site

FRAMES_SAMPLED = 200


def usual_sizes(readings: Readings, site: Site) -> tuple[float, ...]:
    """Take frames in inside units. A size is a high pressure, or how far an angle is from the others; else 0."""
    values, found = readings.values[:: len(readings) // FRAMES_SAMPLED + 1], np.zeros(len(site.sensors))
    pressures, angles = site.columns(SensorKind.PRESSURE), site.columns(SensorKind.ANGLE)
    with warnings.catch_warnings(action="ignore"):  # about sensors with no value
        if values[:, pressures].size:
            found[pressures] = np.nanmax(values[:, pressures], axis=0)
        if values[:, angles].size:
            middle = np.nanmedian(values[:, angles], axis=1, keepdims=True)
            found[angles] = np.nanmedian(np.abs(values[:, angles] - middle), axis=0)
    return tuple(float(f"{size:.3g}") for size in np.nan_to_num(found))
