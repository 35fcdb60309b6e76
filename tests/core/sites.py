from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import make_sensor


def pressure_site(*names, timezone="UTC", unit="m"):
    sensors = tuple(make_sensor(name, SensorKind.PRESSURE, name, unit) for name in names)
    return Site("water", "town", timezone, "default", sensors)
