"""What each district's net inflow should be in each hour, and how far off that usually is.

    error    = inflow − base[hour] − weekly[weekday, hour]
    shared   = spread × Σ weight × (a peer's error / its spread)
    residual = error − shared − LEVEL_SHARE × level

`level` is a running mean of error − shared, and a spread is a robust standard deviation.
Base and weekly pattern are medians, so a burst of a few days teaches them nothing. Peers are the districts whose
errors are most like its own: weather and holidays move them together, and a burst moves one. Arrays end in
(districts,), and flows are in m³/h.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.districts.hours import HourlyRing
from monitor.districts.robust import median, spread, weighted_median

# Twice as long as a burst may take to be found, and short enough to follow the seasons.
BASE_DAYS = 9
PATTERN_WEEKS = 6
SPREAD_DAYS = 21
# The fewest days from which an hour's base, and its spread, are believed.
LEAST_BASE_DAYS, LEAST_SPREAD_DAYS = 3, 5
# Six weeks say little about one weekday, so it keeps this share of its difference from other workdays or weekend days.
WEEKDAY_SHARE = 0.5
PEERS = 4
# In spreads. A peer's larger error is more likely its own burst than the weather.
SHARED_ERROR = 2.0
# When most of at least this many districts are up by more than this share of their inflow, the town is using more.
LEAST_TOWN, USUAL_TOWN_ERROR = 5, 0.01
# Demand wanders for days on end. This share of the last day and a half's mean residual is expected to last.
LEVEL_SHARE, LEVEL_GAIN = 0.6, 0.04
# As a share of the mean inflow: no meter is better, whatever a short history suggests.
LEAST_SPREAD = 0.003
# Residuals are correlated, so this many hours weigh as one independent hour: its limits, and its value until learned.
CORRELATED_HOURS, USUAL_CORRELATED_HOURS = (2.0, 80.0), 16.0
_PEER_BLOCK = 1024


@dataclass
class Forecast:
    inflows: HourlyRing
    """Past inflows, corrected as if today's bursts had always been there."""
    errors: HourlyRing
    """Against the base and the weekly pattern."""
    residuals: HourlyRing
    """Errors less what peers and the level explain. NaN until the hour has been tested."""
    base: Floats
    """(24, districts)"""
    weekly: Floats
    """(7, 24, districts), from Monday."""
    error_spread: Floats
    residual_spread: Floats
    """Both (24, districts)."""
    correlated_hours: Floats
    peers: Ints
    peer_weights: Floats
    """Both (peers, districts). Errors are in spreads when they are weighed."""
    level: Floats
    mean_inflow: Floats
    stale_days: Ints
    """Since the base could last be learned."""
    today: int = 0
    days_seen: int = 0

    @classmethod
    def starting(cls, districts: int) -> "Forecast":
        def filled(value: float, *shape: int) -> Floats:
            return np.full((*shape, districts), value, np.float32)

        days = 7 * PATTERN_WEEKS + 1
        return cls(
            inflows=HourlyRing.of(days, districts),
            errors=HourlyRing.of(days, districts),
            residuals=HourlyRing.of(days, districts),
            base=filled(np.nan, 24),
            weekly=filled(0, 7, 24),
            error_spread=filled(np.nan, 24),
            residual_spread=filled(np.nan, 24),
            correlated_hours=filled(USUAL_CORRELATED_HOURS),
            peers=np.zeros((0, districts), np.int64),
            peer_weights=filled(0, 0),
            level=filled(0),
            mean_inflow=filled(np.nan),
            stale_days=np.zeros(districts, np.int64),
        )

    def ready(self) -> Mask:
        return np.asarray(np.isfinite(self.base * self.residual_spread).any(axis=0) & (self.mean_inflow > 0))

    def take(self, hour: int, inflow: Floats) -> Floats:
        """Return the hour's residuals, for the districts that have an inflow now and had none when last asked."""
        clock, errors = hour % 24, self.errors.at(hour)
        inflow = np.where(np.isnan(self.inflows.at(hour)), inflow, np.nan)
        new = np.isfinite(inflow)
        np.copyto(self.inflows.at(hour), inflow, where=new)
        error = inflow - self.base[clock] - self.weekly[_weekday(hour // 24), clock]
        np.copyto(errors, error, where=new)
        shared = (self.peer_weights * _clipped(errors / self.error_spread[clock], SHARED_ERROR)[self.peers]).sum(axis=0)
        shared = np.where(shared != 0, shared * self.error_spread[clock], 0)
        if (town := median(errors / self.mean_inflow, LEAST_TOWN) - USUAL_TOWN_ERROR) > 0:
            shared = np.maximum(shared, town * self.mean_inflow)
        error -= shared
        residual = error - LEVEL_SHARE * self.level
        np.copyto(self.residuals.at(hour), residual, where=new)
        self.level += LEVEL_GAIN * _clipped(error - self.level, 2 * self.residual_spread[clock])
        return np.asarray(residual)

    def since(self, district: int, first: int, stop: int) -> tuple[Floats, Floats]:
        """One district's errors in these hours, less what its peers share, and their spreads."""
        rows, peers = self.errors.rows(first, stop), self.peers[:, district]
        clock = rows % 24
        theirs = _clipped(
            self.errors.values[rows[:, None], peers] / self.error_spread[clock[:, None], peers], SHARED_ERROR
        )
        shared = (theirs * self.peer_weights[:, district]).sum(axis=1) * self.error_spread[clock, district]
        return self.errors.values[rows, district] - shared, self.residual_spread[clock, district]

    def step_since(self, district: int, first: int, stop: int) -> float:
        """How far one district's inflow has been above the forecast in these hours. Quiet hours count most."""
        errors, spreads = self.since(district, first, stop)
        return weighted_median(errors, 1 / spreads**2)

    def shift(self, district: int, step: float, first: int, stop: int) -> None:
        """Expect a step in the inflow, which came in the hour `first`. Hours before `stop` have been taken."""
        rows = self.inflows.rows(first, stop)
        self.inflows.values[:, district] += step
        self.base[:, district] += step
        for window in (self.inflows, self.errors):
            window.values[rows, district] -= step

    def forget(self, district: int) -> None:
        """Learn its base again, from the coming days."""
        self.inflows.values[:, district] = self.base[:, district] = np.nan

    def begin(self, day: int) -> None:
        """Learn from the days before this one."""
        for window in (self.inflows, self.errors, self.residuals):
            window.blank(self.today + 1, day + 1)
        passed, new_week = day - self.today, day // 7 > self.today // 7
        self.today, self.days_seen = day, self.days_seen + 1
        if new_week or self.days_seen <= SPREAD_DAYS:
            self._learn_week()
            self._learn_spreads()
            self._learn_peers()
        days = np.arange(day - BASE_DAYS, day)
        base = median(self.inflows.days(days[0], day) - self.weekly[_weekday(days)], LEAST_BASE_DAYS)
        self.stale_days = np.where(np.isnan(base).mean(axis=0) > 0.5, self.stale_days + passed, 0)
        self.base = _renewed(self.base, base)
        total = np.nansum(self.base, axis=0)
        self.mean_inflow = (np.where(total > 0, total, np.nan) / np.isfinite(self.base).sum(axis=0)).astype(np.float32)

    def _learn_week(self) -> None:
        """Each weekday's usual difference from its week's median, drawn towards that of workdays or the weekend."""
        first = self.today - 7 * PATTERN_WEEKS
        days = self.inflows.days(first, self.today).reshape(PATTERN_WEEKS, 7, 24, -1).swapaxes(0, 1)
        deviations = np.roll(days - median(days, 4), _weekday(first), axis=0)  # (weekday, week, hour, district)
        for alike in (slice(0, 5), slice(5, 7)):
            usual = median(deviations[alike, -4:].reshape(-1, *self.base.shape), 2)
            own = np.nan_to_num(median(deviations[alike].swapaxes(0, 1), 3) - usual)
            self.weekly[alike] = _renewed(self.weekly[alike], usual + WEEKDAY_SHARE * own)

    def _learn_spreads(self) -> None:
        """Each hour's spread, smoothed with its neighbours', and how many hours weigh as one."""
        least = LEAST_SPREAD * self.mean_inflow
        for window, known in ((self.errors, self.error_spread), (self.residuals, self.residual_spread)):
            own = spread(window.days(self.today - SPREAD_DAYS, self.today), LEAST_SPREAD_DAYS)
            smoothed = (2 * own + np.roll(own, 1, axis=0) + np.roll(own, -1, axis=0)) / 4
            known[:] = _renewed(known, np.maximum(smoothed, least))
        # If the hours were independent, this weighted sum over a day would have a variance of 1.
        sizes = self.residuals.days(self.today - 7 * PATTERN_WEEKS, self.today) / self.residual_spread
        weights = np.where(np.isnan(sizes), 0, 1 / self.residual_spread)
        total = (weights**2).sum(axis=1)
        sums = (_clipped(sizes, 3) * weights).sum(axis=1) / np.sqrt(np.where(total > 0, total, np.nan))
        self.correlated_hours = _renewed(self.correlated_hours, np.clip(spread(sums, 7) ** 2, *CORRELATED_HOURS))

    def _learn_peers(self) -> None:
        """Weigh the peers by their correlation cubed, and scale their mean by least squares."""
        days = self.errors.days(self.today - 7 * PATTERN_WEEKS, self.today) / self.error_spread
        known, sizes = (np.ascontiguousarray(a.reshape(-1, a.shape[-1]).T) for a in (np.isfinite(days), days))
        sizes = _clipped(sizes, SHARED_ERROR)  # (districts, hours)
        unit = sizes / np.sqrt((sizes**2).sum(axis=1, keepdims=True) + 1)
        count = min(PEERS, len(sizes))
        self.peers, self.peer_weights = (
            np.empty((count, len(sizes)), np.int64),
            np.empty((count, len(sizes)), np.float32),
        )
        for first in range(0, len(sizes), _PEER_BLOCK):
            block = slice(first, first + _PEER_BLOCK)
            correlation = np.maximum(unit[block] @ unit.T, 0)
            np.fill_diagonal(correlation[:, first:], 0)
            peers = np.sort(np.argpartition(correlation, -count, axis=1)[:, -count:], axis=1)
            weights = np.take_along_axis(correlation, peers, axis=1) ** 3
            weights /= weights.sum(axis=1, keepdims=True) + 1e-9
            shared = sum(weights[:, [peer]] * sizes[peers[:, peer]] for peer in range(count)) * known[block]
            slope = (shared * sizes[block]).sum(axis=1) / ((shared**2).sum(axis=1) + 24)
            self.peers[:, block], self.peer_weights[:, block] = peers.T, weights.T * slope


def _weekday(day: "int | Ints") -> "int | Ints":
    return (day + 3) % 7  # 1970 began on a Thursday


def _clipped(values: Floats, limit: float | Floats) -> Floats:
    """Within ±limit, and 0 for NaN."""
    clipped = np.minimum(np.maximum(values, -limit), limit)
    clipped[np.isnan(clipped)] = 0
    return np.asarray(clipped)


def _renewed(old: Floats, new: Floats) -> Floats:
    """The new values, and the old ones where those are NaN."""
    return np.where(np.isnan(new), old, new).astype(np.float32)
