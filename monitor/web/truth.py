"""Known faults, and how the events of a replay compare with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec
import networkx as nx
import pandas as pd

from monitor.core.assets import Assets
from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.core.events import Event, Kind, Role, Stage
from monitor.core.files.names import Names, fold, from_other_end
from monitor.core.files.records import read_records
from monitor.core.files.spill import SpillBuffer
from monitor.core.files.text import existing_file
from monitor.core.files.times import TimeColumn

# BattLeDIM's rule: a crew that is sent this close along the pipes finds the leak.
SEARCH_RADIUS_M = 300.0
MOST_FAULTS = 100_000
LARGEST_FILE = 64 << 20

_KINDS = {kind.value: kind for kind in Kind if kind != Kind.INCIDENT} | {
    "shut": Kind.BLOCKAGE,
    "trip": Kind.OUTAGE,
    **dict.fromkeys(["load_step", "generator_trip", "short_circuit"], Kind.DISTURBANCE),
    **dict.fromkeys(["stuck", "silent", "offset", "drift"], Kind.SENSOR_FAULT),
}
_COLUMNS = ("kind", "element", "start", "end")


@dataclass(frozen=True)
class KnownFault:
    kind: Kind
    element: str
    start: Micros
    end: Micros | None


@dataclass(frozen=True)
class Verdict:
    """A detection has both a fault and an event, a miss no event, and a false alarm no fault."""

    fault: KnownFault | None
    event: Event | None
    metres: float | None = None


@dataclass(frozen=True)
class _SimulatorTruth:
    faults: list[dict[str, object]]


def read_truth(path: Path, assets: Assets, timezone: str) -> list[KnownFault]:
    """Read the JSON that `simulate` writes, or a table of `kind,element,start,end`."""
    source: Path | pd.DataFrame = existing_file(path, "truth file", LARGEST_FILE)
    if path.suffix.lower() == ".json":
        try:
            listed = msgspec.json.decode(path.read_bytes(), type=_SimulatorTruth).faults
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is not a truth file: {error}") from None
        if not listed:
            return []
        source = pd.DataFrame(listed)
    name, rows = read_records(source, "faults", _COLUMNS, MOST_FAULTS, optional=["end"])
    table = pd.DataFrame([cells for _, cells in rows], index=[row for row, _ in rows], columns=list(_COLUMNS))
    column = TimeColumn(name, SpillBuffer())
    column.add(pd.concat([table["start"], table["end"][table["end"] != ""]]))
    times = column.finish(timezone)[0]().tolist()
    ends = iter(times[len(table) :])
    names = {role: Names(assets.ids(role)) for role in get_args(Role)}
    faults, problems = [], []
    for (row, (typed_kind, typed, _, end)), start in zip(rows, times, strict=False):
        until, kind = next(ends) if end else None, _KINDS.get(fold(typed_kind).replace(" ", "_"))
        if kind == Kind.OUTAGE:
            typed = names["link"].find(typed) or names["link"].find(from_other_end(typed)) or typed
        if kind is None:
            problems.append(f"row {row}: the kind {typed_kind!r} is not one of {', '.join(_KINDS)}")
        elif (element := names[kind.candidate_role].find(typed)) is None:
            problems.append(f"row {row}: the network has no {kind.candidate_role} {typed!r}")
        elif until is not None and until < start:
            problems.append(f"row {row}: the fault ends before it starts")
        else:
            faults.append(KnownFault(kind, element, start, until))
    if problems:
        raise InputError(f"{path} does not fit the network", problems)
    return faults


def judge(events: Sequence[Event], faults: Sequence[KnownFault], assets: Assets) -> list[Verdict]:
    """Pair each fault with the first event that is located on it, one anomaly to a fault."""
    ruler = _Ruler(assets)
    waiting, verdicts = dict(enumerate(faults)), []
    unmatched: dict[str, Event] = {}
    matched: set[str] = set()
    for event in events:
        if event.subject in matched or event.stage == Stage.CLEARED:
            continue
        unmatched.setdefault(event.subject, event)
        near = [
            (metres, number)
            for number, fault in waiting.items()
            if _concerns(event, fault) and (metres := ruler.between(event, fault)) <= SEARCH_RADIUS_M
        ]
        if near:
            metres, number = min(near)
            verdicts.append(Verdict(waiting.pop(number), event, metres))
            matched.add(unmatched.pop(event.subject).subject)
    misses = [Verdict(fault, None) for fault in waiting.values()]
    return verdicts + misses + [Verdict(None, event) for event in unmatched.values()]


def _concerns(event: Event, fault: KnownFault) -> bool:
    finding = event.finding
    if finding.kind != fault.kind or event.time < fault.start:
        return False
    if fault.kind == Kind.DISTURBANCE:
        # A cleared fault is reported only once it is over, and the bus of a disturbance is a courtesy.
        return fault.end is None or finding.onset <= fault.end
    return finding.located and (fault.end is None or event.time <= fault.end)


class _Ruler:
    def __init__(self, assets: Assets) -> None:
        self._links = {link.id: link for link in assets.links}
        self._graph = nx.MultiGraph()
        self._graph.add_weighted_edges_from((link.start, link.end, link.length) for link in assets.links)

    def between(self, event: Event, fault: KnownFault) -> float:
        """Return the metres of pipe from the event's best candidate to the fault, middle to middle."""
        named = event.finding.candidates[0].element if event.finding.candidates else None
        if named == fault.element or fault.kind == Kind.DISTURBANCE:
            return 0.0
        if fault.kind == Kind.SENSOR_FAULT or named not in self._links:
            return math.inf
        one, other = self._links[named], self._links[fault.element]
        if fault.kind == Kind.OUTAGE:
            return 0.0 if {one.start, one.end} == {other.start, other.end} else math.inf
        reach = nx.multi_source_dijkstra_path_length(self._graph, {one.start, one.end}, cutoff=SEARCH_RADIUS_M)
        nearest: float = min(reach.get(other.start, math.inf), reach.get(other.end, math.inf))
        return nearest + (one.length + other.length) / 2
