"""From what the rules say holds now, to the events that raise, update and clear incidents."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import structlog

from monitor.core.reporting.anomalies import REMIND_AFTER, AnomalyBook, rounded
from monitor.core.reporting.events import Candidate, Event, Finding, Kind
from monitor.incidents.city import Asset, City

SOURCE = "/incidents/city"

_log = structlog.get_logger()


@dataclass(frozen=True)
class Incident:
    """Something that a rule says holds now. It clears when the rule no longer says so."""

    about: Asset
    summary: str
    causes: Sequence[Event]
    probability: float = 1.0
    key: str = ""
    """Tells apart a rule's incidents over time; by default, there is one for each asset."""
    measures: dict[str, float] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)


Rule: TypeAlias = Callable[[City], Iterable[Incident]]


class Correlator:
    """Its events follow from the events that it takes, so two of them say the same, with the same ids."""

    def __init__(self, city: City, rules: Sequence[Rule]) -> None:
        self.city = city
        self.book = AnomalyBook(SOURCE)
        self.failing: set[str] = set()
        """The rules that raised an exception the last time that they ran."""
        self.rules = rules
        self._resume_at: set[str] = set()

    def take(self, event: Event) -> list[Event]:
        if event.id in self._resume_at:
            self._resume_at = set()
        if not self.city.note(event) or self._resume_at:
            return []
        holding = self._holding()
        for anomaly in self.book.listed():
            time, evidence = max(event.time, anomaly.announced), anomaly.finding.evidence
            if incident := holding.pop((evidence["rule"], evidence["key"]), None):
                acknowledged = all(cause.acknowledged for cause in incident.causes)
                unchanged = _finding(evidence["rule"], incident, evidence["trigger"]) == anomaly.finding
                # Restating an incident whenever a cause is restated keeps both within the topic's retention.
                due = event.subject in evidence["causes"] and time - anomaly.announced >= REMIND_AFTER
                if not unchanged or due or acknowledged != anomaly.acknowledged:
                    anomaly.acknowledged = acknowledged
                    self.book.update(time, anomaly.subject, _finding(evidence["rule"], incident, event.id))
            elif evidence["rule"] not in self.failing:
                self.book.revise(anomaly.subject, replace(anomaly.finding, evidence=evidence | {"trigger": event.id}))
                self.book.clear(time, anomaly.subject, "causes")
        for (rule, _), incident in holding.items():
            self.book.open(event.time, _finding(rule, incident, event.id))
        return self.book.take_events()

    def recall(self, past: Iterable[Event]) -> None:
        """Learn from the events topic what earlier runs said. Then give `take` the same events again, and the rest.

        It says nothing until it is back at the last trigger, which it takes again in case a run ended between two of
        its events. A trigger that compaction has removed came before the event that it caused.
        """
        for event in past:
            if event.source == SOURCE:
                self.book.adopt(event)
                self._resume_at = {event.finding.evidence["trigger"], event.id}

    def _holding(self) -> dict[tuple[str, str], Incident]:
        holding: dict[tuple[str, str], Incident] = {}
        for rule in self.rules:
            try:
                found = {(rule.__name__, incident.key or str(incident.about)): incident for incident in rule(self.city)}
                for incident in found.values():
                    _finding(rule.__name__, incident, "")
            except Exception:
                # One user's rule must not silence the others. Its incidents stay as they are.
                _log.exception("a rule failed", rule=rule.__name__)
                self.failing.add(rule.__name__)
            else:
                holding |= found
                self.failing.discard(rule.__name__)
        return holding


def _finding(rule: str, incident: Incident, trigger: str) -> Finding:
    evidence = incident.evidence | {
        "summary": incident.summary,
        "causes": [cause.subject for cause in incident.causes],
        "rule": rule,
        "key": incident.key or str(incident.about),
        "trigger": trigger,
    }
    onset = min(cause.finding.onset for cause in incident.causes)
    located = all(cause.finding.located for cause in incident.causes)
    candidates = (Candidate(str(incident.about), incident.probability),)
    return rounded(Finding(Kind.INCIDENT, onset, located, candidates, incident.measures, evidence))
