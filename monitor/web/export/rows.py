"""Events as flat rows, which every format is written from."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from monitor.core.clock import to_rfc3339
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.web.view.anomaly import network_name

Row = dict[str, Any]

# Those that a table has even with no rows. The events' sizes follow them.
TITLES = (
    *("time", "network", "kind", "stage", "subject", "onset", "located", "acknowledged", "summary"),
    *("element", "probability", "other_candidates", "id", "cause", "cleared_by", "chance"),
    *("search_area", "search_area_length_m", "search_area_chance"),
)


def selected(events: Iterable[Event], networks: Collection[str] = ()) -> Iterator[Event]:
    """Yield each event once. If networks are named, yield only their events, and refuse one that has none."""
    ids: set[str] = set()
    seen: set[str] = set()
    for event in events:
        seen.add(name := network_name(event))
        if event.id not in ids and (not networks or name in networks):
            ids.add(event.id)
            yield event
    if unmatched := sorted(set(networks) - seen):
        others = f"they are about {', '.join(sorted(seen))}" if seen else "there are none at all"
        raise InputError(f"no event is about {' or '.join(unmatched)}; {others}")


def latest(events: Iterable[Event]) -> list[Event]:
    """Give the last event of each anomaly."""
    return list({event.subject: event for event in events}.values())


def anomaly_fields(event: Event) -> Row:
    finding, area = event.finding, event.finding.search_area
    return {
        "time": to_rfc3339(event.time),
        "network": event.network,
        "kind": finding.kind.value,
        "stage": event.stage.value,
        "subject": event.subject,
        "onset": to_rfc3339(finding.onset),
        "located": finding.located,
        "acknowledged": event.acknowledged,
        "summary": finding.evidence.get("summary"),
        "cause": finding.evidence.get("cause", finding.evidence.get("fault")),
        "cleared_by": finding.evidence.get("cleared_by"),
        "chance": None,
        "search_area": area and "; ".join(area.pipes),
        "search_area_length_m": area and area.length_m,
        "search_area_chance": area and area.chance,
    } | finding.measures


def event_row(event: Event) -> Row:
    first, others = next(iter(event.finding.candidates), None), event.finding.candidates[1:]
    return anomaly_fields(event) | {
        "element": first and first.element,
        "probability": first and first.probability,
        "other_candidates": "; ".join(f"{other.element} {other.probability}" for other in others),
        "id": event.id,
    }
