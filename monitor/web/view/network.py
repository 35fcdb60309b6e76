"""A network as a page shows it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self
from zoneinfo import ZoneInfo

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.detector import Monitored
from monitor.core.maps.assets import Assets
from monitor.core.reporting.events import Role, network_of
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site

# Coordinates become whole numbers up to this, which places a node to 10 cm in a city of 100 km.
EXTENT = 1_000_000


class Viewable(Monitored, Protocol):
    """A fitted model, as a page sees it."""

    def assets(self) -> Assets: ...

    def predict(self, readings: Readings) -> Floats: ...


class Element(NamedTuple):
    role: Role
    id: str
    kind: str
    """Such as "pipe", "bus" or "pressure sensor". Empty if the model doesn't have the element."""

    def __str__(self) -> str:
        return f"{self.kind} {self.id}".lstrip()


@dataclass(frozen=True, eq=False)
class NetworkView:
    site: Site
    assets: Assets
    model: Viewable | None = None

    @classmethod
    def of(cls, model: Viewable) -> Self:
        return cls(model.site, model.assets(), model)

    @classmethod
    def without_model(cls, source: str, timezone: str = "UTC") -> Self:
        """Stand in for a network that is known only from a topic."""
        return cls(
            Site(source.removeprefix("/").partition("/")[0], network_of(source), timezone, "", ()), Assets((), ())
        )

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def is_grid(self) -> bool:
        return self.site.domain == "power"

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.site.timezone)

    @cached_property
    def has_map(self) -> bool:
        """Districts that were fitted from their meters alone have no geography."""
        return any(node.kind != "district" for node in self.assets.nodes)

    @cached_property
    def elements(self) -> dict[tuple[Role, str], Element]:
        listed = [
            *(Element("link", link.id, link.kind) for link in self.assets.links),
            *(Element("node", node.id, node.kind) for node in self.assets.nodes),
            *(Element("sensor", mark.id, f"{mark.kind.replace('_', ' ')} sensor") for mark in self.assets.sensors),
        ]
        return {(element.role, element.id): element for element in listed}

    def element(self, role: Role, id: str) -> Element:
        """Try a node in place of a link, and the reverse: a leak may be in a district, and a tap change on a branch."""
        roles: list[Role] = [role] if role == "sensor" else [role, "link", "node"]
        return next((self.elements[each, id] for each in roles if (each, id) in self.elements), Element(role, id, ""))

    def search(self, text: str) -> list[Element]:
        """List the elements whose id has this in it, whatever the letter case. The closest come first."""
        wanted = text.casefold()
        found = [element for element in self.elements.values() if wanted in element.id.casefold()]
        return sorted(found, key=lambda element: (len(element.id), element.id != text))

    def nearest_sensor(self, element: Element) -> int | None:
        """Give the column of the sensor that is nearest as the crow flies."""
        if (at := self._positions.get((element.role, element.id))) is None or not self.assets.sensors:
            return None
        return int(np.argmin([abs(complex(mark.x, mark.y) - at) for mark in self.assets.sensors]))

    def drawing(self) -> dict[str, Any]:
        """Give the compact form that `static/drawing.js` reads."""
        nodes, links, sensors = self.assets.nodes, self.assets.links, self.assets.sensors
        points = np.array([(node.x, node.y) for node in nodes])
        corner, span = points.min(axis=0), float(np.ptp(points, axis=0).max()) or 1.0
        index = {node.id: position for position, node in enumerate(nodes)}

        def placed(x: float, y: float) -> list[int]:
            return [round((x - corner[0]) / span * EXTENT), round((y - corner[1]) / span * EXTENT)]

        return {
            "nodes": [[node.id, node.kind, *placed(node.x, node.y)] for node in nodes],
            "links": [[link.id, link.kind, index[link.start], index[link.end]] for link in links],
            "sensors": [[mark.id, self.element("sensor", mark.id).kind, *placed(mark.x, mark.y)] for mark in sensors],
        }

    @cached_property
    def _positions(self) -> dict[tuple[Role, str], complex]:
        nodes = {node.id: complex(node.x, node.y) for node in self.assets.nodes}
        positions: dict[tuple[Role, str], complex] = {("node", id): at for id, at in nodes.items()}
        return positions | {("link", link.id): (nodes[link.start] + nodes[link.end]) / 2 for link in self.assets.links}
