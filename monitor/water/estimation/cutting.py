"""Where one block of slots ends and the next begins: every four hours, and around a jump in the readings.

A block of its own after a jump lets a burst be judged at once. The tripwire decides nothing else.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, MINUTE, SECOND, Micros
from monitor.core.covariance import RollingCovariance, whitener
from monitor.water.estimation.blocks import BLOCK_S
from monitor.water.twin.slots import held_over

# A jump is judged after this many slots, the fewest among which a spike stands out. Longer slots fill a block anyway.
WIDTH = 3
LONGEST_SLOT = 30 * MINUTE
# A change is the mean of the last `WIDTH` slots, less the mean of this many slots before them.
EARLIER = 9
CONTEXT = WIDTH + EARLIER + 1
# The covariance of changes forgets in this many days, and so does a usual day's largest χ².
MEMORY_DAYS = 10
# A jump has this many times a usual day's largest χ².
MARGIN = 1.6
# White noise reaches about this χ² in a day, which serves until the real one is learned.
FIRST_LARGEST = 15.0


@dataclass
class Tripwire:
    """Watches the raw readings for changes unlike those of recent days."""

    slot: Micros
    changes: RollingCovariance
    probes: Floats
    """(gauges, cases): each column gives the size of one kind of change, in deviations."""
    largest: float = FIRST_LARGEST

    @classmethod
    def starting(cls, gauges: int, slot: Micros) -> "Tripwire":
        return cls(slot, RollingCovariance.empty(gauges, MEMORY_DAYS * DAY / slot), np.zeros((gauges, 1)))

    def first_jump(self, values: Floats, first: int) -> int | None:
        """Return the first row of values (slots, gauges), from `first` on, at which a jump begins."""
        jumping = self._sizes(self._changes(values)) > MARGIN * self.largest
        begins = np.flatnonzero((jumping & ~np.r_[False, jumping[:-1]])[first:])
        return first + int(begins[0]) if len(begins) else None

    def learn(self, values: Floats, bursts: Floats) -> None:
        """Learn from the last day of values. `bursts` (gauges, cases) are the changes that it should see."""
        if self.slot > LONGEST_SLOT or len(changes := self._changes(values)[CONTEXT:]) < WIDTH:
            return
        surprises = np.maximum(self._sizes(changes) / self.largest, 1 / np.e)
        if self.changes.weight:
            share = max(1 / MEMORY_DAYS, len(changes) / (len(changes) + self.changes.weight))
            self.largest *= min(float(surprises.max()), np.e) ** share
        # Spikes are scaled down, or one would inflate the covariance and hide jumps for weeks.
        self.changes.add(changes / np.sqrt(np.maximum(surprises / np.e, 1))[:, None])
        covariance = self.changes.scatter / self.changes.weight
        floor = covariance.diagonal() * len(covariance) / self.changes.weight**2 + 1e-6
        whitening = whitener(covariance + np.diag(floor))
        signatures = whitening @ bursts
        self.probes = whitening.T @ (signatures / np.sqrt((signatures**2).sum(axis=0) + 1e-18))

    def _sizes(self, changes: Floats) -> Floats:
        return np.asarray(((changes @ self.probes) ** 2).max(axis=1))

    def _changes(self, values: Floats) -> Floats:
        changes, span = np.zeros(values.shape), WIDTH + EARLIER
        sums = np.cumsum(np.vstack([changes[:1], held_over(values, values[0])]), axis=0)
        middle = sums[EARLIER:-WIDTH]
        changes[span - 1 :] = (sums[span:] - middle) / WIDTH - (middle - sums[: len(middle)]) / EARLIER
        return np.where(np.isnan(changes), 0, changes)


def regular_end(seconds: Ints, slot: Micros) -> tuple[int, int] | None:
    """Return how many slots the first part of a day has, and which slot shows that it is complete, if any does yet."""
    part = seconds[0] // BLOCK_S
    if not len(rows := np.flatnonzero((seconds + slot // SECOND) // BLOCK_S != part)):
        return None
    # If its last slots never came, the first of a later part decides.
    return int(rows[0] + (seconds[rows[0]] // BLOCK_S == part)), int(rows[0])
