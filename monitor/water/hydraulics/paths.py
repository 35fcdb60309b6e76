"""Distances along the pipes."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from monitor.core.arrays import Floats, Ints
from monitor.water.hydraulics.network import Network

# A crew that listens along this much pipe, in m, finds the leak. It is also BattLeDIM's limit for a hit.
CREW_RADIUS_M = 300.0


class Paths:
    """Pipes are counted by their place in `network.pipes`."""

    def __init__(self, network: Network) -> None:
        nodes, pipes = len(network.node_ids), network.pipes
        # Of parallel links the shortest counts, and a pump or valve must not have the length that means no link.
        order = np.argsort(network.lengths, kind="stable")
        ends = np.sort([network.starts, network.ends], axis=0)[:, order]
        pairs, first = np.unique(ends, axis=1, return_index=True)
        lengths = np.maximum(network.lengths[order[first]], 1e-3)
        one_way = sparse.csr_array((lengths, (pairs[0].astype(np.int32), pairs[1].astype(np.int32))), (nodes, nodes))
        self.graph = one_way + one_way.T
        self._starts, self._ends, self._lengths = network.starts[pipes], network.ends[pipes], network.lengths[pipes]

    def from_pipe(self, pipe: int, limit: float = np.inf) -> Floats:
        """Return the metres from its middle to that of every pipe; those beyond `limit` may be infinite."""
        reach = self.from_nodes(np.array([self._starts[pipe], self._ends[pipe]]), limit)
        metres = np.minimum(reach[self._starts], reach[self._ends]) + (self._lengths + self._lengths[pipe]) / 2
        metres[pipe] = 0
        return np.asarray(metres)

    def from_nodes(self, nodes: Ints, limit: float) -> Floats:
        """Return the metres from the nearest of them to every node."""
        return np.asarray(dijkstra(self.graph, indices=nodes, limit=limit, min_only=True))

    def spread(self, nodes: Ints, count: int) -> Ints:
        """Return the places in `nodes` of `count` that lie far from each other."""
        nearest, chosen = np.full(len(nodes), np.inf), []
        for _ in range(count):
            chosen.append(int(nearest.argmax()))
            nearest = np.minimum(nearest, dijkstra(self.graph, indices=nodes[chosen[-1]])[nodes])
            nearest[chosen] = -1
        return np.sort(chosen)
