"""The districts that a sensor table names, and the optional table of what their customers use."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold
from monitor.core.files.numbers import decimal_mark, parse_numbers
from monitor.core.files.records import read_records
from monitor.core.files.sensor_table import COLUMNS, MOST_SENSORS, read_sensors
from monitor.core.files.tables import TableSource
from monitor.core.telemetry.sensors import Catalogue, Sensor, SensorKind
from monitor.districts.metering import BETWEEN, District, ends

USE_COLUMNS = ("properties", "night_use_m3h", "billed_m3d")
# In m³/h: the usual allowance for a household at night, 1.7 L/h.
NIGHT_USE_A_PROPERTY = 0.0017


def read_districts(sensors: TableSource, uses: "TableSource | None") -> tuple[tuple[District, ...], tuple[Sensor, ...]]:
    table, rows = read_records(sensors, "sensors", COLUMNS, MOST_SENSORS)
    # A district keeps the spelling that it has first.
    spellings: dict[str, str] = {}
    elements = {
        typed: BETWEEN.join(
            spellings.setdefault(fold(part), part.strip()) for part in typed.replace("->", BETWEEN).split(BETWEEN)
        )
        for _, (_, _, typed, _) in rows
        if typed
    }
    kinds = (SensorKind.FLOW, SensorKind.DEMAND, SensorKind.PRESSURE)
    catalogue = Catalogue(dict.fromkeys(kinds, tuple(elements)), dict.fromkeys(kinds, ""), SensorKind.FLOW)
    listed = tuple(replace(sensor, element=elements[sensor.element]) for sensor in read_sensors(sensors, catalogue))
    names = list(spellings.values())
    if faults := _element_faults(listed) or _supply_faults(listed, names):
        raise InputError(f"with no network file, the elements in {table} are districts, and they don't add up", faults)
    stated = {} if uses is None else _read_uses(uses, names)
    return tuple(stated.get(name, District(name)) for name in names), listed


def _element_faults(sensors: Sequence[Sensor]) -> list[str]:
    faults = []
    for sensor in sensors:
        parts = sensor.element.split(BETWEEN)
        if len(parts) > 1 and sensor.kind != SensorKind.FLOW:
            faults.append(f"{sensor.name}: only a flow lies between two districts; name the one that it is in")
        elif len(parts) > 2 or not all(parts) or len(set(parts)) < len(parts):
            faults.append(
                f"{sensor.name}: {sensor.element!r} is neither a district nor two, as in North{BETWEEN}South. "
                "Water that leaves for anywhere else has the kind 'demand'"
            )
    return faults


def _supply_faults(sensors: Sequence[Sensor], names: Sequence[str]) -> list[str]:
    """Every district needs a chain of meters from outside. A meter may run backwards, so either way counts."""
    import networkx as nx

    outside = ""
    graph = nx.Graph([(a or outside, b) for a, b in (ends(s) for s in sensors if s.kind == SensorKind.FLOW)])
    fed = nx.node_connected_component(graph, outside) if outside in graph else set()
    return [
        f"no meter brings water to {name} from outside, or from a district that gets any. "
        "A meter from a source has only its district as the element"
        for name in names
        if name not in fed
    ]


def _read_uses(source: TableSource, names: Sequence[str]) -> dict[str, District]:
    table, rows = read_records(source, "districts", ("district", *USE_COLUMNS), MOST_SENSORS, optional=USE_COLUMNS)
    cells = pd.Series([cell for _, (_, *numbers) in rows for cell in numbers], dtype=object)
    if not cells.any():
        raise InputError(f"{table} has no value in any of the columns {', '.join(USE_COLUMNS)}")
    numbers = parse_numbers(cells, decimal_mark(cells, ".", table))[0].reshape(len(rows), -1)
    known, districts, faults = Names(names), {}, []
    counts = Counter(known.find(typed) for _, (typed, *_) in rows)
    for (row, (typed, *texts)), values in zip(rows, numbers, strict=True):
        if (name := known.find(typed)) is None:
            faults.append(f"row {row}: the sensor table has no district {typed!r}{known.hint(typed)}")
        elif counts[name] > 1:
            faults.append(f"row {row}: {name} has another row too")
        elif bad := [text for text, value in zip(texts, values, strict=True) if text.strip("-") and not value >= 0]:
            faults.append(f"row {row} ({name}): {bad[0]!r} is not a number of zero or more")
        else:
            properties, night_use, billed = values
            night_use = NIGHT_USE_A_PROPERTY * properties if np.isnan(night_use) else night_use
            districts[name] = District(name, *(None if np.isnan(x) else float(x) for x in (night_use, billed)))
    if faults:
        raise InputError(f"{table} does not fit the sensor table", faults)
    return districts
