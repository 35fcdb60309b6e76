"""The readings of the last two weeks, which the twin compares again when they or the believed faults change."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, Micros
from monitor.water.estimation.blocks import Block
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.effects import Assumption, Departure
from monitor.water.estimation.faults import Fault
from monitor.water.estimation.feedback import Feedback
from monitor.water.estimation.late_values import filled, merged
from monitor.water.estimation.search import Search
from monitor.water.twin.comparison import Recent
from monitor.water.twin.slots import Slots, slot_numbers

KEPT_SPAN = 14 * DAY
# Blocks are compared again when the believed faults have changed so much that the nonlinear part reaches this χ².
BENT = 20.0
# Senseless readings would change the faults without end. So each new block earns this many comparisons of old ones,
# and no more than `MOST_COMPARISONS` are saved up.
COMPARISONS_A_BLOCK = 3
MOST_COMPARISONS = 60
# The ages, in blocks, at which that is checked.
SAMPLED_AGES = (80, 60, 44, 32, 23, 16, 11, 8, 6, 4, 3, 2, 1)
# A fault that has ended is taken out of the blocks for good after this long at most.
SETTLED = 10 * DAY


@dataclass
class KeptBlock:
    slots: Slots
    recent: Recent
    """As the twin began the block."""
    known: Assumption
    held: Departure
    """All that the twin held when it last compared the block."""

    @property
    def times(self) -> list[Micros]:
        """Of its first, middle and last slot."""
        return [int(self.slots.times[row]) for row in (0, len(self.slots) // 2, -1)]


@dataclass
class KeptReadings:
    recent: Recent
    known: Assumption
    """What is beyond question from now on: operators' changes, and faults that have left the search."""
    blocks: list[KeptBlock] = field(default_factory=list)
    allowance: int = MOST_COMPARISONS

    def latest(self, count: int) -> list[Floats]:
        """Return the values of so many slots, in pieces."""
        pieces: list[Floats] = []
        for block in reversed(self.blocks):
            if count <= 0:
                break
            pieces.insert(0, block.slots.values[-count:])
            count -= len(block.slots)
        return pieces


class ResidualSource:
    """Keeps the filter's blocks in step with the readings and with the faults as they are believed."""

    def __init__(self, feedback: Feedback, search: Search, readings: KeptReadings) -> None:
        self._feedback, self._search, self._readings = feedback, search, readings
        self._kalman, self._effects, self._faults = search.kalman, search.kalman.ordinary.effects, search.belief.faults

    def preview(self, parts: list[Slots]) -> list[Block]:
        """Compare slots with no fault assumed, and keep nothing."""
        return self._feedback.preview(parts, self._readings.known, self._readings.recent)

    def add(self, slots: Slots, variances: Floats) -> None:
        readings = self._readings
        readings.blocks = [kept for kept in readings.blocks if kept.slots.times[-1] > slots.times[-1] - KEPT_SPAN]
        readings.allowance = min(readings.allowance + COMPARISONS_A_BLOCK, MOST_COMPARISONS)
        readings.blocks.append(KeptBlock(slots, readings.recent, readings.known, self._effects.none))
        self.compare(int(slots.times[0]), variances)

    def insert(self, late: Slots, length: Micros, parts_of: Callable[[Slots], Ints]) -> None:
        """Put late slots into the kept blocks, and make new ones in the parts of a day that had none."""
        blocks, numbers = self._readings.blocks, slot_numbers(late.times, length)
        new = np.ones(len(late), bool)
        for kept in blocks:
            first, last = slot_numbers(kept.slots.times[[0, -1]], length)
            if (within := (first <= numbers) & (numbers <= last)).any():
                kept.slots, new = merged(filled(kept.slots, late, length), late[within], length), new & ~within
        late = late[new & (late.times > (self._kalman.window.time or 0))]
        places = np.searchsorted([kept.slots.times[0] for kept in blocks], late.times)
        for place, part in sorted(
            {*zip(places.tolist(), (parts := parts_of(late)).tolist(), strict=True)}, reverse=True
        ):
            blocks.insert(place, replace(blocks[place], slots=late[(places == place) & (parts == part)]))

    def compare(self, since: Micros, variances: Floats) -> None:
        """Run the twin on the kept blocks that reach past this time."""
        if not (again := [kept for kept in self._readings.blocks if kept.slots.times[-1] >= since]):
            return
        recent, blocks, window = again[0].recent, list[Block](), self._kalman.window
        for kept in again:
            assumption = self._assumption(kept)
            kept.recent, kept.held = recent, assumption.departure
            block, recent = self._feedback.compare(kept.slots, assumption, recent)
            blocks += [block] if block else []
        self._readings.recent, first = recent, len(window.blocks)
        while first and window.blocks[first - 1].end > again[0].slots.times[0]:
            first -= 1
        self._kalman.put(first, blocks, variances)

    def relinearise(self, variances: Floats) -> bool:
        """Compare again the blocks for which the twin held faults too far from those now believed."""
        if self._readings.allowance <= 0:
            return False
        # Faults change little from one block to the next, so the older blocks are sampled.
        blocks, nodes = self._readings.blocks, self._effects.basis.nodes
        kept = [blocks[-age] for age in SAMPLED_AGES if age <= len(blocks)]
        wanted = [self._assumption(block).departure for block in kept]
        gaps = np.linalg.norm(
            np.array([a.losses - b.held.losses for a, b in zip(wanted, kept, strict=True)]) @ nodes.T, axis=1
        )
        bent = np.array([a.switched != b.held.switched for a, b in zip(wanted, kept, strict=True)])
        if gaps[worst := int(gaps.argmax())]:
            strain = len(kept[worst].slots) * min(self._feedback.strain(wanted[worst], kept[worst].held), 1e9)
            # What is not linear grows with the square of a change, and its χ² with the fourth power.
            bent |= strain * (gaps / gaps[worst]) ** 4 >= BENT
        if bent.any():
            earliest = int(bent.argmax())
            self.compare(
                since := int(kept[earliest - 1].slots.times[-1]) + 1 if earliest else int(blocks[0].slots.times[0]),
                variances,
            )
            self._search.doubt(since)
            self._readings.allowance -= self.count(since)
        return bool(bent.any())

    def count(self, since: Micros) -> int:
        """Return how many kept blocks lie wholly after this time."""
        return sum(kept.slots.times[0] - self._feedback.slot // 2 >= since for kept in self._readings.blocks)

    def retire(self, now: Micros) -> None:
        """Forget the faults that ended well before now, and those of no further interest that began long ago."""
        for fault in self._faults.copy():
            course = fault.trace.course
            if course.end is None:
                if course.base and fault.cause in (Cause.DEMAND, Cause.CHANGE):
                    self.forget(fault)
            elif now - course.end > min(4 * (course.end - fault.onset) + DAY, SETTLED):
                self.forget(fault)

    def forget(self, fault: Fault) -> None:
        """Take a fault out of the search, and what it did out of the blocks. If it still runs, it goes on as known."""
        readings, regression = self._readings, self._search.regression
        before, effects = regression.effects(fault)
        ends = self._kalman.spans[1]
        for kept in readings.blocks:
            fitted = effects[min(int(ends.searchsorted(kept.times[1])), len(ends) - 1)]
            kept.known += self._held(fault, *kept.times) + Assumption(self._effects.none, -fitted)
        if fault.trace.course.end is None:
            readings.known += self._held(fault, int(ends[-1])) + Assumption(self._effects.none, -effects[-1])
        self._kalman.subtract(before, effects)
        self._faults.remove(fault)
        regression.refit(self._faults)

    def held(self, time: Micros) -> Departure:
        """Return all that the twin holds for readings that come now."""
        return sum((self._held(fault, time) for fault in self._faults), self._readings.known).departure

    def _assumption(self, kept: KeptBlock) -> Assumption:
        causes, times = self._search.causes.elements, kept.times
        active = (fault for fault in self._faults if fault.cause in causes and fault.onset <= times[1])
        return sum((self._held(fault, *times) for fault in active), kept.known)

    def _held(self, fault: Fault, *times: Micros) -> Assumption:
        """A link is switched as at the middle one of the times. Any other fault has its least size among them."""
        effects, shares = self._effects, [fault.trace.course.at(time) for time in times]
        if fault.switched is not None and shares[len(times) // 2] > 0:
            return effects.known(replace(effects.none, switched=(fault.switched,)))
        share = max(min(shares), 0.0)
        if not share or fault.chance(fault.cause) <= 0.5:
            return effects.known(effects.none)
        whole = self._search.causes.assumption(fault.cause, fault.explanations[fault.cause])
        return Assumption(
            Departure(share * whole.departure.losses, share * whole.departure.others), share * whole.effects
        )
