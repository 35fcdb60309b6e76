"""A replay's events, one by one or as a table."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from monitor.core.reporting.events import Event

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("time", "kind", "stage", "subject", "onset", "element", "probability", "located", "acknowledged")


class Events(Iterator[Event]):
    def __init__(self, events: Iterator[Event]) -> None:
        self._events = events

    def __next__(self) -> Event:
        return next(self._events)

    def to_frame(self) -> "pd.DataFrame":
        """Take the remaining events, a row each. Times are in UTC, and `element` is the first candidate."""
        import pandas as pd

        rows = [_row(event) for event in self]
        table = pd.DataFrame(rows, columns=None if rows else list(_COLUMNS))
        return table.assign(**{name: pd.to_datetime(table[name], unit="us", utc=True) for name in ("time", "onset")})


def _row(event: Event) -> dict[str, Any]:
    finding = event.finding
    best = next(((candidate.element, candidate.probability) for candidate in finding.candidates), (None, None))
    cells = event.time, str(finding.kind), str(event.stage), event.subject, finding.onset, *best
    row = dict(zip(_COLUMNS, (*cells, finding.located, event.acknowledged), strict=True))
    return row | {name: value for name, value in event.to_dict()["data"].items() if name not in row}
