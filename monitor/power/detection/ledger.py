"""What is believed to be out or broken, and the anomalies that say so."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from monitor.core.anomalies import AnomalyBook
from monitor.core.arrays import Floats, Mask
from monitor.core.clock import Micros
from monitor.core.events import Candidate, Finding, Kind, rank_candidates
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import BUS_CAUSES, Verdict
from monitor.power.physics.grid import Grid

LOCATED = 0.5  # the probability from which the first candidate, with any parallel circuits, is worth acting on
REFUTED = 0.2  # an outage whose probability has fallen this low is taken back
RECOVERED = 0.25  # of its largest offset: a clock this near to where it was is right again


@dataclass
class ClockFault:
    subject: str
    offset: float
    largest: float


@dataclass
class Ledger:
    closed: Mask
    outages: dict[int, str] = field(default_factory=dict)
    """The subject of each branch that is out."""
    clocks: dict[int, ClockFault] = field(default_factory=dict)
    """By channel."""
    disturbance: str | None = None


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

    def switch(self, verdict: Verdict) -> tuple[int, ...]:
        """Open or close the branches of the likeliest switching, and return them."""
        chosen = verdict.likeliest_switching()
        for branch in chosen:
            if self.ledger.closed[branch]:
                self.ledger.outages[branch] = self.book.open(self.time, self._outage(verdict, branch, chosen))
            elif branch in self.ledger.outages:
                self.book.clear(self.time, self.ledger.outages.pop(branch), "reclosing")
            else:
                ends = (self.grid.buses[bus] for bus in self.grid.ends[branch])
                candidates = tuple(Candidate(bus, verdict.probability(Cause.SWITCHING) / 2) for bus in ends)
                evidence = self.evidence | {"branch": self.grid.branches[branch]}
                replace(self, evidence=evidence)._disturb(candidates, "closing")
            self.ledger.closed[branch] ^= True
        return chosen

    def confirm(self, verdict: Verdict, raised: tuple[int, ...]) -> None:
        """Bring outages that were just raised into line with a verdict that has seen more."""
        chosen = verdict.likeliest_switching() if verdict.probability(Cause.SWITCHING) > REFUTED else ()
        if not all(self.grid.closed[list(chosen)]):
            return
        added = [branch for branch in chosen if branch not in raised]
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
            self.ledger.outages[branch] = self.book.open(self.time, self._outage(verdict, branch, chosen))
            self.ledger.closed[branch] = False

    def disturbance(self, verdict: Verdict, cause: Cause | None = None) -> None:
        """Raise a disturbance, whose candidates are buses."""
        cause = cause or max((*BUS_CAUSES, Cause.UNKNOWN), key=verdict.probability)
        probabilities = verdict.buses(len(self.grid.buses))
        candidates = rank_candidates(self.grid.buses, probabilities) if probabilities.max() >= 0.01 else ()
        sized = cause in (Cause.LOAD, Cause.GENERATOR)
        self._disturb(
            candidates, cause, {"injection_mw": verdict.of(cause)[0].active * self.grid.base_mva} if sized else {}
        )

    def clock(self, channel: int, name: str, jump: float, probability: float) -> None:
        measures = {"offset_deg": float(np.degrees(jump))}
        evidence = self.evidence | {"fault": "clock_jump"}
        finding = Finding(Kind.SENSOR_FAULT, self.onset, True, (Candidate(name, probability),), measures, evidence)
        self.ledger.clocks[channel] = ClockFault(self.book.open(self.time, finding), jump, abs(jump))

    def _disturb(self, candidates: tuple[Candidate, ...], cause: str, measures: dict[str, float] | None = None) -> None:
        end_disturbance(self.ledger, self.book, self.time)
        located = bool(candidates) and candidates[0].probability >= LOCATED
        finding = Finding(
            Kind.DISTURBANCE, self.onset, located, candidates, measures or {}, self.evidence | {"cause": cause}
        )
        self.ledger.disturbance = self.book.open(self.time, finding)

    def _outage(self, verdict: Verdict, branch: int, chosen: tuple[int, ...]) -> Finding:
        grid = self.grid
        shares: dict[int, float] = defaultdict(float)
        for each in verdict.of(Cause.SWITCHING):
            others = [other for other in each.elements if other not in chosen and grid.closed[other]]
            for stand_in in [branch] if branch in each.elements else others:
                shares[stand_in] += each.probability / (1 if branch in each.elements else len(others))
        probabilities: Floats = np.zeros(len(grid.branches))
        probabilities[list(shares)] = list(shares.values())
        corridor = (np.sort(grid.ends, axis=1) == np.sort(grid.ends[branch])).all(axis=1)
        measures = {"flow_mw": float(grid.flows()[branch, 0].real) * grid.base_mva}
        candidates = rank_candidates(
            grid.branches, probabilities, branch if probabilities[branch] == probabilities.max() else None
        )
        located = probabilities[corridor].sum() >= LOCATED
        return Finding(Kind.OUTAGE, self.onset, located, candidates, measures, self.evidence)


def end_disturbance(ledger: Ledger, book: AnomalyBook, time: Micros) -> None:
    if ledger.disturbance is not None:
        book.clear(time, ledger.disturbance, "settling")
        ledger.disturbance = None


def follow_clock(ledger: Ledger, book: AnomalyBook, time: Micros, channel: int, moved: float) -> None:
    """Add what a faulty channel moved against its neighbours to its offset, and clear it once that is gone."""
    fault = ledger.clocks[channel]
    fault.offset = float(np.angle(np.exp(1j * (fault.offset + moved))))
    fault.largest = max(fault.largest, abs(fault.offset))
    finding = book.anomalies[fault.subject].finding
    book.revise(fault.subject, replace(finding, measures={"offset_deg": float(np.degrees(fault.offset))}))
    if abs(fault.offset) < RECOVERED * fault.largest:
        book.clear(time, ledger.clocks.pop(channel).subject, "recovery")
