"""What a package must supply to be a domain."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.detector import Detector
from monitor.core.maps.assets import Assets
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Catalogue, Sensor, Site

Network = TypeVar("Network")
Parameters = TypeVar("Parameters")


@dataclass(frozen=True)
class Placement:
    """Where to add sensors, and what the network would then show."""

    added: tuple[Sensor, ...]
    coverage: list[dict[str, str | float | None]]
    """One row for each link, with its `element` and the domain's measures of how well it is seen."""
    summary: dict[str, Any]
    existing: tuple[Sensor, ...] = ()


class Domain(ABC, Generic[Network, Parameters]):
    """`Network` and `Parameters` are dataclasses of plain values and arrays, and are all that a model stores."""

    name: str
    methods: tuple[str, ...]
    """The first is the default."""
    learned_methods: tuple[str, ...] = ()
    """Those whose `fit` needs torch."""
    slow: bool
    """Whether one detector step can take long enough to delay other networks."""
    network_type: type[Network]
    parameter_type: type[Parameters]

    def read_network(self, path: Path) -> Network:
        """Parse an existing file, or raise an `InputError` that lists all its faults.

        This, `catalogue` and `place` are for the domains that have network files.
        """
        raise NotImplementedError

    def catalogue(self, network: Network) -> Catalogue:
        raise NotImplementedError

    @abstractmethod
    def assets(self, network: Network) -> Assets:
        """List the nodes and links."""

    @abstractmethod
    def fit(self, network: Network, site: Site, history: Readings) -> Parameters:
        """Learn from a history in inside units, which may be empty. The same input gives the same result."""

    def expected(self, network: Network, site: Site) -> Readings:
        """Give a few frames, in inside units, as the network file alone has them."""
        return Readings.empty(len(site.sensors))

    def predict(self, network: Network, site: Site, parameters: Parameters, readings: Readings) -> Floats:
        """Give each value of these frames as it would be with nothing wrong, in inside units; NaN for no opinion."""
        return np.full(readings.values.shape, np.nan)

    @abstractmethod
    def report(self, network: Network, site: Site, parameters: Parameters) -> dict[str, Any]:
        """Say what the fit found, as JSON values under names that an engineer can read."""

    @abstractmethod
    def detector(self, network: Network, site: Site, parameters: Parameters) -> Detector[Any]:
        """Start from the fitted state, which is never changed."""

    def place(self, network: Network, existing: tuple[Sensor, ...], count: int) -> Placement:
        raise NotImplementedError
