"""Numbers with either decimal mark, and the words that SCADA systems write in their place."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Mask
from monitor.core.errors import InputError
from monitor.core.telemetry.units import is_unit

CELLS_COUNTED = 100

_TIDY = str.maketrans("−–", "--", " \t\u00a0\u202f\u2009'’")
# By decimal mark. The other mark may group thousands.
_NUMBER = {
    mark: re.compile(rf"[-+]?(?=\{mark}?\d)([1-9]\d{{0,2}}(\{other}\d{{3}})+|\d*)(\{mark}\d*)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {".": str.maketrans("", "", ","), ",": str.maketrans(",", ".", ".")}
# No digit at all, a spreadsheet's #DIV/0!, a C library's 1.#QNAN, or a historian's state: "[-11059] No Good Data".
_MISSING = re.compile(r"\D*$|#|[-+]?1[.,]#|\[-?\d+\]")
_WITH_UNIT = re.compile(r"(.*?\d)\s*([A-Za-z°].*)")


def decimal_mark(cells: Iterable[str], usual: str, name: str) -> str:
    """Return the mark with which most cells are numbers. If all are with either, go by the `usual` one of the file."""
    texts = [cell for cell in cells if "." in cell or "," in cell]
    # With no comma anywhere, a cell such as 192.168.100.200 is no sign that points group thousands.
    if usual == "." and not any("," in text for text in texts):
        return "."
    tidy = (split_unit(text)[0].translate(_TIDY) for text in texts)
    fits = ([mark for mark in ".," if _NUMBER[mark].fullmatch(text)] for text in tidy)
    if votes := list(islice((marks[0] for marks in fits if len(marks) == 1), CELLS_COUNTED)):
        return max(".,", key=votes.count)
    comma = next((text for text in texts if re.search(r"\d,\d{3}\b", text)), None)
    if comma and usual == ".":
        raise InputError(f"{name}: the comma in {comma!r} could mark decimals or thousands; give the --decimal mark")
    return "," if comma else "."


def parse_numbers(cells: "pd.Series", decimal: str) -> tuple[Floats, Mask]:
    """Return the values, and which cells are unreadable. A cell with no digit, such as `Bad`, is a missing value."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
    codes, distinct = pd.factorize(cells.to_numpy(object), use_na_sentinel=False)
    # A workbook's cell may be a number already, which Python spells with a point.
    parsed = [_number(str(cell).translate(_TIDY), decimal if isinstance(cell, str) else ".") for cell in distinct]
    return np.array(parsed, np.float64)[codes], np.array([value is None for value in parsed], bool)[codes]


def split_unit(cell: str) -> tuple[str, str]:
    """Turn `44.2 psi` into its number and its unit. A cell with no known unit is all number."""
    parts = _WITH_UNIT.fullmatch(cell)
    return (parts[1], parts[2]) if parts and is_unit(parts[2]) else (cell, "")


def _number(text: str, decimal: str) -> float | None:
    if _NUMBER[decimal].fullmatch(text):
        return float(text.translate(_TO_PYTHON[decimal]))
    return np.nan if _MISSING.match(text) else None
