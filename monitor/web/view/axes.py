"""Scales and ticks. Positions are in percent of a plot's width or height, so that it fits any screen."""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, HOUR, MINUTE, SECOND, Micros, to_datetime, to_micros

ROUND_SPANS = (
    *(count * SECOND // 10 for count in (1, 2, 5, 10, 20, 50, 100, 300)),
    *(count * MINUTE for count in (1, 2, 5, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364)),
)
# As many labels as fit across a phone.
MOST_TIME_TICKS = 5
MOST_VALUE_TICKS = 4


class Tick(NamedTuple):
    at: float
    label: str


def round_span(least: float) -> Micros:
    return next((span for span in ROUND_SPANS if span >= least), math.ceil(least / DAY) * DAY)


@dataclass(frozen=True)
class TimeAxis:
    first: Micros
    last: Micros
    zone: ZoneInfo

    def at(self, time: Micros) -> float:
        return round(float(np.clip(self.place(np.array(time)), 0, 100)), 2)

    def place(self, times: Ints) -> Floats:
        return 100 * (times - self.first) / max(1, self.last - self.first)

    def ticks(self) -> list[Tick]:
        """Mark round times of the local clock."""
        step = round_span((self.last - self.first) / MOST_TIME_TICKS)
        first, last = (to_datetime(time).astimezone(self.zone) for time in (self.first, self.last))
        midnight, stride = first.replace(hour=0, minute=0, second=0, microsecond=0), timedelta(microseconds=step)
        # Sums of times in one zone follow its clocks, so ticks stay round when the clocks change.
        start = midnight - (midnight - first) // (grain := min(stride, timedelta(days=1))) * grain
        moments = {to_micros(start + n * stride) for n in range((last - start) // stride + 1)}
        return [
            Tick(self.at(time), self._label(time, step)) for time in sorted(moments) if self.first <= time <= self.last
        ]

    def _label(self, time: Micros, step: Micros) -> str:
        moment = to_datetime(time).astimezone(self.zone)
        if step < MINUTE:
            return f"{moment:%H:%M:%S}" + f".{moment.microsecond // 100_000}" * (step < SECOND)
        if self.last - self.first > 300 * DAY:
            return f"{moment:%Y-%m-%d}"
        return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment.day} {moment:%b}"


@dataclass(frozen=True)
class ValueAxis:
    low: float
    high: float

    @classmethod
    def around(cls, values: Floats) -> Self:
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        room = 0.08 * (high - low) or 0.01 * abs(high) or 1.0
        return cls(low - room, high + room)

    def place(self, values: Floats) -> Floats:
        return 100 * (self.high - values) / (self.high - self.low)

    def ticks(self) -> list[Tick]:
        """Mark multiples of 1, 2 or 5 times a power of ten."""
        least = (self.high - self.low) / MOST_VALUE_TICKS
        power = math.floor(math.log10(least))
        step = next(size for count in (1, 2, 5, 10) if (size := count * 10.0**power) >= least)
        values = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1, dtype=np.float64) * step
        decimals = max(0, -math.floor(math.log10(step)))
        return [
            Tick(round(at, 1), f"{value:,.{decimals}f}")
            for at, value in zip(self.place(values).tolist(), values.tolist(), strict=True)
        ]
