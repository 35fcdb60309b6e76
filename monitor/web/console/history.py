"""Every anomaly of the topic with its events, in a temporary database, so that memory doesn't grow with them."""

import sqlite3
from collections.abc import Iterable
from dataclasses import asdict, dataclass

import msgspec

from monitor.core.clock import Micros
from monitor.core.reporting.events import Event, Stage
from monitor.web.view.anomaly import network_name

_STILL_OPEN = 1 << 62
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE anomalies (subject PRIMARY KEY, network, kind, first, cleared, elements, events);
CREATE INDEX by_start ON anomalies (first, network, kind, cleared, elements);
CREATE INDEX by_end ON anomalies (cleared);
"""
_CONDITIONS = {
    "network": "network = :network",
    "state": f"(cleared = {_STILL_OPEN}) = (:state = 'open')",
    # Ids are stored with a line break on both sides, so that a search for `p1` doesn't find `p12`.
    "element": "instr(elements, char(10) || :element || char(10))",
    "since": "cleared >= :since",
    "until": "first < :until",
}
_EVENTS = msgspec.json.Decoder(list[Event])


@dataclass(frozen=True)
class Selection:
    """Which anomalies to list. What is left empty allows any."""

    network: str = ""
    state: str = ""
    """`open` or `cleared`."""
    element: str = ""
    """The id of one of its candidates or of a pipe in its search area, in any letter case."""
    since: Micros | None = None
    until: Micros | None = None
    """It was open at some time between these."""


class History:
    """Gives each anomaly as the list of its events. Not for two threads at once."""

    def __init__(self) -> None:
        self.open: dict[str, list[Event]] = {}
        # An open anomaly may change many times before anyone looks, so it is written only then.
        self._unwritten: set[str] = set()
        # With no name, SQLite uses a file that it deletes by itself, and only once its cache is full.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def add(self, event: Event) -> bool:
        """Keep an event, and return whether it is new."""
        events = self.events_of(event.subject)
        for earlier in events:
            if earlier.id == event.id:
                return False
        events.append(event)
        if event.stage == Stage.CLEARED:
            self.open.pop(event.subject, None)
            self._unwritten.discard(event.subject)
            self._write(events)
        else:
            self.open[event.subject] = events
            self._unwritten.add(event.subject)
        return True

    def events_of(self, subject: str) -> list[Event]:
        if events := self.open.get(subject):
            return events
        row = self._database.execute("SELECT events FROM anomalies WHERE subject = ?", (subject,)).fetchone()
        return _EVENTS.decode(row[0]) if row else []

    def count(self, selection: Selection) -> dict[str, int]:
        """Count the selected anomalies of each kind."""
        source, parameters = self._query(selection)
        return dict(self._database.execute(f"SELECT kind, count(*) FROM {source} GROUP BY kind", parameters))

    def select(self, selection: Selection, kinds: Iterable[str], most: int, skip: int = 0) -> list[list[Event]]:
        """List the selected anomalies of some kinds, the newest first."""
        source, parameters = self._query(selection)
        rows = self._database.execute(
            f"SELECT subject FROM {source} AND instr(:kinds, kind) ORDER BY first DESC LIMIT :most OFFSET :skip",
            parameters | {"kinds": " ".join(kinds), "most": most, "skip": skip},
        )
        return [self.events_of(subject) for (subject,) in rows.fetchall()]

    def _query(self, selection: Selection) -> tuple[str, dict[str, object]]:
        """Give the part of a query after FROM, and its parameters."""
        while self._unwritten:
            self._write(self.open[self._unwritten.pop()])
        parameters = asdict(selection) | {"element": selection.element.casefold()}
        conditions = [_CONDITIONS[name] for name, value in parameters.items() if value not in ("", None)]
        # Left to itself, SQLite would go through the whole year to list its last day in order.
        index = "by_end" if selection.since is not None and selection.until is None else "by_start"
        return f"anomalies INDEXED BY {index} WHERE {' AND '.join(conditions) or 'true'}", parameters

    def _write(self, events: list[Event]) -> None:
        last = events[-1]
        network, finding = network_name(last), last.finding
        ids = [candidate.element.removeprefix(f"{network}/") for candidate in finding.candidates]
        elements = "\n".join(["", *ids, *(finding.search_area.pipes if finding.search_area else ()), ""]).casefold()
        cleared = last.time if last.stage == Stage.CLEARED else _STILL_OPEN
        row = last.subject, network, str(finding.kind), events[0].time, cleared, elements, msgspec.json.encode(events)
        self._database.execute("INSERT OR REPLACE INTO anomalies VALUES (?, ?, ?, ?, ?, ?, ?)", row)
