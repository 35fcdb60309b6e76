"""The linearisations in use. Operating points recur, so a year of readings needs few EPANET solutions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import MOST_CUT_OFF
from monitor.water.hydraulics.solver import STANDING_M3H
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Baseline, Linearisation

CACHE_BYTES = 600 << 20
MOST_LINEARISATIONS = 400
# The cache is thinned only between blocks, so it can overfill. Beyond this multiple of its capacity, no linearisation
# is added for a first estimate.
OVERFULL = 1.5
# A first estimate counts as this share of a use.
ROUGH_USE = 0.1
# Once a mode's failures exceed its solutions by this many, it is tried only once a day.
MOST_FAILURES = 3


@dataclass
class OperatingPoints:
    """Where the linearisations are, which is all that must be stored: each follows from its place and the baseline."""

    inputs: list[Floats] = field(default_factory=list)
    modes: list[Mask] = field(default_factory=list)
    uses: list[float] = field(default_factory=list)
    """How many slots each has served."""
    failures: dict[str, int] = field(default_factory=dict)
    """How often EPANET has had no solution, for each mode."""

    def forgive(self) -> None:
        """Let each mode that has failed be tried once more."""
        self.failures = {mode: count - 1 for mode, count in self.failures.items() if count > 1}

    def add(self, inputs: Floats, mode: Mask, uses: float = 0.0) -> None:
        self.inputs.append(inputs)
        self.modes.append(mode)
        self.uses.append(uses)

    def ranking(self) -> list[int]:
        return sorted(range(len(self.uses)), key=lambda number: -self.uses[number])

    def busiest(self, count: int) -> "OperatingPoints":
        chosen = OperatingPoints()
        for number in self.ranking()[:count]:
            chosen.add(self.inputs[number], self.modes[number], self.uses[number])
        return chosen


class LinearisationCache:
    def __init__(self, instruments: Instruments, baseline: Baseline, points: OperatingPoints) -> None:
        self.instruments, self.baseline, self.points = instruments, baseline, points
        instruments.hydraulics.adjust(baseline.link_errors, baseline.switched)
        self.linearisations = [
            Linearisation(instruments, baseline, *place) for place in zip(points.inputs, points.modes, strict=True)
        ]
        self._families: dict[bytes, tuple[Ints, Floats, Floats]] = {}
        elements = len(instruments.network.node_ids) + len(instruments.network.link_ids)
        inputs = instruments.first_head + len(instruments.stores)
        size = elements * (4 * instruments.channels + 12 * inputs + 300) + 200 * instruments.channels**2
        self.capacity = min(MOST_LINEARISATIONS, max(CACHE_BYTES // size, 8))

    @property
    def full(self) -> bool:
        return len(self.linearisations) > self.capacity

    def thin(self) -> None:
        """Drop the less used linearisations if there are too many, which changes the numbers of the rest."""
        if self.full:
            kept = sorted(self.points.ranking()[: self.capacity // 2])
            lists: tuple[list[Any], ...] = self.linearisations, self.points.inputs, self.points.modes, self.points.uses
            for entries in lists:
                entries[:] = [entries[number] for number in kept]
            self._families.clear()

    def find(self, inputs: Floats, modes: Mask, slack: float = 1.0) -> Ints:
        """Return the number of a linearisation for each row, adding those needed; -1 where EPANET has no solution.

        With `slack` above 1 a more remote linearisation will do, and in a full cache any of the same mode.
        """
        found = np.full(len(inputs), -1)
        rows_of: dict[bytes, list[int]] = {}
        for row, mode in enumerate(modes):
            rows_of.setdefault(mode.tobytes(), []).append(row)
        for key, listed in rows_of.items():
            rows = np.array(listed)
            while len(rows):
                found[rows] = self._nearest(key, inputs[rows], slack)
                rows = rows[found[rows] < 0]
                if len(rows):
                    found[rows[0]] = number = self._add(inputs[rows[0]].copy(), modes[rows[0]].copy(), slack)
                    rows = rows[1:] if number >= 0 else rows[:0]
        for number in found[found >= 0].tolist():
            self.points.uses[number] += 1 if slack == 1 else ROUGH_USE
        return found

    def _nearest(self, key: bytes, inputs: Floats, slack: float) -> Ints:
        if key not in self._families:
            self._families[key] = self._family(key)
        numbers, centres, forms = self._families[key]
        if not len(numbers):
            return np.full(len(inputs), -1)
        moves = inputs - centres
        products = moves @ forms
        distances = (products[..., : inputs.shape[1]] * moves).sum(axis=2)
        if slack == 1 or not self.full:
            distances[(products[..., inputs.shape[1] :] < -1).any(axis=2)] = np.inf
        reach = np.inf if slack > 1 and self.full else slack
        return np.where(distances.min(axis=0) <= reach**2, numbers[distances.argmin(axis=0)], -1)

    def _family(self, key: bytes) -> tuple[Ints, Floats, Floats]:
        """Stack the linearisations of one mode: their numbers, inputs, and remoteness beside margins."""
        numbers = [number for number, linear in enumerate(self.linearisations) if linear.mode.tobytes() == key]
        members = [self.linearisations[number] for number in numbers]
        inputs = self.instruments.first_head + len(self.instruments.stores)
        forms = np.zeros((len(members), inputs, inputs + max((a.margins.shape[1] for a in members), default=0)))
        for form, linear in zip(forms, members, strict=True):
            form[:, : inputs + linear.margins.shape[1]] = np.hstack([linear.remoteness, linear.margins])
        return np.array(numbers), np.array([[linear.inputs] for linear in members]), forms

    def _add(self, inputs: Floats, mode: Mask, slack: float) -> int:
        failures, key = self.points.failures, mode.tobytes().hex()
        solved = sum(linear.mode.tobytes().hex() == key for linear in self.linearisations)
        if failures.get(key, 0) > MOST_FAILURES + solved or (
            slack > 1 and len(self.linearisations) > OVERFULL * self.capacity
        ):
            return -1
        if (linear := self._solve(inputs, mode)) is None:
            failures[key] = failures.get(key, 0) + 1
            return -1
        self.linearisations.append(linear)
        self.points.add(inputs, mode)
        self._families.pop(mode.tobytes(), None)
        return len(self.linearisations) - 1

    def _solve(self, inputs: Floats, mode: Mask) -> Linearisation | None:
        try:
            linear = Linearisation(self.instruments, self.baseline, inputs, mode)
        except (SolverError, np.linalg.LinAlgError, RuntimeError, ValueError):  # how SciPy says singular, or not finite
            return None
        # Among check valves EPANET can settle on a state in which a pump stands still that is seen to deliver.
        boundary = linear.solution.boundary
        standing = (linear.solution.flows[boundary.delivering] < STANDING_M3H).any()
        demands = np.abs(boundary.demands - self.baseline.losses)
        return None if standing or demands[linear.laplacian.cut_off].sum() > MOST_CUT_OFF * demands.sum() else linear


def grouped(numbers: Ints) -> list[tuple[int, Ints]]:
    """List each number that is used, with its rows. -1 is left out."""
    return [(number, (numbers == number).nonzero()[0]) for number in sorted(set(numbers.tolist()) - {-1})]
