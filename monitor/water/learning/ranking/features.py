"""What the autoencoder and the forest see of a leak. Stored models depend on the meaning and order of the columns."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr, softmax

from monitor.core.arrays import Floats, Ints
from monitor.water.evidence import Evidence
from monitor.water.learning.encoder import Autoencoder
from monitor.water.learning.graph import Graph
from monitor.water.network import Network

# Only this many of the likeliest pipes are ranked anew. The others keep the probability that the likelihood gives.
SHORTLIST = 96
# Pipes that fall further behind the best in log-likelihood are all equally out of the question.
HOPELESS = 1e4
# Up to this lag the likelihood may keep its slope, however flat the rare gross errors make it further out.
CONTENDING = 8.0


@dataclass(frozen=True)
class Case:
    """One leak's evidence, as the learners take it."""

    pipes: Ints
    """The shortlist, as places in `network.pipes`."""
    likelihoods: Floats
    """The probability of every pipe by the likelihood alone."""
    terms: Floats
    """(shortlist, count): a weighted sum of these is a log probability. The likelihood alone adds up the first two."""
    rows: Floats
    """(shortlist, count), for the forest."""
    attributes: Floats
    """(nodes, count), for the autoencoder."""
    misfit: float
    """At least 1. Where even the best pipe fits badly, the lags of the others mean that much less."""


class Features:
    def __init__(self, network: Network, statics: Floats, log_prior: Floats) -> None:
        self.graph = Graph.from_links(len(network.node_ids), network.starts, network.ends)
        pipes = network.pipes
        self.starts, self.ends = network.starts[pipes], network.ends[pipes]
        nodes, places = np.r_[self.starts, self.ends], np.tile(np.arange(len(pipes)), 2)
        shares = 1 / np.bincount(nodes)[nodes]
        self._to_nodes = csr_array((shares, (nodes, places)), shape=(self.graph.nodes, len(pipes)))
        self._statics, self._log_prior = statics, log_prior

    def case(self, evidence: Evidence) -> Case:
        behind, sharply = (
            np.clip(-odds, 0, HOPELESS) for odds in (evidence.log_likelihood, evidence.sharp_log_likelihood)
        )
        likelihoods = softmax(self._log_prior - behind)
        pipes = np.argsort(behind, kind="stable")[:SHORTLIST]
        lags = np.log1p(np.column_stack([behind, sharply]))
        on_pipes = np.column_stack([np.exp(-behind / 2), 1 / (1 + lags), self._statics / 4])
        flows = np.log(np.maximum(evidence.flows[pipes], 1e-6))
        weights = likelihoods[pipes] / likelihoods[pipes].sum()
        statics = self._statics[pipes]
        own = np.column_stack([lags[pipes], flows - weights @ flows, statics, statics - weights @ statics])
        whole = [entr(likelihoods).sum(), weights @ flows, weights @ lags[pipes, 1], lags[pipes, 1].mean()]
        rows = np.column_stack([own, np.arange(len(pipes)), np.tile(whole, (len(pipes), 1))])
        misfit = 1 + min(evidence.misfit, HOPELESS)
        terms = np.column_stack(
            [
                -behind[pipes],
                self._log_prior[pipes],
                -lags[pipes],
                -np.minimum(behind[pipes], CONTENDING),
                -np.log1p(behind[pipes] / misfit),
                -np.minimum(behind[pipes] / misfit, CONTENDING),
            ]
        )
        return Case(pipes, likelihoods, terms, rows, (self._to_nodes @ on_pipes).astype(np.float32), misfit)

    def forest_rows(self, case: Case, autoencoder: Autoencoder) -> Floats:
        """Add each pipe's embedding, the mean of its ends', and how far that lies from the likelihood's centre."""
        embeddings = autoencoder.embed(self.graph, case.attributes[:, None])[:, 0]
        on_pipes = (embeddings[self.starts[case.pipes]] + embeddings[self.ends[case.pipes]]) / 2
        weights = case.likelihoods[case.pipes]
        offsets = on_pipes - weights @ on_pipes / weights.sum()
        return np.column_stack(
            [case.rows, on_pipes, (offsets**2).sum(axis=1), np.full(len(offsets), case.misfit), case.terms[:, -2]]
        )


def static_properties(network: Network, signatures: Floats) -> Floats:
    """Return (pipes, count), standardised: how loudly a leak shows, and the pipe's length and diameter."""
    pipes = network.pipes
    loudness = np.linalg.norm(signatures, axis=0)
    loudness = np.maximum(loudness, 1e-3 * np.median(loudness) + 1e-9)
    logs = np.log(np.column_stack([loudness, network.lengths[pipes], network.diameters[pipes]]))
    return np.asarray(np.clip((logs - logs.mean(axis=0)) / np.maximum(logs.std(axis=0), 0.1), -4, 4))
