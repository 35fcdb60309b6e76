"""Made-up inflows of a town's districts, for tests and benchmarks of the detector that has no network file."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from monitor.core.arrays import Floats

# Shares of the day's mean use for each hour, and how they change on a day off.
HOMES = np.ravel(
    [
        [0.35, 0.22, 0.17, 0.15, 0.18, 0.40, 1.05, 1.75, 1.65, 1.40, 1.25, 1.20],
        [1.25, 1.20, 1.05, 1.00, 1.05, 1.25, 1.50, 1.60, 1.50, 1.25, 0.95, 0.63],
    ]
)
SLEEPING_IN = 2  # hours
HOLIDAYS_A_YEAR = 10


@dataclass(frozen=True)
class Town:
    inflows: pd.DataFrame
    """In m³/h, with a column for each district."""
    leakage: "pd.Series"

    def sensor_table(self) -> pd.DataFrame:
        names = self.inflows.columns
        return pd.DataFrame({"sensor": names, "kind": "flow", "element": names, "unit": "m3/h"})


def town(
    districts: int, days: int, seed: int = 0, minutes: int = 60, start: str = "2025-01-06", zone: str = "UTC"
) -> Town:
    """Homes, workplaces and gardens on a steady leakage. The weather and the holidays are the whole town's."""
    random = np.random.default_rng(seed)
    times = pd.date_range(start, periods=days * 24 * 60 // minutes, freq=f"{minutes}min", tz=zone, name="time")
    hour, day, frames = times.hour.to_numpy(), np.arange(len(times)) * minutes // (24 * 60), len(times)
    off = (times.dayofweek >= 5) | (random.random(days) < HOLIDAYS_A_YEAR / 365)[day]
    homes = np.where(off, HOMES[hour - SLEEPING_IN * (hour < 14) * (hour > 3)], HOMES[hour])
    work = np.where(~off & (hour >= 7) & (hour < 18), 2.6, 0.2)
    weather = _wandering(random, frames, 72 * 60 / minutes)
    summer = np.maximum(-np.cos(2 * np.pi * (times.dayofyear.to_numpy() - 20) / 365), 0)
    gardens = summer * np.maximum(1 + weather, 0) * np.where((hour >= 19) | (hour == 6), 3.0, 0.3)

    sizes = random.lognormal(np.log(50), 0.7, districts)
    leakage, inflows = sizes * random.uniform(0.1, 0.5, districts), np.empty((frames, districts), order="F")
    for district, size in enumerate(sizes):
        use = homes * (1 + 0.02 * weather) + random.beta(1, 5) * work + random.beta(1, 8) * gardens
        own = 0.02 * _wandering(random, frames, 48 * 60 / minutes) + 0.03 * _wandering(random, frames, 3 * 60 / minutes)
        # Taps open at random, so a small district and a short step are the noisiest.
        taps = np.sqrt(use * size * 0.05 * 60 / minutes) * random.standard_t(6, frames)
        inflows[:, district] = (leakage[district] + np.maximum(size * use * (1 + own) + taps, 0)).round(2)
    names = [f"D{number + 1}" for number in range(districts)]
    return Town(pd.DataFrame(inflows, times, names, copy=False), pd.Series(leakage, names))


def _wandering(random: np.random.Generator, frames: int, memory: float) -> Floats:
    """Noise of unit variance that forgets itself in `memory` frames."""
    kept = np.exp(-1 / memory)
    return np.asarray(lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=frames)))
