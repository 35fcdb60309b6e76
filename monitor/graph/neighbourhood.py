"""The β-neighbourhood strategy: score each edge by the nodes near it, and after a pick only the likely ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from monitor.core.arrays import Floats, Mask
from monitor.graph.likelihood import CovarianceModel, low_rank_scores
from monitor.graph.topology import Graph


@dataclass(frozen=True, eq=False)
class LocalHypothesis:
    """Scores are likelihood ratios of the signal on the nodes within β edges of either end, with the rest unseen.

    After a pick, the shortlist has the edges that scored above zero and those that touch the pick's neighbourhood.
    """

    model: CovarianceModel
    covariance: Floats
    near: sparse.csr_array
    """(edges, nodes): each edge's neighbourhood in the original graph."""
    shortlist: Mask

    @classmethod
    def of(cls, model: CovarianceModel, covariance: Floats, beta: int) -> Self:
        graph = model.graph
        identity = sparse.eye_array(graph.nodes, dtype=bool, format="csr")
        near, step = identity[graph.tails] + identity[graph.heads], identity + graph.laplacian.astype(bool)
        for _ in range(min(beta, graph.nodes)):
            near = near @ step
        return cls(model, covariance, sparse.csr_array(near), graph.live)

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def scores(self, candidates: Mask) -> Floats:
        return np.where(candidates, self._scores, -np.inf)

    def toggled(self, edge: int) -> Self:
        touched = np.isin(self.graph.tails, self._nodes(edge)) | np.isin(self.graph.heads, self._nodes(edge))
        model = self.model.toggled(edge)
        return type(self)(model, self.covariance, self.near, ((self._scores > 0) | touched) & model.graph.live)

    def _nodes(self, edge: int) -> NDArray[np.integer]:
        return self.near.indices[self.near.indptr[edge] : self.near.indptr[edge + 1]]

    @cached_property
    def _scores(self) -> Floats:
        by_rank: dict[int, dict[int, tuple[Floats, Floats, Floats]]] = {}
        for edge in np.flatnonzero(self.shortlist).tolist():
            nodes = self._nodes(edge)
            square = nodes[:, None], nodes
            signature, core = self.model.change(edge)
            duals = np.linalg.solve(self.model.covariance[square], signature[:, nodes].T)
            terms = core, signature[:, nodes] @ duals, duals.T @ self.covariance[square] @ duals
            by_rank.setdefault(len(core), {})[edge] = terms
        scores = np.full(len(self.shortlist), -np.inf)
        for group in by_rank.values():
            scores[list(group)] = low_rank_scores(*np.array(list(group.values())).swapaxes(0, 1))
        return scores
