"""One table of readings, turned into times and numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.errors import InputError
from monitor.core.files.numbers import parse_numbers, split_unit
from monitor.core.files.readings.columns import ColumnFinder, Columns
from monitor.core.files.readings.merging import ENTRY, Entries
from monitor.core.files.readings.non_data_rows import NonDataRows
from monitor.core.files.readings.quality import Quality, check_unused
from monitor.core.files.readings.timestamp_columns import TimestampColumns
from monitor.core.files.spill import SpillBuffer, Spilled
from monitor.core.files.tables import MOST_FAULTS, Table, check_rows, distinct_texts, matching
from monitor.core.files.times import TimeColumn

_LOOKS_TIMED = r"^\d|\d:\d\d|\d.*\d{4}"
# In place of a long table's sensor: one that the model lacks, whose factor leaves its value unread, and an empty cell.
_STRANGER, _NAMELESS = -1, -2
_UNUSED = {_STRANGER: np.nan, _NAMELESS: 1.0}


class Chunk(NamedTuple):
    """Some rows. A wide table's values have a column for each of its sensors, and a long table's have one."""

    times: Spilled
    values: Spilled
    row_sensors: Spilled


class ParsedTable:
    def __init__(self, table: Table, layout: Columns, finder: ColumnFinder, timezone: str, spill: SpillBuffer) -> None:
        self._table, self._layout, self._finder = table, layout, finder
        self._numeric = [column.position for column in layout.values]
        self._wide = [column.sensor for column in layout.values if column.sensor is not None]
        self._decimal = finder.said.decimal or table.decimal(self._numeric)
        self._quality, self.is_long = Quality(table, finder.said), layout.sensor is not None
        self._timestamps, self._non_data = TimestampColumns(table, layout), NonDataRows(table, layout.values)
        self._faults: list[str] = []
        self._begun = False
        self.sensors = set(self._wide)
        self.strangers: set[str] = set()
        self.has_whole_frames = len(self._wide) == len(self.sensors) == finder.count

        time_column, values, row_sensors, rows = TimeColumn(table.name, spill, finder.said), [], [], 0
        for chunk in table.chunks(set(self._numeric), self._decimal):
            check_rows(rows := rows + len(chunk), table.name)
            moments, sensors, block = self._parse(chunk)
            if len(self._faults) >= MOST_FAULTS:
                break
            if len(moments):
                time_column.add(moments, self._timestamps.heading)
                values.append(spill.put(block))
                row_sensors.append(spill.put(sensors))
                self.sensors.update(pd.unique(sensors).tolist())
        if self._faults:
            raise InputError(
                f"{table.name} has cells that can't be read; if the decimal mark is wrong, give --decimal", self._faults
            )
        self._quality.finish()
        times = time_column.finish(timezone, row_sensors if self.is_long else None)
        self.chunks = [Chunk(*parts) for parts in zip(times, values, row_sensors, strict=True)]

    def entries(self) -> Iterator[Entries]:
        """Yield the time, sensor and value of every cell."""
        for chunk in self.chunks:
            entries = np.empty((values := chunk.values()).shape, ENTRY)
            entries["time"], entries["value"] = chunk.times()[:, None], values
            entries["sensor"] = chunk.row_sensors()[:, None] if self.is_long else self._wide
            yield entries.ravel()

    def _parse(self, chunk: pd.DataFrame) -> tuple["pd.Series", Ints, Floats]:
        """Return the time cells, a long table's sensors, and the values of the rows that hold readings."""
        moments = self._timestamps.of(chunk)
        timed = matching(moments, _LOOKS_TIMED) if moments.dtype.kind == "O" else moments.notna().to_numpy(bool)
        if not timed.all():
            leading = 0 if self._begun else int(np.append(timed, True).argmax())
            labels = moments[~timed].astype(str)
            self._timestamps.heading += "".join(f" {label}" for label in labels[:leading])
            kept = ~chunk.index.isin(self._non_data.among(chunk[~timed], labels, self._timestamps.title, leading))
            chunk, moments, timed = chunk[kept], moments[kept], timed[kept]
        if not self._begun:
            check_unused(self._table, self._timestamps.columns, chunk[timed])
        self._begun |= bool(timed.any())
        self._timestamps.require_shared(chunk, timed)
        if self._layout.sensor is not None:
            sensors, factors = self._long_rows(chunk, self._layout.sensor, timed)
        else:
            factors = np.array([list(map(self._finder.factor, self._wide, self._non_data.units))])
            sensors = np.empty(0, np.int64)
        values = self._values(chunk, self._with_quality(chunk, factors), sensors)
        # Empty rows and remarks have neither a time nor a value. A value without a time is reported with the times.
        wanted = timed.copy()
        wanted[~wanted] = ~np.isnan(values[~wanted]).all(axis=1)
        if self.is_long:
            nameless = (sensors == _NAMELESS) & ~np.isnan(values[:, 0])
            self._faults += [f"row {row}: the value has no sensor" for row in chunk.index[nameless][:MOST_FAULTS]]
            wanted &= sensors >= 0
            sensors = sensors[wanted]
        return (moments, sensors, values) if wanted.all() else (moments[wanted], sensors, values[wanted])

    def _values(self, chunk: pd.DataFrame, factors: Floats, row_sensors: Ints) -> Floats:
        """Read the cells and multiply them by `factors`, which is NaN for those that don't matter."""
        if self._numeric == list(range(1, chunk.shape[1])):  # taking the time away copies nothing, and selecting does
            del (cells := chunk.copy(deep=False))[0]
        else:
            cells = chunk[self._numeric]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(cells.dtypes)):
            values = cells.to_numpy(np.float64)
            return values if (factors == 1).all() else values * factors
        values = np.empty(cells.shape, order="F")
        for place, column in enumerate(self._layout.values):
            numbers, unreadable = parse_numbers(chunk[column.position], self._decimal)
            values[:, place] = numbers * factors[:, place]
            if len(rows := np.flatnonzero(unreadable & ~np.isnan(factors[:, place]))):
                sensors = row_sensors[rows] if column.sensor is None else np.full(len(rows), column.sensor)
                values[rows, place] = self._with_units(chunk[column.position].iloc[rows], sensors, column.position)
        return values

    def _with_units(self, cells: "pd.Series", sensors: Ints, column: int) -> Floats:
        """Read cells such as `44.2 psi`, and note any others as faults."""
        codes, texts = distinct_texts(cells.astype(str))
        bare, units = zip(*map(split_unit, texts), strict=True)
        numbers, unreadable = parse_numbers(pd.Series(bare), self._decimal)
        for row, cell in cells[unreadable[codes]].head(MOST_FAULTS).items():
            self._faults.append(f"row {row}, {self._table.header[column]}: {cell!r} is not a number")
        unit_codes, distinct = pd.factorize(pd.Series(units))
        return numbers[codes] * self._factors(sensors, unit_codes[codes], list(distinct))

    def _with_quality(self, chunk: pd.DataFrame, factors: Floats) -> Floats:
        qualities = [column.quality for column in self._layout.values]
        bad = {column: self._quality.bad(chunk, column) for column in set(qualities) if column is not None}
        if not bad:
            return factors
        good = np.zeros(len(chunk), bool)
        return np.where(np.column_stack([good if at is None else bad[at] for at in qualities]), np.nan, factors)

    def _long_rows(self, chunk: pd.DataFrame, column: int, timed: Mask) -> tuple[Ints, Floats]:
        """Return each row's sensor, and the factor from the row's unit to that sensor's."""
        codes, names = distinct_texts(chunk[column])
        known = [self._finder.sensor(name) if name else _NAMELESS for name in names]
        self.strangers |= {names[code] for code in pd.unique(codes[timed]) if known[code] is None}
        sensors = np.array([_STRANGER if sensor is None else sensor for sensor in known], np.int64)[codes]
        unit_codes, units = (0, [""]) if self._layout.unit is None else distinct_texts(chunk[self._layout.unit])
        return sensors, self._factors(sensors, unit_codes, [unit or self._non_data.units[0] for unit in units])[:, None]

    def _factors(self, sensors: Ints, unit_codes: Ints | int, units: list[str]) -> Floats:
        pair_of, pairs = pd.factorize(sensors * len(units) + unit_codes)
        factors = [
            self._finder.factor(sensor, units[unit]) if sensor >= 0 else _UNUSED[sensor]
            for sensor, unit in (divmod(int(pair), len(units)) for pair in pairs)
        ]
        return np.array(factors, np.float64)[pair_of]
