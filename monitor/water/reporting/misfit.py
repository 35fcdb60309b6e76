"""Readings that fit no explanation. They are a result of their own, and no ground for any other."""

from dataclasses import dataclass
from math import inf

from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Finding, Kind
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimate
from monitor.water.estimation.faults import Fault
from monitor.water.reporting.credence import credence

# A block does not fit if the faults leave more than this χ² a channel.
MISFIT = 5.0
# A change of no known cause counts from these log odds on.
PLAIN_LOG_ODDS = 50.0
# Nor do the readings fit if it takes several rare faults that begin within this time to explain them.
ODD = Cause.INFLOW, Cause.UNKNOWN, Cause.CLOSURE, Cause.OFFSET
ODD_SPAN = 2 * DAY
# The readings must not fit for this long before that is told, and fit for this long before it is over.
TOLD_AFTER = 12 * HOUR
OVER_AFTER = DAY


@dataclass
class Misfit:
    since: Micros | None = None
    latest: Micros = 0
    subject: str | None = None
    confused: Micros = 0
    """When the readings last made no sense at all."""

    def follow(self, estimate: Estimate, untold: list[Fault], book: AnomalyBook, time: Micros) -> float:
        """Raise or clear the disturbance, and return the log odds below which no new fault is to be believed."""
        doubt = confusion(estimate, time)
        self.confused = time if doubt else self.confused
        if self.confused == time or any(_baffling(fault, time) for fault in untold):
            self.since, self.latest = time if self.since is None else self.since, time
            finding = Finding(
                Kind.DISTURBANCE,
                self.since,
                False,
                (),
                {"chance": 1.0},
                {"cause": "unknown", "misfit": estimate.misfit},
            )
            if self.subject is None and time - self.since >= TOLD_AFTER:
                self.subject = book.open(time, finding)
        elif self.subject is None or time - self.latest >= OVER_AFTER:
            if self.subject in book.anomalies:
                book.clear(time, self.subject, "ended")
            self.since = self.subject = None
        # A lull in readings that are known to be senseless proves nothing.
        return inf if self.subject is not None and time - self.confused < OVER_AFTER else doubt


def confusion(estimate: Estimate, time: Micros) -> float:
    """Return the log odds below which a new fault may be a figment of readings that make no sense."""
    odd = (fault for fault in estimate.belief.faults if fault.cause in ODD and fault.switched is None)
    recent = [fault.explanations[fault.cause].log_odds for fault in odd if time - fault.onset < ODD_SPAN]
    plain = [log_odds for log_odds in recent if log_odds > PLAIN_LOG_ODDS]
    return inf if estimate.misfit > MISFIT else 2 * sum(plain) * (len(plain) > 1)


def _baffling(fault: Fault, time: Micros) -> bool:
    """Say whether a plain change has had a day, and fits no cause, or two that it can't tell apart."""
    course, harmless = fault.trace.course, credence(fault, Cause.DEMAND) + credence(fault, Cause.CHANGE)
    running = course.end is None and not course.base and time - fault.onset > DAY and course.at(time) > 0.5
    plain = (
        running and fault.explanations[fault.cause].log_odds > PLAIN_LOG_ODDS and harmless < 0.1 and not fault.excused
    )
    return plain and (fault.cause == Cause.UNKNOWN or credence(fault, fault.cause) < 0.9)
