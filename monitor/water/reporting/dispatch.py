"""Where to send a crew for a leak, and when that is worth it."""

from functools import lru_cache

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.maps.distances import CREW_RADIUS_M
from monitor.water.hydraulics.network import Network
from monitor.water.hydraulics.paths import Paths

# Pipes with this share of the best probability are as good as tied with it. So many of them at most are compared.
TIED_SHARE = 0.3
MOST_TIED = 40
# A pipe's own probability, as a share of the highest, has this weight beside that of its surroundings. It breaks ties.
OWN_WEIGHT = 0.02
# A crew is worth sending at this chance of finding the leak. As waiting stops paying, a smaller chance will do.
FIRST_CHANCE = 0.85
LAST_CHANCE = 0.55
# It stops paying after this long, or when the water lost costs about five call-outs at BattLeDIM's prices.
PATIENCE_DAYS = 20.0
PATIENCE_M3 = 3000.0
# A leak is no longer located when the chance falls below this.
LOST_CHANCE = 0.35
# A search area holds a real leak with this probability, unless that takes more pipes than this.
AREA_SHARE = 0.9
MOST_AREA_PIPES = 300


class Dispatch:
    """Pipes are counted by their place in `network.pipes`."""

    def __init__(self, network: Network, paths: Paths) -> None:
        self._paths, self._lengths = paths, network.lengths[network.pipes]
        self.reach = lru_cache(4096)(self._reach)

    def lead(self, probabilities: Floats) -> tuple[int, Floats]:
        """Break the tie among the likeliest pipes in favour of the one from which a crew is likeliest to find the leak.

        Return it, and the probabilities with its own averaged with those that would still be above it.
        """
        order = np.argsort(-np.round(probabilities, 4), kind="stable")[:MOST_TIED]
        shares = probabilities[order] / probabilities[order[0]]
        tied = order[shares >= TIED_SHARE]
        chances = np.array([probabilities[self.reach(pipe)].sum() for pipe in tied.tolist()])
        place = int(np.round(chances + OWN_WEIGHT * shares[: len(tied)], 4).argmax())
        pooled, levelled = [int(tied[place])], probabilities.copy()
        for pipe in tied[:place].tolist():
            if probabilities[pipe] > probabilities[pooled].mean():
                pooled.append(pipe)
        levelled[pooled] = probabilities[pooled].mean()
        return pooled[0], levelled

    def located(self, chances: Floats, first: int, sent_to: int | None, days: float, volume: float) -> bool:
        """Say whether the first pipe is worth a crew, given each pipe's chance and where one was last sent."""
        reached = self.reach(first)
        if sent_to is not None:
            if first in (searched := self.reach(sent_to)):
                return bool(chances[reached].sum() >= LOST_CHANCE)
            reached = np.setdiff1d(reached, searched)  # a second crew adds only what the first can't reach
        impatience = min(max(days / PATIENCE_DAYS, volume / PATIENCE_M3), 1)
        return bool(chances[reached].sum() >= FIRST_CHANCE + (LAST_CHANCE - FIRST_CHANCE) * impatience)

    def search_area(self, probabilities: Floats) -> tuple[list[int], float]:
        """Return the pipes that hold the leak in the least length, the most promising first, and that length."""
        order = np.argsort(-np.round(probabilities, 9) / np.maximum(self._lengths, 1), kind="stable")
        count = int(probabilities[order].cumsum().searchsorted(AREA_SHARE * probabilities.sum())) + 1
        pipes = order[: min(count, MOST_AREA_PIPES)]
        return pipes.tolist(), float(self._lengths[pipes].sum())

    def _reach(self, pipe: int) -> Ints:
        """List the pipes within a crew's reach of this one."""
        return np.flatnonzero(self._paths.from_pipe(pipe, CREW_RADIUS_M) <= CREW_RADIUS_M)
