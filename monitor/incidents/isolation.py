"""The valves that shut off a pipe, and who goes dry when they close."""

from dataclasses import dataclass
from functools import lru_cache

from monitor.incidents.city import Asset, City
from monitor.incidents.supply import ANSWERS_KEPT


@dataclass(frozen=True)
class Isolation:
    valves: tuple[str, ...]
    sources_inside: tuple[str, ...]
    """Reservoirs and tanks that no listed valve parts from the pipe."""
    nodes_cut_off: int
    demand_cut_off: float


@lru_cache(ANSWERS_KEPT)
def isolate(city: City, pipe: Asset) -> Isolation:
    segment, frontier, boundary = {pipe}, [pipe], {}
    while frontier:
        asset = frontier.pop()
        for other in city.beside(asset):
            if valve := city.valves.get((asset, other)) or city.valves.get((other, asset)):
                boundary[valve.id] = other
            elif other not in segment:
                segment.add(other)
                frontier.append(other)

    suppliers, supplied = _supply(city, pipe.network)
    cut_off = sorted(supplied.difference(asset for asset, _ in city.reach(suppliers, segment)))
    return Isolation(
        # A valve with the segment on both sides holds nothing back.
        valves=tuple(sorted(valve for valve, beyond in boundary.items() if beyond not in segment)),
        sources_inside=tuple(node.id for node in suppliers if node in segment),
        nodes_cut_off=len(cut_off),
        demand_cut_off=sum(max(0.0, city.node(node).demand) for node in cut_off),
    )


@lru_cache(64)
def _supply(city: City, network: str) -> tuple[list[Asset], frozenset[Asset]]:
    """Return the sources and tanks, and the nodes that they reach."""
    suppliers = [node for node in city.nodes(network) if city.node(node).source or city.node(node).kind == "tank"]
    return suppliers, frozenset(asset for asset, _ in city.reach(suppliers) if asset.role == "node")
