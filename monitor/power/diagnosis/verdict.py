"""The outcome of weighing: each explanation with its probability."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Floats
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.physics.grid import Grid

FURTHER_BRANCH = 0.9  # the probability of a second branch, given any, from which it is named
TRANSFER_CAUSES = (Cause.DC_LINK, Cause.PHASE_SHIFT, Cause.TRANSFER)
BUS_CAUSES = (Cause.LOAD, Cause.GENERATOR, Cause.FAULT, Cause.TAP, *TRANSFER_CAUSES)
LINE_CAUSES = (Cause.SWITCHING, Cause.RECLOSING)


@dataclass(frozen=True)
class ProbableCause:
    """One explanation of a change: what happened, where, and how likely that is."""

    cause: Cause
    elements: tuple[int, ...]
    probability: float
    active: float = 0.0
    reactive: float = 0.0
    """The power put in at a bus, in pu."""


@dataclass(frozen=True)
class Verdict:
    explanations: tuple[ProbableCause, ...]
    """Best first."""

    @classmethod
    def merged(cls, variants: Iterable[ProbableCause]) -> "Verdict":
        """Add up the variants of each explanation. It keeps the sizes of the likeliest."""
        found: dict[tuple[Cause, tuple[int, ...]], ProbableCause] = {}
        for each in sorted(variants, key=lambda each: -each.probability):
            known = found.get((each.cause, each.elements), replace(each, probability=0.0))
            found[each.cause, each.elements] = replace(known, probability=known.probability + each.probability)
        return cls(tuple(sorted(found.values(), key=lambda each: -each.probability)))

    def probability(self, *causes: Cause) -> float:
        return sum(each.probability for each in self.of(*causes))

    def of(self, *causes: Cause) -> list[ProbableCause]:
        return [each for each in self.explanations if each.cause in causes]

    def buses(self, count: int) -> Floats:
        """Return the probability that the event was at each bus."""
        probabilities = np.zeros(count)
        for each in self.of(*BUS_CAUSES):
            probabilities[list(each.elements)] += each.probability / len(each.elements)
        return probabilities

    def likeliest_line(self, grid: Grid) -> int:
        """Return the likeliest branch of the likeliest corridor, whether it stayed open or not."""
        own = {each.elements[0]: 0.0 for each in self.of(*LINE_CAUSES)}
        for each in self.of(*LINE_CAUSES):
            own[each.elements[0]] += each.probability
        return max(own, key=lambda line: (round(self.corridor(grid, line), 4), round(own[line], 4), -line))

    def corridor(self, grid: Grid, branch: int) -> float:
        """Return the probability that this branch switched, or a circuit parallel to it."""
        ends = sorted(grid.ends[branch])
        lines = self.of(*LINE_CAUSES)
        return sum(each.probability for each in lines if any(sorted(grid.ends[b]) == ends for b in each.elements))

    def likeliest_switching(self) -> tuple[int, ...]:
        """Return the likeliest set of branches; of those that are as likely, the first."""
        switchings = self.of(Cause.SWITCHING)
        sizes, chances = np.array([(len(each.elements), each.probability) for each in switchings]).reshape(-1, 2).T
        # A further branch can soak up any small misfit, so it is named only when there is little doubt of one.
        most = max(
            (size for size in sizes if chances[sizes >= size].sum() >= FURTHER_BRANCH * chances.sum()), default=0
        )
        allowed = (each for each in switchings if len(each.elements) <= most)
        return min(((-round(each.probability, 4), each.elements) for each in allowed), default=(0, ()))[1]

    def certainty(self, grid: Grid) -> float:
        """Return the probability that those branches, or circuits parallel to them, are among the ones switched."""

        def corridors(branches: tuple[int, ...]) -> list[list[int]]:
            return sorted(np.sort(grid.ends[list(branches)]).tolist())

        best = corridors(self.likeliest_switching())
        return sum(
            each.probability for each in self.of(Cause.SWITCHING) if all(c in corridors(each.elements) for c in best)
        )
