"""The trained ranking stage, which needs only NumPy."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit, softmax

from monitor.core.arrays import Floats
from monitor.water.evidence import Evidence
from monitor.water.learning.encoder import Autoencoder
from monitor.water.learning.forest import Forest
from monitor.water.learning.ranking.features import Features
from monitor.water.network import Network

# A forest of a few dozen trees can't vouch for odds beyond 50 to 1.
LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Ranking:
    statics: Floats
    log_prior: Floats
    autoencoder: Autoencoder
    forest: Forest | None
    weights: Floats
    """Of a case's first terms."""
    trust: float
    """The weight of the forest's log odds, from 0 to 1."""


class Ranker:
    def __init__(self, network: Network, ranking: Ranking) -> None:
        self._ranking, self._features = ranking, Features(network, ranking.statics, ranking.log_prior)

    def probabilities(self, evidence: Evidence) -> Floats:
        """Return the probability that the leak is on each of `network.pipes`."""
        ranking, features = self._ranking, self._features
        case = features.case(evidence)
        scores = case.terms[:, : len(ranking.weights)] @ ranking.weights
        if ranking.forest is not None and ranking.trust:
            scores += ranking.trust * log_odds(ranking.forest, features.forest_rows(case, ranking.autoencoder))
        probabilities = case.likelihoods.copy()
        probabilities[case.pipes] = probabilities[case.pipes].sum() * softmax(scores)
        return probabilities


def log_odds(forest: Forest, rows: Floats) -> Floats:
    return np.asarray(logit(np.clip(forest.predict(rows), LEAST_SHARE, 1 - LEAST_SHARE)))
