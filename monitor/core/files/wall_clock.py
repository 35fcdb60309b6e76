"""Times on a local clock, into µs since 1970 UTC."""

from datetime import datetime

import numpy as np
import pandas as pd

from monitor.core.arrays import Ints
from monitor.core.clock import DAY
from monitor.core.errors import InputError

NO_TIME = np.iinfo(np.int64).min


class WallClock:
    """When clocks go back an hour comes twice, and only the order of the rows tells which."""

    def __init__(self, table: str, timezone: str, forwards: bool) -> None:
        self._table, self._timezone, self._direction = table, timezone, 1 if forwards else -1
        self._doubtful = np.empty((0, 2), np.int64)

    def read(self, wall: Ints, series: Ints | None) -> Ints:
        """Take the next rows' local times, and in a long table each row's sensor."""
        index = pd.DatetimeIndex(wall.view("datetime64[us]"))
        summer, winter = (
            micros(index.tz_localize(self._timezone, ambiguous=np.full(len(wall), dst), nonexistent="NaT"))
            for dst in (True, False)
        )
        if (skipped := summer == NO_TIME).any():
            raise InputError(
                f"{self._table}: {index[skipped][0]} never happened in {self._timezone}, whose clocks went forward; "
                "fit with the --timezone that the file was written in, or write the offset after each time"
            )
        if not len(twice := np.flatnonzero(summer != winter)):
            return summer
        news = np.column_stack([wall[twice], np.zeros_like(twice) if series is None else series[twice]])
        self._doubtful = np.concatenate([self._doubtful, news])
        # The file's second pass through the hour begins where a sensor's times stop advancing.
        times, sensors = self._doubtful.T
        keys = [(times + DAY // 2) // DAY, sensors]
        stalled = pd.Series(self._direction * times).groupby(keys).diff().le(0)
        later = stalled.groupby(keys).cummax().to_numpy(bool)[-len(twice) :] == (self._direction > 0)
        summer[twice[later]] = winter[twice[later]]
        return summer


def micros(moments: "pd.Series | pd.DatetimeIndex | list[datetime]") -> Ints:
    index = pd.DatetimeIndex(moments)
    utc = index.values  # in UTC, if it has a zone
    rounded = utc + np.timedelta64(500, "ns") if index.unit == "ns" else utc
    return rounded.astype("datetime64[us]").view(np.int64)
