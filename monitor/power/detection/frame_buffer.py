"""The frames of the present window, and a few from before it."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import Micros
from monitor.power.physics.angles import wrap

LOOKBACK = 10  # frames that a new window keeps from the old one
LEAST_TURN = np.radians(0.03)  # if most angles move this far in a frame, a PMU that repeats its value is frozen
WINDOW_FRAMES = 1200
LONGEST_JUMP = 64  # frames by which a jump may keep a window open


@dataclass
class FrameBuffer:
    times: Ints
    angles: Floats
    jumped: Micros = -(2**62)
    """The time of the last frame that was part of a jump."""

    def __post_init__(self) -> None:
        # The fields are views of buffers, so that a frame is appended at no cost and a snapshot holds no spare rows.
        self._times = np.empty(LOOKBACK + WINDOW_FRAMES + LONGEST_JUMP + 1, np.int64)
        self._angles = np.empty((len(self._times), self.angles.shape[1]))
        self._write(0, self.times, self.angles)

    def __len__(self) -> int:
        return len(self.times)

    def append(self, times: Ints, angles: Floats) -> None:
        self._write(len(self.times), times, angles)

    def keep(self, start: int, stop: int) -> None:
        if start:
            self._write(0, self.times[start:stop], self.angles[start:stop])
        else:
            self.times, self.angles = self.times[:stop], self.angles[:stop]

    def keep_last(self, count: int) -> None:
        self.keep(max(0, len(self) - count), len(self))

    def clean(self, frames: Ints) -> Floats:
        """Return those frames without the values of frozen PMUs, which repeat while most others move."""
        angles = self.angles[frames]
        earlier = self.angles[frames - 1]
        repeated = (angles == earlier) & (frames > 0)[:, None]
        for row in np.flatnonzero(repeated.any(axis=1)):
            turns = wrap(angles[row] - earlier[row])
            turns = np.sort(turns[~np.isnan(turns)])
            if abs(turns[len(turns) // 2]) < LEAST_TURN:
                # While the grid hardly turns, a value may repeat by chance, or be that of the reference.
                twice = (angles[row] == self.angles[frames[row] - 2]) & (frames[row] > 1)
                repeated[row] &= twice & (angles[row] != 0) & (2 * np.count_nonzero(turns) > len(turns))
        angles[repeated] = np.nan
        return angles

    def _write(self, start: int, times: Ints, angles: Floats) -> None:
        stop = start + len(times)
        self._times[start:stop], self._angles[start:stop] = times, angles
        self.times, self.angles = self._times[:stop], self._angles[:stop]
