"""Which edges are lost (Shaked and Routtenberg, IEEE Trans. Signal Inf. Process. Netw. 7, 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Literal, get_args

import numpy as np
from scipy.special import logit

from monitor.core.signatures import posterior
from monitor.graph.checks import number_faults
from monitor.graph.filters import GraphFilter
from monitor.graph.neighbourhood import LocalHypothesis
from monitor.graph.problem import Edge, MatrixLike, Problem
from monitor.graph.search import exhaustive, greedy, search

Method = Literal["posterior", "greedy", "neighbourhood", "exhaustive"]
Lost = tuple[int, ...]

MOST_ROUNDS = 6
"""Of searching, and estimating again from what was found. Two or three settle it."""


@dataclass(frozen=True)
class Identification:
    edges: list[Edge]
    """The lost edges (i, j), with i < j, sorted."""
    log_odds: float
    """The log-likelihood ratio of that set against no loss, plus the prior's log odds."""
    probabilities: dict[Edge, float]
    """For each of `edges`: that it is lost, and not another edge or none in its place. Only "posterior" gives these."""
    signal_var: float
    noise_var: float


def edge_scores(
    weights: MatrixLike,
    covariance: MatrixLike,
    graph_filter: GraphFilter,
    signal_var: float | None = None,
    noise_var: float | None = None,
) -> dict[Edge, float]:
    """Return the paper's l - ρ for the loss of each edge (i, j), i < j. Above zero, the loss fits the data better.

    `weights` is a symmetric adjacency matrix, dense or sparse. `covariance` is the signals' mean of y·yᵀ.
    A variance that is left out is estimated on the intact graph.
    """
    problem = Problem.checked(weights, covariance, graph_filter, signal_var, noise_var)
    scores = graph_filter.scores(problem.graph, problem.covariance, *problem.variances(problem.covariance))
    return dict(zip(problem.edges, scores.tolist(), strict=True))


def identify(
    weights: MatrixLike,
    covariance: MatrixLike,
    graph_filter: GraphFilter,
    samples: float,
    signal_var: float | None = None,
    noise_var: float | None = None,
    *,
    method: Method = "posterior",
    max_edges: int | None = None,
    prior: float | None = None,
    beta: int = 1,
) -> Identification:
    """Find the edges that were lost, given the covariance of `samples` independent signals.

    "posterior" charges each edge its prior odds, takes picks back and swaps them. The other methods are the paper's.
    `prior` is the probability that any one edge is lost. Left out, "posterior" estimates it and the others charge
    nothing. `max_edges` bounds the answer, and "exhaustive" needs it. `beta` is the reach of "neighbourhood" in edges.

    >>> weights = np.ones((3, 3)) - np.eye(3)
    >>> path = np.array([[1, -1, 0], [-1, 2, -1], [0, -1, 1]])
    >>> from monitor.graph import GMRF
    >>> identify(weights, np.linalg.pinv(path) + 0.1 * np.eye(3), GMRF(), 100, signal_var=1, noise_var=0.1).edges
    [(0, 2)]
    """
    faults = _option_faults(samples, method, max_edges, prior, beta)
    problem = Problem.checked(weights, covariance, graph_filter, signal_var, noise_var, faults)

    def log_prior(lost: int) -> float:
        # Laplace's rule of succession gives the share of the edges that are lost. Above a half, it would name every
        # edge about which the data say nothing.
        share = min((lost + 1) / (len(problem.edges) + 2), 0.5) if method == "posterior" else 0.5
        return float(logit(prior or share))

    @cache
    def find(variances: tuple[float, float], charge: float) -> tuple[Lost, float, dict[Edge, float]]:
        model, added_noise = problem.floored_model(*variances)
        data = problem.covariance + added_noise
        start = LocalHypothesis.of(model, data, beta) if method == "neighbourhood" else model.given(data)
        found = {"posterior": search, "exhaustive": exhaustive}.get(method, greedy)(start, samples, charge, max_edges)
        probabilities = {
            problem.edges[edge]: float(posterior(np.append(odds, 0))[edge])
            for edge, odds in zip(found.edges, found.rivals, strict=False)
        }
        return tuple(sorted(found.edges)), found.log_odds, probabilities

    def settle(variances: tuple[float, float]) -> tuple[Lost, Identification]:
        """Search, and estimate again from what was found, until the answer stays."""
        lost, log_odds, probabilities = find(variances, log_prior(0))
        for _ in range(MOST_ROUNDS):
            before, variances = lost, problem.variances(problem.covariance, lost)
            lost, log_odds, probabilities = find(variances, log_prior(len(lost)))
            if lost == before:
                break
        return lost, Identification([problem.edges[edge] for edge in lost], log_odds, probabilities, *variances)

    answers = dict(settle(variances) for variances in problem.first_variances())

    def log_posterior(lost: Lost) -> float:
        fit = problem.fit(lost, answers[lost].signal_var, answers[lost].noise_var)
        return samples / 2 * fit + sum(map(log_prior, range(len(lost))))

    return answers[max(answers, key=log_posterior) if len(answers) > 1 else next(iter(answers))]


def _option_faults(samples: float, method: str, max_edges: int | None, prior: float | None, beta: int) -> Iterator[str]:
    yield from number_faults("samples", samples)
    if method not in get_args(Method):
        yield f"method must be one of {', '.join(get_args(Method))}, not {method!r}"
    if method == "exhaustive" and max_edges is None:
        yield "the exhaustive method needs max_edges"
    if prior is not None:
        yield from number_faults("prior", prior, below=1)
    for name, count in {"max_edges": 0 if max_edges is None else max_edges, "beta": beta}.items():
        if not isinstance(count, Integral) or count < 0:
            yield f"{name} must be a whole number, 0 or more, not {count!r}"
