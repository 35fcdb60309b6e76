"""A column of times, however it is spelled.

Text is split into a date and a time of day. A table has few different dates, and they are read last and together,
because only a late row may tell the day from the month.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.arrays import Ints
from monitor.core.clock import DAY, HOUR, MINUTE, SECOND, Micros
from monitor.core.errors import InputError
from monitor.core.files.dates import ADVICE, in_english, read_dates
from monitor.core.files.spill import SpillBuffer, Spilled
from monitor.core.files.tables import MOST_FAULTS, distinct_texts
from monitor.core.files.wall_clock import NO_TIME, WallClock, micros
from monitor.core.telemetry.table_format import ELAPSED_UNITS, TableFormat

# From 1990 to 2100, a count since 1970 is of a different size in each unit, so its size tells the unit.
_EPOCH_SECONDS = (6.3e8, 4.1e9)
_EPOCH_UNITS: dict[Literal["s", "ms", "us", "ns"], float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_NUMBER = r"\d*[.,]?\d+([Ee]\+?\d+)?"
_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:|$)"
_ZONE = r"(?P<zone>Z|(?:UTC|GMT)? ?(?P<sign>[-+]) ?(?P<hours>\d\d?):?(?P<minutes>\d\d)?|UTC|GMT)"
_PARTS = (
    r"^(?P<date>.*?)(?:(?:^|T|[, ]+)(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    rf" ?(?P<half>[AP]M)? ?{_ZONE}?(?P<year> \d{{4}})?)?$"
)
# A title such as `(UTC+01:00) Amsterdam` names a zone with summer time, and not an offset.
_HEADING_ZONE = re.compile(r"(?:UTC|GMT)(?: ?([-+]) ?(\d\d?):?(\d\d)?(?![\d:]|\) \w)|(?! ?[-+] ?\d))")


def parse_times(cells: "pd.Series", table: str, timezone: str, heading: str = "") -> list[Micros]:
    """Read a few times at once."""
    column = TimeColumn(table, SpillBuffer(), TableFormat())
    try:
        column.add(cells, heading)
        return [int(time) for time in column.finish(timezone)[0]()]
    except InputError as error:  # the options that it names are for readings alone
        cause = re.split(r"; give|; fit with|\. Give", error.summary)[0]
        raise InputError(f"{cause}; write times as 2025-03-01 14:30", error.faults) from None


class TimeColumn:
    """Takes a column chunk by chunk. Its first cell decides how all are read."""

    def __init__(self, table: str, spill: SpillBuffer, said: TableFormat) -> None:
        self._table, self._spill, self._said = table, spill, said
        self._first = self._heading = ""
        self._zoned: bool | None = None
        self._dates: dict[str, tuple[int, str]] = {}
        """Each one's number, and the first cell that has it, for messages."""
        self._chunks: list[tuple[Spilled, Spilled | None]] = []
        """The times, or else the times of day and the numbers of their dates."""

    def add(self, cells: "pd.Series", heading: str = "") -> None:
        """Take one or more rows. A `heading` such as `time (dd/mm/yy, UTC+1)` settles what the cells leave open."""
        codes, distinct = distinct_texts(cells) if cells.dtype.kind == "O" else (slice(None), cells)
        if not self._chunks:
            self._first, self._heading = str(distinct.iloc[0]), heading.upper()
        times, dates = self._read(distinct)
        if (unread := (times == NO_TIME)[codes]).any():
            faults = (
                f"row {row}: {cell!r}" for row, cell in cells[unread][:MOST_FAULTS].astype(object).fillna("").items()
            )
            raise InputError(f"{self._table} has times that are not like its first, {self._first!r}; {ADVICE}", faults)
        days = None
        if dates is not None:
            which, texts = pd.factorize(dates)
            firsts = cells.iloc[np.unique(which := which[codes], return_index=True)[1]].items()
            pairs = zip(texts, (f"row {row}: {cell!r}" for row, cell in firsts), strict=True)
            known = [self._dates.setdefault(text, (len(self._dates), place))[0] for text, place in pairs]
            days = self._spill.put(np.array(known, np.int32)[which])
        self._chunks.append((self._spill.put(times[codes]), days))

    def finish(self, timezone: str, series: Sequence[Spilled] | None = None) -> list[Spilled]:
        """Return each chunk in µs since 1970 UTC. `series` tells the rows of different sensors apart."""
        rows = {text: row for text, (_, row) in self._dates.items()}
        starts = read_dates(rows, self._table, self._heading, self._said.language) if rows else np.empty(0, np.int64)
        chunks = [self._spill.put(times() + starts[days()]) if days else times for times, days in self._chunks]
        zone = _HEADING_ZONE.search(self._heading)
        if self._zoned or (timezone == "UTC" and not zone):
            return chunks
        if zone:
            offset = int(f"{zone[1] or '+'}1") * (int(zone[2] or 0) * HOUR + int(zone[3] or 0) * MINUTE)
        elif self._is_elapsed() and self._said.time_format != "days":
            # Elapsed time runs on through a change of the clocks. A spreadsheet's day numbers are dates, and don't.
            start = micros([self._said.start()])
            offset = int((start - WallClock(self._table, timezone, True).read(start, None))[0])
        else:
            clock = WallClock(self._table, timezone, sum(np.sign(np.diff(wall())).sum() for wall in chunks) >= 0)
            return [self._spill.put(clock.read(c(), series[n]() if series else None)) for n, c in enumerate(chunks)]
        return [self._spill.put(wall() - offset) for wall in chunks]

    def _read(self, cells: "pd.Series") -> tuple[Ints, "pd.Series | None"]:
        """Return the times; or the times of day, and the dates as text."""
        if cells.dtype.kind == "M":
            self._zoned = cells.dt.tz is not None
            return micros(cells), None
        if self._is_elapsed() or cells.dtype.kind == "m":
            return self._elapsed(cells), None
        if "%" in (form := self._said.time_format):
            times = self._formatted(cells, form)
            # A model's format is for one system's exports, and other files may be in ISO 8601.
            if (times != NO_TIME).any() or not re.match(_ISO, self._first):
                return times, None
        if re.fullmatch(r"(19|20)\d\d(0\d|1[0-2])\d\d(\d{4}|\d{6})?", self._first):
            return self._formatted(cells, "%Y%m%d%H%M%S"[: len(self._first) - 2]), None
        if re.fullmatch(_NUMBER, self._first):
            return self._since_1970(_numbers(cells)), None
        # Arrow reads plain ISO 8601 ten times as fast, and refuses all else.
        if re.match(_ISO, self._first):
            self._zoned = bool(re.search(r":\d\d.*[-+ZTC]", self._first))
            with suppress(pa.ArrowInvalid):
                return np.asarray(pa.array(cells).cast(pa.timestamp("us", "UTC" * self._zoned)).cast("int64")), None
        return self._split(cells)

    def _split(self, cells: "pd.Series") -> tuple[Ints, "pd.Series"]:
        """Return the times of day, less any offset from UTC, and the dates."""
        parts = pc.extract_regex(pc.utf8_upper(pc.replace_substring_regex(pa.array(cells), r"[\s\pZ]+", " ")), _PARTS)
        hour, minute, second, zone_hours, zone_minutes = (
            np.asarray(pc.replace_substring(pc.utf8_lpad(parts.field(name), 1, "0"), ",", ".").cast("float64"))
            for name in ("hour", "minute", "second", "hours", "minutes")
        )
        am, pm, west, unzoned = (
            np.asarray(pc.equal(parts.field(name), text))
            for name, text in (("half", "AM"), ("half", "PM"), ("sign", "-"), ("zone", ""))
        )
        self._zoned = not unzoned[0] if self._zoned is None else self._zoned
        minutes = np.where(am | pm, hour % 12 + 12 * pm, hour) * 60 + minute
        offset = np.where(west, -1, 1) * (zone_hours * 60 + zone_minutes)
        times = np.rint((minutes - offset) * MINUTE + second * SECOND).astype(np.int64)
        # Some loggers end the day at 24:00.
        readable = (unzoned != self._zoned) & np.where(am | pm, hour <= 12, minutes <= 24 * 60)
        date, year = (pd.Series(parts.field(name), dtype="string[pyarrow]") for name in ("date", "year"))
        return np.where(readable, times, NO_TIME), date + year

    def _formatted(self, cells: "pd.Series", form: str) -> Ints:
        texts = cells.astype(str)
        if "%Z" in form and not re.search("UTC|GMT", self._first):  # EST stands for several zones, so use the model's
            texts = texts.str.replace(r"\b(?!SAT|O[CK]T|SEPT)[A-Z]{1,4}T\b", "?", regex=True)
            form = form.replace("%Z", "?")
        if self._said.language:
            texts, form = in_english(texts, self._said.language), form.replace("%B", "%b").replace("%A", "%a")
        try:
            times = micros(pd.to_datetime(texts, format=form, utc=True, errors="coerce"))
        except (ValueError, re.error) as error:
            raise InputError(f"the --time-format {form!r} is not one for strptime: {error}") from None
        if (times != NO_TIME).any():
            self._zoned = "%z" in form.lower()
        return times

    def _since_1970(self, counts: "pd.Series") -> Ints:
        first, self._zoned = float(self._first.replace(",", ".")), True
        for unit, per_second in _EPOCH_UNITS.items():
            if _EPOCH_SECONDS[0] < first / per_second < _EPOCH_SECONDS[1]:
                valid = (counts / per_second).between(*_EPOCH_SECONDS).to_numpy(bool, na_value=False)
                return np.where(valid, micros(pd.to_datetime(counts.where(valid, 0), unit=unit)), NO_TIME)
        raise InputError(
            f"{self._table}: the time {self._first} could be a spreadsheet's day number or time elapsed. Give "
            "--time-format seconds, minutes, hours or days, and --time-start, which is 1899-12-30 for a spreadsheet"
        )

    def _is_elapsed(self) -> bool:
        if re.fullmatch(r"(\d+ days? )?\d+(:\d\d){1,2}(\.\d+)?", self._first):
            return bool(self._said.time_start)
        is_small = re.fullmatch(_NUMBER, self._first) and float(self._first.replace(",", ".")) < _EPOCH_SECONDS[0]
        return bool(is_small) and self._said.time_format in ELAPSED_UNITS

    def _elapsed(self, cells: "pd.Series") -> Ints:
        self._zoned = (start := self._said.start()).tzinfo is not None
        if ":" in self._first:
            spans = cells if cells.dtype.kind == "m" else cells.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
            elapsed = pd.to_timedelta(spans, errors="coerce").dt.total_seconds().to_numpy() * SECOND
        else:  # hours and days with a few decimals stand for whole seconds
            unit = ELAPSED_UNITS[self._said.time_format]
            elapsed = (_numbers(cells).to_numpy(float, na_value=np.nan) * unit).round(0 if unit == SECOND else -6)
        valid = np.abs(elapsed) < 300 * 365 * DAY
        return np.where(valid, micros([start]) + np.rint(np.where(valid, elapsed, 0)).astype(np.int64), NO_TIME)


def _numbers(cells: "pd.Series") -> "pd.Series":
    return cells if cells.dtype.kind != "O" else pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
