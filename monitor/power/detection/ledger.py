"""What is believed to be out or broken, and the anomalies that say so."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import SECOND, Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind, rank_candidates
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import BUS_CAUSES, LINE_CAUSES, TRANSFER_CAUSES, Verdict
from monitor.power.physics.grid import Grid

LOCATED = 0.5  # the probability from which the first candidate, with any parallel circuits, is worth acting on
REFUTED = 0.2  # an outage whose probability has fallen this low is taken back
# Two lines in series differ only by their charging, which is less than a model's errors, whatever the likelihood says.
SERIES_DOUBT = 0.25  # the share of its probability that each gives to the other
NEWS = 0.2  # a change of the first candidate's probability that is worth an event
SAME_TIME = SECOND // 10  # by which two looks at one event may differ on when it began
RECOVERED = 0.25  # of its largest offset: a clock this near to where it was is right again


@dataclass
class ClockFault:
    subject: str
    offset: float
    largest: float


@dataclass(frozen=True)
class Order:
    """An operator's switching that the PMUs have yet to show."""

    closed: bool
    time: Micros


@dataclass
class Ledger:
    closed: Mask
    outages: dict[int, str] = field(default_factory=dict)
    """The subject of each branch that is out."""
    clocks: dict[int, ClockFault] = field(default_factory=dict)
    """By channel."""
    disturbance: str | None = None
    """The latest that is open."""
    instability: str | None = None
    orders: dict[int, Order] = field(default_factory=dict)
    """By branch."""
    earlier_disturbances: list[str] = field(default_factory=list)
    """Those that were still open when the latest began."""

    @property
    def disturbances(self) -> list[str]:
        return [*self.earlier_disturbances, *filter(None, [self.disturbance])]

    def drop_disturbance(self, subject: str) -> None:
        left = [each for each in self.disturbances if each != subject]
        self.earlier_disturbances, self.disturbance = left[:-1], left[-1] if left else None


@dataclass(frozen=True)
class EventEmitter:
    """Writes one decision, taken at `time` about what began at `onset`, into the ledger and the book."""

    ledger: Ledger
    book: AnomalyBook
    grid: Grid
    """The operating point before the event."""
    time: Micros
    onset: Micros
    evidence: dict[str, Any]
    watched: Ints
    """The buses that have a PMU, or a measured line."""

    def switch(self, verdict: Verdict, chosen: tuple[int, ...] = ()) -> tuple[int, ...]:
        """Open or close these branches, by default those of the likeliest switching, and return them."""
        chosen = chosen or verdict.likeliest_switching()
        for branch in chosen:
            ordered = self.ledger.orders.pop(branch, None)
            if self.ledger.closed[branch] and not ordered:
                self.ledger.outages[branch] = self.book.open(self.time, self._outage(verdict, branch, chosen))
            elif branch in self.ledger.outages:
                self.book.clear(self.time, self.ledger.outages.pop(branch), "reclosing")
            elif not ordered:
                ends = (self.grid.buses[bus] for bus in self.grid.ends[branch])
                candidates = tuple(Candidate(bus, verdict.probability(Cause.SWITCHING) / 2) for bus in ends)
                evidence = self.evidence | {"branch": self.grid.branches[branch]}
                replace(self, evidence=evidence)._disturb(
                    candidates, "closing", {"chance": verdict.probability(Cause.SWITCHING)}
                )
            self.ledger.closed[branch] ^= True
        return chosen

    def name_line(self, verdict: Verdict, branch: int, raised: tuple[int, ...], back: bool) -> tuple[int, ...]:
        """Raise an episode's outage, or correct the one that it has `raised`. Clear it if the line is `back`."""
        finding, ledger = self._outage(verdict, branch, (branch,)), self.ledger
        if raised:
            subject, ledger.closed[raised[0]] = ledger.outages.pop(raised[0]), True
            said = self.book.anomalies[subject].finding.candidates[0]
            first = finding.candidates[0]
            if first.element != said.element or abs(first.probability - said.probability) > NEWS:
                self.book.update(self.time, subject, finding)
            else:
                self.book.revise(subject, finding)
        else:
            subject = self.book.open(self.time, finding)
        if back:
            self.book.clear(self.time, subject, "reclosing")
            return ()
        ledger.outages[branch], ledger.closed[branch] = subject, False
        return (branch,)

    def retract(self, raised: tuple[int, ...]) -> None:
        for branch in raised:
            self.book.clear(self.time, self.ledger.outages.pop(branch), "not_confirmed")
            self.ledger.closed[branch] = True

    def confirm(self, verdict: Verdict, raised: tuple[int, ...]) -> None:
        """Bring outages that were just raised into line with a verdict that has seen more."""
        chosen = verdict.likeliest_switching() if verdict.probability(Cause.SWITCHING) > REFUTED else ()
        if not all(self.grid.closed[list(chosen)]):
            return  # it says that a branch closed, which can't stand in for an outage
        if ordered := tuple(branch for branch in chosen if branch in self.ledger.orders):
            self.switch(verdict, ordered)
        added = [branch for branch in chosen if branch not in (*raised, *ordered)]
        for old in raised:
            subject = self.ledger.outages.pop(old)
            self.ledger.closed[old] = True
            if old not in chosen and not added:
                self.book.clear(self.time, subject, "not_confirmed")
                continue
            branch = old if old in chosen else added.pop(0)
            earlier = self.book.anomalies[subject].finding
            finding = self._outage(verdict, branch, chosen)
            self.book.update(self.time, subject, replace(finding, evidence=earlier.evidence | finding.evidence))
            self.ledger.outages[branch], self.ledger.closed[branch] = subject, False
        for branch in added:
            finding = self._outage(verdict, branch, chosen)
            finding = replace(finding, evidence={"test": "covariance"} | finding.evidence)
            self.ledger.outages[branch] = self.book.open(self.time, finding)
            self.ledger.closed[branch] = False

    def disturbance(self, verdict: Verdict, cause: Cause | None = None) -> None:
        """Raise a disturbance, whose candidates are buses."""
        cause = cause or max((*BUS_CAUSES, Cause.UNKNOWN), key=verdict.probability)
        probabilities = verdict.buses(len(self.grid.buses))
        for each in verdict.of(*LINE_CAUSES):
            probabilities[self.grid.ends[each.elements[0]]] += each.probability / 2
        candidates = rank_candidates(self.grid.buses, probabilities) if probabilities.max() >= 0.01 else ()
        measures = {"chance": 1 - verdict.probability(Cause.NOTHING, Cause.CLOCK)}
        if cause in (Cause.LOAD, Cause.GENERATOR):
            measures["injection_mw"] = verdict.of(cause)[0].active * self.grid.base_mva
        self._disturb(candidates, cause, measures)

    def clock(self, channel: int, name: str, jump: float, probability: float) -> None:
        measures = {"offset_deg": float(np.degrees(jump)), "chance": probability}
        evidence = self.evidence | {"fault": "clock_jump"}
        finding = Finding(Kind.SENSOR_FAULT, self.onset, True, (Candidate(name, probability),), measures, evidence)
        self.ledger.clocks[channel] = ClockFault(self.book.open(self.time, finding), jump, abs(jump))

    def _disturb(self, candidates: tuple[Candidate, ...], cause: str, measures: dict[str, float]) -> None:
        ends = 2 if cause in TRANSFER_CAUSES else 1
        located = sum(each.probability for each in candidates[:ends]) >= LOCATED
        finding = Finding(Kind.DISTURBANCE, self.onset, located, candidates, measures, self.evidence | {"cause": cause})
        ledger = self.ledger
        latest = self.book.anomalies[ledger.disturbance] if ledger.disturbance else None
        if latest and abs(latest.finding.onset - self.onset) <= SAME_TIME:
            self.book.update(self.time, latest.subject, replace(finding, onset=latest.finding.onset))
        else:
            ledger.earlier_disturbances, ledger.disturbance = ledger.disturbances, self.book.open(self.time, finding)

    def _outage(self, verdict: Verdict, branch: int, chosen: tuple[int, ...]) -> Finding:
        grid = self.grid
        shares: dict[int, float] = defaultdict(float)
        for each in verdict.of(*LINE_CAUSES):
            others = [other for other in each.elements if other not in chosen and grid.closed[other]]
            for stand_in in [branch] if branch in each.elements else others:
                shares[stand_in] += each.probability / (1 if branch in each.elements else len(others))
        probabilities: Floats = np.zeros(len(grid.branches))
        probabilities[list(shares)] = list(shares.values())
        for pair in grid.in_series(self.watched):
            if not np.isin(pair, chosen).all():
                probabilities[pair] += SERIES_DOUBT * (probabilities[pair[::-1]] - probabilities[pair])
        corridor = (np.sort(grid.ends, axis=1) == np.sort(grid.ends[branch])).all(axis=1)
        measures = {"flow_mw": float(grid.flows()[branch, 0].real) * grid.base_mva}
        measures["chance"] = float(probabilities.sum())
        candidates = rank_candidates(
            grid.branches, probabilities, branch if probabilities[branch] == probabilities.max() else None
        )
        located = probabilities[corridor].sum() >= LOCATED
        return Finding(Kind.OUTAGE, self.onset, located, candidates, measures, self.evidence)


def end_disturbances(ledger: Ledger, book: AnomalyBook, time: Micros, subjects: list[str]) -> None:
    for subject in subjects:
        book.clear(time, subject, "settling")
        ledger.drop_disturbance(subject)


def follow_clock(ledger: Ledger, book: AnomalyBook, time: Micros, channel: int, moved: float) -> None:
    """Add what a faulty channel moved against its neighbours to its offset, and clear it once that is gone."""
    fault = ledger.clocks[channel]
    fault.offset = float(np.angle(np.exp(1j * (fault.offset + moved))))
    fault.largest = max(fault.largest, abs(fault.offset))
    finding = book.anomalies[fault.subject].finding
    book.revise(
        fault.subject, replace(finding, measures=finding.measures | {"offset_deg": float(np.degrees(fault.offset))})
    )
    if abs(fault.offset) < RECOVERED * fault.largest:
        book.clear(time, ledger.clocks.pop(channel).subject, "recovery")
