"""Whether water can get through a pump at all. The graph tells that far sooner than EPANET fails to solve it."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from monitor.core.arrays import Ints, Mask
from monitor.water.hydraulics.network import ONE_WAY, Network


def have_routes(network: Network, pumps: Ints, is_open: Mask, sources: Mask, sinks: Mask) -> bool:
    """Tell whether the open links (links,) lead from a source (nodes,) to each pump, and on from it to a sink."""
    both_ways = is_open & ~np.isin(network.link_kinds, ONE_WAY)
    tails = np.concatenate([network.starts[is_open], network.ends[both_ways]], dtype=np.int32)
    tips = np.concatenate([network.ends[is_open], network.starts[both_ways]], dtype=np.int32)
    graph = sparse.csr_array((np.ones(len(tails)), (tails, tips)), (len(sources), len(sources)))
    upstream = dijkstra(graph, indices=np.flatnonzero(sources), min_only=True)[network.starts[pumps]]
    downstream = dijkstra(graph.T, indices=np.flatnonzero(sinks), min_only=True)[network.ends[pumps]]
    return bool(np.isfinite(upstream + downstream).all())
