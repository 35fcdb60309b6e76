"""The stage that turns a leak's evidence into a probability for each pipe.

The likelihood knows the twin, and only roughly how the twin is wrong. The autoencoder embeds each node with the
evidence around it. The forest learns, from leaks added to the history, to tell the pipe that leaks from
pipes drawn by their likelihood, so its odds are the factor by which the likelihood errs. Cases that it has not seen
decide how far that factor is trusted: a forest that has learned nothing changes nothing.
"""

from monitor.water.learning.ranking.fitting import train_ranking
from monitor.water.learning.ranking.ranker import Ranker, Ranking
from monitor.water.learning.ranking.training_set import TrainingSet

__all__ = ["Ranker", "Ranking", "TrainingSet", "train_ranking"]
