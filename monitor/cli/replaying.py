"""The `replay` command."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import monitor
from monitor.cli.arguments import ModelFolder
from monitor.cli.connection import connected
from monitor.cli.output import print_events, printable
from monitor.cli.process import check_writable
from monitor.cli.table_format import formatted
from monitor.cli.times import parse_duration, parse_time
from monitor.core.errors import InputError
from monitor.core.telemetry.table_format import TableFormat
from monitor.stream.connection import Connection

if TYPE_CHECKING:
    from monitor.core.detector import Monitored
    from monitor.core.reporting.events import Event
    from monitor.stream.wire.rejections import Reason


@connected
@formatted
def replay(
    table_format: TableFormat,
    model: ModelFolder,
    readings: Annotated[
        list[Path] | None, typer.Argument(help="CSV, Parquet or Excel files, or a recording. Not with --broker.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="HTML", help="Also write a report with a map and the evidence.")
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Known faults, for the report to judge the events by.")
    ] = None,
    commands: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="What operators said and when: time, command and more.")
    ] = None,
    keep_state: Annotated[
        Path | None,
        typer.Option(
            "--state",
            metavar="FILE",
            envvar="MAINSIGHT_REPLAY_STATE",
            help="Go on from this file if it is there, and write it at the end.",
        ),
    ] = None,
    districts: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Also write each district's night flow, leakage and balance.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="With --broker: the first reading to use.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="With --broker: stop just before this.")] = None,
    wait: Annotated[
        str | None, typer.Option(metavar="DURATION", help="For recordings and brokers: as `run` was given.")
    ] = None,
    connection: Connection | None = None,
) -> None:
    """Print the events that a worker would emit for some readings: a table on a terminal, JSON Lines otherwise."""
    from monitor.core.files.writing import write_rows
    from monitor.core.reporting.district_figures import DistrictFigures
    from monitor.model import replaying
    from monitor.stream.wire.recordings import recording_among

    if not readings and not connection:
        raise InputError("give the files of readings to replay, or --broker")
    if readings and (since or until):
        raise InputError("--since and --until choose readings from a broker, and don't apply to files")
    if truth and not report:
        raise InputError("--truth is for the report; give --report HTML too")
    tables = bool(readings) and not recording_among(readings or [])
    if (commands or keep_state or districts) and not tables:
        raise InputError("--commands, --state and --districts are for tables, and not for a topic or a recording")
    check_writable(report, keep_state, districts, inputs=[truth, commands, *(readings or ())])
    loaded, patience = monitor.load(model).with_format(table_format), parse_duration(wait) if wait else None
    rejected: Counter[Reason] = Counter()
    runs: list[replaying.Replay] = []

    def events(subject: "Monitored") -> Iterator["Event"]:
        if tables:
            runs.append(replaying.Replay(subject, commands, keep_state))
            return runs[0].events(readings or [])
        if readings or not connection:
            return replaying.replay(subject, readings or [], patience, rejected)
        from monitor.stream.tools.replay import replay_broker

        first, last = (parse_time(text, loaded.site.timezone) if text else None for text in (since, until))
        return replay_broker(subject, connection, first, last, patience, rejected)

    if report is None:
        print_events(events(loaded))
    else:
        from monitor.web.report import reporting

        with reporting(loaded, report, truth) as replay_log:
            print_events(replay_log.keep(events(replay_log)))
    for run in runs:
        for remark in run.remarks:
            typer.echo("\n".join(map(printable, f"note: {remark}".split("\n"))), err=True)
        if districts:
            rows = [asdict(figures) for figures in run.status().districts]
            if not rows:
                typer.echo("note: there are no districts' figures; the model has none, or no whole day yet", err=True)
            write_rows(districts, rows, [field.name for field in fields(DistrictFigures)])
    if rejected:
        counts = ", ".join(f"{count} {reason}" for reason, count in rejected.most_common())
        typer.echo(f"Messages that were not used in full: {counts}", err=True)
