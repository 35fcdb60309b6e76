"""Who is still fed when some assets are out. These follow the graph alone, and solve no flows."""

from dataclasses import dataclass
from functools import lru_cache

from monitor.incidents.city import Asset, City

# Rules ask the same questions at every event, and the networks don't change.
ANSWERS_KEPT = 4096


@dataclass(frozen=True)
class Shortage:
    """A connected part of a network that has lost every source."""

    nodes: frozenset[Asset]
    demand: float
    tanks: tuple[Asset, ...]
    storage: float


@lru_cache(ANSWERS_KEPT)
def lifelines(city: City, nodes: frozenset[Asset], out: frozenset[Asset]) -> frozenset[Asset] | None:
    """Return the links whose loss alone would leave all of `nodes` unfed, or None if they are unfed already."""
    path = _path_from_source(city, nodes, out)
    if path is None:
        return None
    return frozenset(a for a in path if a.role == "link" and _path_from_source(city, nodes, out | {a}) is None)


@lru_cache(64)
def shortages(city: City, network: str, out: frozenset[Asset]) -> tuple[Shortage, ...]:
    """List the parts that a source reaches, but not while `out` is out."""
    sources = [node for node in city.nodes(network) if city.node(node).source]
    lost = {asset for asset, _ in city.reach(sources)} - {asset for asset, _ in city.reach(sources, out)} - out
    parts = []
    while lost:
        part, frontier = set(), [min(lost)]
        while frontier:
            if (asset := frontier.pop()) in lost:
                lost.remove(asset)
                part.add(asset)
                frontier += city.beside(asset)
        nodes = sorted(asset for asset in part if asset.role == "node")
        tanks = tuple(node for node in nodes if city.node(node).kind == "tank")
        demand = sum(max(0.0, city.node(node).demand) for node in nodes)
        parts.append(Shortage(frozenset(nodes), demand, tanks, sum(city.node(tank).storage for tank in tanks)))
    return tuple(parts)


@lru_cache(64)
def served_by(city: City, asset: Asset) -> frozenset[Asset]:
    return frozenset(reached for reached, _ in city.reach([asset]))


def _path_from_source(city: City, nodes: frozenset[Asset], out: frozenset[Asset]) -> list[Asset] | None:
    towards_nodes: dict[Asset, Asset | None] = {}
    for asset, following in city.reach(sorted(nodes), out, upstream=True):
        towards_nodes[asset] = following
        if asset.role == "node" and city.node(asset).source:
            path = [asset]
            while step := towards_nodes[path[-1]]:
                path.append(step)
            return path
    return None
