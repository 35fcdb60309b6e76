from functools import cache
from importlib.util import find_spec
from pathlib import Path

from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.water.hydraulics.network import read_network

LIBRARY = Path(find_spec("wntr").origin).parent / "library" / "networks"


@cache
def library_network(name):
    return read_network(LIBRARY / f"{name}.inp")


def site_of(pressures=(), flows=(), levels=(), demands=(), timezone="UTC", method="default"):
    kinds = {
        SensorKind.PRESSURE: pressures,
        SensorKind.FLOW: flows,
        SensorKind.LEVEL: levels,
        SensorKind.DEMAND: demands,
    }
    units = {SensorKind.FLOW: "m3/h", SensorKind.DEMAND: "m3/h"}
    sensors = [
        Sensor(f"{kind}_{element}", kind, element, units.get(kind, "m"), 1.0)
        for kind, elements in kinds.items()
        for element in elements
    ]
    return Site("water", "town", timezone, method, tuple(sensors))
