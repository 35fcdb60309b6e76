"""What commands print: tables for people, JSON for programs."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import typer

from monitor.core.clock import Micros, to_datetime

if TYPE_CHECKING:
    from monitor.core.reporting.events import Event

CANDIDATES_SHOWN = 3
ITEMS_SHOWN = 12
SUBJECT_WIDTH = 30

_COLOURS = {"raised": typer.colors.RED, "updated": typer.colors.YELLOW, "cleared": typer.colors.GREEN}
_HEADING = f"{'time (UTC)':<23}  {'type':<20}  {'anomaly':<{SUBJECT_WIDTH}}  details"


def print_events(events: Iterable["Event"]) -> None:
    """Print each event as it comes: a table on a terminal, JSON Lines otherwise."""
    if not sys.stdout.isatty():
        for event in events:
            print(json.dumps(event.to_dict()), flush=True)
        return
    from tqdm import tqdm

    count = 0
    for count, event in enumerate(events, 1):
        if count == 1:
            tqdm.write(typer.style(_HEADING, bold=True))
        tqdm.write(event_line(event))
    typer.echo(f"{count or 'no'} event{'s' * (count != 1)}", err=True)


def event_line(event: "Event") -> str:
    finding = event.finding
    details = [", ".join(f"{c.element} {c.probability:.0%}" for c in finding.candidates[:CANDIDATES_SHOWN])]
    if "summary" in finding.evidence:
        details = [str(finding.evidence["summary"])]
    details += [f"{name}={size:g}" for name, size in finding.measures.items()]
    details += [str(finding.evidence[key]) for key in ("fault", "cause") if key in finding.evidence]
    details += ["not located"] * (not finding.located) + ["acknowledged"] * event.acknowledged
    words = printable("  ".join(filter(None, details)))
    label = typer.style(f"{event.label:<20}", fg=_COLOURS[event.stage])
    return f"{clock_face(event.time)}  {label}  {printable(event.subject):<{SUBJECT_WIDTH}}  {words}"


def clock_face(time: Micros) -> str:
    return f"{to_datetime(time):%Y-%m-%d %H:%M:%S.%f}"[:-3]


def print_report(report: Mapping[str, Any], indent: str = "  ") -> None:
    for name, value in report.items():
        title = f"{indent}{printable(name).replace('_', ' ')}:"
        if isinstance(value, Mapping) and any(isinstance(entry, Mapping | list) for entry in value.values()):
            typer.echo(title)
            print_report(value, indent + "  ")
        else:
            typer.echo(f"{title} {printable(_brief(value))}")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _brief(value: Any, nested: bool = False) -> str:
    if isinstance(value, Mapping):
        items = [f"{name} {_brief(entry, True)}" for name, entry in value.items()]
    elif isinstance(value, list | tuple):
        items = [_brief(entry, True) for entry in value]
    else:
        return f"{value:.4g}" if isinstance(value, float) else "none" if value is None else str(value)
    if len(items) > ITEMS_SHOWN:
        items[ITEMS_SHOWN:] = [f"and {len(items) - ITEMS_SHOWN} more"]
    return f"({', '.join(items)})" if nested else ", ".join(items) or "none"
