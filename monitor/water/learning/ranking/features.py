"""What the autoencoder and the forest see of a leak. Stored models depend on the meaning and order of the columns."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr, softmax

from monitor.core.arrays import Floats, Ints
from monitor.water.estimation.evidence import Explanation
from monitor.water.hydraulics.network import Network
from monitor.water.learning.encoder import Autoencoder
from monitor.water.learning.graph import Adjacency

# Only this many of the likeliest pipes are ranked anew. The others keep the probability that the likelihood gives.
SHORTLIST = 96
# Pipes that fall further behind the best in log-likelihood are all equally out of the question.
HOPELESS = 1e4


@dataclass(frozen=True)
class Case:
    """One leak's evidence, as the learners take it."""

    pipes: Ints
    """The shortlist, as places in `network.pipes`."""
    likelihoods: Floats
    """The probability of every pipe by the likelihood alone."""
    rows: Floats
    """(shortlist, count), for the forest."""
    attributes: Floats
    """(nodes, count), for the autoencoder."""
    fit: Floats
    """(shortlist, 2): how badly even the best pipe fits, and each pipe's lag in the light of that."""


class Features:
    def __init__(self, network: Network, statics: Floats, log_prior: Floats) -> None:
        self.graph = Adjacency.from_links(len(network.node_ids), network.starts, network.ends)
        pipes = network.pipes
        self.starts, self.ends = network.starts[pipes], network.ends[pipes]
        nodes, places = np.r_[self.starts, self.ends], np.tile(np.arange(len(pipes)), 2)
        shares = 1 / np.bincount(nodes)[nodes]
        self._to_nodes = csr_array((shares, (nodes, places)), shape=(self.graph.nodes, len(pipes)))
        self._statics, self._log_prior = statics, log_prior

    def case(self, found: Explanation) -> Case:
        blurred = np.log(found.probabilities + 1e-300) - self._log_prior
        sharp = blurred if found.sharp is None else found.sharp
        behind, sharply = (np.minimum(odds.max() - odds, HOPELESS) for odds in (blurred, sharp))
        likelihoods = softmax(self._log_prior - behind)
        pipes = np.argsort(behind, kind="stable")[:SHORTLIST]
        lags = np.log1p(np.column_stack([behind, sharply]))
        on_pipes = np.column_stack([np.exp(-behind / 2), 1 / (1 + lags), self._statics / 4])
        flows = np.log(np.maximum(found.sizes[pipes], 1e-6))
        weights = likelihoods[pipes] / likelihoods[pipes].sum()
        statics = self._statics[pipes]
        own = np.column_stack([lags[pipes], flows - weights @ flows, statics, statics - weights @ statics])
        whole = [entr(likelihoods).sum(), weights @ flows, weights @ lags[pipes, 1], lags[pipes, 1].mean()]
        rows = np.column_stack([own, np.arange(len(pipes)), np.tile(whole, (len(pipes), 1))])
        misfit = 1 + np.clip(found.log_odds - sharp.max(), 0, HOPELESS) / SHORTLIST**0.5
        fit = np.column_stack([np.full(len(pipes), misfit), -np.log1p(behind[pipes] / misfit)])
        return Case(pipes, likelihoods, rows, (self._to_nodes @ on_pipes).astype(np.float32), fit)

    def forest_rows(self, case: Case, autoencoder: Autoencoder) -> Floats:
        """Add each pipe's embedding, the mean of its ends', and how far that lies from the likelihood's centre."""
        embeddings = autoencoder.embed(self.graph, case.attributes[:, None])[:, 0]
        on_pipes = (embeddings[self.starts[case.pipes]] + embeddings[self.ends[case.pipes]]) / 2
        weights = case.likelihoods[case.pipes]
        offsets = on_pipes - weights @ on_pipes / weights.sum()
        return np.column_stack([case.rows, on_pipes, (offsets**2).sum(axis=1), case.fit])


def static_properties(network: Network, signatures: Floats) -> Floats:
    """Return (pipes, count), standardised: how loudly a leak shows, and the pipe's length and diameter."""
    pipes = network.pipes
    loudness = np.linalg.norm(signatures, axis=0)
    loudness = np.maximum(loudness, 1e-3 * np.median(loudness) + 1e-9)
    logs = np.log(np.column_stack([loudness, network.lengths[pipes], network.diameters[pipes]]))
    return np.asarray(np.clip((logs - logs.mean(axis=0)) / np.maximum(logs.std(axis=0), 0.1), -4, 4))
