"""The one graph that rules look at."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx

from monitor.core.maps.assets import Assets, Link, Node
from monitor.core.reporting.events import Event, Kind, Role, Stage


class Asset(NamedTuple):
    """A node and a link of one network may have the same id, so the role is part of the key."""

    network: str
    role: Role
    id: str

    def __str__(self) -> str:
        return f"{self.network}/{self.id}"


@dataclass(frozen=True)
class Dependency:
    """`dependent` works only while one of its `supply` nodes, in another network, is fed."""

    dependent: Asset
    supply: Asset


@dataclass(frozen=True)
class Valve:
    """An isolation valve, on a link beside one of its end nodes."""

    id: str
    link: Asset
    node: Asset


class City:
    """`graph` is a NetworkX digraph. Its vertices are assets and the subjects of open anomalies.

    | Edge's `relation` | From | To |
    |---|---|---|
    | `flows` | a node or link | the next link or node that water or power can reach |
    | `measures` | a sensor | its node or link |
    | `feeds` | a node | an asset of another network that depends on it |
    | `suspects` | an anomaly | a candidate, with its `probability` |

    An asset's `item` is its `Node`, `Link` or `SensorMark`, and an anomaly's is its latest `Event`.
    """

    def __init__(
        self, networks: Mapping[str, Assets], dependencies: Iterable[Dependency] = (), valves: Iterable[Valve] = ()
    ) -> None:
        self.graph = nx.DiGraph()
        self.dependencies = tuple(dependencies)
        self.valves = {(valve.link, valve.node): valve for valve in valves}
        self._networks = networks
        self._open: dict[str, Event] = {}
        for name, assets in networks.items():
            self._add_network(name, assets)
        self.graph.add_edges_from(((d.supply, d.dependent) for d in self.dependencies), relation="feeds")
        # Walking the graph's own views takes several times as long.
        self._flows = [{asset: self.related(asset, "flows", way) for asset in self.graph} for way in (False, True)]

    def note(self, event: Event) -> bool:
        """Bring an anomaly up to date, and return whether it is on one of the city's networks."""
        if event.network not in self._networks or event.finding.kind == Kind.INCIDENT:
            return False
        if self._open.pop(event.subject, None):
            self.graph.remove_node(event.subject)
        if event.stage != Stage.CLEARED:
            self._open[event.subject] = event
            self.graph.add_node(event.subject, item=event)
            for asset, probability in self.suspects(event):
                self.graph.add_edge(event.subject, asset, relation="suspects", probability=probability)
        return True

    def anomalies(self, *kinds: str, network: str | None = None) -> list[Event]:
        """List the latest event of each open anomaly, oldest first."""
        events = (event for event in self._open.values() if not kinds or event.finding.kind in kinds)
        chosen = (event for event in events if network in (None, event.network))
        return sorted(chosen, key=lambda event: (event.finding.onset, event.subject))

    def suspects(self, event: Event) -> list[tuple[Asset, float]]:
        """List an anomaly's candidates with their probabilities, best first."""
        # Where a network has no pipes, a leak's candidates are its districts, which are nodes.
        roles: list[Role] = ["link", "node"] if event.finding.kind == Kind.LEAK else [event.candidate_role]
        suspects = []
        for candidate in event.finding.candidates:
            assets = [asset for role in roles if (asset := Asset(event.network, role, candidate.element)) in self.graph]
            suspects += [(asset, candidate.probability) for asset in assets[:1]]
        return suspects

    def node(self, asset: Asset) -> Node:
        node: Node = self.graph.nodes[asset]["item"]
        return node

    def link(self, asset: Asset) -> Link:
        link: Link = self.graph.nodes[asset]["item"]
        return link

    def nodes(self, network: str) -> list[Asset]:
        return [Asset(network, "node", node.id) for node in self._networks[network].nodes]

    def related(self, asset: Asset, relation: str, backwards: bool = False) -> list[Asset]:
        edges = self.graph.pred[asset] if backwards else self.graph.succ[asset]
        return [other for other, edge in edges.items() if edge["relation"] == relation]

    def beside(self, asset: Asset) -> list[Asset]:
        """List what joins an asset, whichever way the flow may go."""
        return self._flows[False][asset] + self._flows[True][asset]

    def reach(
        self, starts: Iterable[Asset], without: Collection[Asset] = (), upstream: bool = False
    ) -> Iterator[tuple[Asset, Asset | None]]:
        """Yield each asset that flow from `starts` can reach, nearest first, with the asset before it."""
        before: dict[Asset, Asset | None] = {start: None for start in starts if start not in without}
        queue, onward = deque(before), self._flows[upstream]
        while queue:
            yield (asset := queue.popleft()), before[asset]
            for following in onward[asset]:
                if following not in before and following not in without:
                    before[following] = asset
                    queue.append(following)

    def _add_network(self, name: str, assets: Assets) -> None:
        self.graph.add_nodes_from((Asset(name, "node", node.id), {"item": node}) for node in assets.nodes)
        for link in assets.links:
            start, middle = Asset(name, "node", link.start), Asset(name, "link", link.id)
            path = [start, middle, Asset(name, "node", link.end)]
            self.graph.add_node(middle, item=link)
            if not link.out_of_service:
                nx.add_path(self.graph, path if link.one_way else [*path, middle, start], relation="flows")
        for mark in assets.sensors:
            sensor = Asset(name, "sensor", mark.id)
            # A link and a node may share an id. A district's inlet is a flow at a node.
            node, link_at = Asset(name, "node", mark.element), Asset(name, "link", mark.element)
            measured = link_at if link_at in self.graph and (mark.kind == "flow" or node not in self.graph) else node
            self.graph.add_node(sensor, item=mark)
            self.graph.add_edge(sensor, measured, relation="measures")
