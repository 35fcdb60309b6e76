"""The cell that says when each row of a readings table was measured."""

from dataclasses import replace

import pandas as pd

from monitor.core.arrays import Mask
from monitor.core.errors import InputError
from monitor.core.files.readings.columns import Columns
from monitor.core.files.tables import Table, matching

# Columns are told by what their first rows hold, whatever the language of their titles.
ROWS_SAMPLED = 20

_TIME = r"\d[T ]\d\d?:\d\d"
_ONLY_CLOCK = r"^\d\d?:\d\d"
_ONLY_DATE = r"^\d[^:]*(?:[T ]00:00:00)?$"


class TimestampColumns:
    def __init__(self, table: Table, layout: Columns) -> None:
        self._table, self._columns, self.columns = table, layout.time, layout
        places = [column.position for column in layout.values]
        self._between = [other for other in layout.others if min(places, default=0) < other < max(places, default=0)]
        self._settled = False
        self.heading = self.title
        """All that stands above the times, which may name their zone or the order of a date's parts."""

    @property
    def title(self) -> str:
        return " ".join(self._table.header[column] for column in self._columns)

    def of(self, chunk: pd.DataFrame) -> "pd.Series":
        if not self._settled:
            self._settle(chunk.head(ROWS_SAMPLED))
        first, *rest = (chunk[column] for column in self._columns)
        if not rest:
            return first
        clock = rest[0].astype(str)
        dates = first.astype(str).str.replace(r"[T ]00:00:00$", "", regex=True)
        # A `time` that holds the date too needs nothing from the `date` beside it.
        apart = matching(rest[0], _ONLY_CLOCK) | (clock == self._table.header[self._columns[1]])
        joined = (dates + " " + clock).where(apart, rest[0].astype(object))
        return joined.where(rest[0].notna(), first.astype(object))

    def require_shared(self, chunk: pd.DataFrame, timed: Mask) -> None:
        """Refuse a table in which sensors have time columns of their own, unless these say the same."""
        for column in self._between:
            own = chunk[column].to_numpy(object)
            agrees = (own == chunk[self._columns[0]].to_numpy(object)) | (
                own == chunk[self._columns[-1]].to_numpy(object)
            )
            if (differs := timed & ~agrees & matching(chunk[column], r"\d")).any():
                raise InputError(
                    f"{self._table.name}: in row {chunk.index[differs][0]}, column {column + 1} has another time than "
                    f"column {self._columns[0] + 1}; save the table as time,sensor,value, or as a file for each sensor"
                )

    def _settle(self, rows: pd.DataFrame) -> None:
        """Find a time of day beside a column of dates, and further time columns between the sensors."""
        self._settled, first = True, self._columns[0]
        if len(self._columns) == 1 and first + 1 in self.columns.others:
            clocks = matching(rows[first + 1], _ONLY_CLOCK)
            if clocks.any() and matching(rows[first], _ONLY_DATE)[clocks].all():
                self._columns = [first, first + 1]
                self.columns = replace(self.columns, others=[at for at in self.columns.others if at != first + 1])
                self.heading = self.title
        self._between = [
            column
            for column in self._between
            if matching(rows[column], _TIME).any() or self._table.header[column] == self.title != ""
        ]
