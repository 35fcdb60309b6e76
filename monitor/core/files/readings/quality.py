"""Quality codes, and unused columns that may qualify the values all the same."""

import re
import warnings

import pandas as pd

from monitor.core.arrays import Mask
from monitor.core.errors import InputError, InputWarning
from monitor.core.files.names import fold
from monitor.core.files.readings.columns import Columns
from monitor.core.files.tables import Table, distinct_texts
from monitor.core.telemetry.table_format import TableFormat
from monitor.core.telemetry.units import is_unit

ROWS_SAMPLED = 1000

_GOOD = re.compile(r"good|ok$|valid$|normal$|no error$|$")
# Not `fault` or `pump failure`: a status may tell of the network, and those are the readings that matter most.
_BAD = re.compile(r"bad|invalid|failed|.*((comm|sensor|device)\w*.?(fail|error)|time.?out|not.?connected|no.?data)")
_NO_WORD = re.compile(r"[-+]?[\d.]+|0x\w+|true|false|.{1,2}")
_QUALIFIER = re.compile(r"quality|flag|valid|\bqc\b")


class Quality:
    def __init__(self, table: Table, said: TableFormat) -> None:
        self._table, self._good, self._bad = table, set(map(fold, said.good_quality)), set(map(fold, said.bad_quality))
        self._unknown: dict[int, set[str]] = {}

    def bad(self, chunk: pd.DataFrame, column: int) -> Mask:
        codes, texts = distinct_texts(chunk[column])
        words = pd.Series([fold(text) for text in texts], dtype=object)
        if self._good:
            return (~words.isin({*self._good, ""}) & ~words.str.match(_GOOD)).to_numpy(bool)[codes]
        bad = words.isin(self._bad) | words.str.match(_BAD)
        if not self._bad:
            self._unknown.setdefault(column, set()).update(words[~bad & ~words.str.match(_GOOD)][:10])
        return bad.to_numpy(bool)[codes]

    def finish(self) -> None:
        """Refuse codes such as 0 and 192, which differ between systems. Warn of words, and of a single code."""
        for column, unknown in self._unknown.items():
            said = f"{self._table.name}: the column {self._table.header[column]!r} has {', '.join(sorted(unknown))}"
            advice = "say which are bad with --bad-quality, or good with --good-quality"
            if sum(bool(_NO_WORD.fullmatch(code)) for code in unknown) > 1:
                raise InputError(f"{said}; {advice}, or give --ignore-column")
            if unknown:
                warnings.warn(f"{said}, whose values are used; {advice}", InputWarning, stacklevel=1)


def check_unused(table: Table, columns: Columns, rows: pd.DataFrame) -> None:
    """Refuse a column that plainly holds qualities or units, and warn of any other that may."""
    doubtful, is_long = [], columns.sensor is not None
    for column in columns.others:
        title, cells = table.header[column], set(map(fold, distinct_texts(rows[column][:ROWS_SAMPLED])[1])) - {""}
        if not is_long and re.search(r".[\W_](quality|status)", fold(title)):
            continue  # it belongs to a sensor that the model lacks
        # In a wide table, `Bad` may stand in the column of such a sensor.
        is_quality = any(_GOOD.match(cell) or (is_long and _BAD.match(cell)) for cell in cells)
        if is_quality or (is_long and cells and all(map(is_unit, cells))):
            role = "quality" if is_quality else "unit"
            raise InputError(
                f"{table.name}: the column {title!r} seems to hold each value's {role}; "
                f"give it as --{role}-column, or as --ignore-column"
            )
        if len(cells) > 1 and (is_long or _QUALIFIER.search(fold(title))):
            doubtful.append(repr(title))
    if doubtful:
        advice = "If one marks bad values, give it as --quality-column; otherwise as --ignore-column"
        warnings.warn(f"{table.name}: {', '.join(doubtful)} is not used. {advice}", InputWarning, stacklevel=1)
