"""Distances along the pipes."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from monitor.core.arrays import Ints
from monitor.core.maps.distances import PipeDistances
from monitor.water.hydraulics.network import Network


class Paths(PipeDistances):
    """Pipes are counted by their place in `network.pipes`."""

    def __init__(self, network: Network) -> None:
        super().__init__(len(network.node_ids), network.starts, network.ends, network.lengths, network.pipes)

    def spread(self, nodes: Ints, count: int) -> Ints:
        """Return the places in `nodes` of `count` that lie far from each other."""
        nearest, chosen = np.full(len(nodes), np.inf), []
        for _ in range(count):
            chosen.append(int(nearest.argmax()))
            nearest = np.minimum(nearest, dijkstra(self.graph, indices=nodes[chosen[-1]])[nodes])
            nearest[chosen] = -1
        return np.sort(chosen)
