"""Districts whose demand departs from the file's patterns as one: in level, in daily shape, and for hours or days."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import dijkstra

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.files.text import existing_file
from monitor.water.hydraulics.clock import DAY_S, HOUR_S
from monitor.water.hydraulics.network import Network
from monitor.water.hydraulics.paths import Paths

DISTRICTS = 6
# Deviations, as shares of a district's mean demand: its level, and each of the first harmonics of its day.
LEVEL = 0.1
SHAPE = 0.06
HARMONICS = np.arange(1, 4)
# Then its swings, each with the time that it lasts. They have heavy tails, and are a third as large at night.
SWINGS = np.array([0.05, 0.05, 0.03])
SWING_S = np.array([2 * HOUR_S, 2 * DAY_S, 15 * DAY_S])
TAILS = 0.4
WEEK_H = 168
LARGEST_SERIES = 256 << 20


class Districts:
    def __init__(
        self,
        network: Network,
        roughness: float,
        series: Floats | None,
        fixed: np.random.Generator,
        random: np.random.Generator,
    ) -> None:
        """`fixed` draws what lasts from run to run. `series` (hours, columns) replace the swings."""
        paths, junctions = Paths(network), np.arange(network.junctions)
        centres = paths.spread(fixed.permutation(junctions), min(DISTRICTS, len(junctions)))
        self.of_nodes = dijkstra(paths.graph, indices=centres).argmin(axis=0)
        self._roughness, self._series, self._random = roughness, series, random
        self._levels = LEVEL * fixed.standard_normal(DISTRICTS)
        self._shapes = SHAPE * fixed.standard_normal((DISTRICTS, 2 * len(HARMONICS)))
        self._swings = random.standard_normal((DISTRICTS, len(SWINGS)))

    def departures(self, clock: int, elapsed: int) -> Floats:
        """Return what each district draws more, as a share of its mean, `elapsed` seconds after the previous call."""
        angles = 2 * np.pi * HARMONICS * clock / DAY_S
        if self._series is None:
            kept = np.exp(-elapsed / SWING_S)
            self._swings = kept * self._swings + np.sqrt(1 - kept**2) * self._random.standard_normal(self._swings.shape)
            daytime = 1 - np.cos(angles[0] - np.pi / 6) / 2
            swings = np.sinh(TAILS * self._swings) / TAILS @ SWINGS * daytime
        else:
            swings = np.resize(self._series[clock // HOUR_S % len(self._series)], DISTRICTS)
        return np.asarray(
            self._roughness * (self._levels + self._shapes @ np.r_[np.sin(angles), np.cos(angles)] + swings)
        )


def read_demand_series(path: Path) -> Floats:
    """Read real inflows, with the time in the first column, and return (hours from a Monday, columns) of departures.

    A departure is from the usual week, as a share of the mean. Slow changes of the night flow may be leaks, and go.
    """
    try:
        table = pd.read_csv(existing_file(path, "demand series", LARGEST_SERIES), index_col=0)
        table.index = pd.to_datetime(table.index, format="ISO8601", utc=True)
        hourly = table.astype(float).resample("h").mean().dropna(axis=1, how="all")
    except ValueError as error:
        raise InputError(f"{path} must be a CSV of ISO 8601 times and then numbers ({error})") from error
    times = pd.DatetimeIndex(hourly.index)
    hourly = hourly.iloc[int(np.argmax((times.dayofweek == 0) & (times.hour == 0))) if len(times) else 0 :]
    if not (weeks := len(hourly) // WEEK_H) > 1 or not (hourly.mean() > 0).all() or hourly.empty:
        raise InputError(f"{path} must have two whole weeks, Monday to Sunday, of flows with a mean above zero")
    hourly = hourly.iloc[: weeks * WEEK_H]
    use = (hourly - hourly.rolling(WEEK_H, center=True, min_periods=1).quantile(0.1)) / hourly.mean()
    return np.asarray((use - use.groupby(np.arange(len(use)) % WEEK_H).transform("mean")).fillna(0), float)
