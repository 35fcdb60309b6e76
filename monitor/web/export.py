"""Events as CSV for a spreadsheet, and anomalies as GeoJSON for a GIS."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from monitor.core.assets import Assets
from monitor.core.clock import to_rfc3339
from monitor.core.errors import InputError
from monitor.core.events import Event, Kind, Stage
from monitor.core.files.writing import write_rows

Point = tuple[float, float]

_TITLES = (
    *("time", "network", "kind", "stage", "subject", "onset", "located", "acknowledged", "summary"),
    *("element", "probability", "other_candidates", "id"),
)


def write_csv(path: Path, events: Iterable[Event]) -> int:
    """Write one row an event, and return how many."""
    rows = [
        _properties(event)
        | {
            "element": next((candidate.element for candidate in event.finding.candidates), None),
            "probability": next((candidate.probability for candidate in event.finding.candidates), None),
            "other_candidates": "; ".join(f"{c.element} {c.probability}" for c in event.finding.candidates[1:]),
            "id": event.id,
        }
        | event.finding.measures
        for event in events
    ]
    write_rows(path, rows, _TITLES)
    return len(rows)


def write_geojson(path: Path, events: Iterable[Event], networks: Mapping[str, Assets], crs: str) -> int:
    """Write one feature for each candidate of each anomaly, as last reported, in WGS 84. Return how many."""
    places = _Places(networks, crs)
    latest = {event.subject: event for event in events}
    features = [
        {
            "type": "Feature",
            "geometry": geometry,
            "properties": _properties(event)
            | {"open": event.stage != Stage.CLEARED, "element": element, "rank": rank, "probability": probability}
            | event.finding.measures,
        }
        for event in latest.values()
        for rank, element, probability, geometry in places.of(event)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}) + "\n")
    return len(features)


def _properties(event: Event) -> dict[str, Any]:
    return {
        "time": to_rfc3339(event.time),
        "network": event.network,
        "kind": event.finding.kind,
        "stage": event.stage,
        "subject": event.subject,
        "onset": to_rfc3339(event.finding.onset),
        "located": event.finding.located,
        "acknowledged": event.acknowledged,
        "summary": event.finding.evidence.get("summary"),
    }


class _Places:
    def __init__(self, networks: Mapping[str, Assets], crs: str) -> None:
        from pyproj import Transformer
        from pyproj.exceptions import ProjError

        try:
            to_degrees = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        except ProjError:
            raise InputError(f"{crs!r} is not a coordinate system such as EPSG:27700") from None

        def degrees(x: float, y: float, name: str) -> Point:
            longitude, latitude = to_degrees.transform(x, y)
            if not (math.isfinite(longitude) and abs(longitude) <= 180 and abs(latitude) <= 90):
                raise InputError(f"the point ({x:g}, {y:g}) of {name} is not on Earth in {crs}")
            return round(longitude, 7), round(latitude, 7)

        self._geometries: dict[tuple[str, str, str], dict[str, Any]] = {}
        for name, assets in networks.items():
            if assets.laid_out:
                raise InputError(f"the network file of {name} has no coordinates, so it can't be put on a map")
            nodes = {node.id: degrees(node.x, node.y, name) for node in assets.nodes}
            shapes: dict[str, tuple[str, Mapping[str, object]]] = {
                "node": ("Point", nodes),
                "sensor": ("Point", {mark.id: degrees(mark.x, mark.y, name) for mark in assets.sensors}),
                "link": ("LineString", {link.id: (nodes[link.start], nodes[link.end]) for link in assets.links}),
            }
            for role, (shape, items) in shapes.items():
                self._geometries |= {(name, role, id): {"type": shape, "coordinates": at} for id, at in items.items()}

    def of(self, event: Event) -> Iterator[tuple[int, str, float, dict[str, Any]]]:
        """Yield the rank, element, probability and geometry of each candidate that is on one of the networks."""
        for rank, candidate in enumerate(event.finding.candidates, 1):
            network, element = event.network, candidate.element
            if event.finding.kind == Kind.INCIDENT:
                network, _, element = element.partition("/")
            if geometry := self._geometries.get((network, event.finding.kind.candidate_role, element)):
                yield rank, candidate.element, candidate.probability, geometry
