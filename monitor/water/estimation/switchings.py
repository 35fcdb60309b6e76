"""Closures and openings, which are too far from linear for the search and are settled by exact solves.

A link that fits is switched in the twin and leaves the regression. Whatever is found after that is tried as its end.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, HOUR, Micros
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.faults import Fault, Trace
from monitor.water.estimation.residuals import ResidualSource
from monitor.water.estimation.search import Search

SWITCHINGS = Cause.CLOSURE, Cause.OPENING
# The likeliest links are tried, for a fault of an age between these limits that has at least these log odds.
TRIED_LINKS = 3
TRIED_AFTER = 7 * HOUR
TRIED_UNTIL = 3 * DAY
LEAST_LOG_ODDS = 40.0
# The search knows a switching only to first order, so it may prefer another cause by this share of the log odds.
ROUGH_SHARE = 0.02
# A fault that the search fits freely has about this much less χ² than one with no size to fit.
FREEDOM = 20.0


class SwitchingTrials:
    def __init__(self, search: Search, source: ResidualSource) -> None:
        self._search, self._source, self._faults = search, source, search.belief.faults

    def settle(self, variances: Floats) -> bool:
        """Return whether anything was tried."""
        tried = False
        for fault in self._faults.copy():
            if fault in self._faults and fault.switched is None and self._is_ripe(fault):
                for shut in [
                    each for each in self._faults if each.switched is not None and each.trace.course.end is None
                ]:
                    if shut.onset < fault.onset and fault.number not in shut.tried and fault in self._faults:
                        shut.tried.append(fault.number)
                        self._try_end(shut, fault.onset, variances)
                        tried = True
                if fault in self._faults and fault.trace.course.end is None:
                    tried |= self._try_links(fault, variances)
        return tried

    def _is_ripe(self, fault: Fault) -> bool:
        plain = fault.explanations[fault.cause].log_odds > LEAST_LOG_ODDS
        return plain and not fault.trace.course.base and TRIED_AFTER <= self._search.now - fault.onset < TRIED_UNTIL

    def _try_links(self, fault: Fault, variances: Floats) -> bool:
        named = {cause: found.log_odds for cause, found in fault.explanations.items()} | {Cause.UNKNOWN: 0.0}
        cause = max(SWITCHINGS, key=lambda cause: named.get(cause, -np.inf))
        if named.get(cause, -np.inf) < (1 - ROUGH_SHARE) * max(named.values()):
            return False
        found, links, since = fault.explanations[cause], self._search.causes.elements[cause].numbers, fault.onset
        likeliest = np.argsort(-found.probabilities, kind="stable")[:TRIED_LINKS]
        if links[likeliest[0]] in fault.tried:
            return False
        fault.tried += links[likeliest].tolist()
        before, free = self._faults.copy(), self._misfit(since)
        allowance = FREEDOM if fault.cause in (cause, Cause.UNKNOWN) else -FREEDOM
        trace = Trace.exact(Course.step(since), len(fault.trace.signature))
        exact = replace(fault, cause=cause, trace=trace, gradual=False, tried=[])
        self._faults[:], misfits = [*self._earlier(since), exact], np.zeros(len(likeliest))
        for trial, link in enumerate(links[likeliest].tolist()):
            exact.switched = link
            self._source.compare(since, variances)
            misfits[trial] = self._misfit(since)
        if misfits.min() < free + allowance:
            probabilities = found.probabilities.copy()
            probabilities[likeliest] = probabilities[likeliest].sum() * softmax(-misfits / 2)
            exact.switched, exact.explanations = (
                int(links[likeliest[misfits.argmin()]]),
                {cause: replace(found, probabilities=probabilities)},
            )
        else:
            self._faults[:] = before
        self._source.compare(since, variances)
        self._search.doubt(since)
        return True

    def _try_end(self, fault: Fault, since: Micros, variances: Floats) -> None:
        before, trace, free = self._faults.copy(), fault.trace, self._misfit(since)
        self._faults[:], fault.trace = self._earlier(since), replace(trace, course=replace(trace.course, end=since))
        self._source.compare(since, variances)
        if self._misfit(since) < free + FREEDOM:
            fault.running = 0.0
        else:
            self._faults[:], fault.trace = before, trace
            self._source.compare(since, variances)
        self._search.doubt(since)

    def _earlier(self, time: Micros) -> list[Fault]:
        return [fault for fault in self._faults if fault.onset < time - TRIED_AFTER or fault.switched is not None]

    def _misfit(self, since: Micros) -> float:
        """Return the χ², with heavy tails, of the blocks that lie wholly after a time."""
        regression, kalman = self._search.regression, self._search.kalman
        blocks = [block for block in kalman.window.blocks if block.start >= since]
        if len(blocks) < max(self._source.count(since), 1):  # EPANET has no solution for some
            return np.inf
        regression.refit(self._faults)
        squares = regression.residuals(self._faults, len(blocks)) ** 2
        misfits = squares.mean(axis=1) * [block.weakening / block.weight for block in blocks]
        return float(2 * squares.shape[1] * np.log1p(misfits).sum())
