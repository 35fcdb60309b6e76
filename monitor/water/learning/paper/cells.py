"""The recipe needs a pressure at every node, so the network is contracted to one node for each pressure sensor."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import dijkstra

from monitor.core.arrays import Floats, Ints
from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.water.hydraulics.network import Network
from monitor.water.hydraulics.paths import Paths
from monitor.water.learning.graph import Adjacency


@dataclass(frozen=True)
class Cells:
    """Each node belongs to the cell of the nearest sensor. With a sensor on every node, the graph is the network's."""

    columns: Ints
    """For each cell, its sensor's column in the readings."""
    of_nodes: Ints
    metres: Floats
    """From each node to its cell's sensor."""
    graph: Adjacency

    @classmethod
    def around_sensors(cls, network: Network, site: Site) -> "Cells":
        columns = site.columns(SensorKind.PRESSURE, SensorKind.LEVEL)
        if not len(site.columns(SensorKind.PRESSURE)):
            raise InputError("the method 'paper' works on pressures, and no sensor measures one")
        index = {name: node for node, name in enumerate(network.node_ids)}
        nodes, first = np.unique([index[site.sensors[column].element] for column in columns], return_index=True)
        metres, _, nearest = dijkstra(Paths(network).graph, False, nodes, return_predecessors=True, min_only=True)
        of_nodes = nodes.searchsorted(nearest)
        graph = Adjacency.from_links(len(nodes), of_nodes[network.starts], of_nodes[network.ends])
        return cls(columns[first], of_nodes, metres, graph)

    def spread(self, network: Network, weights: Floats) -> Floats:
        """Turn a weight for each cell into a probability for each pipe, favouring those near the cell's sensor."""
        pipes = network.pipes
        ends = np.stack([network.starts[pipes], network.ends[pipes]])
        cells = self.of_nodes[ends]
        nearness = 1 / (1 + self.metres[ends] / network.lengths[pipes].mean())
        totals = np.bincount(cells.ravel(), nearness.ravel(), len(weights))
        shares = (weights[cells] * nearness / np.where(totals > 0, totals, 1)[cells]).sum(axis=0)
        return np.asarray(shares / (shares.sum() or 1))
