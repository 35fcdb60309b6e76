"""What perfect sensors read on a running network."""

from collections.abc import Sequence

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.telemetry.sensors import Sensor, SensorKind
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.network import Network


class Gauges:
    def __init__(self, network: Network, sensors: Sequence[Sensor]) -> None:
        nodes = {name: index for index, name in enumerate(network.node_ids)}
        links = {name: index for index, name in enumerate(network.link_ids)}
        kinds = np.array([sensor.kind for sensor in sensors])
        self.elements = np.array([(links if s.kind == SensorKind.FLOW else nodes)[s.element] for s in sensors])
        """The node or link of each sensor."""
        self.densities = np.where([_reads_force(sensor) for sensor in sensors], network.specific_gravity, 1.0)
        """The m of water that each sensor reads for one m of head."""
        readers = {
            ExtendedPeriod.pressures: np.isin(kinds, (SensorKind.PRESSURE, SensorKind.LEVEL)),
            ExtendedPeriod.flows: kinds == SensorKind.FLOW,
            ExtendedPeriod.consumption: kinds == SensorKind.DEMAND,
        }
        self._readers = [(read, np.flatnonzero(columns)) for read, columns in readers.items() if columns.any()]

    def read(self, run: ExtendedPeriod) -> Floats:
        values = np.empty(len(self.elements))
        for read, columns in self._readers:
            values[columns] = read(run)[self.elements[columns]]
        return values * self.densities


def _reads_force(sensor: Sensor) -> bool:
    """Tell psi and bar from m and ft, which EPANET takes as heads whatever the fluid weighs."""
    heights = sensor.kind in (SensorKind.PRESSURE, SensorKind.LEVEL)
    return heights and any(name in sensor.unit.lower() for name in ("psi", "bar", "pa", "atm", "kg", "h2o"))
