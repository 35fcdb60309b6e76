"""Finding the moments at which something switched, whatever filters the PMUs have."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.physics.ambient import LEAST_NOISE, energy_limit, quantiles
from monitor.power.physics.angles import wrap

REACH = 0.15  # s either side of a step, over which swings are a cubic
RISE = 0.04  # s that a filtered step takes, between those of classes P and M
RINGING = 0.3  # s either side of a transient, in which its filters' ringing hides a smaller one
LONGEST_FAULT, USUAL_FAULT = 0.25, 0.08  # s
SWING_LEFT = 0.004  # of a signal's range: what a cubic leaves of its swings
FURTHER_EDGE = 0.3  # a second step is real if it explains this share of what the first leaves
MOST_TRANSIENTS = 3
EARLIEST_ONSET = 0.45  # s before the trigger
SLOWEST_SIGNAL = 0.105  # s between the values of a PMU that reports less often than the others, for it to be bridged
FLAT = 0.05  # signals lie flat after a step if they move by less than this share of it in 0.1 s
SPIKE = 8.0  # a wild value lies this many times (noise + the move across it) from its neighbours' mean


@dataclass(frozen=True)
class Transient:
    """Times are in seconds of the waveforms. If it is one step, that came at `middle`."""

    start: float
    middle: float
    end: float
    strength: float = 0.0
    """Its energy over the limit for noise."""

    @classmethod
    def at(cls, middle: float) -> "Transient":
        return cls(middle - USUAL_FAULT / 2, middle, middle + USUAL_FAULT / 2)


@dataclass(frozen=True, eq=False)
class Waveforms:
    """Signals at equal intervals, with angles unwrapped and holes bridged."""

    interval: float
    values: Floats
    """(frames, signals)"""
    missing: Mask
    noise: Floats
    """Each signal's standard deviation."""
    angles: Mask
    calm: int
    """How many of the first frames hold no event."""
    strides: Ints
    """The frames from one value of each signal to its next. Those in between are not `missing`."""

    @property
    def times(self) -> Floats:
        return np.arange(len(self.values), dtype=np.float64) * self.interval

    @property
    def _rise(self) -> float:
        """How long a step seems to take: no less than the time between two frames."""
        return max(RISE, self.interval)

    @cached_property
    def _scales(self) -> Floats:
        powers = np.vander(self.times, 3)
        swings = np.ptp(self.values - powers @ np.linalg.lstsq(powers, self.values)[0], axis=0)
        return np.asarray(np.hypot(self.noise, SWING_LEFT * swings))

    def of(self, signals: Ints) -> "Waveforms":
        own = self.values[:, signals], self.missing[:, signals], self.noise[signals], self.angles[signals]
        return Waveforms(self.interval, *own, self.calm, self.strides[signals])

    @cached_property
    def steps(self) -> Floats:
        """Return the squared standard deviations by which each signal steps or dips at each frame."""
        reach = max(3, round(REACH / self.interval))
        lags = np.arange(-reach, reach + 1, dtype=np.float64) * self.interval
        shapes = np.column_stack([np.vander(lags, 4), self._step(lags), self._step(2 * RISE - np.abs(2 * lags))])
        kernels, energy = np.linalg.qr(shapes)[0][:, 4:], np.zeros(self.values.shape)
        if len(self.values) > 2 * reach:
            fits = sliding_window_view(self.values / self._scales, len(lags), axis=0) @ kernels
            holed = sliding_window_view(self.missing, len(lags), axis=0).sum(axis=-1) > reach // 2
            energy[reach:-reach] = (fits**2).sum(axis=-1) * ~holed
        if self.calm > 3 * reach:  # loads that wander, and filters that colour the noise, add to what is expected
            usual = energy[reach : self.calm].mean(axis=0) / kernels.shape[1]
            energy /= np.maximum((usual + np.median(usual)) / 2, 1)
        return energy

    def transients(self, trigger: float) -> list[Transient]:
        """List them in order of time. One is known to lie near the `trigger`, however faint it is."""
        steps, times, found = self.steps, self.times, list[Transient]()
        ratios = np.maximum(steps.sum(axis=1) / energy_limit(2 * steps.shape[1]), steps.max(axis=1) / energy_limit(4))
        ratios[times < trigger - EARLIEST_ONSET] = 0
        wanted = ratios.copy()
        wanted[np.where(np.abs(times - trigger) <= EARLIEST_ONSET, ratios, -1).argmax()] += 1
        while len(found) < MOST_TRANSIENTS and wanted.max() >= 1:
            each = self._timed(peak := float(times[wanted.argmax()]))
            found.append(replace(each, strength=float(ratios[wanted.argmax()])))
            wanted[(min(each.start, peak) - RINGING < times) & (times < max(each.end, peak) + RINGING)] = 0
        return sorted(found, key=lambda each: each.start)

    def change(self, transient: Transient) -> Floats | None:
        """Return how far each signal moved across a transient, or None unless they then lie flat."""
        before, soon, later = (
            self.values[(self.times >= transient.middle + start) & (self.times < transient.middle + start + 0.1)]
            for start in (-0.25, 0.1, 0.2)
        )
        if not (len(before) and len(later)):
            return None
        change, drift = (np.median(later, axis=0) - np.median(each, axis=0) for each in (before, soon))
        for each in (change, drift):
            each[self.angles] -= np.median(each[self.angles])
        return change if np.abs(drift).max() < FLAT * np.abs(change).max() else None

    def _timed(self, peak: float) -> Transient:
        """Fit one step near the peak, and then two."""
        edges = peak + np.arange(-LONGEST_FAULT, LONGEST_FAULT, 0.01)
        close = np.abs(edges - peak) <= 2 * self._rise
        gram, fits, _ = self._fits(edges[close], peak, 2 * self._rise + REACH)
        middle = float(edges[close][np.argmax(np.diag(fits) / np.diag(gram))])
        gram, fits, energy = self._fits(edges, peak, LONGEST_FAULT + REACH)
        own, apart = np.diag(gram), edges - edges[:, None]
        one = np.max(np.diag(fits) / own * close)
        allowed = (apart >= RISE) & (apart <= LONGEST_FAULT) & (close | close[:, None])
        both = np.outer(np.diag(fits), own) + np.outer(own, np.diag(fits)) - 2 * gram * fits
        two = both / np.where(allowed, np.outer(own, own) - gram**2 + 1e-12, np.inf)
        if two.max() - one < max(FURTHER_EDGE * (energy - one), energy_limit(self.values.shape[1])):
            return Transient.at(middle)
        start, end = np.unravel_index(two.argmax(), two.shape)
        return Transient(float(edges[start]), middle, float(edges[end]))

    def _fits(self, edges: Floats, centre: float, reach: float) -> tuple[Floats, Floats, float]:
        """Take a smooth curve out of steps at these edges and out of the signals, near the centre.

        Returns the steps' products with each other, the same through the signals, and the signals' energy.
        """
        near = np.abs(self.times - centre) <= reach
        times, whole = self.times[near], ~self.missing[near].any(axis=0)
        taper = np.cos((times - centre) / reach * 1.3)[:, None]
        smooth = np.linalg.qr(taper * np.vander(times - centre, 5))[0]
        shapes, values = self._step(times[:, None] - edges), self.values[near] / self._scales * (whole | ~whole.any())
        shapes, values = (taper * each - smooth @ (smooth.T @ (taper * each)) for each in (shapes, values))
        seen = shapes.T @ values
        return shapes.T @ shapes + 1e-9 * np.eye(len(edges)), seen @ seen.T, float(np.sum(values**2))

    def _step(self, lags: Floats) -> Floats:
        return np.asarray(np.clip(lags / self._rise + 0.5, 0, 1))


def _unwrapped(angles: Floats) -> Floats:
    return np.concatenate([angles[:1], wrap(angles[1:] - angles[:-1])]).cumsum(axis=0)


def _strides(values: Floats, interval: float) -> Ints:
    """Return each signal's usual number of frames from value to value, or 1 if that is too many to bridge."""
    strides, heard = np.ones(values.shape[1], np.int64), ~np.isnan(values)
    for signal in np.flatnonzero(~heard.all(axis=0) & (heard.sum(axis=0) > 1)):
        strides[signal] = np.median(np.diff(np.flatnonzero(heard[:, signal])))
    return np.where(strides * interval <= SLOWEST_SIGNAL, strides, 1)


def _moves(values: Floats, angles: Mask, lags: Ints) -> Floats:
    """Return how far each signal is from its own value `lags` frames later, or from that at the end."""
    frames = np.arange(len(values))[:, None] + lags
    moves = np.take_along_axis(values, frames.clip(0, len(values) - 1), axis=0) - values
    moves[:, angles] = wrap(moves[:, angles])
    return moves


def waveforms_of(values: Floats, angles: Mask, interval: float, calm: int) -> Waveforms:
    """Take signals (frames, signals) at equal intervals, NaN where missing. The first `calm` frames show the noise."""
    frames, even = np.arange(len(values)), values.copy()
    frozen = (even[2:] == even[1:-1]) & (even[2:] == even[:-2]) & angles & (even[2:] != 0)
    even[2:][frozen] = np.nan
    # Far off its nominal frequency, a grid turns by more than half a turn within one hole.
    even[:, angles] -= np.angle(np.nansum(np.exp(1j * np.diff(even[:, angles], axis=0)))) * frames[:, None]
    strides = _strides(values, interval)
    ahead, behind = (_moves(even, angles, lags)[1:-1] for lags in (strides, -strides))
    bends = ahead + behind
    noise = np.hypot(np.nan_to_num(quantiles(np.abs(bends[: max(calm, 8)]), 0.8)) / (1.28 * np.sqrt(6)), LEAST_NOISE)
    spikes = np.abs(bends) / 2 > SPIKE * (noise + np.abs(ahead - behind))
    # A fault as short as one frame shows on most PMUs, and a wild value on its own.
    even[1:-1][spikes & (4 * spikes[:, angles].sum(axis=1, keepdims=True) <= max(angles.sum(), 4))] = np.nan
    missing = np.isnan(even)
    for signal in np.flatnonzero(missing.any(axis=0)):
        column, heard = even[:, signal], ~missing[:, signal]
        if angles[signal]:
            column[heard] = _unwrapped(column[heard])
        column[:] = np.interp(frames, frames[heard], column[heard]) if heard.any() else 0
        missing[:, signal] = np.convolve(heard, np.ones(strides[signal]))[: len(frames)] == 0
    even[:, angles] = _unwrapped(even[:, angles])
    even -= even[0].copy()
    return Waveforms(interval, even, missing, noise * np.sqrt(strides), angles, calm, strides)
