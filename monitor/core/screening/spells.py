"""Spells in which a sensor sends nothing, or nothing new, and how long they may last. All times are in µs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, Micros

# A spell is a fault when it lasts this many times the longest one in the history...
TIMES_LONGEST_SPELL = 3
# ...and this many of the sensor's usual intervals.
TIMES_USUAL_INTERVAL = 10
# Most battery loggers upload once a day, so a sensor that has never been heard is given that long.
FIRST_UPLOAD = DAY
FRAMES_AT_ONCE = 4096


@dataclass
class Grace:
    """Extra time for sensors that upload late: `length` more for a spell that begins by `until`, both (sensors,)."""

    length: Ints
    until: Ints
    start: Micros = 0
    """When the monitoring began."""

    @classmethod
    def none(cls, sensors: int) -> "Grace":
        return cls(np.zeros(sensors, np.int64), np.zeros(sensors, np.int64))

    def added(self, limits: Ints, sensors: Ints, latest_news: Ints) -> Ints:
        """Return the limits of these sensors with their grace, for spells that began at `latest_news`."""
        return np.asarray(limits[sensors] + self.length[sensors] * (latest_news <= self.until[sensors]))

    def grant(self, sensors: Ints | Mask, delays: Ints | Micros, now: Micros) -> None:
        """Allow for the next upload to be as late as this one, and for one upload to fail.

        A longer grace that is still running stays, since one upload can come in several parts.
        """
        length = delays + np.minimum(delays, FIRST_UPLOAD)
        if now < self.start + FIRST_UPLOAD:  # a first upload is short, and doesn't show the logger's period
            length = np.maximum(length, FIRST_UPLOAD)
        longer = now + length >= self.until[sensors]
        self.length[sensors] = np.where(longer, length, self.length[sensors])
        self.until[sensors] = np.maximum(self.until[sensors], now + length)

    def longest(self, now: Micros) -> Micros:
        """The longest grace that an upload has earned, and that is still running."""
        return int(self.length[self.until > now].max(initial=0))


@dataclass
class Spells:
    """How long each sensor has gone without news: a value or, in the test for stuck sensors, a changed value.

    Time doesn't count while most sensors are overdue, because a gap in the telemetry is no one sensor's fault.
    """

    latest_news: Ints
    length: Ints
    """Both (sensors,)."""
    time: Micros
    """Of the latest frame."""

    @classmethod
    def starting(cls, sensors: int, time: Micros) -> "Spells":
        return cls(np.full(sensors, time), np.zeros(sensors, np.int64), int(time))

    def advance(self, times: Ints, news: Mask, limits: Ints, grace: Grace, sensors: Ints) -> tuple[Ints, Ints]:
        """Return each spell's length and the time of the news before it. These and `news` are (frames, sensors).

        Only the given sensors are followed. The others are taken to have news in every frame.
        """
        earlier = self.latest_news[sensors]
        frame = _latest_frames(news)
        had_news = frame > 0
        latest_news = np.where(had_news, times[frame - 1], earlier)
        news_before = np.vstack([earlier, latest_news[:-1]])
        overdue = times[:, None] - news_before > grace.added(limits // 2, sensors, news_before)
        clock = np.cumsum(np.diff(times, prepend=self.time) * (2 * overdue.sum(axis=1) <= len(self.length)))
        length = clock[:, None] - np.where(had_news, clock[frame - 1], -self.length[sensors])
        self.restart(times[-1])
        self.latest_news[sensors], self.length[sensors] = latest_news[-1], length[-1]
        return length, latest_news

    def take_late(self, sensors: Ints, times: Ints, now: Micros) -> None:
        """Note that these sensors had news at these earlier times."""
        self.latest_news[sensors] = times
        self.length[sensors] = np.minimum(self.length[sensors], now - times)

    def restart(self, time: Micros) -> None:
        self.latest_news.fill(time)
        self.length.fill(0)
        self.time = int(time)


def tolerated_spells(times: Ints, news: Mask, shortest: Micros) -> Ints:
    """Return the longest spell of each sensor that is no fault, from a history's `news` (frames, sensors)."""
    limits = np.full(news.shape[1], shortest)
    if len(times) < 2:
        return limits
    for sensor, column in enumerate(news.T):
        if column.sum() > 1:
            limits[sensor] = max(shortest, TIMES_USUAL_INTERVAL * np.median(np.diff(times[column])))
    count = len(limits)
    spells, longest = Spells.starting(count, times[0]), np.zeros_like(limits)
    for frames in np.array_split(np.arange(len(times)), len(times) // FRAMES_AT_ONCE + 1):
        lengths, _ = spells.advance(times[frames], news[frames], limits, Grace.none(count), np.arange(count))
        longest = np.maximum(longest, lengths.max(axis=0))
    return np.asarray(np.maximum(limits, TIMES_LONGEST_SPELL * longest))


def changes_in(values: Floats, last_values: Floats) -> tuple[Mask, Floats]:
    """Mark the values that differ from their sensor's previous one, and return the last value of each sensor."""
    present = ~np.isnan(values)
    latest = forward_filled(values, present, last_values)
    return (values != np.vstack([last_values, latest[:-1]])) & present, latest[-1].copy()


def forward_filled(values: np.ndarray[Any, Any], present: Mask, before: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Put each sensor's latest present value in place of an absent one, or its value `before` if it has had none."""
    if present.all():
        return values if len(values) else before[None]
    return np.take_along_axis(np.vstack([before, values]), _latest_frames(present), axis=0)


def _latest_frames(marked: Mask) -> Ints:
    """For each cell, the latest marked frame of its column so far, counted from 1; 0 if there is none."""
    return np.maximum.accumulate(np.where(marked, np.arange(1, len(marked) + 1)[:, None], 0), axis=0)
