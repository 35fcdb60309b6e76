"""What real sensors make of true values: noise, rounding, wrapping, losses and faults."""

from collections.abc import Sequence

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from simulators.scenario import SENSOR_FAULTS, Fault, FaultKind, Scenario
from simulators.water_loggers import Wear

# Standard deviation of a good sensor's noise: a part in inside units, and a share of the value.
_NOISE = {
    SensorKind.PRESSURE: (0.01, 0.0),
    SensorKind.LEVEL: (0.005, 0.0),
    SensorKind.FLOW: (0.0, 0.003),
    SensorKind.DEMAND: (0.0, 0.01),
    SensorKind.ANGLE: (np.radians(0.005), 0.0),
    SensorKind.VOLTAGE: (0.0, 1e-4),
    SensorKind.FREQUENCY: (2e-4, 0.0),
    SensorKind.CURRENT: (0.0, 1e-3),
    SensorKind.CURRENT_ANGLE: (np.radians(0.05), 0.0),
}
# The finest digit that is reported, in inside units.
_RESOLUTION = dict.fromkeys(SensorKind, 0.001) | {
    SensorKind.ANGLE: np.radians(0.0001),
    SensorKind.VOLTAGE: 1e-6,
    SensorKind.FREQUENCY: 1e-4,
    SensorKind.CURRENT_ANGLE: np.radians(0.0001),
}
# An offset that a technician would call a fault, in inside units.
_USUAL_OFFSET = dict.fromkeys(SensorKind, 5.0) | {
    SensorKind.PRESSURE: 0.5,
    SensorKind.LEVEL: 0.5,
    SensorKind.ANGLE: np.radians(5.0),
    SensorKind.VOLTAGE: 0.05,
    SensorKind.FREQUENCY: 0.1,
}


def usual_offset(sensor: Sensor) -> float:
    return float(f"{_USUAL_OFFSET[sensor.kind] / sensor.scale:.2g}")


class SensorErrors:
    def __init__(self, site: Site, scenario: Scenario, faults: Sequence[Fault], random: np.random.Generator) -> None:
        self._scales, self._angles = site.scales(), site.columns(SensorKind.ANGLE, SensorKind.CURRENT_ANGLE)
        self._floor, self._share = scenario.noise * np.array([_NOISE[sensor.kind] for sensor in site.sensors]).T
        resolution = np.array([_RESOLUTION[sensor.kind] for sensor in site.sensors]) / self._scales
        self._steps_per_unit = 10.0 ** np.maximum(0, np.ceil(-np.log10(resolution) - 1e-9))
        self._missing = scenario.missing
        self._noise, self._losses, wearing = random.spawn(3)
        self._wear = None
        if site.domain == "water" and scenario.roughness:
            self._wear = Wear(
                site, scenario.roughness, scenario.step, np.random.default_rng([scenario.seed, 2]), wearing
            )
        names = site.names()
        self._faults = [(names.index(str(fault.element)), fault) for fault in faults if fault.kind in SENSOR_FAULTS]
        self._held: dict[Fault, float] = {}

    def read(self, true: Readings) -> Readings:
        """Turn values in inside units into readings in each sensor's own unit."""
        true = true if self._wear is None else Readings(true.times, self._wear.spoil(true))
        spread = self._floor + self._share * np.abs(true.values) if self._share.any() else self._floor
        values = (true.values + spread * self._noise.standard_normal(true.values.shape)) / self._scales
        for column, fault in self._faults:
            self._spoil(values[:, column], true, fault)
        half_turn = np.pi / self._scales[self._angles]
        values[:, self._angles] = (values[:, self._angles] + half_turn) % (2 * half_turn) - half_turn
        values = np.rint(values * self._steps_per_unit) / self._steps_per_unit
        if self._missing:
            values[self._losses.random(values.shape) < self._missing] = np.nan
        return Readings(true.times, values)

    def _spoil(self, channel: Floats, true: Readings, fault: Fault) -> None:
        during = (true.times >= fault.start) & (fault.end is None or true.times < fault.end)
        if not during.any():
            return
        if fault.kind == FaultKind.STUCK:
            channel[during] = self._held.setdefault(fault, channel[during][0])
        elif fault.kind == FaultKind.GAIN:
            channel[during] *= 1 + (fault.size or 0.0)
        elif fault.kind == FaultKind.SILENT:
            channel[during] = np.nan
        else:
            grown = np.minimum(1, (true.times[during] - fault.start) / fault.growth) if fault.growth else 1.0
            channel[during] += (fault.size or 0.0) * grown
