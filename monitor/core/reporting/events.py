"""What a detector says, and its CloudEvents 1.0 form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, TypeAlias
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import Micros, from_rfc3339, to_rfc3339

Role: TypeAlias = Literal["node", "link", "sensor"]

MOST_CANDIDATES = 10
LEAST_PROBABILITY = 0.001


class Kind(StrEnum):
    LEAK = "leak"
    BLOCKAGE = "blockage"
    OUTAGE = "outage"
    DISTURBANCE = "disturbance"
    SENSOR_FAULT = "sensor_fault"
    INCIDENT = "incident"

    @property
    def candidate_role(self) -> Role:
        """What its candidates usually name. See `Event.candidate_role`."""
        return "sensor" if self == Kind.SENSOR_FAULT else "node" if self == Kind.DISTURBANCE else "link"


class Stage(StrEnum):
    RAISED = "raised"
    UPDATED = "updated"
    CLEARED = "cleared"


@dataclass(frozen=True)
class Candidate:
    element: str
    probability: float


@dataclass(frozen=True)
class SearchArea:
    """The least length of pipe that holds a leak nine times in ten, if it is real."""

    pipes: tuple[str, ...]
    length_m: float
    chance: float
    """Of finding a leak on these pipes."""


@dataclass(frozen=True)
class CallOut:
    """What a crew reported, beside what had been claimed."""

    result: Literal["nothing", "found", "legitimate"]
    elements: tuple[str, ...]
    claimed: float
    """The chance, just before the report, of a fault where the crew was sent."""
    hit: bool
    """Whether one was there."""


@dataclass(frozen=True)
class Finding:
    """All that is believed about one anomaly."""

    kind: Kind
    onset: Micros
    located: bool
    candidates: tuple[Candidate, ...]
    measures: dict[str, float] = field(default_factory=dict)
    """Sizes, each with its unit in its name, such as `flow_m3h`."""
    evidence: dict[str, Any] = field(default_factory=dict)
    """Why it is believed: a few JSON values."""
    search_area: SearchArea | None = None


@dataclass(frozen=True)
class Event:
    id: str
    source: str
    subject: str
    stage: Stage
    time: Micros
    finding: Finding
    acknowledged: bool
    outcomes: tuple[CallOut, ...] = ()

    @property
    def network(self) -> str:
        return network_of(self.source)

    @property
    def domain(self) -> str:
        return self.source.removeprefix("/").partition("/")[0]

    @property
    def candidate_role(self) -> Role:
        """What its candidates name. An incident's have their network and a slash in front."""
        kind = self.finding.kind
        return "link" if kind == Kind.DISTURBANCE and self.domain == "water" else kind.candidate_role

    @property
    def label(self) -> str:
        """The type without its prefix, such as `leak.raised`."""
        return f"{self.finding.kind}.{self.stage}"

    def to_dict(self) -> dict[str, Any]:
        finding = self.finding
        optional = {"search_area": finding.search_area, "outcomes": self.outcomes}
        return {
            "specversion": "1.0",
            "id": self.id,
            "source": self.source,
            "type": f"mainsight.{self.label}",
            "subject": self.subject,
            "time": to_rfc3339(self.time),
            "datacontenttype": "application/json",
            "data": {
                "onset": to_rfc3339(finding.onset),
                "located": finding.located,
                "acknowledged": self.acknowledged,
                **finding.measures,
                "candidates": [{"element": c.element, "probability": c.probability} for c in finding.candidates],
                "evidence": dict(finding.evidence),
                **{name: msgspec.json.decode(msgspec.json.encode(part)) for name, part in optional.items() if part},
            },
        }

    @classmethod
    def from_dict(cls, event: Mapping[str, Any]) -> "Event":
        _, kind, stage = event["type"].split(".")
        data = dict(event["data"])
        acknowledged = data.pop("acknowledged")
        outcomes = msgspec.convert(data.pop("outcomes", ()), tuple[CallOut, ...])
        finding = Finding(
            kind=Kind(kind),
            onset=from_rfc3339(data.pop("onset")),
            located=data.pop("located"),
            candidates=tuple(Candidate(**candidate) for candidate in data.pop("candidates")),
            evidence=data.pop("evidence"),
            search_area=msgspec.convert(data.pop("search_area", None), SearchArea | None),
            measures=data,
        )
        time = from_rfc3339(event["time"])
        source = quote(unquote(event["source"]))  # the first release did not escape names
        return cls(event["id"], source, event["subject"], Stage(stage), time, finding, acknowledged, outcomes)


def network_of(source: str) -> str:
    return unquote(source.rpartition("/")[2])


def rank_candidates(elements: Sequence[str], probabilities: Floats, first: int | None = None) -> tuple[Candidate, ...]:
    """List the likeliest elements, best first; `first` is put ahead of the others.

    Probabilities are rounded before they are compared, so that ties fall the same way on every machine.
    """
    rounded = np.round(probabilities, 4)
    order = [int(index) for index in np.argsort(-rounded, kind="stable")[:MOST_CANDIDATES]]
    best = order[0] if first is None else first
    rest = [index for index in order if index != best and rounded[index] >= LEAST_PROBABILITY]
    return tuple(Candidate(elements[index], float(rounded[index])) for index in [best, *rest][:MOST_CANDIDATES])
