"""The life cycle of anomalies, which is the same in every domain.

| Call          | Before | After  | Event     |
|---------------|--------|--------|-----------|
| `open`        | none   | open   | `raised`  |
| `revise`      | open   | open   | none      |
| `update`      | open   | open   | `updated` |
| `acknowledge` | open   | open   | `updated` |
| `remind`      | open   | open   | `updated` |
| `clear`       | open   | closed | `cleared` |
"""

import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from monitor.core.clock import DAY, Micros
from monitor.core.errors import InputError
from monitor.core.reporting.events import CallOut, Candidate, Event, Finding, SearchArea, Stage, network_of

# Well inside Kafka's default retention of seven days, so a topic always holds every open anomaly.
REMIND_AFTER = 3 * DAY
# Few enough that the last bits of floating-point sums, which differ between machines, don't show.
SIGNIFICANT_DIGITS = 4


@dataclass
class Anomaly:
    subject: str
    finding: Finding
    announced: Micros
    """The time of its latest event."""
    announcements: int = 0
    """How many events it has had."""
    acknowledged: bool = False
    outcomes: tuple[CallOut, ...] = ()


@dataclass
class AnomalyBook:
    """The open anomalies of one network, and the events that changes to them have caused."""

    source: str
    anomalies: dict[str, Anomaly] = field(default_factory=dict)
    outbox: list[Event] = field(default_factory=list)

    def open(self, time: Micros, finding: Finding) -> str:
        """Raise an anomaly and return its subject."""
        network = network_of(self.source)
        elements = [candidate.element for candidate in finding.candidates[:1]]
        tags = (_digest(self.source, finding.kind, int(time), *elements, attempt).hex[:12] for attempt in count())
        subject = next(name for tag in tags if (name := f"{network}/{finding.kind}/{tag}") not in self.anomalies)
        self.anomalies[subject] = Anomaly(subject, rounded(finding), int(time))
        self._announce(time, subject, Stage.RAISED)
        return subject

    def revise(self, subject: str, finding: Finding) -> None:
        """Note a change too small for an event of its own; gauges and the next event show it."""
        self.anomalies[subject].finding = rounded(finding)

    def update(self, time: Micros, subject: str, finding: Finding) -> None:
        self.revise(subject, finding)
        self._announce(time, subject, Stage.UPDATED)

    def acknowledge(self, time: Micros, subject: str) -> None:
        if not self.anomalies[subject].acknowledged:
            self.anomalies[subject].acknowledged = True
            self._announce(time, subject, Stage.UPDATED)

    def remind(self, time: Micros) -> None:
        """Restate the anomalies that have had no event for some days."""
        for anomaly in self.listed():
            if time - anomaly.announced >= REMIND_AFTER:
                self._announce(time, anomaly.subject, Stage.UPDATED)

    def clear(self, time: Micros, subject: str, reason: str) -> None:
        """Close an anomaly. The reason appears in the event's evidence as `cleared_by`."""
        finding = self.anomalies[subject].finding
        self.revise(subject, replace(finding, evidence=finding.evidence | {"cleared_by": reason}))
        self._announce(time, subject, Stage.CLEARED)
        del self.anomalies[subject]

    def adopt(self, event: Event) -> None:
        """Catch up with an event that an earlier run sent, for a book whose only store is the events topic."""
        earlier = self.anomalies.pop(event.subject, None)
        if event.stage != Stage.CLEARED:
            sent = earlier.announcements + 1 if earlier else 1
            state = event.finding, event.time, sent, event.acknowledged, event.outcomes
            self.anomalies[event.subject] = Anomaly(event.subject, *state)

    def listed(self) -> list[Anomaly]:
        return [self.anomalies[subject] for subject in sorted(self.anomalies)]

    def last_events(self) -> list[Event]:
        """Make each open anomaly's latest event again, with its id."""
        return [self._event(each, Stage.UPDATED if each.announcements > 1 else Stage.RAISED) for each in self.listed()]

    def take_events(self) -> list[Event]:
        events, self.outbox = self.outbox, []
        return sorted(events, key=lambda event: event.time)

    def _announce(self, time: Micros, subject: str, stage: Stage) -> None:
        anomaly = self.anomalies[subject]
        anomaly.announced = int(time)
        anomaly.announcements += 1
        self.outbox.append(self._event(anomaly, stage))

    def _event(self, anomaly: Anomaly, stage: Stage) -> Event:
        event_id = str(_digest(self.source, anomaly.subject, anomaly.announcements, stage, anomaly.announced))
        state = anomaly.announced, anomaly.finding, anomaly.acknowledged, anomaly.outcomes
        return Event(event_id, self.source, anomaly.subject, stage, *state)


def subject_meant(name: str, findings: Mapping[str, Finding], network: str) -> str:
    """Find an open anomaly by its subject, the last part of that, or its first candidate."""
    names = {
        subject: [subject, subject.rpartition("/")[2], *(candidate.element for candidate in finding.candidates[:1])]
        for subject, finding in findings.items()
    }
    meant = [subject for subject in names if name in names[subject]]
    if len(meant) == 1:
        return meant[0]
    listed = [" at ".join(names[subject][::2]) for subject in meant or names]
    if meant:
        raise InputError(f"{name!r} could mean any of these", listed)
    raise InputError(f"no anomaly {name!r} is open on {network}{'; these are' if listed else ''}", listed)


def _digest(*parts: object) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_URL, "mainsight:" + "|".join(map(str, parts)))


def rounded(finding: Finding) -> Finding:
    if area := finding.search_area:
        area = SearchArea(tuple(map(str, area.pipes)), _plain(float(area.length_m)), round(float(area.chance), 4))
    return Finding(
        kind=finding.kind,
        onset=int(finding.onset),
        located=bool(finding.located),
        candidates=tuple(Candidate(str(c.element), round(float(c.probability), 4)) for c in finding.candidates),
        measures={name: _plain(float(size)) for name, size in finding.measures.items() if math.isfinite(size)},
        evidence=_plain(finding.evidence),
        search_area=area,
    )


def _plain(value: Any) -> Any:
    """Return the value as it would come back from JSON, with its numbers rounded."""
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float):
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}") + 0.0 if math.isfinite(value) else None
    return str(value) if isinstance(value, str) else value
