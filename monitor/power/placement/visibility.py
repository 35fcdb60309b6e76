"""Which trips a set of PMUs can see, and which it can tell apart, at the case file's operating point."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from scipy.special import expit

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.runtime.progress import progress
from monitor.power.physics.ambient import Metric
from monitor.power.physics.grid import Grid, components
from monitor.power.physics.response import Response

TYPICAL_NOISE = np.radians(0.01)  # of one channel's increments, where no history says better
SHAPE_ERROR = 0.02  # of a signature's length: what the model's errors add to it along any one direction
AMPLITUDE_ERROR = 0.15
LOOK_ALIKE = 4.0  # squared standard deviations between two signatures, within which the wrong one is often named
MOST_FAR_ENDS = 2000  # which bounds memory
BRANCHES_AT_ONCE = 256
SOLVED_AT_ONCE = 16  # columns; more no longer fit in the CPU's cache


def trip_signatures(grid: Grid, buses: Ints) -> Floats:
    """Return the step in these buses' angles at the instant when each branch opens, (buses, branches)."""
    response, injections = _trips(grid)
    signatures = np.empty((len(buses), len(grid.branches)), np.float32)
    for start in range(0, len(buses), SOLVED_AT_ONCE):
        watching = buses[start : start + SOLVED_AT_ONCE]
        gradients = np.zeros((2 * response.count, len(watching)), order="F")
        gradients[watching, np.arange(len(watching))] = 1
        # A bus that goes dead has no angle, and its PMU shows that as plainly as any step.
        signatures[start : start + SOLVED_AT_ONCE] = (injections @ response.effects(gradients)).T.clip(-1, 1)
    return np.asarray(signatures)


@lru_cache(1)  # placing asks about one grid twice
def _trips(grid: Grid) -> tuple[Response, csr_array]:
    """Return the grid's response, and the injections that stand for each branch's trip, (branches, 2·buses)."""
    response = Response(grid, np.arange(len(grid.buses)), settled=False)
    live = np.flatnonzero(grid.closed & (response.islands[grid.ends[:, 0]] >= 0))
    terminals, inverse, size = response.terminals(live), np.empty((len(live), 4, 4)), 2 * response.count
    for start in progress(range(0, size, SOLVED_AT_ONCE), "tripping each branch"):
        columns = response.columns(np.arange(start, min(size, start + SOLVED_AT_ONCE)))
        branches, places = np.nonzero((start <= terminals) & (terminals < start + SOLVED_AT_ONCE))
        inverse[branches, :, places] = columns[terminals[branches], terminals[branches, places, None] - start]
    injections, _ = response.switching(live[:, None], inverse)
    cells = np.repeat(live, 4), terminals.ravel()
    return response, csr_array((injections.ravel(), cells), shape=(len(grid.branches), size))


def separation(own: Floats, cross: Floats, other: Floats, spread: float | Floats = AMPLITUDE_ERROR) -> Floats:
    """Return how many variances lie between one white signature and another whose amplitude is 1 ± `spread`.

    `own` and `other` are their energies, and `cross` is their product.
    """
    noise = 1 + SHAPE_ERROR**2 * own
    absorbed = (cross - other) ** 2 / (other + noise / spread**2)
    return np.asarray((own - 2 * cross + other - absorbed) / noise)


def chance_seen(energy: Floats, limit: float, freedom: int) -> Floats:
    """The chance that a signature and the noise together cross the step test's threshold, near enough."""
    return np.asarray(expit(1.7 * (energy + freedom - limit) / np.sqrt(4 * energy + 2 * freedom + 1)))


@dataclass(frozen=True, eq=False)
class Visibility:
    """For each branch."""

    in_service: Mask
    step: Floats
    """The largest step between two PMUs, in rad."""
    seen: Mask
    like_injection: Mask
    """It cuts off buses that have no PMU, and so looks like the loss of their load or generation."""
    group: Ints
    """Shared by branches that look alike."""

    @property
    def recognised(self) -> Mask:
        return self.seen & ~self.like_injection

    def groups(self) -> list[Ints]:
        return [np.flatnonzero(self.group == label) for label in np.flatnonzero(np.bincount(self.group) > 1)]

    def summary(self) -> dict[str, int]:
        alike = np.bincount(self.group)[self.group] > 1
        return {
            "branches_in_service": int(self.in_service.sum()),
            "named_alone": int((self.recognised & ~alike).sum()),
            "named_as_one_of_a_group": int(alike.sum()),
            "seen_as_lost_load_or_generation": int((self.seen & self.like_injection).sum()),
            "unseen": int((self.in_service & ~self.seen).sum()),
        }


def visibility(grid: Grid, buses: Ints, covariance: Floats | None = None, terminals: Ints | None = None) -> Visibility:
    """`covariance` is that of the channels' increments, and the currents at these `terminals` are measured.

    A measured current shows its own branch's trip, and counts as one more angle at the branch's far end.
    """
    terminals = np.empty(0, np.int64) if terminals is None else terminals
    measured = np.isin(np.arange(len(grid.branches)), terminals // 2)
    far = np.setdiff1d(grid.ends.ravel()[terminals[grid.closed[terminals // 2]] ^ 1], buses)[:MOST_FAR_ENDS]
    noise = TYPICAL_NOISE**2 * np.eye(len(buses)) if covariance is None else covariance
    usual = TYPICAL_NOISE**2 if covariance is None else np.median(np.diag(covariance))
    noise, buses = block_diag(noise, usual * np.eye(len(far))), np.append(buses, far)
    count, islands = len(grid.branches), grid.islands()
    in_service = grid.closed & (islands[grid.ends[:, 0]] >= 0)
    if np.count_nonzero(islands[buses] >= 0) < 2:
        nothing = np.zeros(count, dtype=bool)
        return Visibility(in_service, np.zeros(count), nothing, nothing, np.arange(count))
    metric = Metric(noise, islands[buses])
    signatures = trip_signatures(grid, buses)
    white = metric.matrix.T @ signatures
    energy = (white**2).sum(axis=0)
    seen, like_injection = chance_seen(energy, metric.limit, metric.freedom) > 0.5, grid.cuts_off_unwatched(buses)
    seen, like_injection = seen | (measured & in_service), like_injection & ~measured
    named, pairs = np.flatnonzero(seen & ~like_injection & ~measured), [np.empty((0, 2), np.int64)]
    white, energy = white[:, named], energy[named]
    for start in range(0, len(named), BRANCHES_AT_ONCE):
        rows = slice(start, start + BRANCHES_AT_ONCE)
        cross = white[:, rows].T @ white
        apart = np.maximum(separation(energy[rows, None], cross, energy), separation(energy, cross, energy[rows, None]))
        pairs.append(named[np.argwhere(apart < LOOK_ALIKE) + np.array([start, 0])])
    return Visibility(in_service, np.ptp(signatures, axis=0), seen, like_injection, components(count, np.vstack(pairs)))
