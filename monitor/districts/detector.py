"""Bursts are tested for each hour and revised each day. Rising losses are tested for each week."""

from collections.abc import Collection, Sequence

import numpy as np

from monitor.core.arrays import Mask
from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.commands import FieldNews, Found, Legitimate, NothingFound, Swapped
from monitor.core.detector import Detector
from monitor.core.errors import InputError
from monitor.core.reporting.anomalies import REMIND_AFTER, Anomaly
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.districts.accounts import balance, figures
from monitor.districts.bursts import Bursts
from monitor.districts.hours import by_hour
from monitor.districts.leaks import Leak, Leaks, Pattern
from monitor.districts.memory import Memory
from monitor.districts.metering import Metering
from monitor.districts.steps import THRESHOLDS


class DistrictDetector(Detector[Memory]):
    backfill_span = 7 * DAY

    _leaks: Leaks
    _bursts: Bursts
    _figures: list[DistrictFigures] | None

    def __init__(self, site: Site, metering: Metering, patience: Patience, interval: Micros, memory: Memory) -> None:
        """`interval` is the usual time between frames, which tells when an hour has had its last."""
        super().__init__(site, patience, memory)
        self._metering, self._interval = metering, interval
        self._rebuild()

    def _observe(self, readings: Readings) -> None:
        memory, frames = self.memory, 0
        for hour, local, values in by_hour(self._outside_local_work(readings), self.site.timezone):
            times = readings.times[frames : (frames := frames + len(local))].tolist()
            if hour // 24 < memory.hours.today - self.backfill_span // DAY:
                memory.go_back(hour // 24)
                self._rebuild()
            while memory.from_history:
                self._leaks.add(leak := memory.from_history.pop(0), times[0])
                self._bursts.watch_for_end(leak.district)
            if memory.next_hour < hour and memory.next_hour // 24 == memory.hours.today:
                self._bursts.test(memory.next_hour, times[0])  # its last frame never came
            if hour // 24 > memory.hours.today:
                self._begin(hour // 24, times[0])
            memory.next_hour = max(memory.next_hour, hour)
            closing = local >= (hour + 1) * HOUR - self._interval
            if hour == memory.next_hour and closing.any():
                last = int(closing.argmax())
                memory.hours.add(hour, values[: last + 1])
                self._bursts.test(hour, times[last])
                values = values[last + 1 :]
            memory.hours.add(hour, values)

    def _backfill(self, readings: Readings) -> None:
        for hour, _, values in by_hour(self._outside_local_work(readings), self.site.timezone):
            if hour // 24 <= self.memory.hours.today:
                self.memory.hours.add(hour, values)
            if hour < self.memory.next_hour:
                self._bursts.test(hour, self.journal.time or 0)
        self._figures = None

    def _begin(self, day: int, time: Micros) -> None:
        memory = self.memory
        weeks = day // 7 - memory.hours.today // 7
        self._bursts.revise(time)
        memory.hours.begin(day)
        memory.forecast.begin(day)
        self._rebuild()
        if weeks:
            memory.trend.add(week := balance(self._metering, memory.hours), weeks)
            self._bursts.clear_faded(time)
            memory.trend.review(week.inflow, self._leaks, time)
        for subject in memory.leaks:
            if time - self.book.anomalies[subject].announced > REMIND_AFTER - DAY:  # the reminder shows its volume
                self._leaks.revise(subject, time)

    def _forget(self, subject: str) -> None:
        if leak := self.memory.leaks.pop(subject, None):
            if leak.pattern == Pattern.RISING:
                self.memory.trend.forget(leak.district)
            elif leak.pattern == Pattern.BURST:
                self._bursts.repaired(leak)

    def _hear(self, news: FieldNews) -> None:
        memory = self.memory
        match news:
            case Found(subject) | NothingFound(subject):
                leak, searched = memory.leaks[subject], [news.element] if isinstance(news, Found) else news.elements
                if searched and (name := self._metering.names[leak.district]) not in searched:
                    raise InputError(f"{subject} is in the district {name}, which the report doesn't name")
                leak.found = isinstance(news, Found)
                leak.vain_searches += not leak.found
                self._leaks.update(subject, self.journal.time or 0)
            case Legitimate(subject):
                leak = memory.leaks.pop(subject)  # its flow stays in the forecast
                self._bursts.watch_for_end(leak.district)
                if leak.pattern == Pattern.RISING:
                    memory.trend.forget(leak.district)
            case Swapped(sensor):
                for district in self._metering.districts_of([self.site.names().index(sensor)]):
                    memory.forecast.forget(district)
                    memory.trend.forget(district)
                    memory.starts.evidence[:, district] = memory.ends.evidence[:, district] = 0
            case _:
                super()._hear(news)

    def _check_elements(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self._metering.index]:
            raise InputError(f"{self.site.name} has no district {', '.join(map(repr, unknown))}")

    def _adopt(self, anomalies: Sequence[Anomaly]) -> Collection[str]:
        # The earlier model has told of these already, and operators may have called them legitimate.
        self.memory.from_history = []
        self._rebuild()
        for anomaly in anomalies:
            name = "".join(candidate.element for candidate in anomaly.finding.candidates[:1])
            if name in self._metering.index and anomaly.finding.evidence.get("pattern") in (
                Pattern.BURST,
                Pattern.RISING,
            ):
                leak = Leak.of(anomaly, self._metering.index[name], self.journal.time or 0)
                self.memory.leaks[anomaly.subject] = leak
                if leak.pattern == Pattern.BURST:
                    self._bursts.adopt(leak)
        return list(self.memory.leaks)

    def _statistics(self) -> dict[str, float]:
        return {
            "burst_evidence": float((self.memory.starts.evidence / THRESHOLDS).max()),
            "districts_watched": float(self.memory.forecast.ready().sum()),
        }

    def _districts(self) -> Sequence[DistrictFigures]:
        if self._figures is None:
            self._figures = figures(self._metering, self.memory.hours)
        return self._figures

    def _resting(self, readings: Readings) -> Mask:
        return np.asarray(readings.values == 0)  # a boundary or a standby feed may carry nothing for months

    def _rebuild(self) -> None:
        self._figures = None
        self._leaks = Leaks(self.memory.leaks, self.book, self._metering.names)
        self._bursts = Bursts(self.memory, self._metering, self._leaks, self.site.timezone)

    def _outside_local_work(self, readings: Readings) -> Readings:
        """Blank the meters of the districts that are worked on. A neighbour that shares one goes unwatched too."""
        times, values = readings.times, readings.values
        for work in self.local_works:
            if len(during := np.flatnonzero((work.start <= times) & (times < work.until))):
                districts = [self._metering.index[name] for name in work.elements if name in self._metering.index]
                values = values.copy()
                for district in districts:
                    values[during[:, None], self._metering.meters_of(district)] = np.nan
        return Readings(times, values)
