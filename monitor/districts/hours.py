"""Readings at any rate, as means for each hour of the local clock.

Hours and days are counted from 1970-01-01 on that clock, because demand follows it through summer time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import HOUR, MINUTE, Micros, to_datetime
from monitor.core.telemetry.readings import Readings

# Today, a whole week for the figures, and a day to spare.
DAYS_KEPT = 9
# Every time zone changes its offset on a quarter of an hour.
_QUARTER = 15 * MINUTE


def local_times(times: Ints, timezone: str) -> Ints:
    quarters, which = np.unique(times // _QUARTER, return_inverse=True)
    zone = ZoneInfo(timezone)
    offsets = [to_datetime(quarter * _QUARTER).astimezone(zone).utcoffset() or timedelta() for quarter in quarters]
    return np.asarray(times + np.array(offsets, "timedelta64[us]").view(np.int64)[which])


def hour_at(time: Micros, timezone: str) -> int:
    return int(local_times(np.array([time]), timezone)[0] // HOUR)


def start_of(hour: int, timezone: str) -> Micros:
    return round(to_datetime(hour * HOUR).replace(tzinfo=ZoneInfo(timezone)).timestamp()) * 1_000_000


def by_hour(readings: Readings, timezone: str) -> Iterator[tuple[int, Ints, Floats]]:
    """Yield each hour with its frames' local times and values."""
    local = local_times(readings.times, timezone)
    edges = [0, *(np.flatnonzero(np.diff(local // HOUR)) + 1).tolist(), len(local)]
    for start, stop in zip(edges, edges[1:] if len(local) else (), strict=False):
        yield int(local[start] // HOUR), local[start:stop], readings.values[start:stop]


@dataclass
class HourlyRing:
    """The latest days of some hourly series, in a ring of (hours, series)."""

    values: Floats

    @classmethod
    def of(cls, days: int, series: int, blank: float = np.nan) -> "HourlyRing":
        return cls(np.full((days * 24, series), blank, np.float32))

    def rows(self, first: int, stop: int) -> Ints:
        """Where the hours from `first` until before `stop` are, as far back as the ring goes."""
        return np.arange(max(first, stop - len(self.values)), stop) % len(self.values)

    def at(self, hour: int) -> Floats:
        """A view, which can be written to."""
        return np.asarray(self.values[hour % len(self.values)])

    def days(self, first: int, stop: int) -> Floats:
        """(days, 24, series)"""
        return self.values[self.rows(first * 24, stop * 24)].reshape(-1, 24, self.values.shape[1])

    def blank(self, first: int, stop: int, blank: float = np.nan) -> None:
        """Make room for these days."""
        self.values[self.rows(first * 24, stop * 24)] = blank


@dataclass
class HourlyMeans:
    """Of each sensor. They are the same, to the bit, however the frames are cut into batches."""

    sums: HourlyRing
    counts: HourlyRing
    today: int = 0

    @classmethod
    def starting(cls, sensors: int) -> "HourlyMeans":
        return cls(HourlyRing.of(DAYS_KEPT, sensors, 0), HourlyRing.of(DAYS_KEPT, sensors, 0))

    def take(self, readings: Readings, timezone: str) -> None:
        """Add frames, new or late."""
        for hour, _, values in by_hour(readings, timezone):
            self.add(hour, values)

    def begin(self, day: int) -> None:
        if day > self.today:
            self.sums.blank(self.today + 1, day + 1, 0)
            self.counts.blank(self.today + 1, day + 1, 0)
            self.today = day

    def add(self, hour: int, values: Floats) -> None:
        self.begin(hour // 24)
        if len(values) and hour // 24 > self.today - DAYS_KEPT:
            sums, counts = self.sums.at(hour), self.counts.at(hour)
            for frame in values.astype(np.float32):
                known = np.isfinite(frame)
                sums += np.where(known, frame, 0)
                counts += known

    def at(self, hour: int) -> Floats:
        return _means(self.sums.at(hour), self.counts.at(hour))

    def of(self, hours: Ints, columns: list[int]) -> Floats:
        """(*hours.shape, columns), and NaN for hours that are no longer kept."""
        cells = (hours % len(self.sums.values))[..., None], columns
        kept = hours[..., None] // 24 > self.today - DAYS_KEPT
        return _means(self.sums.values[cells], self.counts.values[cells] * kept)

    def days(self, first: int, stop: int) -> Floats:
        """(days, 24, sensors)"""
        return _means(self.sums.days(first, stop), self.counts.days(first, stop))


def _means(sums: Floats, counts: Floats) -> Floats:
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))
