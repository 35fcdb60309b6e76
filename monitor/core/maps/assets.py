"""A network as maps and incident rules see it: nodes, links and sensors with coordinates."""

from dataclasses import dataclass

from monitor.core.reporting.events import Role


@dataclass(frozen=True)
class Node:
    id: str
    kind: str
    x: float
    y: float
    """A network reader leaves `x` and `y` NaN where its file has none."""
    source: bool = False
    """Whether it feeds the network, as a reservoir or a generator does."""
    demand: float = 0.0
    """On average, in m³/h or MW."""
    storage: float = 0.0
    """The m³ that a tank can give from the level in the network file."""


@dataclass(frozen=True)
class Link:
    id: str
    kind: str
    start: str
    end: str
    length: float = 0.0
    """In m, where it is known."""
    one_way: bool = False
    """Whether it carries flow only from `start` to `end`, as a pump or a check valve does."""
    out_of_service: bool = False


@dataclass(frozen=True)
class SensorMark:
    id: str
    kind: str
    element: str
    x: float
    y: float


@dataclass(frozen=True)
class Assets:
    nodes: tuple[Node, ...]
    links: tuple[Link, ...]
    sensors: tuple[SensorMark, ...] = ()
    laid_out: bool = False
    """Whether the coordinates are ours, because the file has none."""

    def ids(self, role: Role) -> list[str]:
        return [item.id for item in (self.nodes if role == "node" else self.links if role == "link" else self.sensors)]
