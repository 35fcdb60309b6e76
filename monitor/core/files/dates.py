"""Dates as text: with the day, the month or the year first, or the month named in some language."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from monitor.core.arrays import Ints
from monitor.core.clock import DAY
from monitor.core.errors import InputError
from monitor.core.files.wall_clock import NO_TIME, micros

ADVICE = "give --time-format, as in '%d/%m/%y %H', and --language for month names that are not English"

_NUMERIC = re.compile(r"(\d{1,4})([-/.])\d\d?\2(\d{1,4})")
_HEADING_ORDER = re.compile(r"\b([DMY])\1*[-/.]([DMY])\2*[-/.]([DMY])\3*")
_FILLERS = r"\b(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(?<=\d)(?:ST|ND|RD|TH)\b|\b(?:AT|OF|DE)\b"


def read_dates(rows: Mapping[str, str], table: str, heading: str, language: str) -> Ints:
    """Return the start of each date. `rows` has the dates in capitals, and where each first stands."""
    texts, first = pd.Series(list(rows)), next(iter(rows))
    stated = "".join(order.groups()).lower() if (order := _HEADING_ORDER.search(heading)) else ""
    if date := _NUMERIC.fullmatch(first):
        usual = ["dmy"] if date[2] == "." else ["dmy", "mdy"]  # no country that writes dots puts the month first
        orders = ["ymd"] if len(date[1]) == 4 else [stated] if set(stated) == set("dmy") else usual
        year = "%Y" if 4 in (len(date[1]), len(date[3])) else "%y"
        forms = [date[2].join(f"%{part}" for part in order).replace("%y", year) for order in orders]
    else:
        texts = (in_english(texts, language) if language else texts).str.upper().str.replace(_FILLERS, "", regex=True)
        texts = texts.str.replace(r"(?<=[A-Z]{3})[A-Z]+|\W", " ", regex=True).str.split().str.join(" ")
        forms = ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y"]
    readings = [micros(pd.to_datetime(texts, format=form, errors="coerce")) for form in forms]
    starts, *others = sorted(readings, key=lambda times: np.count_nonzero(times == NO_TIME))
    if (starts == NO_TIME).any():
        unread = (place for place, start in zip(rows.values(), starts, strict=True) if start == NO_TIME)
        raise InputError(f"{table} has dates that can't be read; {ADVICE}", unread)
    rivals = any((other != NO_TIME).all() and (other != starts).any() for other in others)
    # Readings a year apart, with two-digit years, are more likely days that were taken for years.
    leaps = date and "%y" in forms[0] and not stated and (np.diff(np.sort(starts)) > 364 * DAY).any()
    if rivals or leaps:
        raise InputError(
            f"{table}: in {first!r} the day could be the {'month' if rivals else 'year'}; give --time-format, as in "
            "'%d/%m/%Y %H:%M', or the order in the column's title, as in 'time (dd/mm/yyyy)'"
        )
    return starts


def in_english(texts: "pd.Series", language: str) -> "pd.Series":
    """Put English abbreviations for the names of months and days."""
    from babel import Locale, UnknownLocaleError

    try:
        own, english = Locale.parse(language.replace("-", "_")), Locale("en")
    except (ValueError, UnknownLocaleError):
        raise InputError(f"the --language {language!r} is not a code such as de, fr or pt_BR") from None
    words = {
        name.upper().rstrip(".")[:length]: getattr(english, kind)["format"]["abbreviated"][number]
        for length in (3, None)
        for kind in ("days", "months")  # where the two clash, as in the Spanish `mar`, the month wins
        for widths in getattr(own, kind).values()
        for width in ("wide", "abbreviated")
        for number, name in widths[width].items()
    }
    pattern = rf"\b({'|'.join(map(re.escape, words))})\b\.?"
    return texts.str.upper().str.replace(pattern, lambda found: words[found[1]], regex=True)
