"""Losses that creep up over weeks, too slowly for the forecast to notice."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, Micros
from monitor.districts.accounts import WeeklyBalance
from monitor.districts.forecast import LEAST_TOWN
from monitor.districts.leaks import Leak, Leaks, Pattern
from monitor.districts.robust import median, spread
from monitor.districts.steps import chance

WEEKS = 26
# A rise must hold for this many weeks, and is measured from the lowest such spell.
SPELL = 3
# It must pass this share of the mean inflow, and this many of the leakage's usual changes from week to week.
LEAST_SHARE, LEAST_SPREADS = 0.12, 5
# An open rise is updated when it has grown by this factor, and cleared when it has shrunk to this share.
GROWN, SHRUNK = 1.25, 1 / 3


@dataclass
class LeakageTrend:
    """Each week's leakage in m³/h, corrected as if today's bursts had always been there."""

    leakage: Floats
    """(weeks, districts), the latest last."""
    night_flow: Floats
    """(districts,), of the latest week that was not disturbed."""
    disturbed: Mask
    """Whether a burst has begun or ended this week, which then says nothing of slow losses."""
    lowest: Floats
    """The leakage from which a district's open rise is measured."""

    @classmethod
    def starting(cls, districts: int) -> "LeakageTrend":
        unknown = np.full(districts, np.nan)
        return cls(np.tile(unknown, (WEEKS, 1)), unknown.copy(), np.zeros(districts, bool), unknown.copy())

    def shift(self, district: int, step: float, latest: bool = True) -> None:
        """Correct the past for a burst that began or ended. Without `latest`, the latest week already shows it."""
        self.leakage[: None if latest else -1, district] += step
        self.lowest[district] += step
        if latest:
            self.night_flow[district] += step
            self.disturbed[district] = True

    def forget(self, district: int) -> None:
        self.leakage[:, district] = self.night_flow[district] = self.lowest[district] = np.nan
        self.disturbed[district] = True

    def add(self, week: WeeklyBalance, weeks_passed: int) -> None:
        unusable = self.disturbed | np.isnan(week.leakage)
        blanks = np.full((weeks_passed - 1, len(unusable)), np.nan)
        self.leakage = np.vstack([self.leakage, blanks, np.where(unusable, np.nan, week.leakage)])[-WEEKS:]
        self.night_flow = np.where(unusable, self.night_flow, week.night_flow)
        self.disturbed[:] = False

    def review(self, inflow: Floats, leaks: Leaks, time: Micros) -> None:
        """Raise, update and clear rising losses, after a week was added."""
        rising = leaks.listed(Pattern.RISING)
        for subject, leak in rising:
            if np.isnan(self.lowest[leak.district]):  # a new model, or a new meter
                self.lowest[leak.district] = self.leakage[-1, leak.district] - leak.flow
            flow = float(self.leakage[-1, leak.district] - self.lowest[leak.district])
            if flow < SHRUNK * leak.flow:
                leaks.clear(subject, time, "recovery")
                self.forget(leak.district)
            elif flow > GROWN * leak.flow:
                leak.volume, leak.counted_until, leak.flow = leak.volume_at(time), time, flow
                leaks.update(subject, time)

        spells = median(np.moveaxis(np.lib.stride_tricks.sliding_window_view(self.leakage, SPELL, axis=0), -1, 0), 2)
        weeks_ago = np.nan_to_num(spells[::-1], nan=np.inf).argmin(axis=0)
        lowest = np.fmin.reduce(spells, axis=0)
        flows = self.leakage[-SPELL:].min(axis=0) - lowest
        inflow = np.where(inflow > 0, inflow, np.nan)
        # What the median district has risen by over the same weeks is put down to the season's night use.
        season = np.maximum(np.nan_to_num(median(((spells[-1] - spells[::-1]) / inflow).T, LEAST_TOWN)), 0)
        noise = spread(np.diff(self.leakage, axis=0), SPELL + 1)
        risen = flows - season[weeks_ago] * inflow > np.maximum(LEAST_SHARE * inflow, LEAST_SPREADS * noise)
        risen[[leak.district for _, leak in rising]] = False
        for district in np.flatnonzero(risen).tolist():
            flow, onset = float(flows[district]), time - int(weeks_ago[district] + 1) * 7 * DAY
            leak = Leak(district, Pattern.RISING, onset, flow, chance(0), float(self.night_flow[district]) - flow)
            leak.volume, leak.counted_until = leak.volume_at(time) / 2, time  # it grew from nothing
            self.lowest[district] = lowest[district]
            leaks.add(leak, time)
