"""Known faults, from a simulation or a repair log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import time as time_of_day
from pathlib import Path

import msgspec
import pandas as pd

from monitor.core.clock import DAY, Micros, from_rfc3339, to_datetime
from monitor.core.errors import InputError
from monitor.core.files.names import Names, fold, from_other_end
from monitor.core.files.records import read_records
from monitor.core.files.tables import open_tables
from monitor.core.files.text import existing_file
from monitor.core.files.times import parse_times
from monitor.core.reporting.events import Kind, Role
from monitor.web.view.network import Element, NetworkView

MOST_FAULTS = 100_000
LARGEST_FILE = 64 << 20

_KINDS = {kind.value: kind for kind in Kind if kind != Kind.INCIDENT} | {
    **dict.fromkeys(["burst", "draw"], Kind.LEAK),
    "shut": Kind.BLOCKAGE,
    **dict.fromkeys(["trip", "open_end", "line_fault", "failed_reclosing"], Kind.OUTAGE),
    **dict.fromkeys(["load_step", "generator_trip", "short_circuit", "single_pole"], Kind.DISTURBANCE),
    **dict.fromkeys(["setting_change", "opening", "inflow", "recurring_use"], Kind.DISTURBANCE),
    **dict.fromkeys(["stuck", "silent", "offset", "drift", "gain", "unit", "clock"], Kind.SENSOR_FAULT),
}
# Each column's own title comes first, and then the others that it is known by.
_TITLES = (("kind",), ("element", "pipe", "line", "district"), ("start", "date", "time"), ("end", "repaired"))
_NOTE_IN_TITLE = re.compile(r"\s*[(\[].*")


@dataclass(frozen=True)
class KnownFault:
    kind: Kind
    element: Element
    start: Micros
    end: Micros | None = None
    whole_day: bool = False
    """Whether only the day of the start is known. `start` is then its midnight."""


@dataclass(frozen=True)
class Truth:
    faults: Sequence[KnownFault]
    exact: bool
    """A simulation's times are right and it leaves nothing out. A log is written late, and about some kinds only."""


@dataclass(frozen=True)
class _Entry:
    row: object
    kind: str
    element: str
    start: Micros
    end: Micros | None
    whole_day: bool = False


class _SimulatedFault(msgspec.Struct):
    kind: str
    element: str | None
    start: str
    end: str | None = None


class _SimulatedTruth(msgspec.Struct):
    faults: list[_SimulatedFault]


def read_truth(path: Path, network: NetworkView) -> Truth:
    """Read the JSON that `simulate` writes, or a table of `kind,element,start,end`."""
    exact = existing_file(path, "truth file", LARGEST_FILE).suffix.lower() == ".json"
    entries = _simulated(path) if exact else _logged(path, network)
    finder, faults, problems = _ElementFinder(network), [], []
    for entry in entries:
        typed = fold(entry.kind).replace(" ", "_") or (Kind.OUTAGE if network.is_grid else Kind.LEAK)
        if (kind := _KINDS.get(typed)) is None:
            problems.append(f"row {entry.row}: the kind {entry.kind!r} is not one of {', '.join(_KINDS)}")
        elif entry.end is not None and entry.end < entry.start:
            problems.append(f"row {entry.row}: the fault ends before it starts")
        else:
            faults.append(KnownFault(kind, finder.find(kind, entry.element), entry.start, entry.end, entry.whole_day))
    # A log may well have service pipes that no model does. If it has nothing else, it is another network's.
    if faults and not any(fault.element.kind or fault.kind == Kind.DISTURBANCE for fault in faults):
        problems.append(f"{network.name} has none of its elements, such as {faults[0].element.id!r}")
    if problems:
        raise InputError(f"{path} does not fit the network", problems)
    return Truth(faults, exact)


def _simulated(path: Path) -> list[_Entry]:
    try:
        return [
            _Entry(row, f.kind, f.element or "", from_rfc3339(f.start), from_rfc3339(f.end) if f.end else None)
            for row, f in enumerate(msgspec.json.decode(path.read_bytes(), type=_SimulatedTruth).faults, 1)
        ]
    except (msgspec.DecodeError, RecursionError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a truth file: {error}") from None


def _logged(path: Path, network: NetworkView) -> list[_Entry]:
    kind, _, start, end = titles = _titles_as_typed(path)
    name, rows = read_records(path, "faults", titles, MOST_FAULTS, optional=[kind, end])
    table = pd.DataFrame([cells for _, cells in rows], index=[row for row, _ in rows], columns=titles)
    # Both columns are read as one, so that a 13th in either tells the day from the month in both.
    cells = pd.concat([table[start], table[end][table[end] != ""]])
    times = parse_times(cells, name, network.site.timezone, f"{start} {end}")

    def is_bare_date(time: Micros) -> bool:
        return to_datetime(time).astimezone(network.zone).time() == time_of_day()

    ends = (time + DAY * is_bare_date(time) for time in times[len(table) :])
    return [
        _Entry(row, cells[0], cells[1], time, next(ends) if cells[3] else None, is_bare_date(time))
        for (row, cells), time in zip(rows, times, strict=False)
    ]


def _titles_as_typed(path: Path) -> list[str]:
    """Find each column's title, which may have a note such as `start (dd/mm/yyyy)`."""

    def find(header: Sequence[str], names: Sequence[str]) -> str | None:
        return next((cell for name in names for cell in header if _NOTE_IN_TITLE.sub("", fold(cell)) == name), None)

    table, *_ = open_tables(path, "faults", lambda row: sum(bool(find(row, names)) for names in _TITLES), len(_TITLES))
    return [find(table.header, names) or names[0] for names in _TITLES]


class _ElementFinder:
    def __init__(self, network: NetworkView) -> None:
        self._network = network
        self._names = {role: Names(network.assets.ids(role)) for role in ("link", "node", "sensor")}

    def find(self, kind: Kind, typed: str) -> Element:
        """A log may name a line from either end, and put a leak at a junction or in a district."""
        roles: list[Role] = ["sensor"] if kind == Kind.SENSOR_FAULT else ["link", "node"]
        for role in roles:
            for spelling in (typed, from_other_end(typed)) if kind == Kind.OUTAGE else (typed,):
                if (found := self._names[role].find(spelling)) is not None:
                    return self._network.element(role, found)
        return Element(roles[0], typed, "")
