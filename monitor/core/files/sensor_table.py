"""The table of `sensor,kind,element,unit`, checked against a network."""

from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold
from monitor.core.files.records import read_records
from monitor.core.files.tables import TableSource
from monitor.core.telemetry.sensors import Catalogue, Sensor, SensorKind
from monitor.core.telemetry.units import make_sensor

COLUMNS = ("sensor", "kind", "element", "unit")
MOST_SENSORS = 50_000


def default_sensors(catalogue: Catalogue) -> tuple[Sensor, ...]:
    kind = catalogue.default_kind
    return tuple(make_sensor(element, kind, element, catalogue.units[kind]) for element in catalogue.elements[kind])


def read_sensors(source: TableSource, catalogue: Catalogue) -> tuple[Sensor, ...]:
    table, rows = read_records(source, "sensors", COLUMNS, MOST_SENSORS)
    faults: list[str] = []
    elements = {kind: Names(ids) for kind, ids in catalogue.elements.items()}
    sensors: list[Sensor] = []
    first_rows: dict[str, object] = {}
    for row, (name, kind, element, unit) in rows:
        problems = []
        if not name:
            problems.append("the sensor has no name")
        elif first_rows.setdefault(name, row) != row:
            problems.append(f"row {first_rows[name]} has the same name")
        try:
            sensors.append(_sensor(name, kind, element, unit, elements, catalogue))
        except InputError as error:
            problems += error.faults
        faults += [f"row {row} ({name}): {problem}" for problem in problems]
    if faults:
        raise InputError(f"{table} does not fit the network", faults)
    return tuple(sensors)


def _sensor(
    name: str, typed_kind: str, typed_element: str, unit: str, elements: dict[SensorKind, Names], catalogue: Catalogue
) -> Sensor:
    if (spelled := fold(typed_kind).replace(" ", "_")) not in elements:
        raise InputError(name, [f"the kind {typed_kind!r} is not one of {', '.join(elements)}"])
    kind = SensorKind(spelled)
    faults = []
    element = elements[kind].find(typed_element)
    if element is None:
        hint = elements[kind].hint(typed_element)
        faults.append(f"the network has no element {typed_element!r} at which to measure {kind}{hint}")
    try:
        sensor = make_sensor(name, kind, element or "", unit or catalogue.units[kind])
    except InputError as error:
        faults.append(error.summary)
    if faults:
        raise InputError(name, faults)
    return sensor
