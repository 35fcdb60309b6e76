"""Coordinates for networks whose files have none, or not all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import splu

from monitor.core.arrays import Floats, Ints
from monitor.core.maps.assets import Assets, SensorMark
from monitor.core.telemetry.sensors import Sensor, SensorKind

PIVOTS = 50
STRESS_ROUNDS = 60


def drawn(assets: Assets, sensors: Sequence[Sensor]) -> Assets:
    """Return the assets with coordinates for every node, and a mark for each sensor."""
    index = {node.id: position for position, node in enumerate(assets.nodes)}
    ends = np.array([(index[link.start], index[link.end]) for link in assets.links], np.int64).reshape(-1, 2)
    given = np.array([(node.x, node.y) for node in assets.nodes], np.float64)
    # Some programs write (0, 0) for every node when they have no coordinates.
    laid_out = len(np.unique(given[np.isfinite(given.sum(axis=1))], axis=0)) < 2
    points = _completed(np.full_like(given, np.nan) if laid_out else given, ends)
    nodes = tuple(replace(node, x=x, y=y) for node, (x, y) in zip(assets.nodes, points.tolist(), strict=True))
    middles = dict(zip((link.id for link in assets.links), points[ends].mean(axis=1), strict=True))
    marks = []
    for sensor in sensors:
        # A link and a node may share an id. A district's inlet is a flow at a node.
        on_link = sensor.element in middles and (sensor.kind == SensorKind.FLOW or sensor.element not in index)
        x, y = middles[sensor.element] if on_link else points[index[sensor.element]]
        marks.append(SensorMark(sensor.name, str(sensor.kind), sensor.element, float(x), float(y)))
    return Assets(nodes, assets.links, tuple(marks), laid_out)


def _completed(points: Floats, ends: Ints) -> Floats:
    """Fill in the NaN rows of `points` (nodes, 2). `ends` (links, 2) has the nodes of each link.

    An island with no coordinates at all is laid out to the right of the rest, with links of the usual length.
    """
    known = np.isfinite(points.sum(axis=1))
    graph = sparse.csr_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(len(points), len(points)))
    graph = ((graph + graph.T) > 0).astype(np.float64)
    placed = ends[known[ends].all(axis=1)]
    unit = float(np.median(np.linalg.norm(points[placed[:, 0]] - points[placed[:, 1]], axis=1))) if len(placed) else 1.0
    corner = np.array([points[known, 0].max() + unit, points[known, 1].min()]) if known.any() else np.zeros(2)
    _, island_of = connected_components(graph, directed=False)
    for island in np.unique(island_of[~known]):
        members = np.flatnonzero(island_of == island)
        part = sparse.csr_array(graph[members][:, members])
        if (fixed := known[members]).any():
            # Each node without coordinates goes to the middle of its neighbours.
            laplacian = sparse.csr_array(sparse.diags_array(part.sum(axis=1)) - part)[~fixed]
            anchors = np.asarray(laplacian[:, fixed] @ points[members[fixed]], np.float64)
            points[members[~fixed]] = splu(laplacian[:, ~fixed].tocsc()).solve(-anchors)
        else:
            shape = _laid_out(part) * unit
            points[members] = shape - shape.min(axis=0) + corner
            corner[0] = points[members, 0].max() + unit
    return points


def _laid_out(graph: sparse.csr_array) -> Floats:
    """Place a connected graph so that distances follow hop counts, in time and memory linear in its size.

    Classical scaling on the hops to a few far-apart pivots gives the outline. Stress majorisation over the links
    and the pivots then evens out the detail.
    """
    size = graph.shape[0]
    if size < 3:
        return np.column_stack([np.arange(size, dtype=np.float64), np.zeros(size)])
    pivots, rows = [0], [dijkstra(graph, indices=[0])[0]]
    while len(pivots) < min(PIVOTS, size):
        pivots.append(int(np.min(rows, axis=0).argmax()))
        rows.append(dijkstra(graph, indices=pivots[-1:])[0])
    hops = np.array(rows).T
    centred = hops**2 - (hops**2).mean(axis=0)
    points = np.linalg.svd(centred - centred.mean(axis=1, keepdims=True), full_matrices=False)[0][:, :2]
    points *= hops.max() / np.ptp(points, axis=0).max()
    points += np.random.default_rng(0).normal(0, 0.1, points.shape)  # separates nodes with the same hops to all pivots

    links, (nodes, columns) = graph.tocoo(), np.nonzero(hops)
    own, other = np.concatenate([links.row, nodes]), np.concatenate([links.col, np.array(pivots)[columns]])
    wanted = np.concatenate([np.ones(links.nnz), hops[nodes, columns]])
    weights = np.concatenate([np.ones(links.nnz), np.sqrt(size / len(pivots)) / hops[nodes, columns] ** 2])
    average = sparse.csr_array((weights / np.bincount(own, weights)[own], (own, np.arange(len(own)))))
    for _ in range(STRESS_ROUNDS):
        apart = points[own] - points[other]
        points = average @ (points[other] + apart * (wanted / (np.hypot(*apart.T) + 1e-9))[:, None])
    return np.asarray(points)
