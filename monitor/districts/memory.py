"""All that the detector remembers."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats
from monitor.districts.forecast import Forecast
from monitor.districts.hours import HourlyMeans
from monitor.districts.leaks import Leak
from monitor.districts.steps import SIZES, Cusum
from monitor.districts.trend import LeakageTrend


@dataclass
class Memory:
    hours: HourlyMeans
    forecast: Forecast
    trend: LeakageTrend
    starts: Cusum
    ends: Cusum
    smallest: Floats
    """(districts,) the flow of each one's smallest open burst, whose end `ends` tests for."""
    wariness: Floats
    """(districts,) further evidence that each needs, in nats, because its earlier alarms soon ended by themselves."""
    leaks: dict[str, Leak] = field(default_factory=dict)
    next_hour: int = 0
    """The first that has not been tested."""
    from_history: list[Leak] = field(default_factory=list)
    """Those that still ran at the history's end. They are raised with the first new readings."""

    @classmethod
    def starting(cls, districts: int, sensors: int) -> "Memory":
        models = HourlyMeans.starting(sensors), Forecast.starting(districts), LeakageTrend.starting(districts)
        tests = Cusum.starting(len(SIZES), districts), Cusum.starting(1, districts)
        return cls(*models, *tests, np.full(districts, np.nan, np.float32), np.zeros(districts, np.float32))

    def go_back(self, day: int) -> None:
        """Prepare for readings from well before the history's end. Only the usual pattern and spreads are kept."""
        forecast, self.from_history = self.forecast, []
        for window in (forecast.inflows, forecast.errors, forecast.residuals):
            window.values[:] = np.nan
        forecast.stale_days += forecast.today - day
        forecast.today, forecast.days_seen, self.next_hour = day - 1, 0, day * 24
        self.hours, self.trend = (
            HourlyMeans.starting(self.hours.sums.values.shape[1]),
            LeakageTrend.starting(len(self.smallest)),
        )
        self.starts.evidence[:] = self.ends.evidence[:] = forecast.level[:] = 0
