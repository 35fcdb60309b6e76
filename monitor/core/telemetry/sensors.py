"""Sensors, and the site that they belong to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import quote

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.telemetry.table_format import TableFormat


class SensorKind(StrEnum):
    """What a sensor measures.

    Inside, pressures and levels are in m of water, flows in m³/h, angles in rad, currents in A and frequencies in Hz.
    Voltages are in V, or stay in pu.
    """

    PRESSURE = "pressure"
    LEVEL = "level"
    FLOW = "flow"
    DEMAND = "demand"
    ANGLE = "angle"
    VOLTAGE = "voltage"
    FREQUENCY = "frequency"
    CURRENT = "current"
    CURRENT_ANGLE = "current_angle"


@dataclass(frozen=True)
class Sensor:
    name: str
    kind: SensorKind
    element: str
    unit: str
    scale: float
    """Inside units per `unit`."""


@dataclass(frozen=True)
class Catalogue:
    """What a network offers to be measured."""

    elements: Mapping[SensorKind, Sequence[str]]
    units: Mapping[SensorKind, str]
    """The network file's own units, for sensors that name none."""
    default_kind: SensorKind
    """Without a sensor table, every element that can have this kind of sensor has one."""


@dataclass(frozen=True)
class Site:
    """One monitored network: what it is called and what is measured on it."""

    domain: str
    name: str
    timezone: str
    method: str
    sensors: tuple[Sensor, ...]
    usual_sizes: tuple[float, ...] = field(default=(), compare=False)
    """Of each sensor's values at the fit, so that later values in another unit show. See `screening.sizes`."""
    table_format: TableFormat = field(default_factory=TableFormat, compare=False)

    @property
    def source(self) -> str:
        return quote(f"/{self.domain}/{self.name}")

    def names(self) -> list[str]:
        return [sensor.name for sensor in self.sensors]

    def scales(self) -> Floats:
        return np.array([sensor.scale for sensor in self.sensors])

    def columns(self, *kinds: SensorKind) -> Ints:
        return np.array([column for column, sensor in enumerate(self.sensors) if sensor.kind in kinds], dtype=np.int64)
