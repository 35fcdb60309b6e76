"""From an episode's recording to a verdict on it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.special import log_softmax, logsumexp

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import SECOND, Micros
from monitor.core.signatures import posterior
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.priors import RULED_OUT, SHOWN_BY_CURRENT, Priors
from monitor.power.diagnosis.transfers import transfers_of
from monitor.power.diagnosis.verdict import BUS_CAUSES, LINE_CAUSES, TRANSFER_CAUSES, ProbableCause, Verdict
from monitor.power.diagnosis.waveforms.branch_sequences import branch_sequences
from monitor.power.diagnosis.waveforms.bus_sequences import bus_sequences
from monitor.power.diagnosis.waveforms.errors import Projection, WaveformErrors
from monitor.power.diagnosis.waveforms.matching import Fit, Matcher
from monitor.power.diagnosis.waveforms.sequences import STAYS, BranchState
from monitor.power.diagnosis.waveforms.transients import Transient, Waveforms
from monitor.power.physics.channels import Quantity, Signals
from monitor.power.physics.currents import Currents
from monitor.power.physics.dynamics import Dynamics
from monitor.power.physics.grid import Grid, hops
from monitor.power.physics.operating_point import estimate

UNSEEN = 0.08  # s at the end of the frames, in which a transient may have begun unnoticed
LEAD = 0.5  # s before the first transient, which show the swings that were under way
MOST_BUSES = 120  # that are simulated; the machines beyond them hold still
MOST_SEARCHED = 64  # buses among those, at which the event is looked for
MOST_ANGLES, MOST_OTHERS = 24, 20  # signals that are compared; the time goes with the cube of their number
CENTRES = 3  # the signals that step most, around which the region is chosen
SMALL_FLOW = 0.3  # of the median branch's flow: a line that carries less gets a lower prior
DEAD_LINE = 4.0  # log odds for a line with no current at all, against one in series that would leave it charged
LONGEST_ONE_POLE = 1.8  # s, after which protection has closed the pole again, or opened the others
POOR_FIT, STEEPNESS = 2.5, 8.0  # the odds of an unknown event are (misfit / POOR_FIT) ** STEEPNESS
POOR_LEADER = 10.0  # takes the place of POOR_FIT for a sequence that leads clearly
CLEAR_LEAD = 40.0  # log odds by which a sequence must lead for its rivals to be ignored
SEARCHED = 4.0  # log odds that a faint reclosing must gain, since it is the best of some fifty times
SETTLED = 0.9  # the leading explanation's probability from which no later review is needed
# The errors of typical machines are neither Gaussian nor independent, so log likelihoods are divided by the first of
# these, and after a short circuit by the second.
TEMPERATURE, AFTER_FAULT = 1.5, 3.0
# Those errors pile up as the rotors swing. So a later review asks mainly whether a line is back, and not which it is.
LATER_TEMPERATURE, LATER_SWAY = 6.0, 1.5  # its divisor, and the most log odds that it moves between two lines
NOTHING_OPENED = 0.2  # the least chance that a fault has passed with no line opened, whatever the first second showed
LEAST_CARRIED, LINES_CARRIED = 0.003, 4  # a later review's prior for other causes, and how many lines it tries

Place: TypeAlias = tuple[bool, tuple[int, ...]]
"""Whether it is a line, and an explanation's elements."""


@dataclass(frozen=True, eq=False)
class Recording:
    origin: Micros
    """The time of the first frame."""
    signals: Signals
    waveforms: Waveforms
    buses: Ints
    angles: Floats
    """The mean of each angle channel before the episode, on `buses`."""
    currents: Currents
    """Likewise."""
    after: Currents
    """In the last frames."""
    referenced: bool
    """Whether the angles are given against one of them."""

    def time(self, seconds: float) -> Micros:
        return self.origin + round(seconds * SECOND)

    def transients(self, trigger: Micros) -> list[Transient]:
        return self.waveforms.transients((trigger - self.origin) / SECOND)


@dataclass(frozen=True, eq=False)
class Review:
    verdict: Verdict
    grid: Grid
    """The operating point before the episode."""
    transients: list[Transient]
    faulted: bool
    """Whether the leading explanation begins with a short circuit."""
    one_pole: float
    """The probability that a line is left with one pole open, if a fault that has passed fits nearly as well."""
    settled: bool
    """Whether only another transient could change the verdict."""
    explains: tuple[bool, ...]
    """Whether the leading explanation has a cause for each transient."""


class Reviewer:
    """Chooses the part of the grid and the signals that bear on an episode, and weighs what happened there."""

    def __init__(self, grid: Grid, recording: Recording, hints: Floats) -> None:
        signals, islands = recording.signals, grid.islands()
        order = np.argsort(-recording.waveforms.steps.max(axis=0), kind="stable")
        order = order[islands[signals.bus[order]] == islands[signals.bus[order[0]]]]
        region = np.argsort(hops(grid, signals.bus[order[:CENTRES]]), kind="stable")[:MOST_BUSES]
        machines = np.flatnonzero((grid.rating > 0) & (islands == islands[region[0]]))
        # The simulation needs a machine, so the nearest one is added.
        region = np.append(region, machines[hops(grid, region[:1])[machines].argmin()])
        buses, angles = recording.currents.with_far_ends(grid, recording.buses, recording.angles)
        known = np.isfinite(angles) & (islands[buses] >= 0)
        priors = Priors.usual(grid, buses[known], buses[:0])
        if (near := known & np.isin(buses, region)).sum() > 1:
            known = near
        point = estimate(grid, buses[known], angles[known])

        phased = np.isin(
            signals.terminal, recording.currents.signals.terminal[recording.currents.wired_right(point.grid)]
        )
        usable = (signals.terminal < 0) | (phased != (signals.quantity == Quantity.CURRENT))
        order = order[(usable & np.isin(signals.bus, region))[order]]
        is_angle = signals.quantity[order] == Quantity.ANGLE
        chosen = np.sort(np.append(order[is_angle][:MOST_ANGLES], order[~is_angle][:MOST_OTHERS]))
        self._signals, self._waveforms = signals[chosen], recording.waveforms.of(chosen)
        self._area = region[:MOST_SEARCHED]
        self._region = np.union1d(region, self._signals.far_buses(grid))
        # Steps of a few MW come all the time, and are far likelier than the trip of a line that carries as little.
        flows = np.abs(point.grid.flows()[:, 0].real)
        faint = 2 * np.log(np.clip(flows / (SMALL_FLOW * np.median(flows[grid.closed]) + 1e-9), 0.01, 1)) * grid.closed
        self._grid, self._priors, self._referenced = point.grid, priors.hinted(hints + faint), recording.referenced
        self._states = recording.after.states(grid)
        died = (recording.currents.states(grid) > 0) & (self._states < 0)
        self._dying = recording.waveforms.of(
            np.flatnonzero((signals.quantity == Quantity.CURRENT) & died[signals.terminal // 2])
        )
        inside = np.flatnonzero(np.isin(grid.ends, self._region).all(axis=1))
        self._flow_spreads = np.zeros(len(grid.branches))
        self._flow_spreads[inside] = point.flow_spread(inside)

    def review(self, transients: list[Transient], stop: float, earlier: Verdict | None = None) -> Review:
        """Weigh the waveforms until `stop`. `earlier` is the verdict on fewer of them."""
        carried = _by_place(earlier) if earlier and earlier.probability(*LINE_CAUSES) >= 0.5 else None
        matcher = self._matcher(transients, stop, carried)
        fits, supposed = matcher.finalists(), False
        if len(transients) == 1 and (reclosing := matcher.faint_reclosing(fits)):
            other = self._matcher([*transients, reclosing], stop, carried)
            if (refitted := other.finalists())[0].log_odds > fits[0].log_odds + SEARCHED:
                transients, matcher, fits, supposed = [*transients, reclosing], other, refitted, True
        whole = stop >= self._waveforms.times[-1] - UNSEEN
        rivals = matcher.without_physics()
        explanations = [*map(self._explanation, fits), *(ProbableCause(cause, (), 0.0) for cause, _, _ in rivals)]
        log_priors = np.array([fit.log_prior for fit in fits] + [prior for _, prior, _ in rivals])
        densities = np.array([fit.log_odds - fit.log_prior for fit in fits] + [density for *_, density in rivals])
        if supposed:
            # No transient showed this reclosing. So other causes need not explain one, and the search has its price.
            others = np.array([not fit.sequences.states for fit in fits] + [False] * len(rivals))
            log_priors, densities = log_priors - np.log(STAYS) * others, densities + SEARCHED * others
        densities -= densities[: len(fits)].max()
        log_priors[: len(fits)] += [self._by_its_current(fit) * whole for fit in fits]
        if self._line_died_by(stop):
            log_priors[: len(fits)] -= [SHOWN_BY_CURRENT * (fit.sequences.cause == Cause.FAULT) for fit in fits]
        if stop - transients[0].start > LONGEST_ONE_POLE:
            log_priors[: len(fits)] += [RULED_OUT * fit.sequences.ends_on_one_pole for fit in fits]
        untried: list[ProbableCause] = []
        if earlier and carried:
            odds = _later_odds(explanations, log_priors, densities, carried, earlier.probability(Cause.FAULT))
            # Steps at a bus are not tried again, so they keep their probability unless another transient has come.
            if len(transients) - supposed == 1:
                untried = [each for each in earlier.of(*BUS_CAUSES) if each.cause != Cause.FAULT]
        else:
            odds = _odds(explanations, log_priors, densities, AFTER_FAULT if fits[0].sequences.faulted else TEMPERATURE)
            odds[-1] = np.logaddexp(odds[-1], logsumexp(odds[: len(fits)]) + _log_odds_of_none(fits))
        chances = (posterior(odds) * (1 - sum(each.probability for each in untried))).tolist()
        tried = (replace(each, probability=chance) for each, chance in zip(explanations, chances, strict=True))
        return self._summary(Verdict.merged([*tried, *untried]), fits, chances, transients)

    def _summary(self, verdict: Verdict, fits: list[Fit], chances: list[float], transients: list[Transient]) -> Review:
        leader = verdict.explanations[0]
        alike = [fit for fit in fits if (fit.sequences.cause, fit.elements) == (leader.cause, leader.elements)]
        faulted, states = (alike[0].sequences.faulted, alike[0].sequences.states) if alike else (False, ())
        # After a fault, a reclosing may be too faint to show as a transient, unless the line's current is measured.
        shown = not faulted or (bool(states) and self._states[leader.elements[0]] < 0)
        one_pole = sum(chance for chance, fit in zip(chances, fits, strict=False) if fit.sequences.ends_on_one_pole)
        passed = [fit.log_odds for fit in fits if fit.sequences.cause == Cause.FAULT]
        doubt = one_pole * (max(passed, default=-np.inf) > fits[0].log_odds - CLEAR_LEAD / 2)
        explains = alike[0].sequences.explains if alike else (False,) * len(transients)
        settled = shown and one_pole < 0.5 and leader.probability >= SETTLED
        return Review(verdict, self._grid, transients, faulted, doubt, settled, explains)

    def _matcher(self, transients: list[Transient], stop: float, carried: dict[Place, float] | None) -> Matcher:
        """With an earlier verdict `carried`, only its leading lines and faults are tried."""
        priors, area = self._priors, self._area
        if carried:
            lines = [at[0] for is_line, at in carried if is_line][:LINES_CARRIED]
            buses = [at[0] for is_line, at in carried if at and not is_line][:LINES_CARRIED]
            priors = replace(priors, branches=np.full(len(priors.branches), -np.inf))
            priors.branches[lines] = np.log([carried[True, (line,)] + 1e-9 for line in lines])
            area = np.intersect1d([*self._grid.ends[lines].ravel(), *buses], self._region)
        projection = Projection(self._waveforms, transients[0].start - LEAD, stop, transients)
        dynamics = Dynamics(self._grid, self._region, self._signals, projection.step, projection.of_cells)
        possible = np.isin(self._grid.ends, area).all(axis=1) & np.isfinite(priors.branches)
        transformers = np.flatnonzero(possible & self._grid.closed & self._grid.transformer)
        candidates = [
            *branch_sequences(dynamics, projection.timeline, priors, self._flow_spreads, possible),
            *bus_sequences(dynamics, projection.timeline, area, transformers),
        ]
        candidates = [each for each in candidates if each.states or each.cause == Cause.FAULT or not carried]
        transfers = [] if carried else list(transfers_of(self._grid, self._region, np.unique(area)))
        return Matcher(WaveformErrors(projection, dynamics, self._referenced), candidates, transfers)

    def _line_died_by(self, stop: float) -> bool:
        """Say whether a line that is dead at the end had lost its current by then, as after no passing fault."""
        changes = self._dying.values
        return bool((changes[self._dying.times <= stop][-1] < changes[-1] / 2).any())

    def _by_its_current(self, fit: Fit) -> float:
        """Return the log odds that a line's own current at the end adds to a sequence on that line."""
        states = fit.sequences.states
        if not states or not (seen := self._states[fit.elements[0]]):
            return 0.0
        if (seen > 0) != (states[-1] in (BranchState.CLOSED, BranchState.ONE_POLE)):
            return RULED_OUT
        return DEAD_LINE if seen < 0 and fit.sequences.cause == Cause.SWITCHING else 0.0

    def _explanation(self, fit: Fit) -> ProbableCause:
        cause, element = fit.sequences.cause, fit.elements[0]
        if cause == Cause.TAP:
            return ProbableCause(cause, (int(self._grid.ends[element, 0]),), 0.0)
        if cause not in (Cause.LOAD, Cause.GENERATOR):
            return ProbableCause(cause, fit.elements, 0.0)
        power = self._grid.voltage[element] * np.conj(fit.lasting_current)
        return ProbableCause(cause, fit.elements, 0.0, float(power.real), float(power.imag))


def _log_odds_of_none(fits: list[Fit]) -> float:
    """If the best sequence fits poorly and others do about as well, as after a deep fault, none of them is believed.

    With several transients even a clear leader is doubted, because no sequence stands for unrelated events.
    """
    close = (fit for fit in fits if fit.log_odds > fits[0].log_odds - CLEAR_LEAD)
    places = {fit.elements for fit in close if fit.sequences.cause not in TRANSFER_CAUSES}  # they copy any trip
    if len(places) <= 2 and len(fits[0].sequences.explains) == 1:
        return -np.inf
    return float(STEEPNESS * np.log(fits[0].misfit / (POOR_FIT if len(places) > 2 else POOR_LEADER) + 1e-9))


def _odds(explanations: list[ProbableCause], log_priors: Floats, densities: Floats, temperature: float) -> Floats:
    """`densities` are against the best fit's. How well noise alone fits does not depend on the machines."""
    return log_priors + densities / np.where([each.cause == Cause.NOTHING for each in explanations], 1, temperature)


def _later_odds(
    explanations: list[ProbableCause], log_priors: Floats, densities: Floats, carried: dict[Place, float], passed: float
) -> Floats:
    """Keep each line near its `carried` probability, and share that among the sequences that it could have had.

    `passed` is the earlier probability of a fault that opened nothing.
    """
    odds, causes = log_priors + densities / LATER_TEMPERATURE + np.log(LEAST_CARRIED), [e.cause for e in explanations]
    possible = log_priors > RULED_OUT / 2
    lines, faults = np.isin(causes, LINE_CAUSES) & possible, np.isin(causes, Cause.FAULT)
    if not lines.any():
        return np.asarray(odds)
    best = densities[lines].max()
    for place in {_place(each) for each, is_line in zip(explanations, lines, strict=True) if is_line}:
        own = np.array([_place(each) == place for each in explanations]) & lines
        sway = best / LATER_TEMPERATURE + max((densities[own].max() - best) / LATER_TEMPERATURE, -LATER_SWAY)
        odds[own] = np.log(carried[place] + 1e-9) + sway + log_softmax(log_priors[own] + densities[own] / AFTER_FAULT)
    if faults.any():
        odds[faults] = np.log(max(NOTHING_OPENED, passed) / faults.sum()) + densities[faults] / LATER_TEMPERATURE
    return np.asarray(odds)


def _by_place(verdict: Verdict) -> dict[Place, float]:
    """The likeliest first."""
    chances: dict[Place, float] = defaultdict(float)
    for each in verdict.explanations:
        chances[_place(each)] += each.probability
    return dict(sorted(chances.items(), key=lambda entry: -entry[1]))


def _place(explanation: ProbableCause) -> Place:
    return explanation.cause in LINE_CAUSES, explanation.elements
