"""Finding the disconnected edges of a graph from the signals on its nodes.

`edge_scores`, `identify` and `detect` take plain matrices and one of the filters. `EdgeModel` and `search` are the
same test for a live detector, with an input that isn't white and only some nodes observed.
"""

from monitor.graph.detection import Detection, detect
from monitor.graph.filters import GMRF, GraphFilter, Heat, Tikhonov
from monitor.graph.identification import Identification, edge_scores, identify
from monitor.graph.incremental import EdgeModel
from monitor.graph.responses import Injections
from monitor.graph.search import EdgeSet, search
from monitor.graph.topology import Graph

__all__ = [
    "GMRF",
    "Detection",
    "EdgeModel",
    "EdgeSet",
    "Graph",
    "GraphFilter",
    "Heat",
    "Identification",
    "Injections",
    "Tikhonov",
    "detect",
    "edge_scores",
    "identify",
    "search",
]
