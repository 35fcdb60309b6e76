"""The trained ranking stage, which needs only NumPy."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import logit

from monitor.core.arrays import Floats
from monitor.water.estimation.evidence import Explanation
from monitor.water.hydraulics.network import Network
from monitor.water.learning.encoder import Autoencoder
from monitor.water.learning.forest import Forest
from monitor.water.learning.ranking.features import Features

# A forest of a few dozen trees can't vouch for odds beyond 50 to 1.
LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Ranking:
    statics: Floats
    log_prior: Floats
    autoencoder: Autoencoder
    forest: Forest | None
    trust: float
    """The weight of the forest's log odds, from 0 to 1."""
    RETIRED_FIELDS: ClassVar = ("weights",)


class Ranker:
    def __init__(self, network: Network, ranking: Ranking) -> None:
        self._ranking, self._features = ranking, Features(network, ranking.statics, ranking.log_prior)

    def improved(self, found: Explanation, probabilities: Floats) -> Floats:
        """Multiply the probabilities of the likeliest pipes by the forest's odds."""
        ranking, features = self._ranking, self._features
        if ranking.forest is None or not ranking.trust:
            return probabilities
        case, improved = features.case(found), probabilities.copy()
        improved[case.pipes] *= np.exp(
            ranking.trust * log_odds(ranking.forest, features.forest_rows(case, ranking.autoencoder))
        )
        improved[case.pipes] *= probabilities[case.pipes].sum() / improved[case.pipes].sum()
        return improved


def log_odds(forest: Forest, rows: Floats) -> Floats:
    return np.asarray(logit(np.clip(forest.predict(rows), LEAST_SHARE, 1 - LEAST_SHARE)))
