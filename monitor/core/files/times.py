"""A column of times, however it is spelled."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from monitor.core.arrays import Ints
from monitor.core.clock import DAY, HOUR, MINUTE, SECOND, Micros
from monitor.core.errors import InputError
from monitor.core.files.spill import SpillBuffer, Spilled
from monitor.core.files.tables import distinct_texts
from monitor.core.files.wall_clock import NO_TIME, WallClock, micros

# From 1990 to 2100, a count since 1970 is of a different size in each unit, so its size tells the unit.
_EPOCH_SECONDS = (6.3e8, 4.1e9)
_ISO_DATE = re.compile(r"\d{4}-?\d\d-?\d\d(?:$|[T ])")
_ZONE = r"[T ]\d[\d:.,]*\s*(?:[AP]M\s*)?(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)$"
_MONTH = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_FULL_YEAR = r"\b\d{4}\b|^\d\d?-[A-Z]+-\d\d\b"
_KNOWN_WORDS = rf"(?:{_MONTH}|MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|[AP]M\b|\d(?:ST|ND|RD|TH|T)|\b(?:AT|OF)\b|Z$"
_HEADING_ZONE = re.compile(r"(?:UTC|GMT)(?: ?([-+]) ?(\d\d?):?(\d\d)?(?![\d:]|\) \w)|(?! ?[-+] ?\d))")
_HEADING_ORDER = re.compile(r"\b([DMY])\1*[-/.]([DMY])\2*[-/.]([DMY])\3*")
_DAY_END = r"[T ]24:00(?::00(?:\.0+)?)?(?:$|[ Z+-])"
_RESPELLINGS = (
    ("[\\s\u00a0\u202f]+", " "),
    (r" ?(?:UTC|GMT)$", "Z"),
    (r" ?(?:UTC|GMT)([-+])", r"\1"),
    (r"(:\d\d),(\d)", r"\1.\2"),
)
_NAMED_DATES = ("%d-%b-%y", "%d-%b-%Y", "%d %b %Y")
_ADVICE = "write times as 2025-03-01 14:30:00, or as seconds since 1970"
_ORDER_ADVICE = "give the order in the column's title, as in 'time (dd/mm/yyyy)', or write dates as 2025-03-01"

_Parser = Callable[["pd.Series"], Ints]


@dataclass
class _Spelling:
    parse: _Parser
    chunks: list[Spilled] = field(default_factory=list)


class TimeColumn:
    """Reads chunk after chunk under every spelling that fits so far, since a late row may tell day from month."""

    def __init__(self, table: str, spill: SpillBuffer) -> None:
        self._table, self._spill = table, spill
        self._spellings: list[_Spelling] = []
        self._example = ""
        self._zoned = True
        self._offset: Micros | None = None
        self._short_year = False

    def add(self, cells: "pd.Series", heading: str = "") -> None:
        """Take one or more rows. A `heading` such as `time (dd/mm/yy, UTC+1)` settles what the cells leave open."""
        codes, distinct = distinct_texts(cells) if cells.dtype.kind == "O" else (slice(None), cells)
        if cells.dtype.kind == "O":
            distinct = distinct.str.upper()
        if not self._spellings:
            self._example = str(distinct.iloc[0])
            self._spellings = [_Spelling(parser) for parser in self._parsers(distinct, heading.upper())]
            if zone := _HEADING_ZONE.search(heading.upper()):
                self._offset = (-1 if zone[1] == "-" else 1) * (int(zone[2] or 0) * HOUR + int(zone[3] or 0) * MINUTE)
        readings = [spelling.parse(distinct)[codes] for spelling in self._spellings]
        fitting = [(s, times) for s, times in zip(self._spellings, readings, strict=True) if times.min() != NO_TIME]
        if not fitting:
            unread = cells[min((times == NO_TIME for times in readings), key=np.count_nonzero)].head(1000)
            raise InputError(
                f"{self._table} has times that can't be read like its first, {self._example!r}; {_ADVICE}",
                (f"row {row}: {'no time' if pd.isna(cell) else repr(cell)}" for row, cell in unread.items()),
            )
        self._spellings = [spelling for spelling, _ in fitting]
        for spelling, times in fitting:
            spelling.chunks.append(self._spill.put(times))

    def finish(self, timezone: str, series: Sequence[Spilled] | None = None) -> list[Spilled]:
        """Return each chunk in µs since 1970 UTC. `series` tells the rows of different sensors apart."""
        chunks, *others = [spelling.chunks for spelling in self._spellings] or [[]]
        if any((one() != another()).any() for other in others for one, another in zip(chunks, other, strict=True)):
            raise InputError(f"{self._table}: in {self._example!r} the day could be the month; {_ORDER_ADVICE}")
        if self._short_year and any((np.diff(np.unique(chunk())) > 364 * DAY).any() for chunk in chunks):
            raise InputError(f"{self._table}: in {self._example!r} the day could be the year; {_ORDER_ADVICE}")
        if self._zoned or (timezone == "UTC" and not self._offset):
            return chunks
        if self._offset is not None:
            return [self._spill.put(wall() - self._offset) for wall in chunks]
        clock = WallClock(self._table, timezone, forwards=sum(np.sign(np.diff(wall())).sum() for wall in chunks) >= 0)
        return [self._spill.put(clock.read(wall(), series[n]() if series else None)) for n, wall in enumerate(chunks)]

    def _parsers(self, cells: "pd.Series", heading: str) -> list[_Parser]:
        if cells.dtype.kind == "M":
            self._zoned = cells.dt.tz is not None
            return [micros]
        first = str(cells.iloc[0])
        if re.fullmatch(r"[\d.,]+(E\+?\d+)?", first) and len(re.findall("[.,]", first)) < 2:
            for per_second in (1, 10**3, 10**6, 10**9):
                if _EPOCH_SECONDS[0] < float(first.replace(",", ".")) / per_second < _EPOCH_SECONDS[1]:
                    return [partial(_from_epoch, per_second=per_second)]
            if not re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", first):
                raise InputError(
                    f"{self._table}: the time {first} could be a spreadsheet's day number or time elapsed; {_ADVICE}"
                )
        self._zoned = bool(re.search(_ZONE, first))
        order = "".join(stated.groups()).lower() if (stated := _HEADING_ORDER.search(heading)) else ""
        formats = _formats(first, order if sorted(order) == ["d", "m", "y"] else "")
        self._short_year = not order and "%y" in formats[0][0]
        return [partial(_from_text, spelling=spelling, zoned=self._zoned) for spelling in formats]


def _formats(first: str, stated_order: str) -> list[tuple[str, ...]]:
    """List the ways to read cells like this. Each is a set of formats, as exports drop a zero fraction or midnight."""
    if _ISO_DATE.match(first) and not first.endswith(("AM", "PM")) and not first.isdigit():
        return [("ISO8601",)]
    date = re.match(r"(\d{1,4})([-/.])\d\d?\2(\d{1,4})", first)
    if first.isdigit():
        return [("%Y%m%d%H%M%S"[: len(first) - 2],)]
    if date is None and re.search(_MONTH, first):
        # With the month named the order of the parts is plain. Parsing with no format is ten times as slow.
        return [(*(day + clock for day in _NAMED_DATES for clock in (" %H:%M:%S", " %H:%M", " %H:%M:%S.%f")), "mixed")]
    if date is None:
        return [("ISO8601",)]
    year = "Y" if len(date[3]) == 4 else "y"
    # Dates with dots put the day first wherever they are used.
    orders = ["Ymd"] if len(date[1]) == 4 else ["dm" + year] if date[2] == "." else ["dm" + year, "md" + year]
    if stated_order and len(date[1]) != 4:
        orders = [stated_order.replace("y", year)]
    clocks = [
        f"{lead}{hour}:%M{seconds}{half}{zone}"
        for lead in (" ", "T", ", ")
        for hour, half in (("%H", ""), ("%I", " %p"), ("%I", "%p"))
        for seconds in ("", ":%S", ":%S.%f")
        for zone in (("%z", " %z") if re.search(_ZONE, first) else ("",))
    ]
    return [tuple(date[2].join(f"%{part}" for part in order) + clock for clock in [*clocks, ""]) for order in orders]


def _from_text(cells: "pd.Series", spelling: tuple[str, ...], zoned: bool) -> Ints:
    text = cells.astype("string[pyarrow]")
    if spelling == ("ISO8601",):
        # Arrow reads the plainest form ten times as fast, and refuses every other.
        with suppress(pa.ArrowInvalid):
            return np.asarray(pa.array(text).cast(pa.timestamp("us", "UTC" if zoned else None)).cast(pa.int64()))
    if text.str.contains("[CM,\t\u00a0\u202f]|  ").any():
        for odd, usual in _RESPELLINGS:
            text = text.str.replace(odd, usual, regex=True)
    # Some loggers end the day at 24:00.
    if (day_ends := text.str.contains(_DAY_END).to_numpy(bool)).any():
        text = text.where(~day_ends, text.str.replace(r"([T ])24:", r"\g<1>00:", regex=True))
    readable = text.str.contains(_ZONE).to_numpy(bool) == zoned
    if "mixed" in spelling:
        # This parser would take missing parts from today, and drop a zone such as EST.
        readable &= (text.str.contains(_MONTH) & text.str.contains(_FULL_YEAR)).to_numpy(bool)
        readable &= ~text.str.replace(_KNOWN_WORDS, "", regex=True).str.contains("[A-Z]").to_numpy(bool)
    times, plain, waiting = np.full(len(text), NO_TIME), text.to_numpy(object), np.flatnonzero(readable)
    # Failing on every row is slow, so the formats that fit the first few go first.
    for form in sorted(spelling, key=lambda form: bool((_parsed(plain[waiting[:3]], form) == NO_TIME).all())):
        times[waiting] = _parsed(plain[waiting], form)
        if not len(waiting := waiting[times[waiting] == NO_TIME]):
            break
    times[day_ends & (times != NO_TIME)] += DAY
    return times


def _parsed(texts: np.ndarray[Any, Any], form: str) -> Ints:
    return micros(pd.Series(pd.to_datetime(texts, format=form, utc=True, errors="coerce", cache=False)))


def _from_epoch(cells: "pd.Series", per_second: int) -> Ints:
    counts = cells if cells.dtype.kind != "O" else pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    seconds = counts.to_numpy(np.float64, na_value=np.nan) / per_second
    valid = (seconds > _EPOCH_SECONDS[0]) & (seconds < _EPOCH_SECONDS[1])
    whole, fraction = np.divmod(
        counts.where(valid, 0).to_numpy(np.int64 if counts.dtype.kind in "iu" else np.float64), per_second
    )
    times = whole.astype(np.int64) * SECOND + np.rint(fraction * (SECOND / per_second)).astype(np.int64)
    return np.where(valid, times, NO_TIME)
