"""Writing files: whole or not at all, and as CSV that is safe in a spreadsheet and that our readers take back."""

import csv
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from monitor.core.telemetry.sensors import Sensor

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write, which takes the place of `path` once all is on disk. Until then, what is there stays."""
    if path.exists() and not path.is_file():  # a pipe or a terminal
        yield path
        return
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.draft{path.suffix}")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        move_durably(draft, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def move_durably(draft: Path, path: Path) -> None:
    """Rename a file so that after a power failure `path` is either as it was, or whole."""
    _sync(draft)
    draft.replace(path)
    with suppress(OSError):  # some systems can't sync a folder
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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


def write_sensors(path: Path, sensors: Iterable[Sensor]) -> None:
    write_rows(path, [{"sensor": s.name, "kind": s.kind, "element": s.element, "unit": s.unit} for s in sensors])
