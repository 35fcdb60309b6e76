"""The commands that consume events: `console`, `incidents` and `export`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import monitor
from monitor.cli.arguments import Host, ModelFolders
from monitor.cli.connection import connected
from monitor.cli.options import check_writable, stop_on_signal
from monitor.cli.output import print_events, printable
from monitor.core.errors import InputError
from monitor.stream.connection import Connection

if TYPE_CHECKING:
    from monitor.core.events import Event

EventsFile = Annotated[
    Path | None,
    typer.Option("--events", metavar="FILE", help="In place of --broker: what `replay` printed, or a recording."),
]


@connected
def console(
    models: ModelFolders,
    connection: Connection,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the page.")] = 8080,
    host: Host = "127.0.0.1",
    local_only: Annotated[
        bool | None,
        typer.Option(
            "--local-only/--no-local-only",
            help="Answer only browsers that ask for localhost. Default: if --host is a loopback address.",
        ),
    ] = None,
) -> None:
    """Serve the live page, which shows the events of all workers on maps."""
    from monitor.core.serving import serving
    from monitor.web.board import Board
    from monitor.web.drawing import drawing
    from monitor.web.following import follow
    from monitor.web.server import console_app, is_loopback

    stop, board = stop_on_signal(), Board()
    drawings = [drawing(model.site, model.assets()) for model in _load_all(models)]
    app = console_app(board, drawings, is_loopback(host) if local_only is None else local_only)
    with serving(app, host, port) as bound:
        typer.echo(printable(f"The live page is at http://{f'[{host}]' if ':' in host else host}:{bound}/"), err=True)
        follow(board, connection, stop)


@connected
def incidents(
    models: ModelFolders,
    dependencies: Annotated[
        Path | None, typer.Option(metavar="CSV", help="A table of network,link,supply_network,supply_node.")
    ] = None,
    valves: Annotated[Path | None, typer.Option(metavar="CSV", help="A table of network,valve,link,node.")] = None,
    rules: Annotated[
        list[Path] | None, typer.Option(metavar="PY", help="A Python file of your own rules, which is run.")
    ] = None,
    events: EventsFile = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For /metrics.")] = 6067,
    host: Host = "127.0.0.1",
    connection: Connection | None = None,
) -> None:
    """Raise incidents across networks, such as a pump that loses its supply, on the events topic."""
    from monitor.core.serving import serving
    from monitor.incidents.agent import metrics_app, run_agent
    from monitor.incidents.inputs import build_correlator
    from monitor.stream.logs import configure_logs

    configure_logs("info")
    networks = {model.name: model.assets() for model in _load_all(models)}
    correlator = build_correlator(networks, dependencies, valves, rules or [])
    if events or not connection:
        print_events(incident for event in _events(events, None) for incident in correlator.take(event))
        return
    with serving(metrics_app(correlator), host, port):
        run_agent(correlator, connection, stop_on_signal())


@connected
def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .geojson file to write.")],
    models: Annotated[list[Path] | None, typer.Argument(help="For GeoJSON: the models of the networks.")] = None,
    events: EventsFile = None,
    crs: Annotated[
        str | None, typer.Option(metavar="CODE", help="For GeoJSON: the network files' system, such as EPSG:27700.")
    ] = None,
    connection: Connection | None = None,
) -> None:
    """Write events as CSV, or their anomalies as GeoJSON for a GIS."""
    from monitor.web.export import write_csv, write_geojson

    check_writable(out, inputs=[events])
    if out.suffix.lower() == ".csv":
        written = f"{write_csv(out, _events(events, connection))} events"
    elif out.suffix.lower() != ".geojson":
        raise InputError(f"{out} must end in .csv or .geojson")
    elif not (models and crs):
        raise InputError("GeoJSON needs the models, and --crs to say what their coordinates mean")
    else:
        networks = {model.name: model.assets() for model in _load_all(models)}
        written = f"{write_geojson(out, _events(events, connection), networks, crs)} features"
    typer.echo(printable(f"Wrote {written} to {out}"), err=True)


def _load_all(folders: Sequence[Path]) -> list["monitor.Model"]:
    models = [monitor.load(folder) for folder in folders]
    names = [model.name for model in models]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"more than one model is named {', '.join(twice)}; give each its own with `fit --name`")
    return models


def _events(file: Path | None, connection: Connection | None) -> Iterator["Event"]:
    if file:
        from monitor.web.saved_events import read_saved_events

        return read_saved_events(file)
    if connection:
        from monitor.stream.kafka.reader import read_events

        return read_events(connection)
    raise InputError("give --broker HOST:PORT or --events FILE")
