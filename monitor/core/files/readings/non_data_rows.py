"""The rows of a readings table that hold no readings: units, repeated headers and totals."""

import re
from collections.abc import Sequence

import pandas as pd

from monitor.core.errors import InputError
from monitor.core.files.names import fold
from monitor.core.files.readings.columns import ValueColumn
from monitor.core.files.tables import Table
from monitor.core.telemetry.units import is_unit

_SUMMARY = r"(?i)\s*(?:totals?|sum|average|avg|mean|min(?:imum)?|max(?:imum)?|count)\W*$"


class NonDataRows:
    def __init__(self, table: Table, columns: Sequence[ValueColumn]) -> None:
        self._name = table.name
        self._positions = [column.position for column in columns]
        self._titles = [fold(table.header[position]) for position in self._positions]
        above = ["".join(table.above[position : position + 1]).strip(" -") for position in self._positions]
        # The row above the header gives units only if it holds nothing else.
        only_units = all(map(is_unit, filter(None, above)))
        self.units = [column.unit or (word if only_units else "") for column, word in zip(columns, above, strict=True)]
        """Of each value column, as its title or a row above the readings has it."""

    def among(self, untimed: pd.DataFrame, labels: "pd.Series", time_title: str, leading: int) -> list[int]:
        """Pick them from rows whose time cell has one of `labels`. The first `leading` come before any reading."""
        headers = (labels == time_title) & bool(time_title)
        found: list[int] = labels.index[labels.str.match(_SUMMARY) | headers].tolist()
        cells = untimed[self._positions]
        for row, *texts in cells.dropna(how="all").itertuples():
            # A dash stands for no unit.
            words = [str(text).strip() if pd.notna(text) and re.search(r"[\w°]", str(text)) else "" for text in texts]
            if headers[row]:
                if any(word and fold(word) != title for word, title in zip(words, self._titles, strict=True)):
                    raise self._changed(row, "columns")
            elif any(map(is_unit, words)) or fold(labels[row]) in ("unit", "units"):
                units = [word or unit for word, unit in zip(words, self.units, strict=True)]
                if units != self.units and row not in untimed.index[:leading]:
                    raise self._changed(row, "units")
                self.units = units
                found.append(row)
        return found

    def _changed(self, row: int, what: str) -> InputError:
        return InputError(f"{self._name}: the {what} change at row {row}; give each part as a file of its own")
