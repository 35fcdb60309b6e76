"""Frames of sensor values in time order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask

# What loggers and registers hold when they have no value. A true reading that hits one exactly is no loss.
NO_VALUE_CODES = (-999, -999.9, -999.99, -9999, 9999, -99999, 99999, -999999, 999999, -32768, -32767, 32767, 65535)
LARGEST_VALUE = 1e12


@dataclass(frozen=True, eq=False)
class Readings:
    """`times` (frames,) in µs, strictly rising; `values` (frames, sensors) in the site's order, NaN where missing."""

    times: Ints
    values: Floats

    @classmethod
    def empty(cls, sensors: int) -> "Readings":
        return cls(np.empty(0, np.int64), np.empty((0, sensors)))

    @classmethod
    def join(cls, parts: Iterable["Readings"]) -> "Readings":
        listed = list(parts)
        return cls(np.concatenate([part.times for part in listed]), np.concatenate([part.values for part in listed]))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, frames: slice | Mask | Ints) -> "Readings":
        return Readings(self.times[frames], self.values[frames])

    def batches(self, frames: int) -> Iterator["Readings"]:
        for start in range(0, len(self), frames):
            yield self[start : start + frames]

    def scaled(self, factors: Floats) -> "Readings":
        """Convert to inside units, and blank the values that are no measurement."""
        values = np.array(self.values, np.float64, order="C")
        # No code is smaller than 999, so most batches need no search for them.
        if values.size and not max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) < 999:
            values[np.isin(values, NO_VALUE_CODES) | (np.abs(values) > LARGEST_VALUE)] = np.nan
        values *= factors
        return Readings(self.times, values)


def column_moves(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Map the column of each sensor that two models share, from the old one's to the new one's."""
    columns = {name: column for column, name in enumerate(new)}
    return {column: columns[name] for column, name in enumerate(old) if name in columns}
