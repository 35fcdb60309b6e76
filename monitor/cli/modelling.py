"""The commands that start from a network file: `fit` and `place`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import monitor
from monitor.cli.options import check_writable
from monitor.cli.output import print_report, printable
from monitor.core.errors import InputError

NetworkFile = Annotated[Path, typer.Argument(help="EPANET .inp, MATPOWER .m or pandapower .json.")]


def fit(
    network: NetworkFile,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.")],
    more_history: Annotated[
        list[Path] | None, typer.Argument(help="Further files after --history, as a shell makes of 2025-*.csv.")
    ] = None,
    sensors: Annotated[
        Path | None, typer.Option(metavar="CSV", help="A table of sensor,kind,element,unit. Default: one on each node.")
    ] = None,
    history: Annotated[
        list[Path] | None,
        typer.Option(metavar="READINGS", help="Past readings to calibrate on, in one file or several."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The network's key on the topics. Default: the network file's stem.")
    ] = None,
    timezone: Annotated[
        str, typer.Option(metavar="ZONE", help="Of times that name no zone, and of demand patterns.")
    ] = "UTC",
    method: Annotated[
        str | None, typer.Option(help="`paper` for the published recipe in place of the default detector.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole report as JSON.")] = False,
) -> None:
    """Fit a detector to a network, and say what the fit found."""
    if more_history and not history:
        raise InputError(f"{more_history[0]} needs an option before it, such as --sensors or --history")
    past = [*history, *(more_history or ())] if history else None
    model = monitor.fit(network, sensors=sensors, history=past, name=name, timezone=timezone, method=method, out=out)
    if as_json:
        print(json.dumps(model.report()))
        return
    site = model.site
    typer.echo(printable(f"Saved the {site.domain} model {site.name!r}, with {len(site.sensors)} sensors, in {out}"))
    print_report(model.report())


def place(
    network: NetworkFile,
    count: Annotated[int, typer.Option(metavar="K", help="How many sensors to add; 0 judges the existing ones.")],
    sensors: Annotated[Path | None, typer.Option(metavar="CSV", help="The existing sensors, which are kept.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write the table of all sensors, ready for `fit`.")
    ] = None,
    coverage: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write how well each pipe or line would be seen.")
    ] = None,
) -> None:
    """Advise where to put sensors, and say what the network would then show."""
    from monitor.core.files.writing import write_rows, write_sensors

    check_writable(out, coverage, suffix=".csv", inputs=[network, sensors])
    placement = monitor.place(network, count, sensors=sensors)
    typer.echo(f"Add {len(placement.added)} sensors to the {len(placement.existing)} that exist:")
    for sensor in placement.added:
        typer.echo(printable(f"  {sensor.kind} at {sensor.element}"))
    typer.echo("With them:")
    print_report(placement.summary)
    if out:
        write_sensors(out, placement.existing + placement.added)
    if coverage:
        write_rows(coverage, placement.coverage)
