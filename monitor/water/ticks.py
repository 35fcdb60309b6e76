"""When the twin catches up with the readings: daily, at once after a jump, and every few hours when in doubt."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.covariance import RollingCovariance, whitener
from monitor.water.screen import LEAST_SLOTS

TICK = 6 * HOUR
# A change is the mean of so many slots, less that of so many before them.
LATEST = 4
EARLIER = 12
# The covariance of changes forgets in this many days, and so does a usual day's largest χ².
MEMORY_DAYS = 10
# A jump's χ² is this many times that. Noise alone reaches about the second in a day, which stands for it at first.
MARGIN = 1.4
FIRST_LARGEST = 15.0
# A jump's χ² is also this many times that of so many slots before it.
STANDING_OUT = 1.5
RECENT = 6
CONTEXT = LATEST + EARLIER + 2 * LEAST_SLOTS + RECENT

Rows = TypeVar("Rows", Floats, Ints, Mask)


@dataclass
class Tripwire:
    """Watches the raw readings for changes unlike those of recent days. It only decides when the twin is run."""

    changes: RollingCovariance
    probes: Floats
    """(gauges, cases): each column gives the size of one kind of change, in deviations."""
    largest: float = FIRST_LARGEST
    keen: bool = False
    """Whether most bursts would trip it at once, so that the twin may rest while it is quiet."""

    @classmethod
    def starting(cls, gauges: int, slot: Micros) -> "Tripwire":
        return cls(RollingCovariance.empty(gauges, MEMORY_DAYS * DAY / slot), np.zeros((gauges, 1)))

    def ticks(self, times: Ints, values: Floats) -> tuple[Mask, Mask]:
        """Mark the slots that end a period, and those that need the twin. Each depends on the `CONTEXT` before it."""
        changes, blind = _changes(values)
        sizes, limit = self._sizes(changes), MARGIN * self.largest
        usual = np.max([_delayed(sizes, lag) for lag in range(LEAST_SLOTS, LEAST_SLOTS + RECENT)], axis=0)
        jumping = sizes > np.maximum(limit, STANDING_OUT * usual)
        # It must have begun early enough for the screen to judge it.
        jumped = _delayed(jumping & ~_delayed(jumping, 1), LEAST_SLOTS - 1)
        periods = times // TICK
        before = np.r_[periods[:1], periods[:-1]]
        doubts = np.cumsum(blind | (sizes > limit) | (not self.keen))
        ending = periods > before
        doubted = doubts > doubts[periods.searchsorted(before)]
        return ending, jumped | (ending & doubted)

    def learn(self, values: Floats, count: int, bursts: Floats, slot: Micros) -> None:
        """Learn from the last `count` slots. `bursts` (gauges, cases) are the changes that it should see."""
        changes, blind = _changes(values)
        if len(changes := changes[-count:][~blind[-count:]]) < LEAST_SLOTS:
            return
        surprises = np.maximum(self._sizes(changes) / self.largest, 1 / np.e)
        if self.changes.weight:
            share = max(1 / MEMORY_DAYS, len(changes) / (len(changes) + self.changes.weight))
            self.largest *= min(float(surprises.max()), np.e) ** share
        # A spike would make it deaf for weeks.
        self.changes.add(changes / np.sqrt(np.maximum(surprises / np.e, 1))[:, None])
        covariance = self.changes.scatter / self.changes.weight
        floor = covariance.diagonal() * len(covariance) / self.changes.weight**2 + 1e-6
        whitening = whitener(covariance + np.diag(floor))
        signatures = np.hstack([whitening @ bursts, whitening])
        energies = (signatures**2).sum(axis=0)
        self.probes = whitening.T @ (signatures / np.sqrt(energies + 1e-18))
        self.keen = 2 * LATEST * slot <= TICK and bool(np.median(energies[: bursts.shape[1]]) > MARGIN * self.largest)

    def _sizes(self, changes: Floats) -> Floats:
        return np.asarray(((changes @ self.probes) ** 2).max(axis=1))


def _changes(values: Floats) -> tuple[Floats, Mask]:
    """Return the changes, and the slots that have none because a value has dropped out or come back."""
    # That would look like a jump in all the others, but a sensor that stays away is harmless.
    span, absent = LATEST + EARLIER, np.isnan(values)
    upsets = np.cumsum(np.r_[True, (absent[1:] != absent[:-1]).any(axis=1)])
    blind = upsets > _delayed(upsets, span - 1)
    sums = np.cumsum(np.where(absent, 0, values), axis=0)
    middle = _delayed(sums, LATEST)
    changes = (sums - middle) / LATEST - (middle - _delayed(sums, span)) / EARLIER
    changes[blind] = 0
    return changes, blind


def _delayed(rows: Rows, lag: int) -> Rows:
    delayed = np.zeros_like(rows)
    delayed[lag:] = rows[: max(len(rows) - lag, 0)]
    return delayed
