"""Finding the branches that a case has in the wrong state, from the angles themselves and not from a change."""

from dataclasses import replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.diagnosis.classifier import Classifier
from monitor.power.diagnosis.likelihood import Cause, Change
from monitor.power.diagnosis.pre_event import PreEventCache
from monitor.power.diagnosis.priors import hints_of
from monitor.power.diagnosis.verdict import Verdict
from monitor.power.physics import flow
from monitor.power.physics.angles import relative
from monitor.power.physics.currents import Currents
from monitor.power.physics.grid import Grid
from monitor.power.physics.operating_point import (
    MULTIPLES,
    PHASE_ERROR,
    SCALE_SPREAD,
    case_uncertainty,
    estimate,
    scaling_injections,
)
from monitor.power.physics.response import Response

STALE = 4.0  # log odds: a case is far more often out of date than a line opens within one window
# The likeliest branch is switched if some branch is wrong with the first probability, and this one with the second.
CERTAINTY, LOCATED = 0.9, 0.5
MOST_ROUNDS = 8
MOST_FAR_ENDS = 400  # angle channels; more see enough without the far ends of their lines


def corrected_topology(case: Grid, buses: Ints, angles: Floats, currents: Currents) -> Mask:
    """Return which branches are closed, given each channel's mean angle."""
    grid = case
    for _ in range(MOST_ROUNDS):
        verdict = wrong_states(grid, buses, angles, currents)
        wrong = [branch for branch in verdict.likeliest_switching() if verdict.corridor(grid, branch) >= LOCATED]
        if verdict.probability(Cause.SWITCHING) < CERTAINTY or not wrong:
            break
        closed = grid.closed.copy()
        closed[wrong] ^= True
        grid = flow.switched(case, closed)
    return grid.closed.copy()


def wrong_states(grid: Grid, buses: Ints, angles: Floats, currents: Currents, ordered: tuple[int, ...] = ()) -> Verdict:
    """Weigh the angles' distance from a solved grid's like a change of level, with the case's errors as its noise."""
    hints = STALE + hints_of(grid.closed, currents.states(grid), ordered)
    if len(buses) <= MOST_FAR_ENDS:
        buses, angles = currents.with_far_ends(grid, buses, angles)
    known = np.isfinite(angles) & (grid.islands()[buses] >= 0)
    if known.sum() < 3:
        return Verdict(())
    point = estimate(grid, buses[known], angles[known])
    buses, angles, scale = buses[known][point.trusted], angles[known][point.trusted], point.load_scale
    grid = flow.solve(replace(grid, load=scale * grid.load, generation=scale * grid.generation)) or grid
    response, modelled = Response(grid, buses, settled=True), np.angle(grid.voltage[buses])
    scaled, elements = SCALE_SPREAD * response.sensitivity @ scaling_injections(grid), case_uncertainty(response)
    always = PHASE_ERROR**2 * np.eye(len(buses)) + np.outer(scaled, scaled)
    noises = tuple(always + multiple**2 * elements for multiple in MULTIPLES)
    change = Change(relative(angles - modelled, response.islands[buses]), noises)
    classifier = Classifier.of(PreEventCache(grid, buses), grid.closed, modelled, change, hints)
    return classifier.level()[0] if classifier else Verdict(())
