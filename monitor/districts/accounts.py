"""Minimum night flow, leakage and the water balance of each district, for the last whole week.

With N the minimum night flow, Q the mean inflow, and r the night's pressure over the day's mean, the mean leakage L is

    L = (N − night use) / r

since leakage grows in proportion to pressure. Where the night use is not known, it is a share k of the mean
consumption, which is the billed one or else Q − L. That gives L = (N − kQ) / (r − k).
"""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.districts.hours import HourlyMeans
from monitor.districts.metering import Metering
from monitor.districts.robust import median

NIGHT = slice(0, 6)
# The deep night, of which a minimum needs an hour. Evening use lasts past midnight.
DEEP_NIGHT = slice(2, 5)
# k. Households draw about a tenth of their mean use at night, and the rest of a town adds about as much.
NIGHT_USE_SHARE = 0.2
# No pressure management makes the night's pressure differ more than this from the mean.
PRESSURE_RATIOS = (0.4, 2.0)


@dataclass(frozen=True)
class WeeklyBalance:
    """Each is (districts,) in m³/h, and NaN where the readings can't give it."""

    night_flow: Floats
    night_use: Floats
    leakage: Floats
    inflow: Floats
    billed: Floats


def balance(metering: Metering, hours: HourlyMeans) -> WeeklyBalance:
    means = hours.days(hours.today - 7, hours.today)
    inflows = metering.net_inflow(means).astype(np.float64)
    nights = np.where(np.isnan(inflows[:, DEEP_NIGHT]).all(axis=1), np.nan, np.fmin.reduce(inflows[:, NIGHT], axis=1))
    night_flow, inflow = median(nights), _usual_day(inflows).mean(axis=0)
    ratio = np.ones(len(inflow))
    if metering.loggers:
        pressures = _usual_day(means)
        with np.errstate(all="ignore"):
            ratios = pressures[DEEP_NIGHT].mean(axis=0) / pressures.mean(axis=0)
        for district, columns in metering.loggers.items():
            ratio[district] = np.clip(np.nan_to_num(median(ratios[columns]), nan=1), *PRESSURE_RATIOS)
    stated = np.array([(district.night_use_m3h, district.billed_m3d) for district in metering.districts], np.float64)
    billed = stated[:, 1] / 24
    night_use = np.where(np.isnan(stated[:, 0]), NIGHT_USE_SHARE * billed, stated[:, 0])
    guessed = (night_flow - NIGHT_USE_SHARE * inflow) / (ratio - NIGHT_USE_SHARE)
    estimated = np.where(np.isnan(night_use), guessed, (night_flow - night_use) / ratio)
    leakage = np.maximum(np.minimum(estimated, inflow), 0)
    night_use = np.where(np.isnan(night_use), np.maximum(night_flow - ratio * leakage, 0), night_use)
    return WeeklyBalance(night_flow, night_use, leakage, inflow, billed)


def figures(metering: Metering, hours: HourlyMeans) -> list[DistrictFigures]:
    """Ranked by leakage, the worst first. Empty before the first reading."""
    if not hours.today:
        return []
    week, day = balance(metering, hours), str(date(1970, 1, 1) + timedelta(hours.today - 1))
    columns = (
        week.night_flow,
        week.night_use,
        week.leakage,
        week.leakage / np.where(week.inflow > 0, week.inflow, np.nan),
        24 * week.inflow,
        24 * np.where(np.isnan(week.billed), week.inflow - week.leakage, week.billed),
        24 * (week.inflow - week.billed - week.leakage),
    )
    rows = np.column_stack(columns).round(3)
    return [
        DistrictFigures(metering.names[district], day, *(None if np.isnan(x) else x for x in rows[district].tolist()))
        for district in np.argsort(-week.leakage.round(3), kind="stable")
    ]


def _usual_day(days: Floats) -> Floats:
    """The mean of each hour over the days that have it, so that gaps don't favour the night or the day."""
    known = np.isfinite(days).sum(axis=0)
    return np.asarray(np.nansum(days, axis=0) / np.where(known, known, np.nan))
