"""The covariance test: has the level of the angles moved since the last window, and do lost edges explain that?

Angles are θ = L⁺p, with an input whose second moment is p₀p₀ᵀ + diag(variances). The greedy search of
`monitor.graph` finds the edges whose loss best explains the window's sample second moment.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from monitor.core.arrays import Floats, Ints
from monitor.core.covariance import completed
from monitor.graph import EdgeModel, Graph, Injections, search
from monitor.graph.responses import solver
from monitor.power.diagnosis.likelihood import Change
from monitor.power.physics.ambient import LoadShape
from monitor.power.physics.angles import FREE, centred, relative, together
from monitor.power.physics.grid import Grid, hops
from monitor.power.physics.operating_point import injection_variances

# How far single loads and generators may have moved between two windows, as multiples of their spread about the case.
DRIFTS = (0.03, 0.1, 0.3, 1.0)
SWING_LEFT = 0.1  # the share of a window's variance that its mean may still hold
DC_ERROR = 0.03  # of the largest change: what a lossless linear model of the grid misses on each channel
LEVEL_NOISE = np.radians(0.005)  # by which any channel's level wanders, whatever was learned
WILD, WILD_SPREADS = np.radians(0.5), 8.0  # a value this far, plus so many usual distances, from the median is left out
MOST_NODES, CENTRES = 800, 10  # the search covers the 800 buses nearest to the 10 channels that stand out most
MOST_EDGES = 4
RIVALS = 4  # for each edge found


@dataclass(frozen=True, eq=False)
class Level:
    angles: Floats
    """Each channel's mean, up to its island's common angle; NaN if it had no value."""
    deviations: Floats
    """(frames, channels) about that mean."""


def level_of(frames: Floats, islands: Ints, guess: Floats, screened: bool = True) -> Level:
    """Average frames (frames, channels) in rad, without their common turning and, if `screened`, their outliers.

    `guess` has an angle for every channel, and lines up frames in which different ones are missing.
    """
    present = ~np.isnan(frames) & (islands >= 0)
    if present[:, islands >= 0].all():
        guess, passes = frames[-1], 1
    else:
        turned = np.exp(1j * np.nan_to_num(relative(frames - guess, islands))) * present
        guess, passes = guess + np.angle(turned.sum(axis=0)), 4
    for _ in range(passes):
        deviations = np.where(present, relative(frames - guess, islands), 0)
        shift = deviations.sum(axis=0) / np.maximum(present.sum(axis=0), 1)
        guess = guess + shift
    if screened and len(frames) > 4 and np.abs(deviations - shift).max() > WILD:
        steps = relative(frames - guess, islands)
        steps -= np.median(np.nan_to_num(steps), axis=1, keepdims=True)
        distances = np.abs(np.nan_to_num(steps - np.median(np.nan_to_num(steps), axis=0)))
        if (wild := distances > WILD + WILD_SPREADS * np.median(distances, axis=0)).any():
            return level_of(np.where(wild, np.nan, frames), islands, guess, screened=False)
    return Level(np.where(present.any(axis=0), guess, np.nan), (deviations - shift) * present)


def level_noise(ambient: Floats, *windows: Floats) -> Floats:
    """Add to the covariance of ambient changes what the windows' own sample covariances say of their swings."""
    rows = np.vstack([own * np.sqrt(max(SWING_LEFT, 1 / len(own)) / len(own)) for own in windows if len(own)])
    noise = ambient + rows.T @ rows
    noise.flat[:: len(noise) + 1] += LEVEL_NOISE**2
    return np.asarray(noise)


def level_change(moved: Floats, noise: Floats, shape: LoadShape) -> Change:
    return Change(moved, (noise, *(noise + drift**2 * shape.covariance + shape.scaling_covariance for drift in DRIFTS)))


def unexplained(change: Change, islands: Ints, faulty: list[int]) -> dict[int, float]:
    """Return how far each `faulty` channel moved beyond what the other channels imply."""
    present = np.flatnonzero(np.isfinite(change.angles))
    hidden = np.isin(present, faulty)
    own = change.of(present)
    precision = np.asarray(np.linalg.inv(own.noises[1] + FREE * together(islands[present])), float)
    implied = completed(np.where(hidden, np.nan, own.angles)[None], precision)[0]
    return dict(zip(present[hidden].tolist(), (own.angles - implied)[hidden].tolist(), strict=True))


@dataclass(frozen=True)
class Disconnections:
    edges: tuple[int, ...]
    log_odds: float
    suggestions: list[tuple[int, ...]]
    """The set found, and others that come close."""


def greedy_disconnections(grid: Grid, buses: Ints, change: Change, log_priors: Floats) -> Disconnections:
    """Search from the operating point `grid`, at which the channels' angles were `change.angles` less than now.

    On a large grid only the part around the first channels is searched, and the rest acts on its border as inputs.
    """
    region = np.sort(np.argsort(hops(grid, buses[:CENTRES]), kind="stable")[:MOST_NODES])
    inside = np.isin(grid.ends, region)
    edges, channels = np.flatnonzero(inside.all(axis=1)), np.flatnonzero(np.isin(buses, region))
    tails, heads = region.searchsorted(grid.ends[edges].T)
    graph = Graph.of(len(region), tails, heads, grid.graph().weights[edges], ~grid.closed[edges])
    through = (grid.flows() @ [0.5, -0.5]).real
    inputs = np.zeros(len(region))
    np.add.at(inputs, np.array([tails, heads]), np.outer([1, -1], through[edges]))
    crossing = np.bincount(grid.ends.ravel(), np.repeat(through**2 * ~inside.all(axis=1), 2), len(grid.buses))
    spread = sparse.diags_array(DRIFTS[1] ** 2 * (injection_variances(grid) + crossing)[region], format="csr")

    nodes, change = region.searchsorted(buses[channels]), change.of(channels)
    islands = graph.islands[nodes]
    observation = sparse.csr_array(
        (np.ones(len(nodes)), (np.arange(len(nodes)), nodes)), shape=(len(nodes), len(region))
    )
    moved = centred(change.angles, islands)
    noise = change.noises[0] + FREE * together(islands) + (DC_ERROR * np.abs(moved).max()) ** 2 * np.eye(len(nodes))
    model = EdgeModel(graph, Injections(observation, inputs[None], spread, noise))
    now = centred(solver(graph, None)(inputs)[nodes], islands) + moved
    priors = np.where(model.changes_islands, -np.inf, log_priors[edges])
    found = search(model.given(np.outer(now, now) + change.noises[0]), 1.0, priors, MOST_EDGES)

    picks = tuple(edges[list(found.edges)].tolist())
    suggestions = [picks] if picks else []
    for place, odds in enumerate(found.rivals):
        others = picks[:place] + picks[place + 1 :]
        suggestions += [(*others, int(edges[edge])) for edge in np.argsort(-odds)[1:RIVALS] if odds[edge] > 0]
    return Disconnections(picks, found.log_odds, suggestions)
