"""An anomaly as a page shows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from monitor.core.clock import Micros
from monitor.core.reporting.events import Event, Finding, Kind, Stage
from monitor.web.view.network import Element, NetworkView
from monitor.web.view.words import labelled, quantity, sentence, spaced

URGENCY = (Kind.OUTAGE, Kind.LEAK, Kind.BLOCKAGE, Kind.INCIDENT, Kind.DISTURBANCE, Kind.SENSOR_FAULT)

# By `cleared_by`. Any other reason is shown as it is.
_ENDINGS = {
    "repair": "repaired",
    "operator": "repaired",
    "ended": "ended",
    "settling": "ended",
    "causes": "ended",
    "fading": "faded",
    "reclosing": "reclosed",
    "reopening": "reopened",
    "recovery": "recovered",
    "legitimate_use": "legitimate",
    "switching": "planned",
    "silence": "fell silent",
    **dict.fromkeys(["revision", "not_confirmed", "implausibility", "clock_reset"], "withdrawn"),
}
# What the title or the state says already, and what only programs need.
_UNLISTED_EVIDENCE = {"summary", "cause", "fault", "causes", "rule", "key", "trigger", "error", "unit"}


class CandidateView(NamedTuple):
    element: Element
    probability: float


@dataclass(frozen=True, eq=False)
class AnomalyView:
    event: Event
    """The latest."""
    raised: Micros | None
    """None if the topic no longer has the event that raised it."""
    network: NetworkView
    """The one that its candidates are on."""

    @classmethod
    def of(cls, events: Sequence[Event], network: NetworkView) -> Self:
        return cls(events[-1], events[0].time if events[0].stage == Stage.RAISED else None, network)

    @property
    def subject(self) -> str:
        return self.event.subject

    @property
    def finding(self) -> Finding:
        return self.event.finding

    @property
    def kind(self) -> Kind:
        return self.finding.kind

    @property
    def is_open(self) -> bool:
        return self.event.stage != Stage.CLEARED

    @property
    def chance(self) -> float | None:
        return self.finding.measures.get("chance")

    @property
    def tone(self) -> str:
        """The name of its colour in the style sheet. Only what is still open gets its kind's."""
        return self.kind if self.is_open else "cleared"

    @property
    def state(self) -> str:
        reason = str(self.finding.evidence.get("cleared_by", "cleared"))
        return "open" if self.is_open else _ENDINGS.get(reason, spaced(reason))

    @property
    def urgency(self) -> tuple[int, bool, float, Micros]:
        """Sorts the most urgent first: by kind, then what is open, then by the flow that is probably at stake."""
        size = (self.size or 0.0) * (1.0 if self.chance is None else self.chance)
        return URGENCY.index(self.kind), not self.is_open, -size, -(self.raised or 0)

    @cached_property
    def candidates(self) -> list[CandidateView]:
        prefix = f"{self.network.name}/" if self.kind == Kind.INCIDENT else ""
        role = self.event.candidate_role
        return [
            CandidateView(self.network.element(role, candidate.element.removeprefix(prefix)), candidate.probability)
            for candidate in self.finding.candidates
        ]

    @property
    def title(self) -> str:
        evidence = self.finding.evidence
        if "summary" in evidence:
            return str(evidence["summary"])
        if evidence.get("cause") == "unknown":
            return "Readings that fit no explanation"
        what = sentence(spaced(evidence.get("cause", self.kind) if self.kind == Kind.DISTURBANCE else self.kind))
        if not self.candidates:
            return what
        element = self.candidates[0].element
        if self.kind == Kind.SENSOR_FAULT:
            return f"{sentence(element.kind or 'sensor')} {element.id}: {spaced(evidence.get('fault', 'faulty'))}"
        preposition = "in" if element.kind == "district" else "at" if element.role == "node" else "on"
        return f"{what}{'' if self.finding.located else ', perhaps'} {preposition} {element}"

    @property
    def sizes(self) -> dict[str, float]:
        return {name: size for name, size in self.finding.measures.items() if name != "chance"}

    @property
    def size(self) -> float | None:
        """The first of its sizes, such as a flow, whichever way it goes."""
        return next(map(abs, self.sizes.values()), None)

    @property
    def sizes_in_words(self) -> list[tuple[str, str]]:
        listed, evidence = [labelled(name, size) for name, size in self.sizes.items()], self.finding.evidence
        if isinstance(error := evidence.get("error"), int | float):
            listed.append(("error", quantity(error, str(evidence.get("unit", "")))))
        return listed

    @property
    def evidence_in_words(self) -> list[tuple[str, str]]:
        return [labelled(*entry) for entry in self.finding.evidence.items() if entry[0] not in _UNLISTED_EVIDENCE]

    @property
    def causes(self) -> list[str]:
        """The subjects of the anomalies that an incident follows from."""
        listed = self.finding.evidence.get("causes")
        return [str(subject) for subject in listed] if isinstance(listed, list) else []

    def mark(self) -> dict[str, Any]:
        """Give what `static/drawing.js` draws for it."""
        return {
            "subject": self.subject,
            "title": self.title,
            "kind": self.kind,
            "tone": self.tone,
            "candidates": [[element.role, element.id, probability] for element, probability in self.candidates],
            "area": self.finding.search_area.pipes if self.finding.search_area else (),
        }


def network_name(event: Event) -> str:
    """Name the network that an event's candidates are on. An incident has it in front of each."""
    if event.finding.kind == Kind.INCIDENT and event.finding.candidates:
        return event.finding.candidates[0].element.partition("/")[0]
    return event.network
