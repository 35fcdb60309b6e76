"""Weighing all explanations of one change of angles against each other."""

from collections.abc import Iterable

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.signatures import posterior
from monitor.power.diagnosis.levels import CENTRES, MOST_NODES
from monitor.power.diagnosis.likelihood import Cause, Change, Hypothesis, Likelihood
from monitor.power.diagnosis.pre_event import PreEventModel
from monitor.power.diagnosis.priors import Priors
from monitor.power.diagnosis.search import Search, Weighed
from monitor.power.diagnosis.verdict import ProbableCause, Verdict
from monitor.power.physics.angles import FREE, centred, membership, together
from monitor.power.physics.grid import Grid, components, hops

CLOCK_SHARE, UNKNOWN_SHARE = 0.1, 0.01  # of sudden changes
CLOCK_SPREAD = 3.0  # times the jump that is seen: a jump's size has no natural scale
ROUNDING = 1e-9  # of a norm: a difference below this share of it is none
MOST_CHANNELS = 160  # that one decision uses; the far side of a large grid adds time, and no evidence


def weigh(
    pre_event: PreEventModel,
    likelihoods: Iterable[Likelihood],
    priors: Priors,
    calm: float = 0.0,
    suggested: Iterable[tuple[int, ...]] = (),
) -> Verdict:
    """`calm` is the log prior of no event. `suggested` are sets of branches to weigh besides those found here."""
    weighed: list[Weighed] = []
    suggested = list(suggested)
    for likelihood in likelihoods:
        if not weighed:
            weighed += [(each, likelihood(each)) for each in _without_physics(likelihood, calm)]
        weighed += Search(likelihood, pre_event, priors, suggested).run(max(odds for _, odds in weighed))
    # Earlier evidence multiplies all the variants of an explanation alike.
    usual: dict[tuple[Cause, tuple[int, ...]], float] = {}
    for each, _ in weighed:
        usual[each.cause, each.elements] = max(each.log_prior, usual.get((each.cause, each.elements), -np.inf))
    earlier = [priors.known.get((e.cause, e.elements), -np.inf) - usual[e.cause, e.elements] for e, _ in weighed]
    probabilities = posterior(np.array([odds for _, odds in weighed]) + np.logaddexp(0, earlier))
    return Verdict.merged(
        ProbableCause(each.cause, each.elements, probability, float(each.power.real), float(each.power.imag))
        for (each, _), probability in zip(weighed, probabilities.tolist(), strict=True)
    )


def uses_all_channels(grid: Grid, channels: int) -> bool:
    return channels <= MOST_CHANNELS and len(grid.buses) <= MOST_NODES


def informative_channels(grid: Grid, buses: Ints, change: Change) -> Ints:
    """Choose the channels that stand out most from what the others imply, and those nearest to them, best first."""
    if uses_all_channels(grid, len(buses)):
        return np.arange(len(buses))
    precision = np.linalg.inv(change.noises[0] + FREE * together(grid.islands()[buses]))
    order = np.argsort(-np.abs(precision @ change.angles) / np.sqrt(np.diag(precision)), kind="stable")
    distances = hops(grid, buses[order[:CENTRES]])[buses[order]]
    distances[: MOST_CHANNELS // 3] = 0
    return order[np.argsort(distances, kind="stable")[:MOST_CHANNELS]]


def _without_physics(likelihood: Likelihood, calm: float) -> list[Hypothesis]:
    """No event; clocks that jumped; and some event that we have no model of."""
    response, change = likelihood.response, likelihood.change
    count, grid = len(change.angles), response.grid
    found = [_plain(Cause.NOTHING, calm, np.zeros((count, 0)))]

    precision = np.linalg.inv(likelihood.typical())
    stations = components(response.count, grid.ends[grid.transformer])[response.buses]
    shared = np.hstack([membership(response.buses), membership(stations)])
    clocks = np.hstack([np.eye(count), shared[:, shared.sum(axis=0) > 1]])
    chosen, residual, log_prior = np.zeros((count, 0)), change.angles, 0.0
    for _ in range(min(3, (count - 1) // 2)):
        pulls = precision @ clocks
        energy = (clocks * pulls).sum(axis=0)
        # A clock that is already blamed, or that is a whole island's, has nothing of its own left to explain.
        if not (free := energy > 10 / FREE).any():
            break
        best = int(np.argmax(np.where(free, (residual @ pulls) ** 2 / np.where(free, energy, 1), -1)))
        jump = residual @ pulls[:, best] / energy[best]
        chosen = np.column_stack([chosen, CLOCK_SPREAD * jump * clocks[:, best]])
        log_prior += np.log(CLOCK_SHARE / clocks.shape[1])
        # Channels of one clock don't step quite alike, where their phasors pass through different filters.
        apart = np.diag(np.abs(chosen).sum(axis=1) * 0.002)[:, chosen.any(axis=1)]
        found.append(_plain(Cause.CLOCK, log_prior, np.hstack([chosen, apart]), np.flatnonzero(chosen.any(axis=1))))
        precision = precision - np.outer(pulls[:, best], pulls[:, best]) / energy[best]

    angles = centred(change.angles, likelihood.islands)
    anywhere = response.sensitivity[:, : response.count] * (response.islands >= 0)
    for factors in (anywhere, anywhere * grid.rating, np.eye(count)):
        # No injection moves channels apart that are all on one bus.
        if (size := np.linalg.norm(centred(factors, likelihood.islands))) > ROUNDING * np.linalg.norm(factors):
            found.append(_plain(Cause.UNKNOWN, np.log(UNKNOWN_SHARE), np.linalg.norm(angles) / size * factors))
    return found


def _plain(cause: Cause, log_prior: float, factors: Floats, elements: Iterable[int] = ()) -> Hypothesis:
    return Hypothesis(cause, tuple(map(int, elements)), log_prior, np.zeros(len(factors)), factors)
