"""Readings at any rate, and on each sensor's own time stamps, brought to one row for each slot of time."""

from dataclasses import dataclass, fields

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import MINUTE, Micros
from monitor.core.telemetry.readings import Readings

# Demand changes little within this time, so faster readings are averaged.
SHORTEST_SLOT = 15 * MINUTE
# A history is slotted in batches of this many values, which bounds memory.
VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Slots:
    times: Ints
    """That the values stand for."""
    values: Floats
    decided: Ints
    """The time of the frame that completed each slot."""

    @classmethod
    def empty(cls, sensors: int) -> "Slots":
        return cls(np.empty(0, np.int64), np.empty((0, sensors)), np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Mask | Ints) -> "Slots":
        return Slots(self.times[rows], self.values[rows], self.decided[rows])

    def __add__(self, later: "Slots") -> "Slots":
        return Slots(*(np.concatenate([getattr(self, f.name), getattr(later, f.name)]) for f in fields(self)))


@dataclass(frozen=True)
class Steadiness:
    """How far each sensor's last value in a slot may be from its mean there: an amount, plus a share of the mean."""

    amounts: Floats | float = np.inf
    shares: Floats | float = 0.0


ALWAYS_STEADY = Steadiness()


@dataclass
class Slotter:
    """Sums the frames of each slot one by one, so that batches don't matter.

    A slot stands for its frames' mean. If a pump started or a tank filled among them, that mean is of no state that
    the network can be in, so a slot that is not steady stands for its last values.
    """

    length: Micros
    slot: int
    sums: Floats
    """(3, sensors) for the open slot: the count, the values, and the µs before its end."""
    earlier_values: Floats
    earlier_times: Floats
    closed_until: Micros = 0
    """The end of the last slot that is complete."""
    last: Floats | None = None
    """(2, sensors) for the open slot: each sensor's last value, and its µs before the end."""

    @classmethod
    def starting(cls, length: Micros, sensors: int) -> "Slotter":
        return cls(length, 0, np.zeros((3, sensors)), np.full(sensors, np.nan), np.full(sensors, np.nan))

    def add(self, readings: Readings, steadiness: Steadiness) -> Slots:
        """Return the slots that these frames complete, leaving out empty ones."""
        times = readings.times
        slot_of = slot_numbers(times, self.length)
        early = slot_of * self.length - times
        slots, rows = np.unique(np.r_[self.slot if self.sums.any() else slot_of[0], slot_of], return_inverse=True)
        sums = np.zeros((len(slots), *self.sums.shape))
        sums[0] = self.sums
        np.add.at(sums, rows[1:], _terms(readings, early))
        last = self._last(readings, early, rows[1:], len(slots))
        complete = len(slots) - int(early[-1] > 0)
        self.closed_until = int(times[-1]) // self.length * self.length
        self.slot, self.sums = int(slots[-1]), sums[-1] * (complete < len(slots))
        self.last = last[-1].copy() if complete < len(slots) else None
        kept = np.flatnonzero(sums[:complete, 0].any(axis=1))
        ends, last = slots[kept] * self.length, last[kept]
        means = sums[kept, 1:] / np.where(sums[kept, :1] > 0, sums[kept, :1], np.nan)
        unsteady = np.abs(last[:, 0] - means[:, 0]) > steadiness.amounts + steadiness.shares * np.abs(means[:, 0])
        chosen = np.where(unsteady.any(axis=1).reshape(-1, 1, 1), last, means)
        return Slots(*self._align(ends[:, None] - chosen[:, 1], chosen[:, 0]), times[times.searchsorted(ends)])

    def add_late(self, readings: Readings) -> None:
        """Take more values of the open slot."""
        self.slot = int(slot_numbers(readings.times, self.length)[-1])
        early = self.slot * self.length - readings.times
        self.sums = self.sums + _terms(readings, early).sum(axis=0)
        self.last = self._last(readings, early, np.zeros(len(early), np.int64), 1)[0]

    def _last(self, readings: Readings, early: Ints, rows: Ints, count: int) -> Floats:
        """Return (slots, 2, sensors) as in `last`. `rows` are the slots of the frames, and slot 0 is the open one."""
        latest = latest_rows(readings.values)[rows.searchsorted(np.arange(count), "right") - 1]
        values = np.take_along_axis(readings.values, latest, axis=0)
        own = (rows[latest] == np.arange(count)[:, None]) & ~np.isnan(values)
        last = np.where(own[:, None], np.stack([values, early[latest]], axis=1), np.nan)
        if self.last is not None:
            last[0] = np.where(own[0] & ~(self.last[1] < last[0, 1]), last[0], self.last)
        return last

    def _align(self, times: Floats, values: Floats) -> tuple[Ints, Floats]:
        """Interpolate each sensor back to the earliest time that any has in the slot."""
        common = np.fmin.reduce(times, axis=1)
        all_times, all_values = np.vstack([self.earlier_times, times]), np.vstack([self.earlier_values, values])
        latest = latest_rows(all_values)
        known_times, known_values = (np.take_along_axis(known, latest, axis=0) for known in (all_times, all_values))
        self.earlier_times, self.earlier_values = known_times[-1].copy(), known_values[-1].copy()
        spans = times - known_times[:-1]
        back = (times - common[:, None]) / spans * (values - known_values[:-1])
        return common.astype(np.int64), values - np.where(spans <= 2 * self.length, back, 0)


def _terms(readings: Readings, early: Ints) -> Floats:
    present = ~np.isnan(readings.values)
    return np.stack([present, np.where(present, readings.values, 0), present * early[:, None]], axis=1)


def slot_numbers(times: Ints, length: Micros) -> Ints:
    """Slot k holds the times in ((k - 1)·length, k·length]."""
    return -(-times // length)


def mostly_missing(values: Floats) -> bool:
    return bool(2 * np.count_nonzero(np.isnan(values)) > values.size)


def latest_rows(values: Floats) -> Ints:
    """Return for each cell the latest row up to it that has a value in its column, else row 0."""
    return np.asarray(np.maximum.accumulate(~np.isnan(values) * np.arange(len(values))[:, None], axis=0))


def held_over(values: Floats, earlier: Floats | Mask) -> Floats:
    """Fill each missing value with the latest before it."""
    known: Floats = np.vstack([earlier, values], dtype=float)
    return known[latest_rows(known)[1:], np.arange(known.shape[1])]


def slot_length(readings: Readings) -> Micros:
    """Return how often a typical sensor reports, in whole shortest slots."""
    reports = (readings.times[~np.isnan(column)] for column in readings.values.T)
    intervals = [np.median(np.diff(times)) for times in reports if len(times) > 1]
    return SHORTEST_SLOT * max(1, int(np.ceil(np.median(intervals or [0]) / SHORTEST_SLOT - 0.1)))


def to_slots(
    readings: Readings, length: Micros, steadiness: Steadiness = ALWAYS_STEADY, *, whole: bool = False
) -> Slots:
    """Leave out a last slot that is not complete, unless the `whole` is wanted."""
    if whole and len(readings) and readings.times[-1] % length:
        end = readings.times[-1:] // length * length + length
        readings = Readings.join([readings, Readings(end, np.full_like(readings.values[:1], np.nan))])
    slotter, slots = Slotter.starting(length, readings.values.shape[1]), Slots.empty(readings.values.shape[1])
    for batch in readings.batches(VALUES_AT_ONCE // readings.values.shape[1]):
        slots += slotter.add(batch, steadiness)
    return slots
