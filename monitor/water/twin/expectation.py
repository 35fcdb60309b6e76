"""What the sensors would have read with nothing wrong, for plots."""

import numpy as np
from scipy.linalg import solve_triangular

from monitor.core.arrays import Floats
from monitor.core.telemetry.readings import Readings
from monitor.water.twin.cache import grouped
from monitor.water.twin.comparison import Recent, Twin
from monitor.water.twin.linearisation import Amendment
from monitor.water.twin.slots import Slots

CHUNK = 96


def expected_readings(twin: Twin, recent: Recent, readings: Readings) -> Floats:
    """Give the pressures and flows at the usual demand and the measured levels, and NaN for the other sensors."""
    instruments, cache = twin.instruments, twin.cache
    expected, as_it_is, sensors = (
        np.full(readings.values.shape, np.nan),
        Amendment.none(instruments),
        instruments.channel_sensors,
    )
    for batch in readings.batches(CHUNK):
        cache.thin()
        residuals, recent = twin.compare(Slots(batch.times, batch.values, batch.times), as_it_is, recent)
        for number, rows in grouped(residuals.linearisations):
            misses = solve_triangular(cache.linearisations[number].whitener, residuals.white[rows].T, lower=True).T
            misses[residuals.missing[rows, : instruments.channels] > 0] = np.nan
            cells = np.ix_(readings.times.searchsorted(residuals.times[rows]), sensors)
            expected[cells] = readings.values[cells] - misses[:, : instruments.metered]
    return expected
