"""A first draft of the sensor table, from the names and sizes in a readings file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from monitor.core.domain import Domain
from monitor.core.errors import InputError
from monitor.core.files.numbers import parse_numbers, split_unit
from monitor.core.files.readings.columns import READINGS_SCORE, UNIT_SUFFIX, ColumnFinder
from monitor.core.files.sensor_table import COLUMNS
from monitor.core.files.tables import Table, TableSource, open_tables
from monitor.core.screening.sizes import RIVAL_UNITS, likely_units
from monitor.core.telemetry.sensors import Catalogue, SensorKind, Site
from monitor.core.telemetry.table_format import TableFormat
from monitor.core.telemetry.units import is_unit, make_sensor, unit_scale
from monitor.model.domains import domain_of
from monitor.model.networks import NetworkSource, network_file

# Words and instrument letters in tags. A tag with several kinds' words has the first of these kinds.
_TAG_WORDS = {
    SensorKind.CURRENT_ANGLE: r"ia|iang\w*|current ang\w*",
    SensorKind.ANGLE: r"va|vang\w*|ang\w*|phase|theta",
    SensorKind.FREQUENCY: r"f|freq\w*|hz",
    SensorKind.VOLTAGE: r"v|vm|vmag\w*|volt\w*",
    SensorKind.CURRENT: r"i|im|imag\w*|curr\w*",
    SensorKind.DEMAND: r"d|amr|demand|consum\w*",
    SensorKind.LEVEL: r"l|lt|lit|level|lvl",
    SensorKind.FLOW: r"q|f|ft|fit|fm|flow\w*|inflow",
    SensorKind.PRESSURE: r"p|pt|pit|press\w*",
}
_NO_SENSOR = re.compile(r"(quality|status)(\.\d+)?\W*$|^(unnamed.*|index|)$", re.IGNORECASE)
_TOKEN = re.compile(r"[^\W\d_]+|\d+")


@dataclass
class _Row:
    """One series of the readings, and what is guessed about it."""

    sensor: str
    size: float
    """The upper quartile of its values' magnitudes, since a pump may often be off."""
    unit: str
    is_zero: bool
    """Whether all its values are 0, as are both the flow and the on/off status of a standby pump."""
    kind: SensorKind | None = None
    element: str = ""
    guessed: list[str] = field(default_factory=list)


def draft_sensors(
    network: "NetworkSource | None", readings: TableSource, *, table_format: TableFormat | None = None
) -> pd.DataFrame:
    """Draft the sensor table. Its last column says what was guessed, and a cell that can't be guessed is empty.

    With no network, each meter is taken to feed a district of its own.
    """
    finder = ColumnFinder(Site("", "", "UTC", "", (), table_format=table_format or TableFormat()))

    def header_test(row: Sequence[str]) -> int:  # no sensor's name is known yet, so any two words count
        return 2 * finder.expected_cells(row) + min(2, sum(cell[:1].isalpha() for cell in row))

    tables = open_tables(readings, "readings", header_test, READINGS_SCORE, finder.said.encoding)
    rows = list({row.sensor: row for table in tables for row in _series(table, finder)}.values())
    if not rows:
        raise InputError(f"{tables[0].name} has no column of numbers beside its times")
    if network is None:
        for row in rows:
            kinds = [SensorKind.FLOW, SensorKind.PRESSURE, SensorKind.DEMAND]
            row.kind = _kind(row, kinds, kinds)
            row.element = row.sensor if row.kind == SensorKind.FLOW else ""
            row.guessed.append("element: name its district" + "; unit: fill it in" * (not row.unit))
    else:
        with network_file(network) as path:
            domain = domain_of(path)
            parsed = domain.read_network(path)
        catalogue = domain.catalogue(parsed)
        ids = {kind: {_key(name): name for name in names} for kind, names in catalogue.elements.items()}
        for row in rows:
            _locate(row, ids, catalogue.default_kind)
        _guess_units([row for row in rows if row.kind and row.element and not row.unit], domain, parsed, catalogue)
    rows = [row for row in rows if row.kind or not row.is_zero]
    cells = [(row.sensor, str(row.kind or ""), row.element, row.unit, "; ".join(row.guessed)) for row in rows]
    return pd.DataFrame(cells, columns=[*COLUMNS, "guessed"])


def _series(table: Table, finder: ColumnFinder) -> Iterator[_Row]:
    columns = finder.find(table.name, table.header)
    if columns.sensor is None:
        numeric = [at for at in columns.others if not _NO_SENSOR.search(table.header[at].strip())]
    else:
        numeric = [columns.values[0].position]
    decimal = finder.said.decimal or table.decimal(numeric)
    for chunk in table.chunks(numeric, decimal):
        if columns.sensor is None:
            for at in numeric:
                title = table.header[at].strip()
                name, unit = (
                    parts.groups() if (parts := UNIT_SUFFIX.fullmatch(title)) and is_unit(parts[2]) else (title, "")
                )
                yield from _row(name, chunk[at], [unit, *table.above[at : at + 1]], decimal)
            return
        for name, part in chunk.groupby(columns.sensor, sort=False, observed=True):
            units = [] if columns.unit is None else part[columns.unit].dropna()[:1].tolist()
            yield from _row(str(name).strip(), part[numeric[0]], [*units, columns.values[0].unit], decimal)


def _row(name: str, cells: "pd.Series", units: Sequence[str], decimal: str) -> Iterator[_Row]:
    """Yield the series, unless it is text or on/off. Its unit may also stand under its title, or in its cells."""
    cells = cells.dropna()[:1000]
    if cells.dtype.kind == "O" and len(cells):
        bare, inside = zip(*map(split_unit, cells.astype(str)), strict=True)
        cells, units = pd.Series(bare), [*units, *bare[:3], *inside]
    sizes = pd.Series(np.abs(parse_numbers(cells, decimal)[0]))
    is_zero = bool(len(cells)) and bool((sizes == 0).all())
    if not len(cells) or is_zero or (sizes.notna().any() and not sizes.isin([0, 1]).all()):
        unit = next((unit.strip() for unit in units if is_unit(unit)), "")
        yield _Row(name, float(sizes.quantile(0.75)), unit, is_zero)


def _locate(row: _Row, ids: Mapping[SensorKind, Mapping[str, str]], default: SensorKind) -> None:
    """Take the longest run of the name's words and numbers that is the id of an element."""
    tokens = _key(row.sensor).split()[:20]
    runs = [
        (first, first + length) for length in range(len(tokens), 0, -1) for first in range(len(tokens) - length + 1)
    ]
    kinds = sorted(ids, key=lambda kind: kind != default)
    for first, stop in runs:
        run = " ".join(tokens[first:stop])
        kind = _kind(
            replace(row, sensor=" ".join(tokens[:first] + tokens[stop:])), kinds, [k for k in kinds if run in ids[k]]
        )
        if kind and run in ids[kind]:
            row.kind, row.element = kind, ids[kind][run]
            row.guessed.append("kind and element: from the name")
            return
    row.kind = _kind(row, kinds, ())
    row.guessed.append("element: no id in the name; fill it in, or delete the row")


def _kind(row: _Row, kinds: Sequence[SensorKind], fallbacks: Sequence[SensorKind]) -> SensorKind | None:
    """By the tag's words, among the kinds that its unit allows. Failing that, the first fallback that it allows."""
    allowed = [kind for kind in kinds if not row.unit or _measures(kind, row.unit)]
    named = [k for k, words in _TAG_WORDS.items() if k in allowed and re.search(rf"\b({words})\b", _key(row.sensor))]
    if row.is_zero and not row.unit:  # nothing but its name can show that it is a measurement
        fallbacks = ()
    return next((kind for kind in [*named, *fallbacks] if kind in allowed), None)


def _guess_units(rows: Sequence[_Row], domain: Domain[Any, Any], network: object, catalogue: Catalogue) -> None:
    """Give each kind the unit in which its values are most like those of the network file's own run."""
    sensors = tuple(
        make_sensor(row.sensor, row.kind, row.element, catalogue.units[row.kind]) for row in rows if row.kind
    )
    expected = np.full(len(rows), np.nan)
    with suppress(InputError):  # `fit` says what is wrong with a network that doesn't run
        if sensors and len(
            run := domain.expected(network, Site(domain.name, "draft", "UTC", domain.methods[0], sensors))
        ):
            expected = np.quantile(np.abs(run.values), 0.75, axis=0)
    for kind in {sensor.kind for sensor in sensors}:
        alike = [(row, size) for row, size in zip(rows, expected, strict=True) if row.kind == kind]
        ratios = [row.size / size for row, size in alike if size > 0 and row.size > 0]
        unit, reason = catalogue.units[kind], "the default"
        if ratios and kind in RIVAL_UNITS:
            ratio = float(np.median(ratios)) * unit_scale(kind, unit)
            unit, reason = likely_units(kind, unit, ratio)[0], "from the size of the values"
        elif kind == SensorKind.VOLTAGE:
            unit, reason = (
                ("pu", "kV", "V")[int(np.searchsorted([2, 1000], alike[0][0].size))],
                "from the size of the values",
            )
        for row, _ in alike:
            row.unit = unit
            row.guessed.append(f"unit: {reason}")


def _measures(kind: SensorKind, unit: str) -> bool:
    try:
        return unit_scale(kind, unit) > 0
    except InputError:
        return False


def _key(name: str) -> str:
    """Words and numbers, whatever stands between them: `J-04` and `j4` are both `j 4`."""
    return " ".join(token.lstrip("0") or "0" for token in _TOKEN.findall(name.casefold()))
