"""Finding the frames in which the angles jump, and measuring the jump.

A frame's *speed* is its first difference of the angles, in rad, and its *bend* the second difference. The *energy* of
either is xᵀΣ⁻¹x under the ambient covariance Σ of first differences, so for a quiet speed it is χ²-distributed.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import SECOND
from monitor.power.detection.frame_buffer import LOOKBACK, FrameBuffer
from monitor.power.diagnosis.likelihood import Change
from monitor.power.physics.ambient import LEAST_NOISE, Metric
from monitor.power.physics.angles import FREE, relative, wrap

SCREEN = 0.95  # of the threshold, for the first pass in single precision
RECENT = 5  # frames before a jump, which show how much the angles are swinging
SWING_MARGIN = 8.0  # a jump has this many times the energy that swings add to recent frames
BEND_NOISE = 3.0  # the energy of white noise in second differences, over that in first ones
SETTLED_BEND, SETTLED_SPEED = 0.03, 0.3  # a jump is over when bend and speed have less than these shares of its energy
SETTLING = 0.03 * SECOND  # for which they must move smoothly, and at least two frames
COARSE = 0.025 * SECOND  # between frames, from which a PMU's filter spreads a step over three at most
FASTEST_SWING = 2 * np.pi * 3  # rad/s
STEADY_BEND = 0.8  # a swing changes the bend by at most this share of the largest one's energy in a frame
VALLEY = 0.4  # of the speed on both sides: a frame slower by this much lies between two jumps
ABRUPT = 100.0  # times the threshold: a filter would have shown so large a jump in the frame before
ONE_WAY = 0.95  # a step spread over frames by a PMU's filter has at least this share of its path's length


def first_jump(buffer: FrameBuffer, start: int, metric: Metric) -> int | None:
    """Return the first frame from `start` on that jumps away from the one before it."""
    start = max(start, RECENT + 1)  # it is judged against the speeds of the frames before it
    if start >= len(buffer):
        return None
    # Single precision is enough to screen, and the frames that pass are then examined in full.
    increments: np.ndarray = np.empty((len(buffer) - start, len(metric.screen)), np.float32)
    increments = wrap(np.subtract(buffer.angles[start:], buffer.angles[start - 1 : -1], out=increments))
    if (missing := np.isnan(increments)).any():
        # Any stand-in for a missing value gives at least the true energy, so no jump is lost.
        increments[missing] = 0
        common = increments.sum(axis=1) / np.maximum(missing.shape[1] - np.count_nonzero(missing, axis=1), 1)
        np.copyto(increments, common[:, None], where=missing, casting="same_kind")
    white = increments @ metric.screen
    energy = np.vecdot(white, white)
    if energy.max() <= SCREEN * metric.limit:
        return None
    screened = start + np.flatnonzero(energy > SCREEN * metric.limit)
    # They are examined a run at a time, because the first jump ends the search.
    for run in np.split(screened, np.flatnonzero(np.diff(screened) > LOOKBACK) + 1):
        if len(jumps := run[_jumps(buffer, int(run[0]), int(run[-1]) + 1, metric)[run - run[0]]]):
            return int(jumps[0])
    return None


def increments_of(buffer: FrameBuffer, frames: Ints, islands: Ints) -> Floats:
    """Return the speeds of these frames, (frames, channels). That of the buffer's first frame means nothing."""
    return relative(buffer.clean(frames) - buffer.clean(frames - 1), islands)


def _speeds(buffer: FrameBuffer, start: int, stop: int, islands: Ints) -> tuple[Floats, Floats]:
    """Return the speeds and the bends of these frames, allowing for dropped frames."""
    frames = np.arange(start - 1, stop)
    increments = increments_of(buffer, frames, islands)
    increments[frames == 0] = np.nan
    intervals = buffer.times[frames] - buffer.times[frames - 1]
    return increments[1:], increments[1:] - increments[:-1] * (intervals[1:] / intervals[:-1])[:, None]


def _jumps(buffer: FrameBuffer, start: int, stop: int, metric: Metric) -> Mask:
    """A jump stands out from the noise, and from the swings of the frames before it in speed or in bend."""
    increments, bends = _speeds(buffer, start - RECENT, stop, metric.islands)
    energies = np.array([metric.energy(increments), metric.energy(bends) / BEND_NOISE])
    frames = np.arange(start - RECENT, stop)
    smooth = buffer.times[[frames, frames - 1]] > buffer.jumped
    recent = sliding_window_view((energies * smooth)[:, :-1], RECENT, axis=1).max(axis=2)
    swinging = np.maximum(recent - metric.freedom - 3 * np.sqrt(2 * metric.freedom), 0)
    stands_out = energies[:, RECENT:] > metric.limit + SWING_MARGIN * swinging
    return np.asarray(stands_out.any(axis=0) & (energies[0, RECENT:] > metric.limit))


class JumpFrames:
    """The frames from a jump to the end of the buffer."""

    def __init__(self, buffer: FrameBuffer, first: int, metric: Metric) -> None:
        self._buffer, self._first, self._metric = buffer, first, metric
        increments, bends = _speeds(buffer, first - RECENT, len(buffer), metric.islands)
        speed, bend = metric.energy(increments), metric.energy(bends)
        self._swinging = bool(np.median(speed[:RECENT]) > metric.limit)
        self._recent_bends = np.nan_to_num(bends[:RECENT])
        self._drift = np.nan_to_num(increments[RECENT - 1]) * self._swinging
        self._increments = increments[RECENT:] - self._drift
        self._white = metric.whiten(self._increments)
        self._speed = np.vecdot(self._white, self._white)
        background = BEND_NOISE * metric.limit + SWING_MARGIN * np.median(bend[:RECENT]) * self._swinging
        self._rough = bend[RECENT:] > max(background, SETTLED_BEND * self._speed.max())
        interval = np.diff(buffer.times[first - RECENT : first]).min()
        self._coarse = interval >= COARSE
        if self._coarse and len(self._rough) > 4:
            # A machine with little inertia causes large bends too, but by much the same from one frame to the next.
            change = min((FASTEST_SWING * interval / SECOND) ** 2, STEADY_BEND)
            steady = metric.energy(np.diff(bends[RECENT + 2 :], axis=0)) < change * bend[RECENT + 2 :].max()
            steady &= bend[RECENT + 3 :] < self._speed.max()
            self._rough[2:] &= np.convolve(steady[1:] & steady[:-1], np.ones(3)) == 0
        self._rough[:2] = True

    @property
    def jumping(self) -> int:
        """How many frames the jumps span. The second difference stays rough for one frame after the last."""
        return int(np.flatnonzero(self._rough)[-1])

    @property
    def ratio(self) -> float:
        """The energy of the jump's start, over the threshold."""
        return float(self._speed[:2].max() / self._metric.limit)

    @property
    def settled(self) -> bool:
        if len(self._rough) < self.jumping + 2:
            return False
        times, quiet = self._buffer.times, max(SETTLED_SPEED * self._speed.max(), self._metric.limit)
        slowed = self._speed[-1] <= quiet or (self._coarse and len(self._speed) > 3)
        return bool(slowed and times[-1] - times[self._first + self.jumping - 1] >= SETTLING)

    @property
    def unfiltered(self) -> bool:
        """Whether the jump came within one frame, so that it shows the instant of the event."""
        if self.first_jump_frames() == self.jumping:
            return self.jumping == 1
        return bool(self._speed[0] > max(self._speed[1], ABRUPT * self._metric.limit))

    def first_jump_frames(self) -> int:
        """How many frames the first jump spans: all of them, unless another jump follows it."""
        white = self._white[: self.jumping]
        lengths = np.linalg.norm(white, axis=1)
        valleys = np.minimum(np.maximum.accumulate(lengths), np.maximum.accumulate(lengths[::-1])[::-1]) - lengths
        deep = (
            valleys.max() > VALLEY * (lengths + valleys)[valleys.argmax()] and valleys.max() ** 2 > self._metric.limit
        )
        if np.linalg.norm(white.sum(axis=0)) >= ONE_WAY * lengths.sum() and not deep:
            return self.jumping
        peak = int(np.argmax(lengths >= lengths.max() / 4))
        return peak + 1 + int(np.argmin([*(white[peak + 1 :] @ white[peak] > lengths[peak] ** 2 / 2), False]))

    def before(self) -> Floats:
        """The angles just before the jump."""
        return self._nearest(np.arange(self._first - 1, self._first - 4, -1))[0]

    def change(self, frames: int) -> Change:
        """Measure the change over the first `frames`."""
        whole = frames == self.jumping
        buffer, first, metric = self._buffer, self._first, self._metric
        start, early = self._nearest(np.arange(first - 1, first - 4, -1))
        stop, late = self._nearest(np.arange(first + frames - 1, min(len(buffer), first + frames + 2 * whole)))
        intervals = np.diff(buffer.times[first - RECENT - 1 : first + frames])
        span = intervals[RECENT:].sum() / intervals[RECENT - 1]
        turning = _common(buffer.clean(np.arange(first - RECENT - 1, first)), metric.islands) / intervals[:RECENT, None]
        turning *= intervals[RECENT - 1]
        expected = span * (self._drift + turning[-2:].mean(axis=0))
        angles = wrap(stop - start - expected)
        angles = relative(angles, metric.islands) + _common(np.array([0 * angles, angles]), metric.islands)[0]

        noise = metric.covariance * span**2 * (1 + 2 * self._swinging)
        if self._swinging:
            noise = noise + (span + span**2) ** 2 / RECENT * self._recent_bends.T @ self._recent_bends
        swing = np.nan_to_num(self._increments[frames : frames + 2 * whole]) * span
        # A value taken from a frame further away has moved on by about the speed of the swing.
        speed = np.abs(swing).max(initial=0) / span + np.abs(self._drift).max() + np.sqrt(np.diag(metric.covariance))
        noise = noise + np.diag(((early + late) * (speed + np.abs(angles) / 10)) ** 2)
        dynamic = bool(self._speed[frames : frames + 2].min(initial=np.inf) > metric.limit)
        common = span**2 * 4 * (np.diff(turning, axis=0) ** 2).mean(axis=0).max() + LEAST_NOISE**2
        return Change(angles, (noise,), float(min(common, FREE)), swing if whole else None, dynamic)

    def _nearest(self, frames: Ints) -> tuple[Floats, Floats]:
        """Take the first frame, filling its holes from the others. Also say how many frames away each value was."""
        block, islands = self._buffer.clean(frames), self._metric.islands
        block[1:] -= _common(block, islands).cumsum(axis=0)
        away = np.isfinite(block).argmax(axis=0)
        return block[away, np.arange(len(away))], away.astype(float)


def _common(angles: Floats, islands: Ints) -> Floats:
    """Return how far each channel's island turns from each frame to the next."""
    increments = wrap(np.diff(angles, axis=0))
    common = wrap(increments - relative(increments, islands))
    turns = np.zeros_like(common)
    for island in np.unique(islands[islands >= 0]):
        own = common[:, islands == island]
        turns[:, islands == island] = np.nan_to_num(np.fmax.reduce(own, axis=1, keepdims=True))
    return turns
