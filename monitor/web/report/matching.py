"""How the anomalies of a replay compare with known faults."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from statistics import median
from typing import NamedTuple

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, HOUR, MINUTE, Micros
from monitor.core.maps.distances import CREW_RADIUS_M, PipeDistances
from monitor.core.reporting.events import Event, Kind, Stage
from monitor.web.report.truth import KnownFault, Truth
from monitor.web.view.anomaly import AnomalyView
from monitor.web.view.network import Element, NetworkView


class Tolerance(NamedTuple):
    early: Micros
    """How long before a fault's logged start an event may come, since logs are written after the fact."""
    late: Micros
    """How long after its start an event is still credited."""


# A leak is often logged on the day of its repair, and may take a season to grow. A relay's log is seconds off.
_WATER, _GRID = Tolerance(14 * DAY, 90 * DAY), Tolerance(5 * MINUTE, HOUR)


class Result(StrEnum):
    DETECTION = "detection"
    IN_AREA = "in the search area"
    MISS = "miss"
    FALSE_ALARM = "false alarm"
    OUTSIDE = "outside the period"
    UNKNOWN_ELEMENT = "not in the model"


@dataclass(frozen=True)
class Pairing:
    result: Result
    fault: KnownFault | None = None
    anomaly: AnomalyView | None = None
    """As it stood when it named the fault, or else when it was last heard of."""
    metres: float = 0.0

    @property
    def rank(self) -> tuple[int, Micros, float]:
        """Sorts the best first."""
        return list(Result).index(self.result), abs(self.delay or 0), self.metres

    @property
    def delay(self) -> Micros | None:
        return self.anomaly.event.time - self.fault.start if self.fault and self.anomaly else None


@dataclass(frozen=True)
class Score:
    matches: list[Pairing]
    tolerance: Tolerance
    unjudged: int
    """The anomalies of kinds that the truth says nothing about."""

    @property
    def counted(self) -> list[Pairing]:
        return [match for match in self.matches if match.result not in (Result.OUTSIDE, Result.UNKNOWN_ELEMENT)]

    @property
    def counts(self) -> Counter[Result]:
        return Counter(match.result for match in self.matches)

    @property
    def median_delay(self) -> Micros | None:
        delays = [match.delay for match in self.matches if match.delay is not None]
        return round(median(delays)) if delays else None


def score(events: Sequence[Event], truth: Truth, network: NetworkView, period: tuple[Micros, Micros]) -> Score:
    """Pair faults and anomalies one to one: detections first, and of those the closest in time."""
    tolerance = _GRID if network.is_grid else _WATER
    tolerance = tolerance._replace(early=0) if truth.exact else tolerance
    paired: dict[int, Pairing] = {}
    credited: set[str] = set()
    pairs = _possible_pairs(events, truth.faults, network, tolerance)
    for number, subject, match in sorted(pairs, key=lambda pair: pair[2].rank):
        if number not in paired and subject not in credited:
            paired[number] = match
            credited.add(subject)
    matches = [
        paired.get(number) or Pairing(_unpaired(fault, period, tolerance), fault)
        for number, fault in enumerate(truth.faults)
    ]
    kinds = set(Kind) if truth.exact else {fault.kind for fault in truth.faults}
    others = {event.subject: event for event in events if event.subject not in credited}.values()
    false = [
        Pairing(Result.FALSE_ALARM, None, AnomalyView(e, None, network)) for e in others if e.finding.kind in kinds
    ]
    ordered = sorted(matches + false, key=lambda match: match.rank[0])
    return Score(ordered, tolerance, len(others) - len(false))


def _possible_pairs(
    events: Sequence[Event], faults: Sequence[KnownFault], network: NetworkView, tolerance: Tolerance
) -> Iterator[tuple[int, str, Pairing]]:
    """Yield each fault's number with each anomaly that could be about it, at the first event that says so."""
    ruler, by_kind = _Ruler(network), defaultdict[Kind, list[AnomalyView]](list)
    for event in sorted(events, key=lambda event: event.time):
        if event.stage != Stage.CLEARED:
            by_kind[event.finding.kind].append(AnomalyView(event, None, network))
    for number, fault in enumerate(faults):
        earliest: dict[tuple[str, Result], Pairing] = {}
        for anomaly in _in_time(by_kind[fault.kind], fault, tolerance):
            metres, finding = ruler.between(anomaly, fault), anomaly.finding
            # No crew is sent to a disturbance, so it counts wherever it is placed.
            if fault.kind == Kind.DISTURBANCE or (finding.located and metres <= CREW_RADIUS_M):
                match = Pairing(Result.DETECTION, fault, anomaly, metres)
            elif finding.search_area and fault.element.role == "link" and fault.element.id in finding.search_area.pipes:
                match = Pairing(Result.IN_AREA, fault, anomaly)
            else:
                continue
            earliest.setdefault((anomaly.subject, match.result), match)
        yield from ((number, subject, match) for (subject, _), match in earliest.items())


def _in_time(anomalies: list[AnomalyView], fault: KnownFault, tolerance: Tolerance) -> list[AnomalyView]:
    limits = fault.start - tolerance.early, fault.start + DAY * fault.whole_day + tolerance.late + 1
    first, last = (bisect_left(anomalies, limit, key=lambda anomaly: anomaly.event.time) for limit in limits)
    # A short fault may be reported only once it is over, so it is the onset that must come before the end.
    return [anomaly for anomaly in anomalies[first:last] if fault.end is None or anomaly.finding.onset <= fault.end]


def _unpaired(fault: KnownFault, period: tuple[Micros, Micros], tolerance: Tolerance) -> Result:
    first, last = period
    credited_until = fault.start + DAY * fault.whole_day + tolerance.late
    if fault.start > last or min(credited_until, math.inf if fault.end is None else fault.end) < first:
        return Result.OUTSIDE
    return Result.MISS if fault.element.kind or fault.kind == Kind.DISTURBANCE else Result.UNKNOWN_ELEMENT


class _Ruler:
    """Measures from an anomaly's first candidate to a fault."""

    def __init__(self, network: NetworkView) -> None:
        links = network.assets.links
        self._nodes = {node: index for index, node in enumerate(network.assets.ids("node"))}
        self._links = {link.id: index for index, link in enumerate(links)}
        ends = [(self._nodes[link.start], self._nodes[link.end]) for link in links]
        self._ends, lengths = np.array(ends, np.int64).reshape(-1, 2), np.array([link.length for link in links])
        self._distances = PipeDistances(
            len(self._nodes), self._ends[:, 0], self._ends[:, 1], lengths, np.arange(len(links))
        )
        self._to_links = lru_cache(1)(self._measure_from)  # the faults are taken one after another

    def between(self, anomaly: AnomalyView, fault: KnownFault) -> float:
        """Give the metres of pipe from middle to middle, 0 for the same place, and infinity for another."""
        named = anomaly.candidates[0].element if anomaly.candidates else None
        if named == fault.element or fault.kind == Kind.DISTURBANCE:
            return 0.0
        if named is None or named.role != "link" or not (named.kind and fault.element.kind):
            return math.inf
        if fault.kind == Kind.OUTAGE:  # parallel circuits look the same to the PMUs
            return 0.0 if self._ends_of(named) == self._ends_of(fault.element) else math.inf
        return float(self._to_links(fault.element)[self._links[named.id]])

    def _ends_of(self, element: Element) -> set[int]:
        return {self._nodes[element.id]} if element.role == "node" else set(self._ends[self._links[element.id]])

    def _measure_from(self, element: Element) -> Floats:
        if element.role == "node":
            return self._distances.to_pipes(np.array([self._nodes[element.id]]), CREW_RADIUS_M)
        return self._distances.from_pipe(self._links[element.id], CREW_RADIUS_M)
