"""Short faults that come back at the same hours: a customer who draws at night, or a valve's new schedule."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Kind
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.faults import Fault
from monitor.water.estimation.field import expected
from monitor.water.reporting.credence import credence, overlapping
from monitor.water.reporting.findings import Findings

CAUSES = {Cause.LEAK: "recurring_use", Cause.SETTING: "setting_change"}
LONGEST_SPELL = 14 * HOUR
# Spells belong to one series if they begin this close in the day.
SAME_HOURS = 3 * HOUR
# The number of spells after which the next raises no leak, and after which the series is an event.
EXPECTED_AFTER = 2
TOLD_AFTER = 3
# A series is over after this long without a spell, which covers a weekend.
OVER_AFTER = 4 * DAY


@dataclass
class Series:
    cause: Cause
    first: Micros
    onset: Micros
    end: Micros
    """Of its latest spell."""
    shares: Floats
    """Of the cause's candidates, summed over its spells."""
    size: float
    count: int = 1
    subject: str | None = None

    def matches(self, fault: Fault, shares: Floats) -> bool:
        apart = abs((fault.onset - self.onset + DAY // 2) % DAY - DAY // 2)
        return fault.cause == self.cause and apart <= SAME_HOURS and overlapping(shares, self.shares / self.count)


@dataclass
class Recurrences:
    series: list[Series] = field(default_factory=list)

    def expects(self, fault: Fault, findings: Findings, time: Micros) -> bool:
        """Say whether a fault is a series' next spell, and has not outlasted the last."""
        known = [each for each in self.series if each.count >= EXPECTED_AFTER and each.cause == fault.cause]
        due = [each for each in known if time - fault.onset <= each.end - each.onset + 2 * SAME_HOURS]
        return any(each.matches(fault, findings.shares(fault, fault.cause)) for each in due)

    def follow(self, faults: list[Fault], findings: Findings, book: AnomalyBook, time: Micros) -> None:
        for fault in faults:
            end = fault.trace.course.end
            brief = end is not None and end - fault.onset <= LONGEST_SPELL and time - end < DAY
            likely = brief and fault.cause in CAUSES and credence(fault, fault.cause) > 0.5
            if likely and not fault.excused and findings.is_material(fault, 1.0):
                self._add(fault, findings, book, time)
        for series in [series for series in self.series if time - series.end > OVER_AFTER]:
            self.series = [other for other in self.series if other is not series]
            if series.subject in book.anomalies:
                book.clear(time, series.subject, "ended")

    def _add(self, fault: Fault, findings: Findings, book: AnomalyBook, time: Micros) -> None:
        shares, size = findings.shares(fault, fault.cause), fault.explanations[fault.cause].size
        end = fault.trace.course.end or time
        if (series := next((each for each in self.series if each.matches(fault, shares)), None)) is None:
            self.series.append(Series(fault.cause, fault.onset, fault.onset, end, shares, size))
        elif fault.onset > series.onset + DAY // 2:
            series.onset, series.end, series.size = fault.onset, end, size
            series.shares, series.count = series.shares + shares, series.count + 1
            if series.cause == Cause.LEAK:  # or a swing of demand could take the next spell's place
                due = fault.onset + DAY
                expected(
                    findings.estimator, Cause.LEAK, series.shares / series.count, due - SAME_HOURS, due + SAME_HOURS
                )
            measures = {"chance": 1.0} | ({"flow_m3h": size} if series.cause == Cause.LEAK else {})
            evidence: dict[str, object] = {
                "cause": CAUSES[series.cause],
                "spells": series.count,
                "hours": (end - fault.onset) / HOUR,
            }
            chances = np.asarray(series.shares / series.count)
            finding = findings.placed(series.cause, Kind.DISTURBANCE, series.first, chances, measures, evidence)
            if series.count == TOLD_AFTER:
                series.subject = book.open(time, finding)
            elif series.subject in book.anomalies:
                book.revise(series.subject, finding)
