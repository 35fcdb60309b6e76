"""Training the ranking stage on simulated leaks."""

import numpy as np
from scipy.special import log_softmax, softmax

from monitor.core.arrays import Floats, Ints
from monitor.core.runtime.progress import progress
from monitor.water.hydraulics.network import Network
from monitor.water.learning.design import Design
from monitor.water.learning.forest import Forest
from monitor.water.learning.ranking.features import Features, static_properties
from monitor.water.learning.ranking.ranker import Ranking, log_odds
from monitor.water.learning.ranking.training_set import TrainingSet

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


def train_ranking(network: Network, training: TrainingSet) -> Ranking:
    from monitor.water.learning.training import train_autoencoder  # loads torch

    random, statics = np.random.default_rng(0), static_properties(network, training.signatures)
    features = Features(network, statics, training.log_prior)
    graph, (coordinates, pipes_weighed) = features.graph, training.signatures.shape
    count = int(np.clip(min(NODE_CASES / graph.nodes, EFFORT / coordinates**2 / pipes_weighed), *CASES))
    drawn = progress(training.cases(count, random), "simulating leaks", count)
    pipes, cases = zip(*((pipe, features.case(found)) for pipe, found in drawn), strict=True)
    autoencoder = train_autoencoder(graph, np.stack([case.attributes for case in cases], axis=1), DESIGN, random)
    # A case whose pipe is not on its shortlist says nothing about the order of that list.
    listed, truths = np.nonzero([case.pipes == pipe for pipe, case in zip(pipes, cases, strict=True)])
    if len(listed) < FEWEST_CASES:
        return Ranking(statics, training.log_prior, autoencoder, None, 0.0)
    rows = np.array([features.forest_rows(cases[case], autoencoder) for case in listed])
    scores = np.log([cases[case].likelihoods[cases[case].pipes] + 1e-300 for case in listed])
    seen = len(listed) - int(HELD_OUT * len(listed))
    forest = _contrast(rows[:seen], truths[:seen], softmax(scores[:seen], axis=1), random)
    odds = log_odds(forest, rows[seen:].reshape(-1, rows.shape[2])).reshape(-1, rows.shape[1])
    return Ranking(statics, training.log_prior, autoencoder, forest, _trust(scores[seen:], odds, truths[seen:]))


def _contrast(rows: Floats, truths: Ints, probabilities: Floats, random: np.random.Generator) -> Forest:
    """Train on each case's true pipe, and on decoys that together weigh as much."""
    marks = (np.arange(DECOYS) + random.random((len(rows), 1))) / DECOYS
    decoys = (probabilities.cumsum(axis=1)[:, None, :-1] < marks[:, :, None]).sum(axis=2)
    chosen = np.take_along_axis(rows, np.column_stack([truths, decoys])[:, :, None], axis=1).reshape(-1, rows.shape[2])
    true = np.tile(np.arange(1 + DECOYS) == 0, len(rows))
    return Forest.train(chosen, true, TREES, SMALLEST_LEAF, int(random.integers(2**31)), np.where(true, DECOYS, 1.0))


def _trust(scores: Floats, odds: Floats, truths: Ints) -> float:
    """Return the weight of the forest's log odds that best predicts the true pipes, under a normal prior."""
    trusts = np.linspace(0, 1, 21)
    logs = log_softmax(scores + trusts[:, None, None] * odds, axis=2)[:, np.arange(len(truths)), truths]
    return float(trusts[np.argmax(logs.sum(axis=1) - (trusts / TRUST_SPREAD) ** 2 / 2)])
