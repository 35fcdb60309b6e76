"""Distances along the pipes, in m."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from monitor.core.arrays import Floats, Ints

# A crew that listens along this much pipe finds the leak. It is also BattLeDIM's limit for a hit.
CREW_RADIUS_M = 300.0


class PipeDistances:
    """Link k joins the nodes `starts[k]` and `ends[k]`. A pipe is known by its place in `pipes`, which lists links.

    Distances beyond a `limit` may come back as infinite.
    """

    def __init__(self, nodes: int, starts: Ints, ends: Ints, lengths: Floats, pipes: Ints) -> None:
        # Of parallel links, the shortest counts.
        order = np.argsort(lengths, kind="stable")
        pairs, first = np.unique(np.sort([starts, ends], axis=0)[:, order], axis=1, return_index=True)
        # Pumps and valves get a millimetre, because a zero in a sparse matrix means that there is no link.
        shortest = np.maximum(lengths[order[first]], 1e-3)
        one_way = sparse.csr_array((shortest, (pairs[0].astype(np.int32), pairs[1].astype(np.int32))), (nodes, nodes))
        self.graph = one_way + one_way.T
        self._starts, self._ends, self._lengths = starts[pipes], ends[pipes], lengths[pipes]

    def from_nodes(self, nodes: Ints, limit: float) -> Floats:
        """Return the distance from the nearest of them to every node."""
        return np.asarray(dijkstra(self.graph, indices=nodes, limit=limit, min_only=True))

    def to_pipes(self, nodes: Ints, limit: float) -> Floats:
        """Return the distance from the nearest of them to the middle of every pipe."""
        reach = self.from_nodes(nodes, limit)
        return np.asarray(np.minimum(reach[self._starts], reach[self._ends]) + self._lengths / 2)

    def from_pipe(self, pipe: int, limit: float = np.inf) -> Floats:
        """Return the distance from its middle to that of every pipe."""
        metres = self.to_pipes(np.array([self._starts[pipe], self._ends[pipe]]), limit) + self._lengths[pipe] / 2
        metres[pipe] = 0
        return np.asarray(metres)
