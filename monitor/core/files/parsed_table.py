"""One table of readings, turned into times and numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.errors import InputError
from monitor.core.files.columns import ColumnFinder, Columns, LongColumns
from monitor.core.files.merging import ENTRY, Entries
from monitor.core.files.non_data_rows import NonDataRows
from monitor.core.files.numbers import parse_numbers
from monitor.core.files.spill import SpillBuffer, Spilled
from monitor.core.files.tables import Table, check_rows, distinct_texts, matching
from monitor.core.files.times import TimeColumn
from monitor.core.files.timestamp_columns import TimestampColumns

MOST_FAULTS = 1000

_LOOKS_TIMED = r"^\d|\d:\d\d"
# Not `fault` or `pump failure`: a status may tell of the network, and those are the readings that matter most.
_BAD_QUALITY = (
    r"(?i)^(?:bad|invalid|failed)|(?:comm|sensor|device)\w*.?(?:fail|error)|time.?out|not.?connected|no.?data"
)
# In place of a long table's sensor, and the factors that leave a stranger's value unread.
_STRANGER, _NAMELESS = -1, -2
_UNUSED = {_STRANGER: np.nan, _NAMELESS: 1.0}


class Block(NamedTuple):
    """Some rows. A wide table's values have a column for each of its sensors, and a long table's have one."""

    times: Spilled
    values: Spilled
    row_sensors: Spilled


class ParsedTable:
    def __init__(self, table: Table, layout: Columns, finder: ColumnFinder, timezone: str, spill: SpillBuffer) -> None:
        self._table, self._layout, self._finder = table, layout, finder
        self._numeric = [column.position for column in layout.values]
        self._wide = [column.sensor for column in layout.values if column.sensor is not None]
        self._decimal = table.decimal(self._numeric)
        self._timestamps, self._non_data = TimestampColumns(table, layout), NonDataRows(table, layout.values)
        self._faults: list[str] = []
        self._begun = False
        self.sensors = set(self._wide)
        self.strangers: set[str] = set()
        self.has_whole_frames = len(self._wide) == len(self.sensors) == finder.count

        time_column, values, row_sensors, rows = TimeColumn(table.name, spill), [], [], 0
        for chunk in table.chunks(set(self._numeric)):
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
            raise InputError(f"{table.name} has cells that can't be read", self._faults)
        times = time_column.finish(timezone, row_sensors if layout.long else None)
        self.blocks = [Block(*parts) for parts in zip(times, values, row_sensors, strict=True)]

    def entries(self) -> Iterator[Entries]:
        """Yield the time, sensor and value of every cell."""
        for block in self.blocks:
            entries = np.empty((values := block.values()).shape, ENTRY)
            entries["time"], entries["value"] = block.times()[:, None], values
            entries["sensor"] = block.row_sensors()[:, None] if self._layout.long else self._wide
            yield entries.ravel()

    def _parse(self, chunk: pd.DataFrame) -> tuple["pd.Series", Ints, Floats]:
        moments = self._timestamps.of(chunk)
        timed = matching(moments, _LOOKS_TIMED) if moments.dtype.kind == "O" else moments.notna().to_numpy(bool)
        if not timed.all():
            leading = 0 if self._begun else int(np.append(timed, True).argmax())
            labels = moments[~timed].astype(str)
            self._timestamps.heading += "".join(f" {label}" for label in labels[:leading])
            kept = ~chunk.index.isin(self._non_data.among(chunk[~timed], labels, self._timestamps.title, leading))
            chunk, moments, timed = chunk[kept], moments[kept], timed[kept]
        self._begun |= bool(timed.any())
        self._timestamps.require_shared(chunk, timed)
        if self._layout.long:
            sensors, factors = self._long_rows(chunk, self._layout.long, timed)
        else:
            units = zip(self._wide, self._non_data.units, strict=True)
            sensors, factors = np.empty(0, np.int64), np.array([[self._finder.factor(*pair) for pair in units]])
        values = self._values(chunk, self._with_quality(chunk, factors))
        # Empty rows and remarks have neither a time nor a value. A value without a time is reported with the times.
        wanted = timed.copy()
        wanted[~wanted] = ~np.isnan(values[~wanted]).all(axis=1)
        if self._layout.long:
            nameless = (sensors == _NAMELESS) & ~np.isnan(values[:, 0])
            self._faults += [f"row {row}: the value has no sensor" for row in chunk.index[nameless][:MOST_FAULTS]]
            wanted &= sensors >= 0
            sensors = sensors[wanted]
        return (moments, sensors, values) if wanted.all() else (moments[wanted], sensors, values[wanted])

    def _values(self, chunk: pd.DataFrame, factors: Floats) -> Floats:
        """Read the cells and multiply them by `factors`, which is NaN for those that don't matter."""
        # Columns that stand side by side can be taken without a copy.
        first, stop = min(self._numeric, default=0), max(self._numeric, default=0) + 1
        cells = chunk.iloc[:, first:stop] if self._numeric == list(range(first, stop)) else chunk[self._numeric]
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in cells.dtypes):
            values = cells.to_numpy(np.float64)
        else:
            values = np.empty(cells.shape, order="F")
            for place, column in enumerate(self._numeric):
                values[:, place], unreadable = parse_numbers(chunk[column], self._decimal)
                for row, cell in chunk[column][unreadable & ~np.isnan(factors[:, place])].head(MOST_FAULTS).items():
                    self._faults.append(f"row {row}, {self._table.header[column]}: {cell!r} is not a number")
        return values if (factors == 1).all() else values * factors

    def _with_quality(self, chunk: pd.DataFrame, factors: Floats) -> Floats:
        qualities = [column.quality for column in self._layout.values]
        bad = {column: matching(chunk[column], _BAD_QUALITY) for column in qualities if column is not None}
        if not bad:
            return factors
        good = np.zeros(len(chunk), bool)
        return np.where(np.column_stack([good if at is None else bad[at] for at in qualities]), np.nan, factors)

    def _long_rows(self, chunk: pd.DataFrame, long: LongColumns, timed: Mask) -> tuple[Ints, Floats]:
        """Return each row's sensor, and the factor from the row's unit to that sensor's."""
        codes, names = distinct_texts(chunk[long.sensor])
        known = [self._finder.sensor(name) if name else _NAMELESS for name in names]
        self.strangers |= {names[code] for code in pd.unique(codes[timed]) if known[code] is None}
        sensors = np.array([_STRANGER if sensor is None else sensor for sensor in known], np.int64)[codes]
        unit_codes, units = (0, pd.Series([""])) if long.unit is None else distinct_texts(chunk[long.unit])
        pair_of, pairs = pd.factorize(sensors * len(units) + unit_codes)
        factors = [
            self._finder.factor(sensor, units[unit] or self._non_data.units[0]) if sensor >= 0 else _UNUSED[sensor]
            for sensor, unit in (divmod(int(pair), len(units)) for pair in pairs)
        ]
        return sensors, np.array(factors, np.float64)[pair_of, None]
