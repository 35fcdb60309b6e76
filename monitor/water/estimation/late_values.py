"""Putting values that came late into the slots where they belong."""

from dataclasses import replace

import numpy as np

from monitor.core.clock import Micros
from monitor.water.twin.slots import Slots, slot_numbers


def filled(slots: Slots, late: Slots, length: Micros) -> Slots:
    """Fill gaps in the slots, with each late sensor interpolated to their times."""
    values, own, theirs = slots.values.copy(), slot_numbers(slots.times, length), slot_numbers(late.times, length)
    for sensor in np.flatnonzero(~np.isnan(late.values[np.isin(theirs, own)]).all(axis=0)).tolist():
        read = ~np.isnan(late.values[:, sensor])
        rows = np.isnan(values[:, sensor]) & np.isin(own, theirs[read])
        values[rows, sensor] = np.interp(slots.times[rows], late.times[read], late.values[read, sensor])
    return replace(slots, values=values)


def merged(slots: Slots, late: Slots, length: Micros) -> Slots:
    """Also add the late slots of times for which nothing had come."""
    new = ~np.isin(slot_numbers(late.times, length), slot_numbers(slots.times, length))
    joined = filled(slots, late, length) + late[new]
    return joined[np.argsort(joined.times, kind="stable")]
