"""Whether any edge is lost, at a chosen false-alarm rate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import ceil
from typing import Self

import numpy as np
from scipy.special import logsumexp

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.runtime.progress import progress
from monitor.graph.checks import covariance_faults, number_faults, symmetric_matrix
from monitor.graph.filters import GraphFilter
from monitor.graph.problem import MatrixLike, Problem

EXCEEDANCES = 25
"""How many simulated statistics lie above the threshold. The rate met is then within 20 % of the one asked for (1σ)."""
LEAST_FALSE_ALARM = 1e-4
"""A lower rate would take more than a quarter of a million simulations."""


@dataclass(frozen=True, eq=False)
class Detection:
    statistic: float
    threshold: float
    _null: Floats = field(repr=False)
    _measure: Callable[[Floats], float] = field(repr=False)
    _nodes: int = field(repr=False)

    @property
    def detected(self) -> bool:
        return self.statistic > self.threshold

    @property
    def p_value(self) -> float:
        return (1 + int(np.sum(self._null >= self.statistic))) / (1 + len(self._null))

    def __bool__(self) -> bool:
        return self.detected

    def again(self, covariance: MatrixLike) -> Self:
        """Test another covariance of as many samples against the same threshold, which saves the simulation."""
        faults: list[str] = []
        moment = symmetric_matrix("covariance", covariance, faults)
        if moment is None or (faults := list(covariance_faults(moment, self._nodes))):
            raise InputError("the edges can't be tested", faults)
        return replace(self, statistic=self._measure(moment))


def detect(
    weights: MatrixLike,
    covariance: MatrixLike,
    graph_filter: GraphFilter,
    samples: int,
    signal_var: float | None = None,
    noise_var: float | None = None,
    *,
    false_alarm: float = 0.01,
    seed: int = 0,
) -> Detection:
    """Test whether any edge is lost. On an intact graph the answer is yes with probability `false_alarm`.

    The threshold comes from simulating the intact graph. Variances that are left out are estimated, in each
    simulation too. The other arguments are those of `identify`.
    """
    problem = Problem.checked(weights, covariance, graph_filter, signal_var, noise_var, _faults(samples, false_alarm))
    floored_model = lru_cache(maxsize=1)(problem.floored_model)

    def measure(moment: Floats) -> float:
        model, added_noise = floored_model(*problem.variances(moment))
        return pooled_evidence(samples / 2 * model.given(moment + added_noise).scores(problem.graph.live))

    signal, noise = problem.variances(problem.covariance)
    colour = problem.spectrum.basis * np.sqrt(signal * graph_filter.gain(problem.spectrum.frequencies) ** 2 + noise)
    random = np.random.default_rng(seed)
    trials = progress(range(ceil(EXCEEDANCES / false_alarm) - 1), "Simulating the intact graph")
    null = np.sort([measure(sample_covariance(colour, int(samples), random)) for _ in trials])
    return Detection(measure(problem.covariance), float(null[-EXCEEDANCES]), null, measure, problem.graph.nodes)


def pooled_evidence(log_ratios: Floats) -> float:
    """Return log Σ log(1 + ratio/edges), which rises with the odds of any loss if edges fail and show independently."""
    odds = log_ratios - np.log(len(log_ratios))
    # Far below zero the inner logarithm underflows, and is the odds themselves.
    return float(np.log(np.logaddexp(0, odds).sum()) if odds.max() > -100 else logsumexp(odds))


def sample_covariance(colour: Floats, samples: int, random: np.random.Generator) -> Floats:
    """Draw the mean of y·yᵀ over samples y = colour·(white noise), by Bartlett's decomposition."""
    rank = min(samples, colour.shape[1])
    root = np.tril(random.standard_normal((colour.shape[1], rank)), -1)
    np.fill_diagonal(root[:rank], np.sqrt(random.chisquare(samples - np.arange(rank))))
    root = colour @ root
    return np.asarray(root @ root.T / samples)


def _faults(samples: int, false_alarm: float) -> Iterator[str]:
    if faults := [*number_faults("samples", samples), *number_faults("false_alarm", false_alarm, below=1)]:
        yield from faults
        return
    if samples != int(samples):
        yield f"samples must be a whole number, not {samples!r}"
    if false_alarm < LEAST_FALSE_ALARM:
        yield f"false_alarm must be {LEAST_FALSE_ALARM:g} or more, because the threshold is simulated"
