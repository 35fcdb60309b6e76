"""The commands that work on topics: `run`, `publish`, `record` and `events`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import monitor
from monitor.cli.arguments import Host, ModelFolder, ModelFolders
from monitor.cli.connection import connected
from monitor.cli.output import print_events, printable
from monitor.cli.process import require_faust, stop_on_signal
from monitor.cli.table_format import formatted
from monitor.cli.times import parse_duration, parse_seconds, parse_time
from monitor.core.telemetry.table_format import TableFormat
from monitor.stream.connection import Connection

Follow = Annotated[bool, typer.Option("--follow", help="Go on until Ctrl-C, instead of stopping at the end.")]


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@connected
def run(
    models: ModelFolders,
    connection: Connection,
    state: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A folder or object store for checkpoints. Default: the user's state folder."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For /metrics, /healthz and /readyz.")] = 6066,
    host: Host = "127.0.0.1",
    group: Annotated[
        str | None, typer.Option(help="The consumer group. Default: one for each set of networks.")
    ] = None,
    wait: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]DURATION",
            help="How long a frame waits for missing sensors, in one network or domain, or in all. Default: 4 steps.",
        ),
    ] = None,
    topic: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]TOPIC", help="Also read a topic of your own, for one network or domain, or all."),
    ] = None,
    time_field: Annotated[str | None, typer.Option(metavar="PATH", help="Where its messages have the time.")] = None,
    sensor_field: Annotated[str | None, typer.Option(metavar="PATH", help="Where they name the sensor.")] = None,
    value_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where they have the value, or the values by sensor.")
    ] = None,
    checkpoint_every: Annotated[
        str, typer.Option(metavar="DURATION", help="About this much work is done again after a crash.")
    ] = "10s",
    session_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="After this, a silent worker's networks move to others.")
    ] = "10s",
    processes: Annotated[int, typer.Option(min=1, help="The most child processes for water networks.")] = 4,
    log_level: Annotated[LogLevel, typer.Option(case_sensitive=False, help="`info` logs every event.")] = LogLevel.INFO,
) -> None:
    """Monitor networks live: read their readings from Kafka, and write events."""
    require_faust("run")
    from monitor.stream.logs import configure_logs
    from monitor.stream.wire.shapes import Shape
    from monitor.stream.worker.process import run_worker
    from monitor.stream.worker.settings import WorkerSettings

    waits = {name: parse_duration(length) for name, _, length in (text.rpartition("=") for text in wait or ())}
    seconds = parse_seconds(checkpoint_every), parse_seconds(session_timeout)
    topics = [(name, own) for name, _, own in (text.rpartition("=") for text in topic or ())]
    shape = Shape(time_field, sensor_field, value_field)
    settings = WorkerSettings(state, group, host, port, *seconds, processes, waits, topics, shape)
    configure_logs(log_level)
    run_worker([monitor.load(folder) for folder in models], connection, settings)


@connected
@formatted
def publish(
    model: ModelFolder,
    readings: Annotated[list[Path], typer.Argument(help="CSV, Parquet or Excel files, or a recording.")],
    connection: Connection,
    table_format: TableFormat,
    speed: Annotated[
        float | None, typer.Option(metavar="X", help="Times as fast as real time. Default: as fast as possible.")
    ] = None,
) -> None:
    """Send the readings of files, or the messages of a recording, to a network's topic."""
    from monitor.model.sources import tables_of
    from monitor.model.store import read_site
    from monitor.stream.tools.publishing import publish_files

    site = read_site(model)
    site = replace(site, table_format=table_format.over(site.table_format))
    sent = publish_files(connection, site, tables_of(readings, site), speed)
    typer.echo(printable(f"Sent {sent} of {site.name} to {connection.readings_topic(site.domain)}"), err=True)


@connected
def record(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The recording to make.")],
    connection: Connection,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only what the broker got from then on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only what it got before then.")] = None,
    follow: Follow = False,
) -> None:
    """Copy the readings and events topics to a file that `replay` and `publish` read."""
    from monitor.stream import recording

    span = (parse_time(since) if since else None), (parse_time(until) if until else None)
    count = recording.record(connection, out, *span, follow, stop_on_signal() if follow else None)
    typer.echo(printable(f"Recorded {count} messages in {out}"), err=True)


@connected
def events(connection: Connection, follow: Follow = False) -> None:
    """Print the events topic, each event once, as `replay` does."""
    from monitor.stream.kafka.reader import read_events

    print_events(read_events(connection, follow, stop_on_signal() if follow else None))
