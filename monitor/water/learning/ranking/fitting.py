"""Training the ranking stage on leaks in perturbed copies of the twin."""

import numpy as np
from scipy.special import log_softmax, softmax

from monitor.core.arrays import Floats, Ints
from monitor.core.progress import progress
from monitor.water.learning.design import Design
from monitor.water.learning.forest import Forest
from monitor.water.learning.ranking.features import Features, static_properties
from monitor.water.learning.ranking.ranker import Ranking, log_odds
from monitor.water.network import Network
from monitor.water.practice import Practice

# Small, because it runs at every weighing of a leak, and a larger one ranks no better.
DESIGN = Design(by_distance=True, positions=16, hidden=24, dimensions=8, steps=100, attribute_weight=10.0)
# Cases to learn from: this number divided by the nodes, or as many as take so many multiplications to weigh, within
# these limits.
NODE_CASES = 2_000_000
EFFORT = 4e10
CASES = (150, 1200)
# The share of cases that the forest does not see, and that weigh it.
HELD_OUT = 0.3
# Pipes drawn by their likelihood against each true one.
DECOYS = 6
TREES = 40
# In rows. Smaller leaves fit simulated leaks a little better, and live ones worse.
SMALLEST_LEAF = 200
# With fewer usable cases than this, nothing is learned and the likelihood stands.
FEWEST_CASES = 30
# The forest's weight is expected within about this of zero.
TRUST_SPREAD = 0.5
# The weights of a case's terms under the likelihood alone, and how far from them others are expected to lie.
# The prior keeps its weight: the cases are drawn from it, so they can't tell anything about it.
LIKELIHOOD_WEIGHTS = np.array([1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0])
WEIGHT_SPREADS = np.array([0.3, 0.0, 0.3, 0.3, 0.5, 0.5, 0.5])


def train_ranking(network: Network, practice: Practice) -> Ranking:
    from monitor.water.learning.training import train_autoencoder  # loads torch

    random, statics = np.random.default_rng(0), static_properties(network, practice.signatures)
    features = Features(network, statics, practice.log_prior)
    graph = features.graph
    coordinates, pipes_weighed = practice.signatures.shape
    count = int(np.clip(min(NODE_CASES / graph.nodes, EFFORT / coordinates**2 / pipes_weighed), *CASES))
    drawn = progress(practice.cases(count, random), "simulating leaks", count)
    pipes, cases = zip(*((pipe, features.case(evidence)) for pipe, evidence in drawn), strict=True)
    autoencoder = train_autoencoder(graph, np.stack([case.attributes for case in cases], axis=1), DESIGN, random)
    # A case whose pipe is not on its shortlist says nothing about the order of that list.
    listed, truths = np.nonzero([case.pipes == pipe for pipe, case in zip(pipes, cases, strict=True)])
    if len(listed) < FEWEST_CASES:
        return Ranking(statics, practice.log_prior, autoencoder, None, LIKELIHOOD_WEIGHTS, 0.0)
    rows = np.array([features.forest_rows(cases[case], autoencoder) for case in listed])
    terms = np.array([cases[case].terms for case in listed])
    weights = _weigh(terms, truths, LIKELIHOOD_WEIGHTS, WEIGHT_SPREADS)

    scores, seen = terms @ weights, len(listed) - int(HELD_OUT * len(listed))
    forest = _contrast(rows[:seen], truths[:seen], softmax(scores[:seen], axis=1), random)
    odds = log_odds(forest, rows[seen:].reshape(-1, rows.shape[2])).reshape(-1, rows.shape[1])
    _, trust = _weigh(np.dstack([scores[seen:], odds]), truths[seen:], np.array([1.0, 0]), np.array([0, TRUST_SPREAD]))
    return Ranking(statics, practice.log_prior, autoencoder, forest, weights, float(np.clip(trust, 0, 1)))


def _contrast(rows: Floats, truths: Ints, probabilities: Floats, random: np.random.Generator) -> Forest:
    """Train on each case's true pipe, and on decoys that together weigh as much."""
    marks = (np.arange(DECOYS) + random.random((len(rows), 1))) / DECOYS
    decoys = (probabilities.cumsum(axis=1)[:, None, :-1] < marks[:, :, None]).sum(axis=2)
    chosen = np.take_along_axis(rows, np.column_stack([truths, decoys])[:, :, None], axis=1).reshape(-1, rows.shape[2])
    true = np.tile(np.arange(1 + DECOYS) == 0, len(rows))
    return Forest.train(chosen, true, TREES, SMALLEST_LEAF, int(random.integers(2**31)), np.where(true, DECOYS, 1.0))


def _weigh(terms: Floats, truths: Ints, expected: Floats, spreads: Floats) -> Floats:
    """Fit softmax(terms · weights) to the true pipes, under a normal prior on the weights."""
    from scipy.optimize import minimize  # slow to load, which only fitting has to pay

    true_terms = terms[np.arange(len(truths)), truths].sum(axis=0)

    def loss(deviations: Floats) -> tuple[float, Floats]:
        logs = log_softmax(terms @ (expected + spreads * deviations), axis=1)
        gradient = np.tensordot(np.exp(logs), terms, 2) - true_terms
        return deviations @ deviations / 2 - logs[np.arange(len(truths)), truths].sum(), deviations + spreads * gradient

    return np.asarray(expected + spreads * minimize(loss, np.zeros(len(expected)), jac=True, method="L-BFGS-B").x)
