"""Branches that open or close as explanations, and a quick screen that finds the few worth weighing."""

from typing import TypeAlias

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.signatures import match
from monitor.power.diagnosis.likelihood import Cause, Hypothesis
from monitor.power.diagnosis.priors import Priors
from monitor.power.physics.angles import centred, membership
from monitor.power.physics.grid import components
from monitor.power.physics.response import Response
from monitor.power.physics.switching_response import SwitchingResponse

PAIRED = 0.1  # the chance that a branch takes another with it
CORRIDOR_SHARE = 0.3  # of pairs: those with a bus in common, as on one tower or behind one breaker
SCREEN_SPREAD = 0.3  # of a signature's amplitude
MOST_BRANCHES = 250  # whose exact signatures are worked out; a large grid has more that are nowhere near
FIRSTS = 60  # branches that are tried as the stronger of a pair

Lead: TypeAlias = tuple[float, tuple[int, ...]]
"""Rough log odds, and places in `Switchings.branches`."""


class Switchings:
    """Branches that open or close, alone or in pairs."""

    def __init__(self, switching: SwitchingResponse, priors: Priors) -> None:
        self._switching, self.response, self.branches, self.priors = (
            switching,
            switching.response,
            switching.branches,
            priors,
        )
        self._relative_spread = np.hypot(
            SCREEN_SPREAD, switching.spreads[:, 0] / np.maximum(np.abs(switching.powers), 1e-6)
        )

    def screen(self, white: Floats, whitener: Floats, singles: int, pairs: int) -> list[Lead]:
        signatures, spread = whitener @ self._switching.singles, self._relative_spread
        correlation, gram = white @ signatures, signatures.T @ signatures
        energy, priors = np.diag(gram), self.priors.branches[self.branches]
        first = match(correlation, energy, 1.0, spread)
        odds = first.log_odds + priors
        found: list[Lead] = [(odds[place], (int(place),)) for place in np.argsort(-odds)[:singles]]
        # The second branch is matched against what the first leaves, with the first's amplitude integrated out.
        firsts = np.argsort(-odds)[:FIRSTS]
        left = correlation - first.amplitude[firsts, None] * gram[firsts]
        second = match(left, np.maximum(energy - first.variance[firsts, None] * gram[firsts] ** 2, 0), 1.0, spread)
        both = odds[firsts, None] + second.log_odds + priors
        both[:, firsts] = np.where(np.tri(len(firsts), dtype=bool), -np.inf, both[:, firsts])
        best = np.argpartition(-both, min(pairs, both.size) - 1, axis=None)[:pairs]
        for row, column in zip(*np.unravel_index(best, both.shape), strict=True):
            found.append((both[row, column], tuple(sorted([int(firsts[row]), int(column)]))))
        return [lead for lead in found if np.isfinite(lead[0])]

    def neighbours(self, place: int, white: Floats, whitener: Floats, count: int) -> list[Lead]:
        """Screen the pairs with one branch by their exact signatures, which for close branches don't add."""
        others = np.flatnonzero(np.arange(len(self.branches)) != place)
        cases = np.column_stack([np.minimum(others, place), np.maximum(others, place)])
        signatures = whitener @ self._switching.signatures(cases)
        odds = match(white @ signatures, (signatures**2).sum(axis=0), 1.0, SCREEN_SPREAD).log_odds
        odds += self.priors.branches[self.branches[cases]].sum(axis=1)
        return [(odds[case], tuple(cases[case].tolist())) for case in np.argsort(-odds)[:count]]

    def hypothesis(self, places: tuple[int, ...]) -> Hypothesis:
        switching, response, grid, chosen = (
            self._switching,
            self.response,
            self.response.grid,
            np.array(places),
        )
        branches, columns = self.branches[chosen], switching.columns(chosen)
        (injections,), (gains,) = switching.injections(chosen[None])
        state = columns @ injections
        factors = columns[response.buses] @ gains * switching.spreads[chosen].ravel()
        mean, groups, power = response.angles(state), None, 0.0
        log_prior = self._log_prior(branches)

        closed = grid.closed.copy()
        closed[branches] ^= True
        parts = components(response.count, grid.ends[closed])
        ends = parts[grid.ends[branches]]
        if (cut := ends[:, 0] != ends[:, 1]).any():
            dead = (np.bincount(parts, grid.rating) == 0)[parts]
            state[np.tile(dead, 2)], power = 0, float(np.abs(switching.powers[chosen][cut].real).sum())
            if len(np.unique(parts[response.buses])) > len(np.unique(response.islands[response.buses])):
                log_prior += self.priors.splits
            # A PMU on a dead bus may say anything.
            apart = np.eye(len(mean))[:, dead[response.buses]]
            live = membership(parts[response.buses]) * ~dead[response.buses, None]
            groups = np.hstack([apart, live[:, live.any(axis=0)]]) if response.settled else apart
        elif response.settled:
            state = response.refined(state, branches, columns)
            mean = response.angles(state)
        if response.settled:
            islands = parts[response.buses]
            mean, factors = centred(mean, islands), centred(factors, islands)
        groups = groups if groups is not None and groups.size else None
        elements = tuple(branches.tolist())
        return Hypothesis(Cause.SWITCHING, elements, log_prior, mean, factors, state, power, groups)

    def _log_prior(self, branches: Ints) -> float:
        """One branch goes first, and takes each of the others with it."""
        ends, usual = self.response.grid.ends, self.priors.usual_branches
        total = 1e-300
        for first in branches:
            others, near = branches[branches != first], (ends[:, :, None] == ends[first]).any(axis=(1, 2))
            near[first] = False
            shares = 1 - CORRIDOR_SHARE + CORRIDOR_SHARE * near[others] / max(usual[near].sum(), 1e-300)
            total += np.exp(self.priors.branches[first]) * np.prod(PAIRED * usual[others] * shares)
        return float(np.log(total))


def possible_branches(response: Response, priors: Priors) -> Ints:
    return np.flatnonzero(np.isfinite(priors.branches) & ~response.joining)


def nearby_branches(response: Response, priors: Priors, white: Floats, whitener: Floats) -> Ints:
    """List the branches that could have switched. On a large grid, keep those whose direction fits best."""
    possible = possible_branches(response, priors)
    directions = whitener @ response.transfers[0][:, possible]
    directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-300)
    fits = white @ directions
    best = directions[:, np.abs(fits).argmax()]
    # A second, smaller event shows only in what the best direction leaves.
    second = (white - best * (best @ white)) @ directions
    ranks = np.minimum(*(np.argsort(np.argsort(-np.abs(each), kind="stable")) for each in (fits, second)))
    return np.sort(possible[np.argsort(ranks, kind="stable")[:MOST_BRANCHES]])
