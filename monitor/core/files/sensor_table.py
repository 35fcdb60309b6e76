"""The table of `sensor,kind,element,unit`, checked against a network."""

from collections.abc import Iterable
from pathlib import Path

from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold
from monitor.core.files.records import read_records
from monitor.core.files.tables import TableSource
from monitor.core.files.writing import write_rows
from monitor.core.telemetry.sensors import Catalogue, Sensor, SensorKind
from monitor.core.telemetry.units import make_sensor

COLUMNS = ("sensor", "kind", "element", "unit")
MOST_SENSORS = 50_000


def default_sensors(catalogue: Catalogue) -> tuple[Sensor, ...]:
    kind = catalogue.default_kind
    return tuple(make_sensor(element, kind, element, catalogue.units[kind]) for element in catalogue.elements[kind])


def read_sensors(source: TableSource, catalogue: Catalogue) -> tuple[Sensor, ...]:
    table, rows = read_records(source, "sensors", COLUMNS, MOST_SENSORS)
    elements = {kind: Names(ids) for kind, ids in catalogue.elements.items()}
    sensors, faults, first_rows = list[Sensor](), list[str](), dict[str, object]()
    for row, (name, typed_kind, typed_element, unit) in rows:
        at = f"row {row} ({name})"
        if not name:
            faults.append(f"{at}: the sensor has no name")
        elif first_rows.setdefault(name, row) != row:
            faults.append(f"{at}: row {first_rows[name]} has the same name")
        if (spelled := fold(typed_kind).replace(" ", "_")) not in elements:
            faults.append(f"{at}: the kind {typed_kind!r} is not one of {', '.join(elements)}")
            continue
        kind = SensorKind(spelled)
        if (element := elements[kind].find(typed_element)) is None:
            hint = elements[kind].hint(typed_element)
            faults.append(f"{at}: the network has no element {typed_element!r} at which to measure {kind}{hint}")
        try:
            sensors.append(make_sensor(name, kind, element or "", unit or catalogue.units[kind]))
        except InputError as error:
            faults.append(f"{at}: {error}")
    if faults:
        raise InputError(f"{table} does not fit the network", faults)
    return tuple(sensors)


def write_sensors(path: Path, sensors: Iterable[Sensor]) -> None:
    write_rows(path, [dict(zip(COLUMNS, (s.name, s.kind, s.element, s.unit), strict=True)) for s in sensors])
