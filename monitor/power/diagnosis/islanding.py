"""Islands, which show by their frequency: their angles slip apart, or stay locked together."""

from dataclasses import replace

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import ProbableCause, Verdict
from monitor.power.physics import flow
from monitor.power.physics.angles import relative, wrap
from monitor.power.physics.grid import Grid, components

SLIP = np.radians(60)  # of drift within one level's frames, which is more than any swing of a connected grid
LOCKED_ANGLE = np.radians(20)  # two islands have rejoined if their angles are this near to the model's,
LOCKED_SPREAD = np.radians(1)  # and the angle between them has a standard deviation below this


def locked(grid: Grid, branch: int, buses: Ints, frames: Floats) -> bool:
    """Say whether the angles on the two sides of an open branch keep the distance that they would if it were closed."""
    parts = components(len(grid.buses), grid.ends[grid.closed])
    joined = replace(grid, closed=grid.closed | (np.arange(len(grid.closed)) == branch))
    phasors = np.nan_to_num(np.exp(1j * (frames - np.angle((flow.solve(joined) or joined).voltage[buses]))))
    start, end = (phasors[:, parts[buses] == parts[bus]].sum(axis=1) for bus in grid.ends[branch])
    distances = np.angle(start * end.conj())[(start != 0) & (end != 0)]
    if 2 * len(distances) <= len(frames):
        return False
    return bool(np.abs(distances).max() < LOCKED_ANGLE and distances.std() < LOCKED_SPREAD)


def slipping(grid: Grid, buses: Ints, frames: Floats, islands: Ints) -> Verdict | None:
    """Find the branches whose loss alone would part the channels that slip steadily away from the others."""
    increments = relative(np.diff(frames, axis=0), islands)
    heard = 2 * np.isfinite(increments).sum(axis=0) > len(increments)
    if len(increments) < 3 or not heard.any():
        return None
    speeds = np.nanmedian(wrap(increments[:, heard] - increments[:, heard][:, :1]), axis=0)
    away = np.abs(speeds - np.sort(speeds)[len(speeds) // 2]) * len(increments) > SLIP
    bridges = grid.graph().bridges
    marked, everyone = (np.bincount(buses[heard], weights, len(grid.buses)) for weights in (away, np.ones(len(away))))
    slipped, counted, machines = bridges.side_sums(np.column_stack([marked, everyone, grid.rating > 0])).T
    beyond = (slipped == away.sum()) & (counted == slipped)
    within = (slipped == 0) & (counted == len(away) - away.sum())
    parting = bridges.edges[(beyond | within) & (machines > 0) & (machines < np.count_nonzero(grid.rating))]
    if not away.any() or not len(parting):
        return None
    return Verdict(tuple(ProbableCause(Cause.SWITCHING, (branch,), 1 / len(parting)) for branch in parting.tolist()))
