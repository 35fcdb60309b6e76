"""The life cycle of anomalies: when a believed fault is raised, updated and cleared."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.commands import PlannedWork
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Finding, Kind
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.faults import Fault
from monitor.water.estimation.switchings import SWITCHINGS
from monitor.water.reporting.credence import credence, overlapping
from monitor.water.reporting.findings import KINDS, Findings, Ranking, Told
from monitor.water.reporting.misfit import Misfit
from monitor.water.reporting.recurrence import Recurrences
from monitor.water.reporting.works import excused_by
from monitor.water.twin.slots import mostly_missing


@dataclass(frozen=True)
class Rule:
    raised_at: float
    """The probability from which it is raised..."""
    age: Micros
    """...once it has lasted this long."""
    ended_by: str
    least_log_odds: float = 0.0
    """Its least lead over the twin's plainest error. A real offset soon leads by hundreds, and a false one does not."""


RULES = {
    Cause.LEAK: Rule(0.9, 0, "repair"),
    Cause.CLOSURE: Rule(0.99, DAY, "reopening"),
    Cause.OFFSET: Rule(0.98, DAY, "recovery", 80),
    Cause.GAIN: Rule(0.98, DAY, "recovery", 80),
    Cause.SETTING: Rule(0.9, 8 * HOUR, "ended"),
    Cause.OPENING: Rule(0.95, 8 * HOUR, "ended"),
    Cause.INFLOW: Rule(0.98, DAY, "ended", 40),
}
# From this probability a draw of water is raised at once. Below it, it must first outlast most hydrants' draws.
PLAIN = 0.99
# A change with these log odds is surely something, and is raised from this probability that it is a leak.
LOUD_LOG_ODDS = 30.0
LOUD_RAISED_AT = 0.75
# Faults of these causes are mostly errors of the twin. A new fault must have more log odds than the plainest of them,
# which counts up to a limit.
ERRORS = Cause.CHANGE, Cause.UNKNOWN, Cause.CLOSURE
MOST_CLUTTER = 60.0
# A leak that is found after its first day rests on a new view of old readings, which often doesn't last. It must hold
# for this share of the time by which it is late, as a step and as a ramp, up to a limit.
PROBATION_SHARES = (0.5, 0.05)
LONGEST_PROBATION = 3 * DAY
# An offset that comes and goes by itself is mostly an error of the twin in some state of the pumps. So a sensor is
# blamed again only once it has been off for twice as long as before, or for this long.
LONGEST_RELAPSE = 40 * DAY
# An anomaly is cleared once its probability has been below this for as long as it was above, or for `LONGEST_DIP`.
CLEARED_AT = 0.2
# A fault that has shrunk to this share of its peak has faded.
FADED = 0.2
# A draw that stops within this time was not repaired.
LONGEST_DRAW = 12 * HOUR
# A dip of demand can hide a fault for this share of its life, and for this long at most. So an end that recent counts
# only if the chance that the fault still runs is below `SURELY_ENDED`.
DIP_SHARE = 0.02
LONGEST_DIP = 12 * HOUR
SURELY_ENDED = 1e-9
# Loggers upload about this often. An end that only the few live sensors show waits this long for the others.
UPLOAD_INTERVAL = DAY
# An update is sent when a size changes by this factor, or a chance by this much.
NEWSWORTHY_FACTOR = 1.25
NEWSWORTHY_CHANCE = 0.15


@dataclass
class Announced:
    """All that an announcer remembers."""

    told: list[Told] = field(default_factory=list)
    said: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """The size and the chances in each anomaly's last event."""
    recurrences: Recurrences = field(default_factory=Recurrences)
    misfit: Misfit = field(default_factory=Misfit)
    on_probation: dict[int, Micros] = field(default_factory=dict)
    """Since when each fault that is yet to be raised has been worth it, by its number."""
    recovered: dict[str, Micros] = field(default_factory=dict)
    """For each sensor that was blamed and came right by itself: how long it was off."""


class Announcer:
    def __init__(self, estimator: Estimator, announced: Announced, ranking: Ranking | None) -> None:
        self.estimator, self.announced, self.findings = estimator, announced, Findings(estimator, ranking)
        self._instruments, self._faults = estimator.instruments, estimator.estimate.belief.faults

    def announce(self, book: AnomalyBook, time: Micros, works: Sequence[PlannedWork]) -> None:
        announced, estimate = self.announced, self.estimator.estimate
        self.restate(book, time)
        doubt = announced.misfit.follow(estimate, self.untold(), book, time)
        sound = [fault for fault in self._faults if fault.explanations[fault.cause].log_odds > doubt]
        announced.recurrences.follow(sound, self.findings, book, time)
        worthy = [fault for fault in self.untold() if fault in sound and self._worth_raising(fault, time)]
        announced.on_probation = {fault.number: announced.on_probation.get(fault.number, time) for fault in worthy}
        for fault in worthy:
            since = announced.on_probation[fault.number]
            if time - since >= _probation(fault, since) and not self._foreseen(fault, book, works, time):
                told = Told("", fault.number, fault.cause, time, np.zeros(0))
                finding = self.findings.of(fault, told, time)
                told.subject = book.open(time, finding)
                announced.told.append(told)
                announced.said[told.subject] = _gist(finding)

    def restate(self, book: AnomalyBook, time: Micros) -> None:
        """Tell what has changed with no new reading."""
        for told in self.announced.told.copy():
            self._follow(told, book, time)

    def resume(self, told: Told, fault: Fault, finding: Finding, time: Micros) -> None:
        """Go on with an anomaly that was raised elsewhere, from its last finding."""
        if told.cause == Cause.LEAK:
            told.earlier_volume = finding.measures.get("volume_m3", 0.0) - self.findings.volume(fault, time)
            names, first = self.findings.names(Cause.LEAK), finding.candidates[0].element
            told.sent_to = names.index(first) if finding.located and first in names else None
        self.announced.told.append(told)
        self.announced.said[told.subject] = _gist(finding)

    def behind(self, subject: str) -> tuple[Told, Fault] | None:
        told = next((told for told in self.announced.told if told.subject == subject), None)
        fault = None if told is None else self._numbered(told.number)
        return None if told is None or fault is None else (told, fault)

    def untold(self) -> list[Fault]:
        numbers = {told.number for told in self.announced.told}
        return [fault for fault in self._faults if fault.number not in numbers]

    def drop(self, subject: str) -> None:
        """Stop following an anomaly that is closed."""
        self.announced.told[:] = [told for told in self.announced.told if told.subject != subject]
        self.announced.said.pop(subject, None)

    def heir(self, told: Told, time: Micros) -> Fault | None:
        """Find the same anomaly under another fault, as when one was dropped and proposed again."""
        own = self._numbered(told.number)
        for fault in self.untold():
            if fault.cause == told.cause and not self._over(fault, told.cause, time):
                same_place = fault.onset <= told.raised and overlapping(
                    self.findings.shares(fault, told.cause), told.shares
                )
                if same_place or (told.cause == Cause.LEAK and _same_burst(told, own, fault)):
                    return fault
        return None

    def _numbered(self, number: int) -> Fault | None:
        return next((fault for fault in self._faults if fault.number == number), None)

    def _follow(self, told: Told, book: AnomalyBook, time: Micros) -> None:
        fault = self._numbered(told.number)
        if (reason := self._over(fault, told.cause, time)) and (heir := self.heir(told, time)):
            fault, told.number, reason = heir, heir.number, None
        told.upheld = told.upheld if reason == "revision" else time
        if reason == "revision" and time - told.upheld < min(told.upheld - told.raised, LONGEST_DIP):
            fault, reason = fault if fault and told.cause in fault.explanations else None, None
        dipping = fault is not None and not reason and fault.running < CLEARED_AT
        if fault is not None and not dipping and reason not in ("revision", "fading"):
            finding = self.findings.of(fault, told, time, over=reason is not None)
            if not reason and _is_news(
                finding, book.anomalies[told.subject].finding, self.announced.said[told.subject]
            ):
                book.update(time, told.subject, finding)
                self.announced.said[told.subject] = _gist(finding)
            else:
                book.revise(told.subject, finding)
        if reason == "recovery":
            last = book.anomalies[told.subject].finding
            self.announced.recovered[last.candidates[0].element] = time - last.onset
        if reason:
            book.clear(time, told.subject, reason)
            self.drop(told.subject)

    def _over(self, fault: Fault | None, cause: Cause, time: Micros) -> str | None:
        """Return why an anomaly is to be cleared, if it is."""
        if fault is None or credence(fault, cause) < CLEARED_AT:
            return "revision"
        course = fault.trace.course
        if course.end is None:
            return "fading" if course.at(time) < FADED * course.peak(time) else None
        if not self._end_is_sure(fault, course.end, time):
            return None
        return "ended" if cause == Cause.LEAK and course.end - fault.onset <= LONGEST_DRAW else RULES[cause].ended_by

    def _end_is_sure(self, fault: Fault, end: Micros, time: Micros) -> bool:
        """A new end may also be a dip of demand, an error of the twin, or what a few sensors alone suggest."""
        if time - end < UPLOAD_INTERVAL and any(map(mostly_missing, self.estimator.estimate.readings.latest(1))):
            return False
        if time - end < LONGEST_DIP and self._loudest_error(fault) > MOST_CLUTTER:
            return False
        may_be_dip = time - end < min(DIP_SHARE * (end - fault.onset), LONGEST_DIP)
        return fault.running < (SURELY_ENDED if may_be_dip else CLEARED_AT)

    def _worth_raising(self, fault: Fault, time: Micros) -> bool:
        cause, course = fault.cause, fault.trace.course
        if (rule := RULES.get(cause)) is None:
            return False
        chance = credence(fault, cause)
        loud = cause == Cause.LEAK and fault.explanations[cause].log_odds > LOUD_LOG_ODDS
        needed = LOUD_RAISED_AT if loud else rule.raised_at
        ready = chance >= needed and time - fault.onset >= rule.age and not fault.excused
        if not ready or course.end is not None or fault.running < 0.5 or self._over(fault, cause, time):
            return False
        clutter = rule.least_log_odds + min(self._loudest_error(fault), MOST_CLUTTER)
        if fault.explanations[cause].log_odds < clutter or not self.findings.is_material(fault, course.at(time)):
            return False
        if KINDS[cause] == Kind.SENSOR_FAULT:
            shares = self.findings.shares(fault, cause)
            spell = self.announced.recovered.get(self.findings.names(cause)[shares.argmax()], 0)
            return bool(chance * shares.max() >= needed and time - fault.onset >= min(2 * spell, LONGEST_RELAPSE))
        if cause == Cause.LEAK:
            return chance >= PLAIN or chance * self.findings.lasting(fault, fault.onset, time) >= needed
        return cause not in SWITCHINGS or fault.switched is not None

    def _loudest_error(self, fault: Fault) -> float:
        errors = (each for each in self._faults if each.cause in ERRORS and each.switched is None and each is not fault)
        return max((each.explanations[each.cause].log_odds for each in errors), default=0.0)

    def _foreseen(self, fault: Fault, book: AnomalyBook, works: Sequence[PlannedWork], time: Micros) -> bool:
        """Whether it is planned, comes back every day, or is one more fault of a sensor that is out of use."""
        shares, names = self.findings.shares(fault, fault.cause), self.findings.names(fault.cause)
        if KINDS[fault.cause] == Kind.SENSOR_FAULT and self._out_of_use(names[shares.argmax()], book):
            return True
        named = dict(zip(names, shares.tolist(), strict=True))
        planned = any(excused_by(work, fault.onset, named, self._instruments, time) for work in works)
        return planned or self.announced.recurrences.expects(fault, self.findings, time)

    def _out_of_use(self, sensor: str, book: AnomalyBook) -> bool:
        """Whether it is blamed here, or has no value.

        The book's silent and stuck sensors must not be asked: they are those of the batch's end, which lies ahead.
        """
        ours = (book.anomalies[told.subject].finding for told in self.announced.told)
        if any(each.kind == Kind.SENSOR_FAULT and each.candidates[0].element == sensor for each in ours):
            return True
        values = self.estimator.estimate.readings.blocks[-1].slots.values
        return bool(np.isnan(values[:, self._instruments.site.names().index(sensor)]).all())


def _same_burst(told: Told, own: Fault | None, other: Fault) -> bool:
    """More readings can move a new burst anywhere, or part its first hours from the rest. Its time remains."""
    if own is None or own.cause != Cause.LEAK:
        return -HOUR <= told.raised - other.onset <= LONGEST_DRAW
    end = own.trace.course.end
    return end is not None and end - own.onset <= LONGEST_DRAW and abs(other.onset - end) <= HOUR


def _probation(fault: Fault, since: Micros) -> float:
    """Return how long a fault must stay worth raising, if it became so at this time."""
    if fault.cause != Cause.LEAK or fault.trace.course.base:
        return 0.0
    return min(PROBATION_SHARES[fault.gradual] * (since - fault.onset - DAY), LONGEST_PROBATION)


def _gist(finding: Finding) -> tuple[float, float, float]:
    size = finding.measures.get("flow_m3h", finding.evidence.get("error", 1.0))
    return abs(size), finding.measures.get("chance", 1.0), finding.evidence.get("chance_within_300_m", 0.0)


def _is_news(finding: Finding, before: Finding, said: tuple[float, float, float]) -> bool:
    if finding.located != before.located or finding.candidates[0].element != before.candidates[0].element:
        return True
    size, *chances = _gist(finding)
    changed = max(size, said[0]) > NEWSWORTHY_FACTOR * min(size, said[0])
    return changed or bool(np.abs(np.subtract(chances, said[1:])).max() > NEWSWORTHY_CHANCE)
