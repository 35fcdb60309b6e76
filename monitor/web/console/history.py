"""Every event of the topic, in a temporary database, so that nothing is dropped and memory stays bounded."""

import sqlite3
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import NamedTuple

from monitor.core.clock import Micros
from monitor.core.events import Event, Stage
from monitor.stream.wire.events import decode_event, encode_event
from monitor.web.view.anomaly import network_name

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE events (number INTEGER PRIMARY KEY, subject TEXT, id TEXT, body BLOB, UNIQUE (subject, id));
CREATE TABLE anomalies (
    subject TEXT PRIMARY KEY, network TEXT, kind TEXT,
    first INTEGER, raised INTEGER, cleared INTEGER, elements TEXT, latest INTEGER
);
CREATE INDEX newest_first ON anomalies (first);
"""
_NOTE_ANOMALY = """
INSERT INTO anomalies VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET cleared = excluded.cleared, elements = excluded.elements, latest = excluded.latest
"""
_SELECTED = """
:network IN ('', network) AND (:state = '' OR (cleared IS NULL) = (:state = 'open'))
AND (:element = '' OR instr(elements, char(10) || :element || char(10)))
AND (:since IS NULL OR coalesce(cleared, :since) >= :since) AND (:until IS NULL OR first < :until)
"""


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


class Record(NamedTuple):
    event: Event
    """An anomaly's latest."""
    raised: Micros | None


class History:
    """Not for two threads at once."""

    def __init__(self) -> None:
        # With no name, SQLite uses a file that it deletes by itself, and only once its cache is full.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def add(self, event: Event) -> bool:
        """Keep an event, and return whether it is new."""
        row = event.subject, event.id, encode_event(event)
        added = self._database.execute("INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?)", row)
        if not added.rowcount:
            return False
        raised, cleared = (event.time if event.stage == stage else None for stage in (Stage.RAISED, Stage.CLEARED))
        about = event.subject, network_name(event), event.finding.kind.value
        self._database.execute(_NOTE_ANOMALY, (*about, event.time, raised, cleared, _elements(event), added.lastrowid))
        return True

    def events_of(self, subject: str) -> list[Event]:
        rows = self._database.execute("SELECT body FROM events WHERE subject = ? ORDER BY number", (subject,))
        return [event for (body,) in rows if (event := decode_event(body))]

    def count(self, selection: Selection) -> dict[str, int]:
        """Count the selected anomalies of each kind."""
        query = f"SELECT kind, count(*) FROM anomalies WHERE {_SELECTED} GROUP BY kind"
        return dict(self._database.execute(query, _parameters(selection)))

    def select(self, selection: Selection, kinds: Iterable[str], most: int, skip: int = 0) -> list[Record]:
        """List the selected anomalies of some kinds, the newest first."""
        query = f"""
            SELECT (SELECT body FROM events WHERE number = latest), raised FROM anomalies
            WHERE {_SELECTED} AND instr(:kinds, kind) ORDER BY first DESC LIMIT :most OFFSET :skip
        """
        parameters = _parameters(selection) | {"kinds": " ".join(kinds), "most": most, "skip": skip}
        rows = self._database.execute(query, parameters)
        return [Record(event, raised) for body, raised in rows if (event := decode_event(body))]


def _parameters(selection: Selection) -> dict[str, object]:
    return asdict(selection) | {"element": selection.element.casefold()}


def _elements(event: Event) -> str:
    """List the ids with a line break on both sides of each, so that a search for `p1` doesn't find `p12`."""
    prefix, area = f"{network_name(event)}/", event.finding.search_area
    ids = [candidate.element.removeprefix(prefix) for candidate in event.finding.candidates]
    return "\n".join(["", *ids, *(area.pipes if area else ()), ""]).casefold()
