"""Searching for the set of edges whose toggles best explain a sample covariance.

Every search takes the same arguments. `samples` counts independent samples. `prior` is the log of the odds that an
edge has changed: one number, or one an edge with -inf for an edge that can't. At most `limit` edges are found.
"""

from dataclasses import dataclass
from itertools import accumulate
from math import comb
from typing import Generic, TypeVar

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.runtime.progress import progress
from monitor.graph.likelihood import ScoredTopology

H = TypeVar("H", bound=ScoredTopology)

LEAST_GAIN = 1e-6
"""In log odds. A move must gain more, so that rounding can't decide between edges that look the same."""
MOST_TOPOLOGIES = 1_000_000
"""How many topologies the exhaustive search may score all edges of: an hour's work on a small graph."""


@dataclass(frozen=True, eq=False)
class EdgeSet(Generic[H]):
    edges: tuple[int, ...]
    """The edges that differ from the starting topology."""
    log_odds: float
    """The log of the posterior odds of that set against no change."""
    hypothesis: H
    rivals: tuple[Floats, ...] = ()
    """From `search`, for each edge found: the log odds of every edge in its place, against none there."""

    def moved(self, edge: int, gain: float) -> "EdgeSet[H]":
        """Add the edge, or take it back if it is here."""
        edges = tuple(kept for kept in self.edges if kept != edge) if edge in self.edges else (*self.edges, edge)
        return EdgeSet(edges, self.log_odds + float(gain), self.hypothesis.toggled(edge))

    def gains(self, samples: float, prior: float | Floats, *, take_back: bool = False) -> Floats:
        """Return what each move adds to the log odds."""
        charges = np.full(len(self.hypothesis.graph.out), prior, dtype=np.float64)
        charges[list(self.edges)] = -charges[list(self.edges)] if take_back else -np.inf
        return samples / 2 * self.hypothesis.scores(np.isfinite(charges)) + charges


def greedy(start: H, samples: float, prior: float | Floats, limit: int | None = None) -> EdgeSet[H]:
    """Toggle the best edge for as long as that gains. With a prior of 0 this is the paper's first algorithm."""
    current = EdgeSet((), 0.0, start)
    while len(current.edges) != limit:
        gains = current.gains(samples, prior)
        if gains.max(initial=0) <= LEAST_GAIN:
            break
        current = current.moved(int(gains.argmax()), gains.max())
    return current


def search(start: H, samples: float, prior: float | Floats, limit: int | None = None) -> EdgeSet[H]:
    """Climb the posterior: as `greedy`, but also take back a pick that stops paying, and swap one for a better."""
    current = empty = EdgeSet((), 0.0, start)
    visited = set()
    while True:
        here = frozenset(current.edges)
        visited.add(here)
        gains = current.gains(samples, prior, take_back=True)
        if len(here) == limit:
            gains[~np.isin(np.arange(len(gains)), current.edges)] = -np.inf
        if gains.max(initial=0) > LEAST_GAIN and here ^ {int(gains.argmax())} not in visited:
            current = current.moved(int(gains.argmax()), gains.max())
            continue
        rivals = []
        for pick in current.edges:
            without = current.moved(pick, gains[pick]) if len(here) > 1 else empty
            odds = without.gains(samples, prior)
            rivals.append(odds)
            if odds.max() > odds[pick] + LEAST_GAIN and here ^ {pick, int(odds.argmax())} not in visited:
                current = without.moved(int(odds.argmax()), odds.max())
                break
        else:
            return EdgeSet(current.edges, current.log_odds, current.hypothesis, tuple(rivals))


def exhaustive(start: H, samples: float, prior: float | Floats, limit: int | None = None) -> EdgeSet[H]:
    """Try every set of edges. With a prior of 0 this is the paper's maximum-likelihood rule."""
    edges = len(start.graph.out)
    size = edges if limit is None else min(limit, edges)
    if any(total > MOST_TOPOLOGIES for total in accumulate(comb(edges, count) for count in range(size))):
        raise InputError(f"there are too many sets of up to {size} of {edges} edges to try them all; ask for fewer")
    best = EdgeSet((), 0.0, start)

    def extend(found: EdgeSet[H]) -> None:
        nonlocal best
        later = np.arange(edges) > max(found.edges, default=-1)
        gains = found.gains(samples, np.where(later, prior, -np.inf))
        if found.log_odds + gains.max() > best.log_odds + LEAST_GAIN:
            best = found.moved(int(gains.argmax()), gains.max())
        if len(found.edges) + 1 < size:
            branches = np.flatnonzero(np.isfinite(gains[:-1])).tolist()
            for edge in branches if found.edges else progress(branches, "Trying every set of edges"):
                extend(found.moved(edge, gains[edge]))

    if size:
        extend(best)
    return best
