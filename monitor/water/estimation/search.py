"""The search for the set of faults that best explains the window.

It starts from the last set. Each fault in turn is taken out and weighed afresh with the others refitted, which may
move it, change its course or its cause, join it to another, or drop it. The scan proposes new ones.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.signatures import log_total, match
from monitor.water.estimation.causes import WAVERING, Believed, Cause, Causes
from monitor.water.estimation.course import Course, CourseSearch, shapes, trial_times
from monitor.water.estimation.evidence import Evidence, Explanation, log_doubts
from monitor.water.estimation.faults import Fault, Testimony, Trace
from monitor.water.estimation.regression import Conditional, Regression
from monitor.water.estimation.scan import Energies, Scan

# The log odds that keep a fault in the set: a leak or a swing of demand, and any other.
KEPT_LOG_ODDS = 0.5
NOTABLE_LOG_ODDS = 5.0
# A fault is reviewed whenever the time since its last change has grown by this share. One that has ended, or that
# names no element, waits `SLACKER` times as long.
REVIEW_GROWTH = 0.5
SLACKER = 3
# One that runs is reviewed at least this often, and with each daily scan while its chance of being a leak is in doubt.
LONGEST_PAUSE = 10 * DAY
GROWING_PAUSE = 4 * DAY
DOUBTFUL = (0.3, 0.9999)
NEVER = 10_000 * DAY
# Between the daily scans of the whole window, only this many blocks are scanned.
RECENT_BLOCKS = 9
MOST_PROPOSALS = 3
# After a proposal is refused, the next one that day needs this many times its χ², or it would be the same again.
RETRIED_AT = 1.3
MOST_FAULTS = 60
MOST_TERMS = 5
# For this long after a fault has ended, what is left may still be an error in its signature.
ECHO = 3 * DAY
# Two faults may be halves of one leak if they begin this close (as steps, as ramps) and one has under these log odds.
SAME_ONSET = (8 * HOUR, 10 * DAY)
FAINT_LOG_ODDS = 40.0
# Two faults stay apart, after a merge or a split is tried, if the fainter keeps these log odds.
APART_LOG_ODDS = 10.0
# A ramp within this time of the window's start only continues older growth, so it is not tried as a new leak.
SPURT_AFTER = 5 * DAY
# The size of a fault that began before the window is known to this share.
SIZE_ERROR = 0.3


@dataclass
class Belief:
    faults: list[Fault] = field(default_factory=list)
    testimonies: list[Testimony] = field(default_factory=list)
    energies: Energies | None = None
    numbered: int = 0
    refused: float = 0.0
    """How far the proposal stood out that was last refused today."""

    def propose(self, trace: Trace) -> Fault:
        self.numbered += 1
        onset, gradual = int(trace.course.times[0]), bool(trace.course.ramps[0])
        return Fault(trace, Cause.UNKNOWN, {}, onset, gradual, number=self.numbered)


class Search:
    def __init__(self, regression: Regression, causes: Causes, belief: Belief) -> None:
        self.regression, self.causes, self.belief = regression, causes, belief
        self.kalman, self.scan = regression.kalman, Scan(causes)

    @property
    def now(self) -> Micros:
        return self.kalman.window.blocks[-1].end

    def improve(self, *, deep: bool) -> bool:
        """Review the faults that are due, and try what the scan proposes. Return whether anything was weighed."""
        faults, weighed = self.belief.faults, False
        self.belief.refused *= not deep
        for fault in faults[::-1]:
            if fault.due <= self.now and fault in faults and fault.switched is None:
                weighed = True
                if self.review(fault) and fault in faults:
                    self._split(fault)
                    if fault in faults:
                        self._merge(fault)
        for _ in range(MOST_PROPOSALS if len(faults) < MOST_FAULTS else 0):
            residuals = self.regression.residuals(faults, len(self.kalman) if deep else RECENT_BLOCKS)
            standing, trace = self.scan.propose(self.kalman, residuals, self.belief.energies)
            if trace is None or (not deep and standing < self.belief.refused * RETRIED_AT):
                break
            if not self.review(proposal := self.belief.propose(trace)):
                self.belief.refused = 0.0 if self._is_outlier(proposal) else standing
                break
            weighed = True
        return weighed

    def doubt(self, since: Micros) -> None:
        """Refit the faults to blocks that have changed from this time on, and make those that changed there due."""
        for fault in self.belief.faults:
            course = fault.trace.course
            if max([*course.times.tolist(), course.end or 0]) >= since - DAY and fault.cause != Cause.DEMAND:
                fault.due = 0
        self.regression.refit(self.belief.faults)

    def review(self, fault: Fault, hint: Micros | None = None) -> bool:
        """Weigh a fault afresh, and return whether the set has taken it in some form."""
        faults = self.belief.faults
        others = [other for other in faults if other is not fault]
        # Changes that were found in this fault are left out, so that its own course can take them up.
        rivals = [other for other in others if other.owner != fault.number]
        given, before = self.regression.given([other.trace for other in rivals]), fault.trace.course
        if before.base:
            self._revise(fault, given, hint)
        else:
            recent = self.now - ECHO
            believed = [
                other
                for other in others
                if other.cause in self.causes.elements
                and other.switched is None
                and (other.trace.course.end or self.now) > recent
            ]
            # A proposal's signature is rough, so its course is fitted again once its cause is known.
            kept = self._explain(fault, given, hint, believed)
            if kept and fault not in faults and fault.explanations[fault.cause].log_odds > NOTABLE_LOG_ODDS:
                kept = self._explain(fault, given, hint, believed)
            faults[:], fault.owner = others, None
            if not kept:
                self.regression.refit(faults)
                return False
            if fault.cause == Cause.CHANGE:
                change = fault.explanations[Cause.CHANGE]
                owner = believed[change.probabilities.argmax()]
                if (
                    hint is None
                    and (fault.gradual or abs(change.size) > 2 * WAVERING)
                    and self.review(owner, fault.onset)
                ):
                    return True
                fault.owner = owner.number
            faults.append(fault)
            faults.sort(key=lambda each: each.number)
        self.regression.refit(faults)
        self._schedule(fault)
        after = fault.trace.course
        if changed := after.end != before.end or after.times.tolist() != before.times.tolist():
            for other in others:
                other.due *= other.owner != fault.number
        return changed or hint is None

    def _merge(self, fault: Fault) -> None:
        """Try a leak without a faint fault of the same onset, since two halves of one can hold each other in place."""
        faults, course = self.belief.faults, fault.trace.course
        if fault.cause != Cause.LEAK or course.base or course.end is not None:
            return
        for other in faults:
            close = abs(other.onset - fault.onset) <= SAME_ONSET[fault.gradual] and other.gradual == fault.gradual
            faint = other.explanations[other.cause].log_odds < FAINT_LOG_ODDS and other.trace.course.end is None
            if other is not fault and close and faint and not other.trace.course.base and other.switched is None:
                faults.remove(other)
                self.review(fault)
                self.review(other)
                if other in faults and other.explanations[other.cause].log_odds < APART_LOG_ODDS:
                    faults.remove(other)
                    self.regression.refit(faults)
                elif other in faults and fault in faults:
                    self.review(fault)
                return

    def _split(self, fault: Fault) -> None:
        """Try a leak's latest spurt of growth as a fault of its own, and keep that if it is somewhere else."""
        trace, course, faults = fault.trace, fault.trace.course, self.belief.faults
        begun = max(fault.onset, self.kalman.spans[0][0] + SPURT_AFTER * bool(course.base))
        spurts = np.flatnonzero(course.ramps & (course.amplitudes > 0) & (course.times > begun))
        if fault.cause != Cause.LEAK or course.end is not None or not len(spurts) or self.now < fault.split_due:
            return
        # The split is tried again when the spurt is half as old again.
        fault.split_due = self.now + int(REVIEW_GROWTH * (self.now - course.times[spurts[-1]]))
        before, whole, (earlier, later) = faults.copy(), vars(fault).copy(), course.split(int(spurts[-1]))
        anywhere = fault.explanations[Cause.LEAK].size * self.causes.signatures.anywhere
        faults.append(spurt := self.belief.propose(Trace(later, trace.signature, anywhere)))
        fault.trace = replace(trace, course=earlier)
        self.review(fault, spurt.onset)
        self.review(spurt, spurt.onset)
        apart = all(
            each in faults and each.explanations[each.cause].log_odds >= APART_LOG_ODDS for each in (fault, spurt)
        )
        if not apart or spurt.cause == Cause.CHANGE:
            faults[:] = before
            vars(fault).update(whole)
            self.regression.refit(faults)

    def _explain(self, fault: Fault, given: Conditional, hint: Micros | None, others: list[Fault]) -> bool:
        """Fit a fault that began within the window, and return whether it is likely enough to keep."""
        log_odds = self._weigh(fault, given, hint, others)
        needed = KEPT_LOG_ODDS if fault.cause in (Cause.LEAK, Cause.DEMAND) else NOTABLE_LOG_ODDS
        return log_odds >= needed and not self._is_outlier(fault)

    def _is_outlier(self, fault: Fault) -> bool:
        """Say whether it is one block that fits no cause. The heavy tails of the noise take that, until it lasts."""
        unknown = fault.cause == Cause.UNKNOWN and bool(fault.explanations)
        return unknown and fault.onset >= int(self.kalman.spans[0][-1])

    def _weigh(self, fault: Fault, given: Conditional, hint: Micros | None, others: list[Fault]) -> float:
        """Give the fault its likeliest course and cause, and return its log odds."""
        if (timing := self._fit_course(fault, given, hint)) is None:
            return -np.inf
        course = fault.trace.course
        evidence = self.evidence(given, course)
        fault.onset, fault.gradual = int(course.times[0]), bool(course.ramps[0])
        traces = [other.trace for other in others]
        believed = [
            Believed(np.column_stack([each.signature, each.spread]), each.course.end is None, each.course.growing)
            for each in traces
        ]
        days = ((self.now if course.end is None else course.end) - fault.onset) / DAY
        held = fault.explanations[Cause.LEAK].size if fault.cause == Cause.LEAK else 0.0
        found = self.causes.weigh(evidence, fault.gradual, days, believed, held)
        heard = [each for each in self.belief.testimonies if each.concerns(fault) and each.cause in found]
        for testimony in heard:
            found = testimony.applied(found)
        fault.explanations = {cause: replace(each, log_odds=each.log_odds + timing) for cause, each in found.items()}
        fault.cause = max(found, key=lambda cause: found[cause].log_odds)
        likeliest = found[fault.cause].probabilities.argmax()
        fault.excused |= any(
            each.excuses and each.cause == fault.cause and each.weights[likeliest] > 1 for each in heard
        )
        if (log_odds := log_total(np.array([each.log_odds for each in fault.explanations.values()]))) >= KEPT_LOG_ODDS:
            fault.trace = Trace(course, *self.causes.summarise(fault.cause, found[fault.cause], evidence, believed))
        return log_odds

    def _revise(self, fault: Fault, given: Conditional, hint: Micros | None) -> None:
        """Fit a fault that began before the window. Only its changes since can tell more of it."""
        self._fit_course(fault, given, hint)
        course, old = fault.trace.course, fault.explanations[fault.cause]
        if fault.cause == Cause.LEAK and fault.log_prior is not None and (course.growing or course.end is not None):
            evidence = self.evidence(given, course)
            sharp = evidence.along(pipes := self.causes.signatures.pipes)
            correlation, energy, alone = self.causes.blur(evidence, sharp, fault.log_prior, old.size).along(
                pipes, *sharp
            )
            fitted = match(correlation, energy, old.size, SIZE_ERROR * old.size)
            found = Explanation.summed(fitted.log_odds + alone + log_doubts(1.0) + fault.log_prior, fitted.amplitude)
            fault.explanations[fault.cause] = replace(found, log_odds=old.log_odds)
            fault.trace = Trace(course, *self.causes.summarise(fault.cause, found, evidence, []))

    def _fit_course(self, fault: Fault, given: Conditional, hint: Micros | None) -> float | None:
        """Give the fault its likeliest course, with a peak of 1. Return the log odds that this adds to any cause's."""
        trace, (starts, ends) = fault.trace, self.kalman.spans
        times = trial_times(trace.course, hint, starts, self.now)
        first = int(ends.searchsorted(times[0], "right"))
        # The filter is quickest with the columns in the order of their times: a step, a ramp, the next step.
        ramps = np.arange(2 * len(times)) % 2 == 1
        changes = np.diff(shapes(times.repeat(2), ramps, starts[first:], ends[first:]), axis=0, prepend=0)
        evidence = given.evidence(self.kalman.whiten(trace.signature[:, None], changes, first))
        order = np.argsort(ramps, kind="stable")
        size = max(trace.course.peak(self.now), 1e-9)
        fit = CourseSearch(
            times,
            evidence.correlation[order],
            evidence.information[np.ix_(order, order)],
            self.now,
            size,
            gradual=fault.gradual and (not trace.course.base or trace.course.growing),
        ).fit(trace.course, MOST_TERMS, int(starts[-1]))
        if not np.isfinite(fit.log_odds) or (peak := fit.course.peak(self.now)) <= 0 or fit.course.base < 0:
            return None
        fault.running = fit.running
        fault.trace = Trace(fit.course.scaled(1 / peak), trace.signature * peak, trace.spread * peak)
        fault.explanations = {cause: replace(old, sizes=old.sizes * peak) for cause, old in fault.explanations.items()}
        return fit.timing

    def evidence(self, given: Conditional, course: Course) -> Evidence:
        """Return the likelihood of any effects that follow this course."""
        changes = np.diff(course.terms(*self.kalman.spans).sum(axis=1), prepend=course.base)
        first = min(int((changes != 0).argmax()), len(changes) - 1) if changes.any() else len(changes) - 1
        return given.evidence(
            self.kalman.whiten(np.eye(self.kalman.ordinary.effects.size), changes[first:, None], first)
        )

    def _schedule(self, fault: Fault) -> None:
        """Set its next review for when there will be clearly more evidence. Reviews take most of the search's time."""
        course, now = fault.trace.course, self.now
        sudden = [fault.onset, *course.times[~course.ramps].tolist(), *([] if course.end is None else [course.end])]
        pause = REVIEW_GROWTH * (now - max(sudden))
        if course.end is not None:
            settled = fault.running < 0.01 and now - course.end > min(course.end - fault.onset, DAY)
            fault.due = now + (NEVER if settled else int(SLACKER * pause))
            return
        pauses = [pause if fault.cause in self.causes.elements else SLACKER * pause]
        if len(course.times):
            pauses.append(GROWING_PAUSE if course.growing else LONGEST_PAUSE)
        if not course.base and DOUBTFUL[0] < fault.chance(Cause.LEAK) < DOUBTFUL[1]:
            pauses.append(DAY - now % DAY)
        if course.amplitudes @ course.ramps:
            # A slope is not followed for much longer than it has been seen.
            pauses.append(REVIEW_GROWTH * (now - course.times[course.ramps].max()) + DAY)
        fault.due = now + int(min(pauses))
