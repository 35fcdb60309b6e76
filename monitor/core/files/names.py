"""Finding what someone meant by a name that they typed."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

# Comparing a name with every other costs too much to do for thousands of them.
MOST_HINTS = 10

# A spreadsheet hides the apostrophe that marks a cell as text.
_INVISIBLE = re.compile("^'|[\u200b\ufeff]")
_SPREADSHEET_INTEGER = re.compile(r"^(\d+)[.,]0+$")


@lru_cache(maxsize=1 << 16)
def fold(name: str) -> str:
    """Drop what a person wouldn't count as a difference: letter case, spacing and a spreadsheet's `.0`."""
    plain = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", name)).replace("_", " ").split()).casefold()
    return without_point(plain)


def without_point(name: str) -> str:
    """Turn `243.0` back into the id `243`, which pandas and spreadsheets take for a number."""
    return _SPREADSHEET_INTEGER.sub(r"\1", name)


def from_other_end(branch: str) -> str:
    """Turn `21-16#2` into `16-21#2`. People name a line from either end."""
    return re.sub(r"^([^-#]+)-([^-#]+)", r"\2-\1", branch.strip())


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        folded = Counter(map(fold, self._exact))
        self._loose = {fold(name): name for name in self._exact if folded[fold(name)] == 1}
        self._hints_left = MOST_HINTS

    def find(self, typed: str) -> str | None:
        """Return the name itself, or the only one that folds to the same."""
        return typed.strip() if typed.strip() in self._exact else self._loose.get(fold(typed))

    def hint(self, typed: str) -> str:
        """Return the end of a message that suggests the closest name, if there is one."""
        self._hints_left -= 1
        close = difflib.get_close_matches(typed, self._exact, n=1, cutoff=0.7) if self._hints_left >= 0 else []
        return f" (the closest is {close[0]!r})" if close else ""
