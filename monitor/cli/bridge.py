"""The commands that talk to PMUs: `bridge c37118` and `bridge channels`."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.arguments import ModelFolder
from monitor.cli.connection import connected
from monitor.cli.output import printable
from monitor.cli.process import check_writable
from monitor.cli.times import parse_seconds
from monitor.core.errors import InputError
from monitor.stream.connection import Connection

bridge = typer.Typer(name="bridge", no_args_is_help=True, help="Feed the readings topic from PMUs or a concentrator.")

Addresses = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="tcp://HOST[:PORT]/IDCODE, or the same with udp or spontaneous. "
        "Add ?listen=PORT for data that comes to a UDP port, and ?config=3 to ask for configuration frame 3.",
    ),
]


@bridge.command()
@connected
def c37118(
    model: ModelFolder,
    sources: Addresses,
    channels: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV",
            help="A table of sensor,station,channel. Default: sensors are named STATION or STATION:CHANNEL.",
        ),
    ] = None,
    rate: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep N frames a second, where the sources' rates differ.")
    ] = None,
    clock_error: Annotated[
        float | None,
        typer.Option(
            metavar="MICROSECONDS", help="Withhold values whose clock may be further off, or inf. Default: 10."
        ),
    ] = None,
    duration: Annotated[str | None, typer.Option(help="Stop after this long, such as 90s or 2h.")] = None,
    *,
    connection: Connection,
) -> None:
    """Publish the phasors and frequencies of IEEE C37.118 streams as a model's readings, until stopped."""
    import asyncio
    import signal

    from monitor.c37118.bridge import Bridge
    from monitor.c37118.channels import read_channels
    from monitor.c37118.quality import CLOCK_ERROR
    from monitor.c37118.sources import parse_sources
    from monitor.model.store import read_site
    from monitor.stream.logs import configure_logs
    from monitor.stream.publisher import Publisher

    if clock_error is not None and not clock_error >= 0:
        raise InputError("--clock-error must be 0 or more")
    limit = CLOCK_ERROR if clock_error is None else clock_error / 1e6
    parsed, seconds = parse_sources(sources), duration and parse_seconds(duration)
    site = read_site(model)
    channel_rows = read_channels(channels, site) if channels else None

    async def run(relay: Bridge) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        if isinstance(seconds, float):
            loop.call_later(seconds, stop.set)
        await relay.run(stop)

    configure_logs("info")
    with Publisher(connection) as publisher:
        asyncio.run(run(Bridge(site, parsed, publisher.send, channel_rows, limit, rate)))


@bridge.command("channels")
def list_channels(
    sources: Addresses,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write a new table for --channels, with the sensors to fill in.")
    ] = None,
    wait: Annotated[str, typer.Option(help="For data; a spontaneous source may need 2min.")] = "10s",
) -> None:
    """List the phasors that IEEE C37.118 sources send."""
    import asyncio

    from monitor.c37118.sources import parse_sources
    from monitor.c37118.survey import survey
    from monitor.core.files.writing import write_rows

    check_writable(out, suffix=".csv")
    if out and out.exists():
        raise InputError(f"{out} exists, and may hold sensors that were filled in; name a new file")
    rows = asyncio.run(survey(parse_sources(sources), parse_seconds(wait)))
    line = "{name:<18} {idcode:>6}  {channel:<18} {rate:>8} {magnitude:>10} {unit:1} {degrees:>8}"
    titles = {"name": "station", "idcode": "IDCODE", "channel": "channel", "rate": "frames/s"}
    typer.echo(line.format(**titles, magnitude="magnitude", unit="", degrees="°"))
    for row in rows:
        typer.echo(printable(line.format_map(row)))
    if out:
        write_rows(out, rows)
