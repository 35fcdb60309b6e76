"""The `control` command, with which operators answer the monitor."""

from enum import StrEnum
from typing import Annotated

import typer

from monitor.cli.arguments import ModelFolder
from monitor.cli.connection import connected
from monitor.cli.options import parse_moment, parse_time
from monitor.cli.output import clock_face, printable
from monitor.core.commands import Acknowledge, Command, PlannedWork, Repaired, Resume, Switch
from monitor.core.errors import InputError
from monitor.stream.connection import Connection


class Action(StrEnum):
    ACKNOWLEDGE = "acknowledge"
    REPAIRED = "repaired"
    PLANNED_WORK = "planned-work"
    RESUME = "resume"
    OPEN = "open"
    CLOSE = "close"


@connected
def control(
    model: ModelFolder,
    action: Annotated[Action, typer.Argument(case_sensitive=False)],
    connection: Connection,
    anomaly: Annotated[
        str | None,
        typer.Argument(
            help="The anomaly's subject, the last part of it, or its first candidate; or the element to open or close."
        ),
    ] = None,
    start: Annotated[str, typer.Option(metavar="TIME", help="When planned work or a switching starts.")] = "now",
    until: Annotated[
        str | None, typer.Option(metavar="TIME|DURATION", help="When it ends, or how long it takes.")
    ] = None,
    note: Annotated[str, typer.Option(help="What the planned work is.")] = "",
) -> None:
    """Acknowledge an anomaly, confirm its repair, or announce planned work or switching."""
    from monitor.model.store import read_site
    from monitor.stream.publisher import Publisher
    from monitor.stream.tools.control import find_subject

    site = read_site(model)
    command: Command
    if action == Action.PLANNED_WORK:
        if until is None or anomaly is not None:
            raise InputError("planned work covers a whole network and needs an end, as in `planned-work --until 4h`")
        begin = parse_time(start, site.timezone)
        command = PlannedWork(begin, parse_moment(until, begin, site.timezone), note[:1000])
        summary = f"on {site.name} from {clock_face(command.start)} until {clock_face(command.until)} UTC"
    elif action == Action.RESUME:
        command, summary = Resume(), f"on {site.name}"
    elif action in (Action.OPEN, Action.CLOSE):
        if anomaly is None:
            raise InputError(f"say which element, as in `{action} 16-21`")
        begin = parse_time(start, site.timezone)
        end = None if until is None else parse_moment(until, begin, site.timezone)
        command = Switch(anomaly, action == Action.CLOSE, None if start.lower() == "now" else begin, end)
        summary = f"for {anomaly} on {site.name}"
    else:
        if anomaly is None:
            raise InputError(f"say which anomaly, as in `{action} SUBJECT`; `mainsight events` lists them")
        subject, seen = find_subject(connection, site, anomaly)
        command = Acknowledge(subject) if action == Action.ACKNOWLEDGE else Repaired(subject)
        summary = f"for {subject}" + ", which the events topic doesn't show; a worker may reject it" * (not seen)
    with Publisher(connection) as publisher:
        publisher.command(site, command)
    typer.echo(printable(f"Sent {action} {summary}"), err=True)
