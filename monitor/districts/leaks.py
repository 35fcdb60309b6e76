"""The open anomalies of all districts, and their form in events."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from monitor.core.clock import HOUR, Micros
from monitor.core.reporting.anomalies import Anomaly, AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind

# A survey of a whole district misses a leak that is there about this often.
CREWS_MISS = 0.3


class Pattern(StrEnum):
    BURST = "burst"
    RISING = "rising"
    STEP = "step"
    """One with another cause, which makes it a disturbance and no leak."""


@dataclass
class Leak:
    district: int
    pattern: Pattern
    onset: Micros
    flow: float
    """In m³/h."""
    chance: float
    """From the readings alone."""
    night_flow_before: float | None = None
    """As it would be now without this leak."""
    settled: bool = True
    """Whether the forecast has learned from it, so that the readings say no more about its size."""
    volume: float = 0.0
    counted_until: Micros = 0
    """The volume is in m³, lost until this time."""
    vain_searches: int = 0
    found: bool = False
    notes: dict[str, Any] = field(default_factory=dict)
    """Further evidence."""

    @classmethod
    def of(cls, anomaly: Anomaly, district: int, now: Micros) -> "Leak":
        """From what an earlier model said of it, which includes the crews' reports."""
        finding, notes = anomaly.finding, dict(anomaly.finding.evidence)
        pattern, before = Pattern(notes.pop("pattern")), notes.pop("night_flow_before_m3h")
        flow, chance = finding.measures["flow_m3h"], finding.measures["chance"]
        leak = cls(district, pattern, finding.onset, flow, chance, before, notes=notes)
        if pattern == Pattern.RISING:
            leak.volume, leak.counted_until = finding.measures["volume_m3"], now
        return leak

    def finding(self, name: str, time: Micros) -> Finding:
        # Bayes' rule, for a leak that every search so far has missed.
        missed = self.chance * CREWS_MISS**self.vain_searches
        chance = 1.0 if self.found else missed / (missed + 1 - self.chance)
        measures = {"flow_m3h": self.flow, "chance": chance}
        evidence = {"pattern": str(self.pattern), "night_flow_before_m3h": self.night_flow_before, **self.notes}
        if self.pattern == Pattern.STEP:
            return Finding(Kind.DISTURBANCE, self.onset, False, (Candidate(name, chance),), measures, evidence)
        measures["volume_m3"] = self.volume_at(time)
        return Finding(Kind.LEAK, self.onset, True, (Candidate(name, chance),), measures, evidence)

    def volume_at(self, time: Micros) -> float:
        return self.volume + self.flow * max(0, time - max(self.counted_until, self.onset)) / HOUR


class Leaks:
    """Keeps the leaks, by subject, in step with the book of anomalies."""

    def __init__(self, leaks: dict[str, Leak], book: AnomalyBook, names: Sequence[str]) -> None:
        self.open, self._book, self._names = leaks, book, names

    def listed(self, pattern: Pattern, district: int | None = None) -> list[tuple[str, Leak]]:
        pairs = self.open.items()
        return [pair for pair in pairs if district in (None, pair[1].district) and pair[1].pattern == pattern]

    def add(self, leak: Leak, time: Micros) -> None:
        self.open[self._book.open(time, leak.finding(self._names[leak.district], time))] = leak

    def update(self, subject: str, time: Micros) -> None:
        self._book.update(time, subject, self._finding(subject, time))

    def revise(self, subject: str, time: Micros) -> None:
        self._book.revise(subject, self._finding(subject, time))

    def clear(self, subject: str, time: Micros, reason: str, ended: Micros | None = None) -> None:
        self.revise(subject, ended or time)
        self._book.clear(time, subject, reason)
        del self.open[subject]

    def _finding(self, subject: str, time: Micros) -> Finding:
        return self.open[subject].finding(self._names[self.open[subject].district], time)
