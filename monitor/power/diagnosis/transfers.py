"""Power that takes another path as an explanation: a DC link or a phase shifter moves.

Either puts power in at one bus and takes it out at another, as a line's trip does. What tells them from a trip is
that their size is free. Cases often leave such devices out, so every pair of buses has a small prior too. Without
that, a trip of the wrong size would win for want of a rival.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import comb

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.signatures import Match, match
from monitor.power.diagnosis.likelihood import Cause, Hypothesis
from monitor.power.diagnosis.priors import Priors, load_sizes
from monitor.power.physics.grid import Complexes, Grid
from monitor.power.physics.response import Response

# The share of sudden changes that each kind of device causes if the case names any, and that of those it leaves out.
DEVICE_SHARE, UNNAMED_SHARE = 0.05, 0.003
USUAL_SHIFT = np.radians(4.0)  # that a phase shifter seldom passes at once: a few taps
# The reactive power at each end, over the active: what a converter draws, and what a tap's change of ratio adds.
CONVERTER_REACTIVE, SHIFTER_REACTIVE = 0.4, 0.2
MOST_ENDS = 64  # buses that are tried as the ends of a link which the case does not name


@dataclass(frozen=True, eq=False)
class Transfers:
    """One kind of transfer, at each of many places."""

    cause: Cause
    ends: Ints
    """(places, 2): buses."""
    powers: Complexes
    """(places, 2): what goes in at each, for a size of 1 pu."""
    largest: Floats
    """The size that each seldom passes."""
    reactive: float
    log_prior: float
    """Of each place."""

    def at(self, places: Ints) -> "Transfers":
        own = self.ends[places], self.powers[places], self.largest[places]
        return Transfers(self.cause, *own, self.reactive, self.log_prior)


def transfers_of(grid: Grid, region: Ints, ends: Ints) -> Iterator[Transfers]:
    """Yield the named devices within a region of buses, a shift in any branch there, and a link between any `ends`."""
    inside = (grid.islands() >= 0) & np.isin(np.arange(len(grid.buses)), region)
    branches, ends = np.flatnonzero(grid.closed & inside[grid.ends].all(axis=1)), ends[inside[ends]]
    links, pairs = grid.dc_links, ends[np.column_stack(np.triu_indices(len(ends), 1))]
    for kind, cause, places, share, among in (
        (_links, Cause.DC_LINK, links[inside[links].all(axis=1)], DEVICE_SHARE, len(links)),
        (
            _shifts,
            Cause.PHASE_SHIFT,
            np.intersect1d(grid.phase_shifters, branches),
            DEVICE_SHARE,
            len(grid.phase_shifters),
        ),
        (_shifts, Cause.TRANSFER, branches, UNNAMED_SHARE, len(grid.branches)),
        (_links, Cause.TRANSFER, pairs, UNNAMED_SHARE, comb(len(grid.buses), 2)),
    ):
        if len(places):
            yield kind(grid, cause, places, float(np.log(share / among)))


def _links(grid: Grid, cause: Cause, ends: Ints, log_prior: float) -> Transfers:
    """A link may be as large as a power station, or as what the case has at its ends."""
    largest = np.maximum(load_sizes(grid)[0][ends].min(axis=1), np.median(grid.rating[grid.rating > 0]))
    powers = np.tile([1 + 0j, -1 + 0j], (len(ends), 1))
    return Transfers(cause, ends, powers, largest, CONVERTER_REACTIVE, log_prior)


def _shifts(grid: Grid, cause: Cause, branches: Ints, log_prior: float) -> Transfers:
    per_radian = 1j * grid.end_terms()[branches][:, [0, 1], [1, 0]] * [1, -1]
    sizes = np.abs(per_radian[:, 0])
    powers = per_radian / sizes[:, None]
    return Transfers(cause, grid.ends[branches], powers, USUAL_SHIFT * sizes, SHIFTER_REACTIVE, log_prior)


def match_transfers(gram: Floats, seen: Floats, ends: Ints, inputs: Complexes, largest: Floats) -> Match:
    """Match transfers that put `inputs` in at their `ends`, both (places, 2), without forming their signatures.

    S has two white rows for each end, for a real and an imaginary input. `gram` is S·Sᵀ, and `seen` is S @ the change.
    """
    rows = (2 * ends[..., None] + np.arange(2)).reshape(-1, 4)
    weights = np.stack([inputs.real, inputs.imag], axis=-1).reshape(-1, 4)
    energy = np.einsum("ci,cij,cj->c", weights, gram[rows[:, :, None], rows[:, None]], weights)
    return match(np.vecdot(weights, seen[rows]), np.maximum(energy, 0), 0.0, largest)


def screen_transfers(
    response: Response, priors: Priors, branches: Ints, white: Floats, whitener: Floats, count: int, least_odds: float
) -> Iterator[Hypothesis]:
    """Yield the likeliest of each kind whose rough log odds reach `least_odds`. `white` is `whitener` @ the change.

    Devices that the case does not name are looked for around these `branches`.
    """
    grid = response.grid
    region = np.unique([*grid.ends[branches], *grid.ends[grid.phase_shifters], *grid.dc_links])
    # Two rows for each bus: what its P, and its Q, does to the white channels.
    rows = response.sensitivity.T[(region[:, None] + [0, response.count]).ravel()] @ whitener.T
    gram, seen = rows @ rows.T, rows @ white
    fits = np.abs(seen[::2]) / np.maximum(np.sqrt(np.diag(gram)[::2]), 1e-300)
    for kind in transfers_of(grid, region, region[np.argsort(-fits, kind="stable")[:MOST_ENDS]]):
        found = match_transfers(gram, seen, region.searchsorted(kind.ends), kind.powers, kind.largest)
        best = np.argsort(-found.log_odds, kind="stable")[:count]
        for place in best[found.log_odds[best] + kind.log_prior >= least_odds]:
            yield _hypothesis(response, kind, place, float(found.amplitude[place]), priors.injections)


def _hypothesis(response: Response, kind: Transfers, place: int, size: float, log_odds: float) -> Hypothesis:
    """As for a step of load, the size has a prior that is uniform in its logarithm, up to the usual largest."""
    ends, powers = kind.ends[place], size * kind.powers[place]
    own, injected = np.append(ends, ends + response.count), np.append(powers.real, powers.imag)
    state, seen = response.columns(own) @ injected, response.sensitivity[:, own]
    factors = np.column_stack([seen @ injected, seen[:, 2:] * kind.reactive * size])
    log_prior = log_odds + kind.log_prior - np.log(2) - 3 * np.log1p((size / kind.largest[place]) ** 2)
    curvature = response.angles(state) - state[response.buses]
    return Hypothesis(kind.cause, tuple(sorted(ends.tolist())), float(log_prior), curvature, factors, state)
