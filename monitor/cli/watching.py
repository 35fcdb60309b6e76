"""The commands that consume events: `console`, `incidents` and `export`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from threading import Event as Signal
from typing import TYPE_CHECKING, Annotated

import typer

import monitor
from monitor.cli.arguments import Host, ModelFolders
from monitor.cli.connection import connected
from monitor.cli.output import print_events, printable
from monitor.cli.process import check_writable, stop_on_signal
from monitor.core.errors import InputError
from monitor.stream.connection import Connection

if TYPE_CHECKING:
    from monitor.core.reporting.events import Event

MODEL_CHECK_SECONDS = 5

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
    commands_from: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="The address of a shared page, to switch its buttons on. May be repeated."),
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Show no buttons, even on this machine.")] = False,
) -> None:
    """Serve the live page, which shows every network's coverage and anomalies, and takes operators' answers."""
    from monitor.core.runtime.serving import serving
    from monitor.stream.logs import configure_logs
    from monitor.stream.tools.control import send_command
    from monitor.web.console.board import Board
    from monitor.web.console.commands import Commands, origin_of
    from monitor.web.console.following import following
    from monitor.web.console.readings import ReadingPlots
    from monitor.web.console.server import console_app, is_loopback
    from monitor.web.view.network import NetworkView

    if read_only and commands_from:
        raise InputError("--read-only switches the buttons off and --commands-from switches them on; give only one")
    configure_logs("info")
    local_only = is_loopback(host) if local_only is None else local_only
    origins, is_private = [origin_of(address) for address in commands_from or ()], local_only and is_loopback(host)
    commands = Commands(partial(send_command, connection), origins, is_private)
    stop, board = stop_on_signal(), Board(map(NetworkView.of, _load_all(models)))
    has_buttons = bool(origins or is_private) and not read_only
    app = console_app(board, ReadingPlots(connection).of, local_only, commands if has_buttons else None)
    with serving(app, host, port) as bound, following(board, connection):
        typer.echo(printable(f"The live page is at http://{f'[{host}]' if ':' in host else host}:{bound}/"), err=True)
        for model in _refitted(models, stop):
            board.replace_network(NetworkView.of(model))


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
    from monitor.core.runtime.serving import serving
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
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .xlsx or .geojson file to write.")],
    models: Annotated[
        list[Path] | None, typer.Argument(help="Export only these networks. GeoJSON needs them for its coordinates.")
    ] = None,
    events: EventsFile = None,
    crs: Annotated[
        str | None, typer.Option(metavar="CODE", help="For GeoJSON: the network files' system, such as EPSG:27700.")
    ] = None,
    connection: Connection | None = None,
) -> None:
    """Write events as CSV or a workbook, or their anomalies as GeoJSON for a GIS."""
    from monitor.web.export.rows import selected
    from monitor.web.export.tables import write_csv, write_workbook
    from monitor.web.view.network import NetworkView

    check_writable(out, inputs=[events])
    suffix, loaded = out.suffix.lower(), _load_all(models or [])
    wanted = selected(_events(events, connection), [model.name for model in loaded])
    if write_table := {".csv": write_csv, ".xlsx": write_workbook}.get(suffix):
        written = f"{write_table(out, wanted)} events"
    elif suffix != ".geojson":
        raise InputError(f"{out} must end in .csv, .xlsx or .geojson")
    elif not (loaded and crs):
        raise InputError("GeoJSON needs the models, and --crs to say what their coordinates mean")
    else:
        from monitor.web.export.geojson import write_geojson

        written = f"{write_geojson(out, wanted, {model.name: NetworkView.of(model) for model in loaded}, crs)} features"
    typer.echo(printable(f"Wrote {written} to {out}"), err=True)


def _refitted(folders: Sequence[Path], stop: Signal) -> Iterator["monitor.Model"]:
    """Yield each model that is fitted anew, until told to stop."""
    from monitor.model.store import MANIFEST
    from monitor.stream.logs import log

    seen = {folder: (folder / MANIFEST).stat().st_mtime_ns for folder in folders}
    while not stop.wait(MODEL_CHECK_SECONDS):
        for folder in folders:
            try:
                if (changed := (folder / MANIFEST).stat().st_mtime_ns) != seen[folder]:
                    yield monitor.load(folder)
                    seen[folder] = changed
            except (OSError, InputError) as error:
                log.warning("the model can't be read again, so the page keeps the earlier one", cause=str(error))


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
