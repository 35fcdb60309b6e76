"""Finding, among all events in one regime, the few that could explain a change, and weighing those.

A *screen* is a linear match of all events under one covariance. The first screen uses a rough covariance, and the
second that of the best hypothesis so far. What passes gets its full likelihood.
"""

from collections.abc import Iterable
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.covariance import whitener
from monitor.power.diagnosis.injections import BusEvents
from monitor.power.diagnosis.likelihood import Cause, Hypothesis, Likelihood
from monitor.power.diagnosis.pre_event import PreEventModel
from monitor.power.diagnosis.priors import Priors
from monitor.power.diagnosis.switchings import Lead, Switchings, nearby_branches
from monitor.power.diagnosis.transfers import screen_transfers
from monitor.power.physics.angles import centred
from monitor.power.physics.response import MACHINE_REACTANCE

ROUGH_ERROR = 0.02  # of the largest change, on every channel, for the first screen
SINGLES, PAIRS, BUSES = 8, 6, 4  # the most of each that the second screen passes on; the first passes on half
STRAYS = 3  # the best single events are weighed again with one machine far from its model
# A screen's covariance suits some events better than others, so it drops only those that trail its best by these
# log odds plus this share of the best's.
SCREENED_OUT, SCREENED_OUT_SHARE = 40.0, 0.05
PAIR_SHORTFALL = 6.0  # log odds by which a pair may trail the best single branch, of which it is mostly a copy
HOPELESS = 25.0  # log odds behind the best: a regime whose first guesses are this poor is not searched further

Weighed: TypeAlias = tuple[Hypothesis, float]


class Search:
    def __init__(
        self, likelihood: Likelihood, pre_event: PreEventModel, priors: Priors, suggested: list[tuple[int, ...]]
    ) -> None:
        self._likelihood, response = likelihood, likelihood.response
        self._rough = whitener(_rough_covariance(likelihood))
        # Joining two islands is too far from linear to screen, and once settled it shows only by the end of their slip.
        suggested = [each for each in suggested if not response.joining[list(each)].any()]
        if not response.settled:
            suggested += [(int(each),) for each in np.flatnonzero(response.joining & np.isfinite(priors.branches))]
        branches = nearby_branches(response, priors, self._rough @ likelihood.change.angles, self._rough)
        branches = np.union1d(branches, np.array([branch for each in suggested for branch in each], dtype=np.int64))
        self._switchings = Switchings(pre_event.switching_response(response.settled, branches), priors)
        self._injections = BusEvents(response, priors)
        self._switched: dict[tuple[int, ...], Weighed] = {}
        self._injected: dict[tuple[Cause, tuple[int, ...]], Weighed] = {}
        self._tripped: dict[tuple[int, ...], Weighed] = {}
        self._switch(tuple(branches.searchsorted(sorted(each)).tolist()) for each in suggested)

    def run(self, to_beat: float) -> list[Weighed]:
        self._screen(self._rough, 0.5)
        best, odds = self._ranked()[0]
        if odds < to_beat - HOPELESS:
            return self._ranked()
        whiten = whitener(self._likelihood.typical(best))
        best_single = self._screen(whiten, 1.0)
        white, ranked = (
            whiten @ self._likelihood.change.angles,
            sorted(self._switched, key=lambda c: -self._switched[c][1]),
        )
        for place in list(dict.fromkeys(place for case in ranked for place in case))[:2]:
            if self._switched.get((place,), (None, odds))[1] > odds - HOPELESS or len(ranked[0]) > 1:
                pairs = self._switchings.neighbours(place, white, whiten, PAIRS // 2)
                self._switch([(place,), *_within(pairs, best_single - PAIR_SHORTFALL)])
        weighed = self._ranked()
        # Rivals that are all far behind the best single event stay so, whatever one machine does.
        close = [each for each, odds in weighed if odds > weighed[0][1] - HOPELESS]
        simple = [each for each, _ in weighed if len(each.elements) == 1 and each.groups is None]
        strays = map(
            self._likelihood.with_stray_machine, simple[: STRAYS if len(close) > 1 or len(close[0].elements) > 1 else 0]
        )
        return weighed + [(stray, self._likelihood(stray)) for stray in strays]

    def _screen(self, whiten: Floats, share: float) -> float:
        """Weigh what passes, and return the rough log odds of the best single branch."""
        white, buses = whiten @ self._likelihood.change.angles, round(share * BUSES)
        leads = self._switchings.screen(white, whiten, round(share * SINGLES), round(share * PAIRS))
        singles, pairs = ([lead for lead in leads if len(lead[1]) == size] for size in (1, 2))
        best_single = max((odds for odds, _ in singles), default=-np.inf)
        least = best_single - SCREENED_OUT - SCREENED_OUT_SHARE * abs(best_single)
        self._switch([*_within(singles, least), *_within(pairs, best_single - PAIR_SHORTFALL)])
        injections = self._injections.screen(white, whiten, buses, least)
        response, priors, branches = self._switchings.response, self._switchings.priors, self._switchings.branches
        transfers = screen_transfers(response, priors, branches, white, whiten, buses // 2, least)
        for each in (*injections, *transfers):
            key, weighed = (each.cause, each.elements), (each, self._likelihood(each))
            self._injected[key] = max(self._injected.get(key, weighed), weighed, key=itemgetter(1))
        for each in self._injections.machine_trips(white, whiten, buses) if injections else ():
            if each.elements not in self._tripped:
                self._tripped[each.elements] = each, self._likelihood(each)
        return best_single

    def _switch(self, cases: Iterable[tuple[int, ...]]) -> None:
        for places in cases:
            if places not in self._switched:
                hypothesis = self._switchings.hypothesis(places)
                self._switched[places] = hypothesis, self._likelihood(hypothesis)

    def _ranked(self) -> list[Weighed]:
        weighed = [*self._switched.values(), *self._injected.values(), *self._tripped.values()]
        return sorted(weighed, key=itemgetter(1), reverse=True)


def _within(leads: list[Lead], least_odds: float) -> list[tuple[int, ...]]:
    return [places for odds, places in leads if odds >= least_odds]


def _rough_covariance(likelihood: Likelihood) -> Floats:
    """Allow for an error on every channel, and for machines that each answer the change at the nearest channels."""
    response, angles = likelihood.response, likelihood.change.angles
    if response.settled:
        angles = centred(angles, likelihood.islands)
    covariance = likelihood.typical() + (ROUGH_ERROR * np.abs(angles).max()) ** 2 * np.eye(len(angles))
    if not response.settled:
        machines = np.flatnonzero(response.grid.rating)
        seen = response.sensitivity[:, machines]
        nearness = np.square(seen**2)
        moved = np.abs(angles) @ nearness / np.maximum(nearness.sum(axis=0), 1e-300)
        errors = seen * (response.grid.rating[machines] / MACHINE_REACTANCE * moved / 3)
        covariance += errors @ errors.T
    return np.asarray(covariance)
