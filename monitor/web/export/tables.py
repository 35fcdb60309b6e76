"""CSV for programs, and a workbook for people."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from monitor.core.errors import InputError
from monitor.core.files.writing import write_rows
from monitor.core.reporting.events import Event
from monitor.core.runtime.atomic import replacing
from monitor.web.export.rows import TITLES, Row, event_row, latest

# Excel's limit, less the row of titles.
MOST_SHEET_ROWS = (1 << 20) - 1

_TIMES = ("time", "onset")
_WORKBOOK_OPTIONS = {
    "constant_memory": True,
    "default_date_format": "yyyy-mm-dd hh:mm:ss.000",
    "remove_timezone": True,
}


def write_csv(path: Path, events: Iterable[Event]) -> int:
    """Write one row an event, and return how many."""
    rows = [event_row(event) for event in events]
    write_rows(path, rows, TITLES)
    return len(rows)


def write_workbook(path: Path, events: Iterable[Event]) -> int:
    """Write a sheet of anomalies as last reported and one of all events, and return how many events.

    A spreadsheet guesses the types in a CSV file, and turns line `6-7` into a date. Here each cell has its type.
    """
    listed = list(events)
    if len(listed) > MOST_SHEET_ROWS:
        raise InputError(f"a sheet can't hold {len(listed):,} events; name one model, or write a .csv file")
    try:
        with replacing(path) as draft, xlsxwriter.Workbook(draft, _WORKBOOK_OPTIONS) as workbook:
            _write_sheet(workbook.add_worksheet("Anomalies"), [event_row(event) for event in latest(listed)])
            _write_sheet(workbook.add_worksheet("Events"), [event_row(event) for event in listed])
    except FileCreateError as error:
        raise InputError(f"can't write {path}: {error}") from None
    return len(listed)


def _write_sheet(sheet: Any, rows: Sequence[Row]) -> None:
    titles = list(dict.fromkeys(chain(TITLES, *rows)))
    for column, title in enumerate(titles):
        sheet.write_string(0, column, f"{title} (UTC)" if title in _TIMES else title)
        sheet.set_column(column, column, 26 if title in (*_TIMES, "subject") else max(12, len(title) + 4))
    for number, row in enumerate(rows, 1):
        for column, title in enumerate(titles):
            if title in _TIMES:
                sheet.write_datetime(number, column, datetime.fromisoformat(row[title]))
            elif isinstance(cell := row.get(title), int | float):
                sheet.write(number, column, cell)
            elif cell:
                sheet.write_string(number, column, str(cell))  # `write` would take "=A1" for a formula
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(rows), len(titles) - 1)
