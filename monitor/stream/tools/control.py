"""Operators' commands, checked against what the events topic shows."""

from monitor.core.errors import InputError
from monitor.core.events import Event
from monitor.core.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.kafka.reader import open_anomalies, read_events


def find_subject(connection: Connection, site: Site, name: str) -> tuple[str, bool]:
    """Return the subject that an operator means, and whether the events topic shows it as open.

    `name` is a subject, its last part, or the anomaly's first candidate. A whole subject that the topic has never
    seen passes, because the worker may be behind.
    """
    events = [event for event in read_events(connection) if event.source == site.source]
    still_open = open_anomalies(events)
    meant = [event for event in still_open if name in _names(event)]
    if len(meant) == 1:
        return meant[0].subject, True
    if name.startswith(f"{site.name}/") and all(event.subject != name for event in events):
        return name, False
    listed = [" at ".join(_names(event)[::2]) for event in meant or still_open]
    if meant:
        raise InputError(f"{name!r} could mean any of these", listed)
    raise InputError(f"no anomaly {name!r} is open on {site.name}{'; these are' if listed else ''}", listed)


def _names(event: Event) -> list[str]:
    elements = [candidate.element for candidate in event.finding.candidates[:1]]
    return [event.subject, event.subject.rpartition("/")[2], *elements]
