"""Writing CSV that is safe in a spreadsheet, and that our readers take back."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from monitor.core.runtime.atomic import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def write_rows(path: Path, rows: Sequence[Mapping[str, object]], titles: Iterable[str] = ()) -> None:
    """`titles` are those that the file has even with no rows."""
    columns = list(dict.fromkeys(chain(titles, *rows)))
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(as_text, columns))
        writer.writerows([as_text(row.get(title)) for title in columns] for row in rows)
