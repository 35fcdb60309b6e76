"""Putting a change of angles to the grid's physics, under the topology that is believed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.grid import Grid
from monitor.power.levels import Disconnections, greedy_disconnections
from monitor.power.likelihood import Cause, Change, Likelihood
from monitor.power.priors import Priors
from monitor.power.scene import Scene, Scenery
from monitor.power.switchings import MOST_BRANCHES, possible_branches
from monitor.power.verdict import BUS_CAUSES, Verdict
from monitor.power.weighing import all_tell, telling_channels, weigh

# The log odds that nothing happened, against the events together...
CALM_AT_JUMP = 3.0  # ...when a frame stands out
CALM_AT_LEVEL = 5.0  # ...when a level has moved, as it does with every change of load
# The step test's verdict is carried into the covariance test at these odds against starting afresh.
CARRIED, CARRIED_AFTER_FAULT = 1000, 3
RULED_OUT = -100.0  # log prior of what the covariance test must not find
FAULT_ELSEWHERE = 0.05  # the chance that a line which opens after a fault does not touch the faulted bus
TRIP_AFTER_FAULT = 0.5
CALM_AFTER_FAULT = float(np.log(1 - TRIP_AFTER_FAULT))


@dataclass(frozen=True, eq=False)
class Hearing:
    """One change, on the channels that can speak to it, with the operating point from which it started."""

    scene: Scene
    change: Change

    @classmethod
    def of(cls, scenery: Scenery, closed: Mask, before: Floats, change: Change) -> "Hearing | None":
        grid = replace(scenery.case, closed=closed)
        if (heard := _heard(grid, scenery.buses, change.angles + before)) is None:
            return None
        telling = heard[telling_channels(grid, scenery.buses[heard], change.of(heard))]
        scene = scenery.scene(closed, before, heard, telling)
        return cls(scene, change.of(telling)) if scene else None

    @property
    def grid(self) -> Grid:
        return self.scene.point.grid

    def jump(self, fault: Verdict | None = None) -> Verdict:
        """Weigh a jump. `fault` is the verdict on an earlier jump that this change spans."""
        scene = self.scene
        if fault is None:
            # A real grid answers as at the instant, and a simulator that goes from power flow to power flow as settled.
            regimes = (False,) if self.change.dynamic else (False, True)
            both = (Likelihood(scene.response(settled), self.change) for settled in regimes)
            return self._named(weigh(scene, both, scene.priors, CALM_AT_JUMP))
        shock = np.zeros((2, len(self.grid.buses)))
        for each in fault.of(*BUS_CAUSES):
            shock[:, each.elements[0]] += each.probability * np.array([each.active, each.reactive])
        likelihood = Likelihood(scene.response(settled=False), self.change, shock.ravel())
        return self._named(weigh(scene, [likelihood], self._after_fault(fault), CALM_AFTER_FAULT))

    def level(self, step: Verdict | None = None, fault: Verdict | None = None) -> tuple[Verdict, Disconnections]:
        """Weigh a change of level. `step` is the verdict on the one event that it spans, `fault` on its start."""
        priors = self._after_fault(fault) if fault else self.scene.priors
        calm = CALM_AFTER_FAULT if fault else CALM_AT_LEVEL
        found = greedy_disconnections(self.grid, self.scene.buses, self.change, priors.branches - calm)
        # An island that had split off would slip and have no level, or else have the level of a lost injection.
        priors, suggested = (
            replace(priors, branches=priors.branches + RULED_OUT * priors.like_injection, splits=RULED_OUT),
            found.suggestions,
        )
        if step is not None:
            weight = calm + np.log(CARRIED_AFTER_FAULT if fault else CARRIED)
            bridges = set(self.grid.graph().bridges.edges.tolist())
            likely = [each for each in step.explanations if each.probability > 1e-6]
            likely = [each for each in likely if each.cause != Cause.SWITCHING or bridges.isdisjoint(each.elements)]
            priors = replace(priors, known={(e.cause, e.elements): weight + np.log(e.probability) for e in likely})
            suggested = suggested + [each.elements for each in likely if each.cause == Cause.SWITCHING]
        likelihood = Likelihood(self.scene.response(settled=True), self.change)
        return self._named(weigh(self.scene, [likelihood], priors, calm, suggested)), found

    def _after_fault(self, fault: Verdict) -> Priors:
        """Protection opens a line at the faulted bus, far more often than any other."""
        grid = self.grid
        at_bus = fault.buses(len(grid.buses))
        degrees = np.maximum(np.bincount(grid.ends[grid.closed].ravel(), minlength=len(at_bus)), 1)
        touching = (at_bus / degrees)[grid.ends].sum(axis=1) * grid.closed
        usual = np.exp(self.scene.priors.branches)
        elsewhere = FAULT_ELSEWHERE + 1 - at_bus.sum()
        with np.errstate(divide="ignore"):
            chances = np.log(
                usual * elsewhere + TRIP_AFTER_FAULT * touching * usual / max(usual[grid.closed].max(), 1e-300)
            )
        return replace(self.scene.priors, branches=chances, injections=float(np.log(elsewhere)), faults=-np.inf)

    def _named(self, verdict: Verdict) -> Verdict:
        """Number a clock's channels as the site does."""

        def renumbered(elements: Sequence[int]) -> tuple[int, ...]:
            return tuple(self.scene.channels[list(elements)].tolist())

        return Verdict(
            tuple(
                replace(each, elements=renumbered(each.elements)) if each.cause == Cause.CLOCK else each
                for each in verdict.explanations
            )
        )


def prepare(scenery: Scenery, closed: Mask, before: Floats, latest: Floats, regimes: tuple[bool, ...]) -> None:
    """Do ahead of a hearing what doesn't depend on the change, supposing that the channels of `latest` will see it.

    On a large grid the change decides which part is looked at, so nothing can be done.
    """
    grid = replace(scenery.case, closed=closed)
    heard = _heard(grid, scenery.buses, latest + before)
    if heard is not None and all_tell(grid, len(heard)) and (scene := scenery.scene(closed, before, heard, heard)):
        for settled in regimes:
            if len(branches := possible_branches(scene.response(settled), scene.priors)) <= MOST_BRANCHES:
                scene.reach(settled, branches)


def _heard(grid: Grid, buses: Ints, values: Floats) -> Ints | None:
    """List the live channels that have a value, unless no island has two."""
    islands = grid.islands()[buses]
    channels = np.flatnonzero(np.isfinite(values) & (islands >= 0))
    return channels if len(channels) > len(np.unique(islands[channels])) else None
