"""Numbers with either decimal mark, and the words that SCADA systems write in their place."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats, Mask
from monitor.core.errors import InputError
from monitor.core.telemetry.units import is_unit

_TIDY = str.maketrans("−–", "--", " \t\u00a0\u202f\u2009'’")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
_GROUPED = {mark: rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+" for mark in ".,"}
# A spreadsheet's #N/A, a C library's 1.#QNAN, and a historian's numbered state such as "[-11059] No Good Data".
_NO_NUMBER = re.compile(r"#|[-+]?1[.,]#|\[-?\d+\]")
_WITH_UNIT = re.compile(r"(.*?\d)\s*([A-Za-z°].*)")
_PROOFS_ENOUGH = 100
_OTHER = {".": ",", ",": "."}


def decimal_mark(cells: Iterable[str], usual: str, name: str) -> str:
    """Return the mark that the cells prove, else the `usual` one for the kind of file."""
    proofs = {".": 0, ",": 0}
    could_be_grouped = None
    for cell in (split_unit(cell)[0].translate(_TIDY) for cell in cells):
        mark = max(".,", key=cell.rfind)
        if mark in cell and _NUMBER.fullmatch(cell):
            if not re.fullmatch(_GROUPED[mark], cell):
                proofs[mark] += 1
                if proofs[mark] >= _PROOFS_ENOUGH:
                    break
            elif mark == ",":
                could_be_grouped = cell
    if any(proofs.values()):
        return max(proofs, key=proofs.__getitem__)
    if could_be_grouped and usual == ".":
        raise InputError(
            f"{name}: the comma in {could_be_grouped!r} could mark decimals or thousands; give the --decimal mark"
        )
    return "," if could_be_grouped else "."


def parse_numbers(cells: "pd.Series", decimal: str) -> tuple[Floats, Mask]:
    """Return the values, and which cells are unreadable. A cell with no digit, such as `Bad`, is a missing value."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
    # Recordings repeat a few values many times, so each is read once.
    codes, distinct = pd.factorize(cells.to_numpy(object), use_na_sentinel=False)
    parsed = [_number(cell, decimal) for cell in distinct]
    unreadable = np.array([value is None for value in parsed], bool)
    return np.array(parsed, np.float64)[codes], unreadable[codes]


def split_unit(cell: str) -> tuple[str, str]:
    """Turn `44.2 psi` into its number and its unit. A cell with no known unit is all number."""
    parts = _WITH_UNIT.fullmatch(cell)
    return (parts[1], parts[2]) if parts and is_unit(parts[2]) else (cell, "")


def _number(cell: object, decimal: str) -> float | None:
    text = str(cell).translate(_TIDY)
    if _NO_NUMBER.match(text) or not any(map(str.isdigit, text)):
        return np.nan
    if isinstance(cell, str):
        whole, mark, fraction = text.partition(decimal)
        if _OTHER[decimal] in whole and not re.fullmatch(_GROUPED[_OTHER[decimal]], whole):
            return None
        text = whole.replace(_OTHER[decimal], "") + ("." if mark else "") + fraction
    try:
        return float(text) if _NUMBER.fullmatch(text) else None
    except ValueError:
        return None
