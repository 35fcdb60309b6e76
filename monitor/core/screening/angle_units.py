"""Telling voltage angles in degrees from angles in radians, by how far apart a grid's angles are."""

from collections import defaultdict
from collections.abc import Container
from math import pi

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.screening.sizes import LEAST_SENSORS, UnitChanges
from monitor.core.telemetry.sensors import SensorKind, Site

# The factor by which load and outages may change the angles' spread. The two units are a factor of 57 apart.
SPREAD_MATCH = 3
ANGLES_PROBED = 4

_DEGREES = 180 / pi


class AngleUnits:
    """The angle sensors that declare one unit, which are judged together. Values and sizes are in rad."""

    def __init__(self, columns: Ints, sizes: Floats, in_radians: bool) -> None:
        # Those farthest from the median angle come first.
        self._columns = columns[np.argsort(-sizes[columns], kind="stable")]
        self._sizes, self._in_radians = sizes, in_radians

    def need_judging(self, values: Floats, faulty: Container[int]) -> bool:
        """Say whether any of these frames (frames, sensors) could change a verdict."""
        columns = self._columns
        if int(columns[0]) in faulty:
            return True
        if not self._in_radians:  # one large angle shows that a frame is in degrees, so a few are tried first
            values = values[self._off_scale(values.take(columns[:: len(columns) // ANGLES_PROBED + 1], axis=1))]
        return bool(self._off_scale(values.take(columns, axis=1)).any())

    def judge(self, frame: Floats, faulty: Container[int]) -> UnitChanges:
        present = self._columns[~np.isnan(frame[self._columns])]
        if len(present) < LEAST_SENSORS:
            return {}
        unit, factor = ("deg", _DEGREES) if self._in_radians else ("rad", 1 / _DEGREES)
        angles, usual = frame[present], np.median(self._sizes[present])
        spread = np.median(np.abs(angles - np.median(angles)))
        fits_as_sent, fits_converted = (
            usual / SPREAD_MATCH < size < usual * SPREAD_MATCH for size in (spread, spread / factor)
        )
        if fits_converted and not fits_as_sent:
            newly_wrong = [column for column in self._columns.tolist() if column not in faulty]
            return dict.fromkeys(newly_wrong, (unit, factor)) if self._off_scale(angles) else {}
        return {column: None for column in self._columns.tolist() if column in faulty}

    def _off_scale(self, angles: Floats) -> Mask:
        """Mark the frames whose range suggests the other unit.

        Radians that are read as degrees all lie within ±2π°. Degrees that are read as radians pass 2π, and lie far
        apart, which angles that are merely not wrapped don't.
        """
        highest, lowest = np.fmax.reduce(angles, axis=-1), np.fmin.reduce(angles, axis=-1)
        largest = np.maximum(highest, -lowest)
        if not self._in_radians:
            return np.asarray(~(largest > 2 * pi / _DEGREES))
        usual = self._sizes[self._columns[len(self._columns) // 2]]
        return np.asarray((largest > 2 * pi) & (highest - lowest > SPREAD_MATCH * usual))


def angle_groups(site: Site, sizes: Floats) -> list[AngleUnits]:
    """Group the angle sensors by their unit. A group that is too small, or has no usual spread, is left out."""
    by_scale = defaultdict(list)
    for column in site.columns(SensorKind.ANGLE):
        by_scale[site.sensors[column].scale].append(column)
    return [
        AngleUnits(np.array(columns), sizes, in_radians=scale == 1)
        for scale, columns in by_scale.items()
        if len(columns) >= LEAST_SENSORS and np.median(sizes[columns])
    ]
