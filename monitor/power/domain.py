"""Power as a domain."""

from pathlib import Path
from typing import Any

import numpy as np

from monitor.core.domain import Domain, Placement
from monitor.core.maps.assets import Assets, Link, Node
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Catalogue, Sensor, SensorKind, Site
from monitor.power.detection import fitting
from monitor.power.detection.detector import PowerDetector
from monitor.power.detection.fitting import Parameters
from monitor.power.formats.reading import read_grid
from monitor.power.physics.channels import UNITS, Channels, terminal_names
from monitor.power.physics.grid import Grid
from monitor.power.placement import choosing
from monitor.power.report import report


class PowerDomain(Domain[Grid, Parameters]):
    name = "power"
    methods = ("default",)
    slow = False
    network_type = Grid
    parameter_type = Parameters

    def read_network(self, path: Path) -> Grid:
        return read_grid(path)

    def catalogue(self, network: Grid) -> Catalogue:
        ends = terminal_names(network)
        return Catalogue(
            {kind: ends if "current" in kind else network.buses for kind in UNITS}, UNITS, SensorKind.ANGLE
        )

    def assets(self, network: Grid) -> Assets:
        buses, demands = network.buses, np.maximum(network.load.real, 0) * network.base_mva
        nodes = (
            Node(
                name,
                "generator" if network.rating[bus] else "bus",
                float(network.positions[bus, 0]),
                float(network.positions[bus, 1]),
                source=bool(network.generation[bus].real > 1e-6),
                demand=float(demands[bus]),
            )
            for bus, name in enumerate(buses)
        )
        links = (
            Link(
                name,
                "transformer" if network.transformer[branch] else "line",
                buses[network.ends[branch, 0]],
                buses[network.ends[branch, 1]],
                out_of_service=not network.closed[branch],
            )
            for branch, name in enumerate(network.branches)
        )
        return Assets(tuple(nodes), tuple(links))

    def expected(self, network: Grid, site: Site) -> Readings:
        channels, values = Channels(network, site), np.full((1, len(site.sensors)), np.nan)
        values[0, channels.angles] = np.angle(network.voltage[channels.buses])
        return Readings(np.zeros(1, np.int64), values)

    def fit(self, network: Grid, site: Site, history: Readings) -> Parameters:
        return fitting.fit(network, site, history)

    def report(self, network: Grid, site: Site, parameters: Parameters) -> dict[str, Any]:
        return report(network, site, parameters)

    def detector(self, network: Grid, site: Site, parameters: Parameters) -> PowerDetector:
        return PowerDetector(network, site, parameters)

    def place(self, network: Grid, existing: tuple[Sensor, ...], count: int) -> Placement:
        return choosing.place(network, existing, count)


DOMAIN = PowerDomain()
