import tracemalloc

import networkx as nx
import numpy as np
from scipy.spatial.distance import pdist

from monitor.core.maps.assets import Assets, Link, Node
from monitor.core.maps.layout import drawn
from monitor.core.telemetry.sensors import SensorKind
from monitor.core.telemetry.units import make_sensor


def assets_of(graph, known=None):
    nodes = tuple(Node(str(node), "junction", *(known or {}).get(node, (np.nan, np.nan))) for node in graph)
    return Assets(nodes, tuple(Link(f"{a}-{b}", "pipe", str(a), str(b)) for a, b in graph.edges))


def test_a_network_without_coordinates_gets_even_links_and_distinct_nodes():
    graph = nx.disjoint_union_all([nx.grid_2d_graph(15, 15), nx.star_graph(4), nx.empty_graph(1)])
    points = np.array([(node.x, node.y) for node in drawn(assets_of(graph), []).nodes])
    lengths = [np.hypot(*(points[a] - points[b])) for a, b in graph.edges]
    assert 0.5 < min(lengths) < max(lengths) < 2
    assert pdist(points).min() > 0.3


def test_given_coordinates_stay_and_the_rest_fall_between_them():
    sensors = [make_sensor("q", SensorKind.FLOW, "0-1", "l/s"), make_sensor("p", SensorKind.PRESSURE, "2", "m")]
    assets = drawn(assets_of(nx.path_graph(3), {0: (0.0, 0.0), 2: (8.0, 4.0)}), sensors)
    assert [(node.x, node.y) for node in assets.nodes] == [(0, 0), (4, 2), (8, 4)]
    assert [(mark.id, mark.x, mark.y) for mark in assets.sensors] == [("q", 2, 1), ("p", 8, 4)]


def test_a_large_network_is_laid_out_without_the_distances_between_all_its_nodes(monkeypatch):
    monkeypatch.setattr("monitor.core.maps.layout.STRESS_ROUNDS", 1)
    assets = assets_of(nx.path_graph(1500))
    tracemalloc.start()
    try:
        drawn(assets, [])
        assert tracemalloc.get_traced_memory()[1] < 8 * 1500**2
    finally:
        tracemalloc.stop()
