"""What an event says of a believed fault."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, Micros
from monitor.core.reporting.events import Finding, Kind, SearchArea, rank_candidates
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import lasting
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import Explanation
from monitor.water.estimation.faults import Fault
from monitor.water.reporting.credence import credence, tempered
from monitor.water.reporting.dispatch import Dispatch

KINDS = {
    Cause.LEAK: Kind.LEAK,
    Cause.CLOSURE: Kind.BLOCKAGE,
    Cause.OFFSET: Kind.SENSOR_FAULT,
    Cause.GAIN: Kind.SENSOR_FAULT,
    Cause.SETTING: Kind.DISTURBANCE,
    Cause.OPENING: Kind.DISTURBANCE,
    Cause.INFLOW: Kind.DISTURBANCE,
}
# Pipes in a row look alike, and a crew checks all their valves. Anything but a leak is located when so many
# candidates have this probability together.
CHECKED_TOGETHER = 5
LOCATED_AT = 0.8
# Less than this is not worth an event: a leak in m³/h and as a share of the demand, and an offset, a gain or a
# setting as a share of its usual size.
LEAST_LEAK_M3H = 0.5
LEAST_LEAK_SHARE = 0.01
LEAST_SHARES = {Cause.OFFSET: 0.4, Cause.GAIN: 0.25, Cause.SETTING: 0.2}

Ranking = Callable[[Explanation, Floats], Floats]
"""Improves on the probabilities of a leak's pipes."""


@dataclass
class Told:
    """An open anomaly, and the fault behind it."""

    subject: str
    number: int
    cause: Cause
    raised: Micros
    shares: Floats
    """Of the cause's elements."""
    sent_to: int | None = None
    """The pipe that was named when a crew last became worth sending."""
    earlier_volume: float = 0.0
    """In m³, beyond what its present fault has lost."""
    upheld: Micros = 0
    """When the estimate last spoke for it."""
    onset: Micros | None = None
    """Where an earlier model knew it better."""


@dataclass(frozen=True)
class _Place:
    of: Explanation
    probabilities: Floats
    first: int
    levelled: Floats
    area: tuple[list[int], float]


class Findings:
    def __init__(self, estimator: Estimator, ranking: Ranking | None) -> None:
        self.estimator, self._instruments, self._ranking = estimator, estimator.instruments, ranking
        network = self._instruments.network
        self.dispatch = Dispatch(network, self._instruments.paths)
        self._places: dict[int, _Place] = {}
        self.names = cache(self._names)

    def _names(self, cause: Cause) -> list[str]:
        """List the links or sensors that a cause's candidates can be."""
        instruments, numbers = self._instruments, self.estimator.causes.elements[cause].numbers
        if KINDS[cause] == Kind.SENSOR_FAULT:
            return [instruments.site.sensors[sensor].name for sensor in instruments.gauge_sensors[numbers]]
        return [instruments.network.link_ids[link] for link in numbers.tolist()]

    def shares(self, fault: Fault, cause: Cause) -> Floats:
        """Return the probability of each of the cause's `names`, if that is the fault's cause."""
        if cause == Cause.LEAK:
            return self._place(fault).probabilities
        elements = self.estimator.causes.elements[cause]
        return np.asarray(tempered(fault, cause, elements.log_prior) @ elements.members)

    def is_material(self, fault: Fault, share: float) -> bool:
        """Say whether this share of a fault's peak is worth an event."""
        found, elements = fault.explanations[fault.cause], self.estimator.causes.elements[fault.cause]
        least = LEAST_SHARES.get(fault.cause, 0.0) * elements.spreads[found.probabilities.argmax()]
        if fault.cause in (Cause.LEAK, Cause.INFLOW):
            least = min(LEAST_LEAK_M3H, LEAST_LEAK_SHARE * self._instruments.usual_demand)
        return bool(abs(found.size * share) >= least)

    def around(self, fault: Fault, cause: Cause) -> Ints:
        """List the candidates that a crew searches when it is sent to the first."""
        if cause == Cause.LEAK:
            return self.dispatch.reach(self._place(fault).first)
        return np.argsort(-self.shares(fault, cause), kind="stable")[:CHECKED_TOGETHER]

    def lasting(self, fault: Fault, onset: Micros, time: Micros) -> float:
        """Return the probability that a loss is no mere draw. Its first block's mean doesn't say how long it ran."""
        blocks = self.estimator.kalman.window.blocks
        return lasting(0.0 if blocks and onset >= blocks[-1].start else (time - onset) / DAY, fault.gradual)

    def volume(self, fault: Fault, time: Micros) -> float:
        blocks = self.estimator.kalman.window.blocks
        hours = fault.trace.course.hours(blocks[0].start, time) if blocks else 0.0
        return fault.volume + fault.explanations[Cause.LEAK].size * hours

    def of(self, fault: Fault, told: Told, time: Micros, *, over: bool = False) -> Finding:
        """`chance` is the probability that it is real and still runs, or, once it is `over`, that it was real."""
        cause, course, found = told.cause, fault.trace.course, fault.explanations[told.cause]
        last = time if course.end is None else min(time, course.end - 1)
        size, chance = found.size * course.at(last), credence(fault, cause) * (1 if over else fault.running)
        told.shares, onset = self.shares(fault, cause), min(fault.onset if told.onset is None else told.onset, time)
        if cause == Cause.LEAK:
            chance *= self.lasting(fault, onset, last)
            return self._leak(fault, told, onset, {"chance": chance, "flow_m3h": size}, time)
        measures, evidence = {"chance": chance}, dict[str, object](log_odds=found.log_odds)
        if cause == Cause.GAIN:
            evidence = {"fault": "gain", "error": 100 * size, "unit": "%"}
        elif cause == Cause.OFFSET:
            gauge = self.estimator.causes.elements[cause].numbers[told.shares.argmax()]
            sensor = self._instruments.site.sensors[self._instruments.gauge_sensors[gauge]]
            evidence = {
                "fault": "drift" if fault.gradual else "offset",
                "error": size / sensor.scale,
                "unit": sensor.unit,
            }
        elif cause != Cause.CLOSURE:
            evidence["cause"] = cause
            measures |= {} if cause == Cause.SETTING else {"flow_m3h": abs(size)}
        return self.placed(cause, KINDS[cause], onset, chance * told.shares, measures, evidence)

    def placed(
        self,
        cause: Cause,
        kind: Kind,
        onset: Micros,
        chances: Floats,
        measures: dict[str, float],
        evidence: dict[str, object],
    ) -> Finding:
        # A pump at a reservoir stands for its own speed, and for that head.
        names, places = np.unique(self.names(cause), return_inverse=True)
        summed = np.asarray(np.bincount(places, chances), float)
        candidates = rank_candidates(names.tolist(), summed, int(summed.argmax()))
        located = sum(candidate.probability for candidate in candidates[:CHECKED_TOGETHER]) > LOCATED_AT
        return Finding(kind, onset, located, candidates, measures, evidence)

    def _leak(self, fault: Fault, told: Told, onset: Micros, measures: dict[str, float], time: Micros) -> Finding:
        place, dispatch, chance, names = self._place(fault), self.dispatch, measures["chance"], self.names(Cause.LEAK)
        chances, volume = chance * place.probabilities, told.earlier_volume + self.volume(fault, time)
        # One that has ended is no more worth a crew than it was.
        may_send = fault.trace.course.end is None or (
            told.sent_to is not None and place.first in dispatch.reach(told.sent_to)
        )
        located = may_send and dispatch.located(chances, place.first, told.sent_to, (time - told.raised) / DAY, volume)
        if located and (told.sent_to is None or place.first not in dispatch.reach(told.sent_to)):
            told.sent_to = place.first
        evidence = {
            "start": "gradual" if fault.gradual else "abrupt",
            "log_odds": place.of.log_odds,
            "chance_within_300_m": float(chances[dispatch.reach(place.first)].sum()),
        }
        pipes, length = place.area
        area = SearchArea(tuple(names[pipe] for pipe in pipes), length, float(chances[pipes].sum()))
        candidates = rank_candidates(names, chance * place.levelled, place.first)
        return Finding(Kind.LEAK, onset, located, candidates, measures | {"volume_m3": volume}, evidence, area)

    def _place(self, fault: Fault) -> _Place:
        found = fault.explanations[Cause.LEAK]
        if (place := self._places.get(fault.number)) is None or place.of is not found:
            probabilities = tempered(fault, Cause.LEAK, self.estimator.causes.signatures.log_prior)
            if self._ranking is not None:
                probabilities = self._ranking(found, probabilities)
            place = _Place(
                found, probabilities, *self.dispatch.lead(probabilities), self.dispatch.search_area(probabilities)
            )
            numbers = [other.number for other in self.estimator.estimate.belief.faults]
            self._places = {n: self._places[n] for n in numbers if n in self._places} | {fault.number: place}
        return place
