"""The `control` command, with which operators tell the monitor what they know."""

from typing import Annotated

import typer

from monitor.cli.arguments import ModelFolder
from monitor.cli.connection import connected
from monitor.cli.output import clock_face, printable
from monitor.cli.times import parse_moment, parse_seconds, parse_time
from monitor.core.commands import PlannedWork
from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from monitor.stream.tools.typed_commands import LASTING, Action, command_of


@connected
def control(
    model: ModelFolder,
    action: Annotated[Action, typer.Argument(case_sensitive=False)],
    connection: Connection,
    names: Annotated[list[str] | None, typer.Argument(help="What the action is about; see above.")] = None,
    start: Annotated[str, typer.Option(metavar="TIME", help="When planned work or a switching starts.")] = "now",
    until: Annotated[
        str | None, typer.Option(metavar="TIME|DURATION", help="When it ends, or how long it takes.")
    ] = None,
    note: Annotated[str, typer.Option(help="What the planned work is.")] = "",
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for a worker's answer. 0s doesn't wait.")
    ] = "20s",
) -> None:
    """Tell the monitor what operators and crews know, and hear what it did with that.

    \b
    acknowledge ANOMALY                  someone has seen it
    nothing-found ANOMALY [ELEMENT ...]  a crew searched there, or around the first candidate, in vain
    found ANOMALY ELEMENT                a crew found it there
    legitimate ANOMALY                   it is real, but no fault
    repaired ANOMALY                     its cause is gone
    swapped SENSOR                       the sensor's new zero is right
    set ELEMENT VALUE                    a valve or pump has a new setting
    open ELEMENT, close ELEMENT          it is switched on purpose, from --start and perhaps --until
    planned-work [ELEMENT ...]           on these or on the whole network, from --start and --until
    resume                               end all planned work

    ANOMALY is a subject, the last part of it, or the anomaly's first candidate.
    """
    from monitor.model.store import read_site
    from monitor.stream.tools.control import send_command

    site, is_now = read_site(model), start.lower() == "now"
    if not is_now and action not in LASTING:
        raise InputError(f"{action} takes effect at the latest reading, and has no --start")
    begin = parse_time(start, site.timezone)
    end = None if until is None else parse_moment(until, begin, site.timezone)
    command = command_of(action, names or [], None if is_now and action != Action.PLANNED_WORK else begin, end, note)
    summary = " ".join([action, *(names or []), "on", site.name])
    if isinstance(command, PlannedWork):
        summary += f" from {clock_face(command.start)} until {clock_face(command.until)} UTC"
    send_command(connection, site, command, patience := parse_seconds(timeout))
    typer.echo(printable(f"{'Done' if patience else 'Sent'}: {summary}"), err=True)
