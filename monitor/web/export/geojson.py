"""Anomalies as GeoJSON, in WGS 84."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pyproj import Transformer
from pyproj.exceptions import ProjError

from monitor.core.errors import InputError
from monitor.core.reporting.events import Event, Role
from monitor.core.runtime.atomic import replacing
from monitor.web.export.rows import Row, anomaly_fields, latest
from monitor.web.view.anomaly import AnomalyView, network_name
from monitor.web.view.network import NetworkView

Geometry = dict[str, Any]
Geometries = dict[tuple[Role, str], Geometry]


def write_geojson(path: Path, events: Iterable[Event], networks: Mapping[str, NetworkView], crs: str) -> int:
    """Write a feature for each candidate and search area of each anomaly, as last reported. Return how many."""
    try:
        to_degrees = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except ProjError:
        raise InputError(f"{crs!r} is not a coordinate system such as EPSG:27700") from None
    geometries = {name: _geometries(network, to_degrees, crs) for name, network in networks.items()}
    anomalies = [AnomalyView(event, None, networks[network_name(event)]) for event in latest(events)]
    features = [
        {
            "type": "Feature",
            "geometry": geometry,
            "properties": anomaly_fields(anomaly.event) | {"open": anomaly.is_open} | own,
        }
        for anomaly in anomalies
        for geometry, own in _features(anomaly, geometries[anomaly.network.name])
    ]
    if not features and any(anomaly.candidates for anomaly in anomalies):
        raise InputError("the models have none of the elements that the events name; are they of the same networks?")
    with replacing(path) as draft:
        draft.write_text(json.dumps({"type": "FeatureCollection", "features": features}) + "\n")
    return len(features)


def _features(anomaly: AnomalyView, geometries: Geometries) -> Iterator[tuple[Geometry, Row]]:
    for rank, (shown, candidate) in enumerate(zip(anomaly.candidates, anomaly.finding.candidates, strict=True), 1):
        if geometry := geometries.get((shown.element.role, shown.element.id)):
            own = {"element": candidate.element, "rank": rank, "probability": candidate.probability}
            yield geometry, {"feature": "candidate"} | own
    if area := anomaly.finding.search_area:
        lines = [geometries["link", pipe]["coordinates"] for pipe in area.pipes if ("link", pipe) in geometries]
        if lines:
            own = {"element": None, "rank": None, "probability": area.chance}
            yield {"type": "MultiLineString", "coordinates": lines}, {"feature": "search_area"} | own


def _geometries(network: NetworkView, to_degrees: Transformer, crs: str) -> Geometries:
    assets = network.assets
    if assets.laid_out or not network.has_map:
        raise InputError(f"the model of {network.name} has no coordinates, so it can't be put on a map")

    def degrees(x: float, y: float) -> tuple[float, float]:
        longitude, latitude = to_degrees.transform(x, y)
        if not (math.isfinite(longitude) and abs(longitude) <= 180 and abs(latitude) <= 90):
            raise InputError(f"the point ({x:g}, {y:g}) of {network.name} is not on Earth in {crs}")
        return round(longitude, 7), round(latitude, 7)

    nodes = {node.id: degrees(node.x, node.y) for node in assets.nodes}
    shapes: dict[Role, tuple[str, Mapping[str, object]]] = {
        "node": ("Point", nodes),
        "sensor": ("Point", {mark.id: degrees(mark.x, mark.y) for mark in assets.sensors}),
        "link": ("LineString", {link.id: (nodes[link.start], nodes[link.end]) for link in assets.links}),
    }
    return {
        (role, id): {"type": shape, "coordinates": at}
        for role, (shape, items) in shapes.items()
        for id, at in items.items()
    }
