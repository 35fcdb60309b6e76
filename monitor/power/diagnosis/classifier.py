"""Classifying one change of the angles by the grid's physics, under the topology that is believed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.diagnosis.levels import Disconnections, greedy_disconnections
from monitor.power.diagnosis.likelihood import Cause, Change, Likelihood
from monitor.power.diagnosis.pre_event import PreEventCache, PreEventModel
from monitor.power.diagnosis.priors import RULED_OUT, Priors
from monitor.power.diagnosis.switchings import MOST_BRANCHES, possible_branches
from monitor.power.diagnosis.verdict import BUS_CAUSES, Verdict
from monitor.power.diagnosis.weighing import informative_channels, uses_all_channels, weigh
from monitor.power.physics.grid import Grid

# The prior log odds that nothing happened, against all events together.
CALM_AT_JUMP = 3.0  # when a frame stands out
CALM_AT_LEVEL = 5.0  # when a level has moved, as it does with every change of load
# The step test's verdict is carried into the covariance test at these odds against starting afresh.
CARRIED, CARRIED_AFTER_FAULT = 1000, 3
FAULT_ELSEWHERE = 0.05  # the chance that a line which opens after a fault does not touch the faulted bus
TRIP_AFTER_FAULT = 0.5
CALM_AFTER_FAULT = float(np.log(1 - TRIP_AFTER_FAULT))


@dataclass(frozen=True, eq=False)
class Classifier:
    """One change, on the channels that are used for it, with the operating point from which it started."""

    pre_event: PreEventModel
    change: Change
    priors: Priors

    @classmethod
    def of(
        cls, pre_events: PreEventCache, closed: Mask, before: Floats, change: Change, hints: Floats
    ) -> "Classifier | None":
        grid = replace(pre_events.case, closed=closed)
        if (heard := _heard(grid, pre_events.buses, change.angles + before)) is None:
            return None
        informative = heard[informative_channels(grid, pre_events.buses[heard], change.of(heard))]
        pre_event = pre_events.pre_event(closed, before, heard, informative)
        return cls(pre_event, change.of(informative), pre_event.priors.hinted(hints)) if pre_event else None

    @property
    def grid(self) -> Grid:
        return self.pre_event.point.grid

    def jump(self, fault: Verdict | None = None) -> Verdict:
        """Weigh a jump. `fault` is the verdict on an earlier jump that this change spans."""
        pre_event = self.pre_event
        if fault is None:
            # A real grid answers as at the instant, and a simulator that goes from power flow to power flow as settled.
            regimes = (False,) if self.change.dynamic else (False, True)
            both = (Likelihood(pre_event.response(settled), self.change) for settled in regimes)
            return self._named(weigh(pre_event, both, self.priors, CALM_AT_JUMP))
        shock = np.zeros((2, len(self.grid.buses)))
        for each in fault.of(*BUS_CAUSES):
            shock[:, each.elements[0]] += each.probability * np.array([each.active, each.reactive])
        likelihood = Likelihood(pre_event.response(settled=False), self.change, shock.ravel())
        return self._named(weigh(pre_event, [likelihood], self._after_fault(fault), CALM_AFTER_FAULT))

    def level(self, step: Verdict | None = None, fault: Verdict | None = None) -> tuple[Verdict, Disconnections]:
        """Weigh a change of level. `step` is the verdict on the one event that it spans, `fault` on its start."""
        priors = self._after_fault(fault) if fault else self.priors
        calm = CALM_AFTER_FAULT if fault else CALM_AT_LEVEL
        found = greedy_disconnections(self.grid, self.pre_event.buses, self.change, priors.branches - calm)
        # A level can't show a split: an island with PMUs would slip, and one without looks like a lost injection.
        priors, suggested = (
            replace(priors, branches=priors.branches + RULED_OUT * priors.like_injection, splits=RULED_OUT),
            found.suggestions,
        )
        if step is not None:
            weight = calm + np.log(CARRIED_AFTER_FAULT if fault else CARRIED)
            bridges = set(self.grid.graph().bridges.edges.tolist())
            likely = [each for each in step.explanations if each.probability > 1e-6]
            likely = [each for each in likely if each.cause != Cause.SWITCHING or bridges.isdisjoint(each.elements)]
            known = {(each.cause, each.elements): weight + np.log(each.probability) for each in likely}
            if passing := step.probability(Cause.RECLOSING, Cause.TAP, *[Cause.FAULT] * (fault is None)):
                known[Cause.NOTHING, ()] = weight + np.log(passing + step.probability(Cause.NOTHING))
            priors = replace(priors, known=known)
            suggested = suggested + [each.elements for each in likely if each.cause == Cause.SWITCHING]
        likelihood = Likelihood(self.pre_event.response(settled=True), self.change)
        return self._named(weigh(self.pre_event, [likelihood], priors, calm, suggested)), found

    def _after_fault(self, fault: Verdict) -> Priors:
        """Protection opens a line at the faulted bus, far more often than any other."""
        grid = self.grid
        at_bus = fault.buses(len(grid.buses))
        degrees = np.maximum(np.bincount(grid.ends[grid.closed].ravel(), minlength=len(at_bus)), 1)
        touching = (at_bus / degrees)[grid.ends].sum(axis=1) * grid.closed
        usual = np.exp(self.priors.branches)
        elsewhere = FAULT_ELSEWHERE + 1 - at_bus.sum()
        with np.errstate(divide="ignore"):
            chances = np.log(usual * elsewhere + TRIP_AFTER_FAULT * touching * usual / usual[grid.closed].max())
        return replace(self.priors, branches=chances, injections=float(np.log(elsewhere)), faults=-np.inf)

    def _named(self, verdict: Verdict) -> Verdict:
        """Number a clock's channels as the site does."""

        def renumbered(elements: Sequence[int]) -> tuple[int, ...]:
            return tuple(self.pre_event.channels[list(elements)].tolist())

        return Verdict(
            tuple(
                replace(each, elements=renumbered(each.elements)) if each.cause == Cause.CLOCK else each
                for each in verdict.explanations
            )
        )


def prepare(pre_events: PreEventCache, closed: Mask, before: Floats, latest: Floats, regimes: tuple[bool, ...]) -> None:
    """Do ahead what does not depend on the change, supposing that the channels of `latest` will see it.

    On a large grid the change decides which part is looked at, so nothing can be done.
    """
    grid = replace(pre_events.case, closed=closed)
    heard = _heard(grid, pre_events.buses, latest + before)
    if (
        heard is not None
        and uses_all_channels(grid, len(heard))
        and (pre_event := pre_events.pre_event(closed, before, heard, heard))
    ):
        for settled in regimes:
            if len(branches := possible_branches(pre_event.response(settled), pre_event.priors)) <= MOST_BRANCHES:
                pre_event.switching_response(settled, branches)


def _heard(grid: Grid, buses: Ints, values: Floats) -> Ints | None:
    """List the live channels that have a value, unless no island has two."""
    islands = grid.islands()[buses]
    channels = np.flatnonzero(np.isfinite(values) & (islands >= 0))
    return channels if len(channels) > len(np.unique(islands[channels])) else None
