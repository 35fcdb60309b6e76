"""Units as utilities write them, converted to the ones used inside."""

from functools import cache

from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Sensor, SensorKind

_INSIDE_UNITS = {
    SensorKind.PRESSURE: ("m", "mH2O"),
    SensorKind.LEVEL: ("m", "mH2O"),
    SensorKind.FLOW: ("m**3/hour",),
    SensorKind.DEMAND: ("m**3/hour",),
    SensorKind.ANGLE: ("radian",),
    SensorKind.VOLTAGE: ("volt",),
    SensorKind.FREQUENCY: ("hertz",),
    SensorKind.CURRENT: ("ampere",),
    SensorKind.CURRENT_ANGLE: ("radian",),
}

# Letter case is not to be trusted in an export, and SI prefixes depend on it, so spellings are listed.
_SPELLINGS = {
    "m": "m|meter|meters|metre|metres",
    "mH2O": "mh2o|mwc|mwg|mca|mce|mws|mhead",
    "inH2O": "inh2o",
    "cm": "cm",
    "mm": "mm",
    "inch": "in|inch|inches",
    "ft": "ft|foot|feet",
    "ftH2O": "fth2o",
    "psi": "psi|psig",
    "bar": "bar|barg|bars",
    "mbar": "mbar",
    "Pa": "pa",
    "hPa": "hpa",
    "atm": "atm",
    "kPa": "kpa|kpag",
    "MPa": "mpa",
    "kgf/cm**2": "kgf/cm2|kg/cm2",
    "m**3/hour": "m3/h|m3/hr|m3h|cmh",
    "m**3/second": "m3/s|cms",
    "m**3/day": "m3/d|m3/day|cmd",
    "liter/second": "l/s|l/sec|lps",
    "liter/minute": "l/min|lpm",
    "liter/hour": "l/h|l/hr|lph",
    "m**3/minute": "m3/min",
    "megaliter/day": "mld|ml/d|ml/day",
    "gallon/minute": "gpm|gal/min|usgpm",
    "megagallon/day": "mgd",
    "megaimperial_gallon/day": "imgd",
    "ft**3/second": "cfs|ft3/s",
    "acre_foot/day": "afd",
    "degree": "deg|degree|degrees|°",
    "radian": "rad|radian|radians",
    "volt": "v|volt|volts",
    "kilovolt": "kv",
    "hertz": "hz",
    "ampere": "a|amp|amps|ampere|amperes",
    "kiloampere": "ka",
}
_EXPRESSIONS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split("|")}
_EXAMPLES = {
    SensorKind.PRESSURE: "m, ft, psi, bar or kPa",
    SensorKind.LEVEL: "m, cm or ft",
    SensorKind.FLOW: "m3/h, L/s, gpm, MLD or MGD",
    SensorKind.DEMAND: "m3/h, L/s, L/h or gpm",
    SensorKind.ANGLE: "deg or rad",
    SensorKind.VOLTAGE: "pu, kV or V",
    SensorKind.FREQUENCY: "Hz",
    SensorKind.CURRENT: "A or kA",
    SensorKind.CURRENT_ANGLE: "deg or rad",
}
_PLAIN = str.maketrans("²³₂", "232", " .^*[]()")


def make_sensor(name: str, kind: SensorKind, element: str, unit: str) -> Sensor:
    return Sensor(name, kind, element, unit, unit_scale(kind, unit))


def is_unit(text: str) -> bool:
    return text.lower().translate(_PLAIN) in _EXPRESSIONS or is_per_unit(text)


def is_per_unit(text: str) -> bool:
    return text.lower().translate(_PLAIN) in ("pu", "perunit")


def conversion(sensor: Sensor, unit: str) -> float:
    """Return what a value in `unit` is multiplied by to be in the sensor's own."""
    factor = unit_scale(sensor.kind, unit) / sensor.scale
    if is_per_unit(unit) != is_per_unit(sensor.unit):
        raise InputError(f"{unit} can't be converted to {sensor.unit}; list the sensor in {unit} and fit again")
    return factor


@cache
def unit_scale(kind: SensorKind, unit: str) -> float:
    """Return how many inside units one `unit` is."""
    if kind == SensorKind.VOLTAGE and is_per_unit(unit):
        return 1.0
    import pint  # a third of a second, which only fitting has to pay

    if expression := _EXPRESSIONS.get(unit.lower().translate(_PLAIN)):
        quantity = pint.Quantity(1.0, expression)
        for inside in _INSIDE_UNITS[kind]:
            if quantity.is_compatible_with(inside):
                return float(quantity.m_as(inside))
    raise InputError(f"{unit!r} is not a unit of {kind}; use one such as {_EXAMPLES[kind]}")
