"""A table's header and rows, whatever it is stored in."""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from monitor.core.arrays import Ints, Mask
from monitor.core.errors import InputError
from monitor.core.files.numbers import decimal_mark
from monitor.core.files.text import encoding_of, existing_file
from monitor.core.telemetry.units import is_unit

TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"
HeaderTest: TypeAlias = Callable[[Sequence[str]], int]
"""Counts the cells of a row that would be expected in the header."""

HEADER_WITHIN_ROWS = 100
HEADER_CELLS_TESTED = 500
HEADER_WITHIN_BYTES = 1 << 21
LONGEST_LINE = HEADER_WITHIN_BYTES
LARGEST_WORKBOOK = 128 << 20
MOST_ROWS = 1_000_000_000
MOST_FAULTS = 1000
CHUNK_CELLS = 1 << 20
WIDE, LARGEST_WIDE_GROUP = 256, 1 << 26  # columns; cells
SAMPLE_CELLS = 2000
NON_DATA_ROWS = 5
"""The rows under a header that may hold units and descriptions."""

_SEPARATORS = ",;\t| "
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TIME = r"\d:\d\d|^\d+[-/.]\d+[-/.]\d+$|^\d{10}"
_STARTS_WITH_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d+[T ]\d")
_DIGIT = re.compile(r"\d")
_PARQUET = (".parquet", ".pq")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_ARCHIVES = (".zip", ".7z", ".xz", ".rar", ".tar", ".tgz")


class Table:
    """A DataFrame or a worksheet. Files that needn't be held in memory have subclasses."""

    def __init__(self, name: str, frame: pd.DataFrame, first_row: int, above: Sequence[str] = ()) -> None:
        self.name, self.header = name, [str(label) for label in frame.columns]
        self.above = list(above)
        """The row before the header, if there is one."""
        self._frame, self._rows_at_once = _numbered(frame, first_row), max(16, CHUNK_CELLS // max(len(self.header), 8))

    def chunks(self, numeric: Collection[int], decimal: str = ".") -> Iterator[pd.DataFrame]:
        """Yield the rows below the header. Columns are labelled by position, and rows as the user's program does."""
        return (self._frame.iloc[at : at + self._rows_at_once] for at in range(0, len(self._frame), self._rows_at_once))

    def decimal(self, numeric: Collection[int]) -> str:
        """Return the decimal mark of text in these columns."""
        worded = [column for column, dtype in enumerate(self._frame.dtypes) if dtype.kind == "O" and column in numeric]
        return decimal_mark(self._marked_cells(worded), ".", self.name)

    def _marked_cells(self, columns: Collection[int]) -> list[str]:
        """List the texts with a point or a comma in these columns, from the first chunk that has any."""
        for chunk in self.chunks(()) if columns else ():
            cells = pd.unique(chunk[list(columns)].to_numpy(object).ravel())
            if marked := [cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell)]:
                return marked[:SAMPLE_CELLS]
        return []


def open_tables(
    source: TableSource, role: str, header_test: HeaderTest, enough: int, encoding: str = ""
) -> list[Table]:
    """Return the one table of a file, or a workbook's best sheets and others with times that score `enough`."""
    if isinstance(source, pd.DataFrame):
        is_numbered = source.index.name is None and source.index.dtype.kind in "iu"
        return [Table(f"the {role} DataFrame", source if is_numbered else source.reset_index(allow_duplicates=True), 0)]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"the {role} must be a path or a DataFrame, not {type(source).__name__}")
    suffix = Path(source).suffix.lower()
    path = existing_file(source, f"{role} file", LARGEST_WORKBOOK if suffix in _WORKBOOKS else None)
    if suffix in _ARCHIVES:
        raise InputError(f"{path} is an archive; unpack it, and give the files in it")
    with _reading(path):
        if suffix in _PARQUET:
            return [_ParquetTable(path)]
        return _sheets(path, header_test, enough) if suffix in _WORKBOOKS else [_TextTable(path, header_test, encoding)]


def check_rows(count: int, name: object) -> None:
    if count > MOST_ROWS:
        raise InputError(f"{name} has more than the limit of {MOST_ROWS:,} rows")


def distinct_texts(cells: "pd.Series") -> tuple[Ints, "pd.Series"]:
    """Return the different cells as trimmed text, and which of them each cell is. Long tables repeat a lot."""
    codes, distinct = pd.factorize(cells)
    texts = np.asarray(distinct, object)
    if (empty := codes < 0).any():
        codes, texts = np.where(empty, len(texts), codes), np.append(texts, [""])
    return codes, pd.Series(texts, dtype="string[pyarrow]").str.strip()


def matching(cells: "pd.Series", pattern: str) -> Mask:
    return cells.astype("string[pyarrow]").str.strip().str.contains(pattern).to_numpy(bool, na_value=False)


class _ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self._file = pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        check_rows(self._file.metadata.num_rows, path)
        super().__init__(str(path), _as_frame(self._file.schema_arrow.empty_table()), first_row=1)

    def chunks(self, numeric: Collection[int], decimal: str = ".") -> Iterator[pd.DataFrame]:
        row = 1
        with _reading(self.name):
            for frame in chain.from_iterable(map(self._row_group, range(self._file.num_row_groups))):
                yield _numbered(frame, row)
                row += len(frame)
        if len(self.header) >= WIDE:  # Arrow would keep the memory of whole row groups, which the detector needs
            pa.default_memory_pool().release_unused()

    def _row_group(self, group: int) -> Iterator[pd.DataFrame]:
        titles, rows, step = self.header, self._file.metadata.row_group(group).num_rows, self._rows_at_once
        if len(set(titles)) < max(len(titles), WIDE) or rows * len(titles) > LARGEST_WIDE_GROUP:
            # Each batch costs time, and its cells need less memory than text does.
            return map(_as_frame, self._file.iter_batches(4 * step, [group], use_threads=False))
        # Batches cost time and memory for each column, so thousands of columns are read whole, a few at a time.
        bands = (titles[first : first + WIDE] for first in range(0, len(titles), WIDE))
        parts = [_as_frame(self._file.read_row_group(group, band, use_threads=False)) for band in bands]
        return (pd.concat([part[first : first + step] for part in parts], axis=1) for first in range(0, rows, step))


class _TextTable(Table):
    def __init__(self, path: Path, header_test: HeaderTest, encoding: str) -> None:
        self._stream = partial(pa.input_stream, path, _COMPRESSIONS.get(path.suffix.lower()))
        with self._stream() as stream:
            head = stream.read(HEADER_WITHIN_BYTES)
        if len(head) == HEADER_WITHIN_BYTES:
            head = head[: head.rfind(b"\n") // 4 * 4]  # whole characters in any encoding
        self._encoding = encoding or encoding_of(head, path)

        def lines() -> Iterator[str]:
            return io.TextIOWrapper(io.BytesIO(head), self._encoding, "replace")

        # The separator is the one that gives the best header.
        start = list(islice(lines(), HEADER_WITHIN_ROWS))
        marks = [mark for mark in _SEPARATORS if mark == "," or any(mark in line for line in start)]
        best = {mark: _best_row(_split(lines(), mark), header_test) for mark in marks}
        self._separator = max(best, key=lambda mark: best[mark][:2])
        self._header_row, rows = best[self._separator][2], _split(lines(), self._separator)
        above, titles = [[], *islice(rows, self._header_row)][-1], next(rows, [])
        super().__init__(str(path), pd.DataFrame(np.empty((0, len(titles))), columns=titles), 0, above)
        self._sample = list(islice(rows, SAMPLE_CELLS // (len(titles) + 1) + 1))

    def decimal(self, numeric: Collection[int]) -> str:
        cells = [row[column] for row in self._sample for column in numeric if column < len(row)]
        # A long table can begin with thousands of whole numbers.
        telling = self._separator == "," or any("." in cell or "," in cell for cell in cells)
        usual = "," if self._separator == ";" else "."
        return decimal_mark(cells if telling else self._marked_cells(numeric), usual, self.name)

    def chunks(self, numeric: Collection[int], decimal: str = ".") -> Iterator[pd.DataFrame]:
        # Spare columns catch rows that are longer than the header, which would otherwise shift or be cut silently.
        width = max(map(len, [self.header, *self._sample])) + 1
        # Told which words stand for missing values, the parser reads the numbers around them many times faster.
        cells = {row[at] for row in self._sample[NON_DATA_ROWS:] for at in numeric if at < len(row)} - {*self.header}
        words = ["", *(cell for cell in filterfalse(_DIGIT.search, cells) if not is_unit(cell))]
        missing: dict[Any, list[str]] = {column: words if column in numeric else [""] for column in range(width)}
        # Text that repeats a lot, as a long table's names do, is read faster as categories.
        texts = {
            at: {"".join(row[at : at + 1]) for row in self._sample}
            for at in range(len(self.header))
            if at not in numeric
        }
        types = {at: "category" if 10 * len(seen) < len(self._sample) else "object" for at, seen in texts.items()}
        with _reading(self.name), _ShortLines(self._stream(), self._encoding, "replace") as text:
            for _ in islice(csv.reader(text, delimiter=self._separator), self._header_row + 1):
                pass
            for chunk in pd.read_csv(
                text,
                sep=self._separator,
                names=range(width),
                dtype=types,
                decimal=decimal,
                keep_default_na=False,
                na_values=missing,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=self._rows_at_once,
            ):
                chunk.index += self._header_row + 2
                if len(long := chunk.index[pd.notna(chunk.iloc[:, len(self.header) :].to_numpy()).nonzero()[0]]):
                    raise InputError(
                        f"{self.name}: row {long[0]} has more cells than the header's {len(self.header)}; "
                        f"a value that holds {self._separator!r} must be in quotes"
                    )
                yield chunk


class _ShortLines(io.TextIOWrapper):
    """The parser holds a whole line in memory, and a small compressed file can unfold into an endless one."""

    _unbroken = 0

    def read(self, size: int | None = -1) -> str:
        text = super().read(size)
        self._unbroken = (0 if "\n" in text else self._unbroken) + len(text) - text.rfind("\n") - 1
        if self._unbroken > LONGEST_LINE:
            raise ValueError(f"it has a line longer than the limit of {LONGEST_LINE >> 20} MiB")
        return text


def _sheets(path: Path, header_test: HeaderTest, enough: int) -> list[Table]:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False, engine="calamine")
    best = {
        title: _best_row(sheet.head(HEADER_WITHIN_ROWS).astype(str).to_numpy().tolist(), header_test)
        for title, sheet in sheets.items()
        if len(sheet)
    }
    if not best:
        raise InputError(f"{path} has only empty sheets")
    most = max(found for found, _, _ in best.values())
    tables: list[Table] = []
    for title, (found, _, row) in best.items():
        body = sheets[title].iloc[row + 1 :].set_axis(sheets[title].iloc[row].tolist(), axis=1)
        # A sheet of statistics has the same titles, but no times.
        timed = matching(pd.Series(body.head(HEADER_WITHIN_ROWS).to_numpy().ravel()), _TIME).any()
        if (found == most and (most or not tables)) or (found >= enough and timed):
            above = [str(cell) for cell in sheets[title].iloc[row - 1]] if row else []
            tables.append(Table(f"{path} [{title}]" if len(best) > 1 else str(path), body, row + 2, above))
    return tables


def _best_row(rows: Iterable[Sequence[str]], header_test: HeaderTest) -> tuple[int, int, int]:
    """Return the likeliest header's count of expected cells, whether it has several cells, and its position."""
    scores = [
        (0 if _STARTS_WITH_TIME.match(" ".join(row[:2])) else header_test(row[:HEADER_CELLS_TESTED]), len(row) > 1, at)
        for at, row in enumerate(islice(rows, HEADER_WITHIN_ROWS))
    ]
    return max(scores, key=lambda score: score[:2], default=(0, 0, 0))


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    with suppress(csv.Error):  # not the separator of this file
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _as_frame(arrow: Any) -> pd.DataFrame:
    frame: pd.DataFrame = arrow.to_pandas(ignore_metadata=True, use_threads=False)
    return frame


def _numbered(frame: pd.DataFrame, first_row: int) -> pd.DataFrame:
    numbered = frame.copy(deep=False)
    numbered.columns, numbered.index = pd.RangeIndex(frame.shape[1]), pd.RangeIndex(first_row, first_row + len(frame))
    return numbered


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, csv.Error, pa.ArrowException, CalamineError) as error:
        raise InputError(f"{name} can't be read as a table: {str(error).strip()}") from error
