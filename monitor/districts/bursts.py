"""Steps in the inflow: raising them, sizing them and seeing them end.

The forecast takes in each burst as soon as it is raised. So a second one in the same district is found like the first,
and a repair shows as a step down.
"""

import numpy as np

from monitor.core.clock import DAY, HOUR, Micros
from monitor.districts.causes import other_cause
from monitor.districts.hours import hour_at, start_of
from monitor.districts.leaks import Leak, Leaks, Pattern
from monitor.districts.memory import Memory
from monitor.districts.metering import Metering
from monitor.districts.steps import CAPS, SIZES, THRESHOLDS, chance, evidence_for, nearest_size

# A burst's size and chance are revised for this long. After it, the forecast has learned from the burst itself.
SETTLING = 3 * DAY
# As a share of the mean inflow: how far demand may have moved for each day that a district's meters were out.
DRIFT_A_DAY = 0.01
# As a share of the mean inflow. A smaller step is within what demand does in any district, however quiet.
LEAST_SHARE = 0.03
# A drop in the inflow ends a burst if it is this share of the burst's flow.
ENDING_SHARE = 2 / 3
# In some districts, demand often rises for a day or two. Each alarm that ends so soon adds these nats to the
# district's threshold, and that addition decays over these days.
WARINESS, WARY_DAYS = 1.5, 120


class Bursts:
    def __init__(self, memory: Memory, metering: Metering, leaks: Leaks, timezone: str) -> None:
        self._memory, self._forecast = memory, memory.forecast
        self._metering, self._leaks, self._timezone = metering, leaks, timezone
        mean_inflow = self._forecast.mean_inflow
        # (sizes, districts) in m³/h. After a gap, a step no larger than demand may have drifted is not tested for.
        self._steps = np.where(DRIFT_A_DAY * self._forecast.stale_days < SIZES, SIZES * mean_inflow, np.nan)

    def test(self, hour: int, time: Micros) -> None:
        """Take an hour that has just ended, or late values of an earlier one."""
        memory, forecast = self._memory, self._forecast
        memory.next_hour = max(memory.next_hour, hour + 1)
        residuals = forecast.take(hour, self._metering.net_inflow(memory.hours.at(hour)))
        noise = forecast.residual_spread[hour % 24], forecast.correlated_hours
        memory.starts.add(hour, evidence_for(self._steps, residuals, *noise, CAPS))
        if self._leaks.open:
            sizes = nearest_size(memory.smallest / forecast.mean_inflow)
            memory.ends.add(hour, evidence_for(-memory.smallest, residuals, *noise, CAPS[sizes, 0]))
            for district in np.flatnonzero(memory.ends.evidence[0] > THRESHOLDS[sizes, 0]).tolist():
                self._end(district, time)
        for district in np.flatnonzero((memory.starts.evidence > THRESHOLDS + memory.wariness).any(axis=0)).tolist():
            self._raise(district, time)

    def revise(self, time: Micros) -> None:
        """Estimate each young burst's size and chance again, from all hours since its onset."""
        forecast, stop = self._forecast, self._memory.next_hour
        self._memory.wariness *= 1 - 1 / WARY_DAYS
        for subject, leak in [pair for pair in self._leaks.open.items() if not pair[1].settled]:
            district, first = leak.district, hour_at(leak.onset, self._timezone)
            change = max(forecast.step_since(district, first, stop), -leak.flow / 2)
            leak.flow, leak.settled = leak.flow + change, time - leak.onset >= SETTLING
            self._shift(leak, change, first)
            errors, spreads = forecast.since(district, first, stop)
            size = nearest_size(leak.flow / forecast.mean_inflow[district])
            hourly = evidence_for(
                leak.flow, errors + leak.flow, spreads, forecast.correlated_hours[[district]], CAPS[size]
            )
            leak.chance = chance(
                float(hourly.sum(dtype=np.float64) - THRESHOLDS[size, 0] - self._memory.wariness[district])
            )
            if leak.settled and leak.pattern == Pattern.STEP:
                self._leaks.clear(subject, time, "learned")
            else:
                self._leaks.update(subject, time)
            self.watch_for_end(district)

    def clear_faded(self, time: Micros) -> None:
        """Clear the bursts whose night flow has sunk back with no step. Call it with the trend's latest week."""
        trend = self._memory.trend
        for subject, leak in self._leaks.listed(Pattern.BURST):
            before, district = leak.night_flow_before, leak.district
            if leak.settled and before is not None and trend.night_flow[district] < before + leak.flow / 2:
                trend.shift(district, -leak.flow, latest=False)
                self._leaks.clear(subject, time, "recovery")
                self.watch_for_end(district)

    def repaired(self, leak: Leak) -> None:
        """Expect the flow of a leak that is no longer listed to stop. If it doesn't, it is raised again."""
        ends, district = self._memory.ends, leak.district
        # Crews often report a repair after the flow has begun to show it.
        first = int(ends.first_hours[0, district]) if ends.evidence[0, district] else self._memory.next_hour
        self._restart(leak, -leak.flow, first)

    def adopt(self, leak: Leak) -> None:
        """Go on with another model's burst. Add it to the forecast, unless this one's history has a day of it."""
        if hour_at(leak.onset + SETTLING // 3, self._timezone) > self._memory.next_hour:
            self._shift(leak, leak.flow, hour_at(leak.onset, self._timezone))
        self.watch_for_end(leak.district)

    def watch_for_end(self, district: int) -> None:
        """Test from now on for a drop of the size of the district's smallest open burst."""
        flows = [leak.flow for _, leak in self._leaks.listed(Pattern.BURST, district)]
        self._memory.smallest[district] = min(flows, default=np.nan)

    def _raise(self, district: int, time: Micros) -> None:
        """Size the step that passed its threshold, and raise it or add it to a young burst."""
        memory = self._memory
        margins = memory.starts.evidence[:, district] - THRESHOLDS[:, 0] - memory.wariness[district]
        size, stop = int(margins.argmax()), memory.next_hour
        first = max(int(memory.starts.first_hours[size, district]), stop - 2 * SETTLING // HOUR)
        flow = self._forecast.step_since(district, first, stop)
        if not flow >= LEAST_SHARE * self._forecast.mean_inflow[district]:
            memory.starts.evidence[:, district] = 0
            return
        for subject, young in self._leaks.listed(Pattern.BURST, district):
            if not young.settled:  # it is still growing
                young.flow += flow
                self._leaks.update(subject, time)
                self._restart(young, flow, first)
                return
        onset, before = start_of(first, self._timezone), float(memory.trend.night_flow[district])
        leak = Leak(district, Pattern.BURST, onset, flow, chance(float(margins[size])), before, settled=False)
        leak.notes = other_cause(memory, self._metering, district, first, flow)
        if "cause" in leak.notes:
            leak.pattern = Pattern.STEP
        if other := leak.notes.get("other_district"):
            self._forecast.shift(self._metering.index[other], -flow, first, stop)
            self._forecast.level[self._metering.index[other]] = 0
        self._leaks.add(leak, time)
        self._restart(leak, flow, first)

    def _end(self, district: int, time: Micros) -> None:
        """Clear the bursts that the drop is large enough for, the largest first."""
        first = int(self._memory.ends.first_hours[0, district])
        bursts = sorted(self._leaks.listed(Pattern.BURST, district), key=lambda pair: -pair[1].flow)
        drop = max(-self._forecast.step_since(district, first, self._memory.next_hour), bursts[-1][1].flow)
        ended = start_of(first, self._timezone)
        for subject, leak in bursts:
            if drop > ENDING_SHARE * leak.flow:
                drop -= leak.flow
                self._leaks.clear(subject, time, "recovery", ended)
                self._memory.wariness[district] += WARINESS * (ended - leak.onset < SETTLING)
                self._restart(leak, -leak.flow, first)

    def _restart(self, leak: Leak, step: float, first: int) -> None:
        """Take a step into the forecast, and start the district's tests again from zero."""
        self._shift(leak, step, first)
        self._memory.starts.evidence[:, leak.district] = self._memory.ends.evidence[:, leak.district] = 0
        self._forecast.level[leak.district] = 0
        self.watch_for_end(leak.district)

    def _shift(self, leak: Leak, step: float, first: int) -> None:
        """Expect the leak's flow to have changed by `step` in the hour `first`."""
        self._forecast.shift(leak.district, step, first, self._memory.next_hour)
        self._memory.trend.shift(leak.district, step)
        for _, other in self._leaks.listed(Pattern.BURST, leak.district):
            if other is not leak and other.night_flow_before is not None:
                other.night_flow_before += step
