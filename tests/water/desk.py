"""An announcer, and faults that are put into its estimator's belief by hand."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np

from monitor.core.clock import DAY
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Explanation
from monitor.water.estimation.faults import Trace
from monitor.water.reporting.announcer import Announced, Announcer
from tests.water import town

NOW = town.LIVE


@cache
def fitted():
    return town.instruments(), town.fit(town.readings(days=1)[0][-72:]).parameters.twin.learned


class Desk:
    def __init__(self):
        instruments, learned = fitted()
        self.estimator = Estimator(instruments, learned.calibration, deepcopy(learned.estimate))
        self.faults = self.estimator.estimate.belief.faults
        self.faults.clear()
        self.announcer, self.book = Announcer(self.estimator, Announced(), None), AnomalyBook("/water/town")

    def believe(self, cause=Cause.LEAK, log_odds=200.0, age=DAY, size=5.0, places=(3,), rival=None):
        elements = self.estimator.causes.elements.get(cause)
        count = max(places) + 1 if elements is None else len(elements.log_prior)
        shares = np.isin(np.arange(count), places) / len(places)
        fault = self.estimator.estimate.belief.propose(Trace.exact(Course.step(NOW - age), self.estimator.effects.size))
        fault.cause, fault.explanations = cause, {cause: Explanation(log_odds, shares, np.full(count, size))}
        if rival is not None:
            fault.explanations[Cause.DEMAND] = Explanation(rival, np.ones(1), np.ones(1))
        self.faults.append(fault)
        return fault

    def told(self, after=0):
        self.announcer.announce(self.book, NOW + after, [])
        events = self.book.take_events()
        self.last = events[-1].finding if events else None
        return [f"{e.label} {e.finding.evidence.get('cleared_by', '')}".strip() for e in events]


def end(fault, after, running=0.0):
    fault.trace, fault.running = replace(fault.trace, course=replace(fault.trace.course, end=NOW + after)), running
