"""The commands that start from a network file: `sensors`, `fit` and `place`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import monitor
from monitor.cli.output import print_report, printable
from monitor.cli.process import check_writable
from monitor.cli.table_format import formatted
from monitor.core.errors import InputError
from monitor.core.telemetry.table_format import TableFormat

_NETWORK_HELP = "EPANET .inp, MATPOWER .m, pandapower .json, PSS/E .raw or a CGMES .zip."
_NETWORK_OR_NONE_HELP = f"{_NETWORK_HELP} Leave it out for districts with no model."


@formatted
def sensors(
    table_format: TableFormat,
    readings: Annotated[
        Path, typer.Option("--readings", "--history", metavar="FILE", help="Readings of all the sensors.")
    ],
    out: Annotated[Path, typer.Option(metavar="CSV", help="The table to write.")],
    network: Annotated[Path | None, typer.Argument(help=_NETWORK_OR_NONE_HELP)] = None,
) -> None:
    """Draft the sensor table from a network and its readings, marking what was guessed."""
    from monitor.core.files.writing import write_rows
    from monitor.model.drafting import draft_sensors

    check_writable(out, suffix=".csv", inputs=[network, readings])
    if out.exists():
        raise InputError(f"{out} exists, and your corrections to it would be lost; delete it, or name another file")
    draft = draft_sensors(network, readings, table_format=table_format)
    write_rows(out, [dict(zip(draft.columns, row, strict=True)) for row in draft.to_numpy()])
    typer.echo(printable(f"Drafted {len(draft)} sensors in {out}. Check what its column 'guessed' says."))
    if unfinished := draft["sensor"][(draft[["kind", "element", "unit"]] == "").any(axis=1)].tolist():
        print_report({"fill in, or delete, the rows of": unfinished}, indent="")


@formatted
def fit(
    table_format: TableFormat,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[NETWORK]", help=_NETWORK_OR_NONE_HELP),
    ] = None,
    sensors: Annotated[
        Path | None, typer.Option(metavar="CSV", help="A table of sensor,kind,element,unit. Default: one on each node.")
    ] = None,
    history: Annotated[
        list[Path] | None,
        typer.Option(metavar="READINGS", help="Past readings to calibrate on, in one file or several."),
    ] = None,
    districts: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="With no network: a table of district,properties,night_use_m3h,billed_m3d."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(help="The network's key on the topics. Default: that of the model in --out, or the file's stem."),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE",
            help="Of times that name no zone, and of demand patterns. Default: that of the model in --out, or UTC.",
        ),
    ] = None,
    method: Annotated[
        str | None, typer.Option(help="`paper` for the published recipe in place of the default detector.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole report as JSON.")] = False,
) -> None:
    """Fit a detector to a network, and say what the fit found."""
    # A shell turns `--history 2025-*.csv` into one option and further arguments.
    more_history = list(files or ())
    is_history = more_history and history and more_history[0].suffix == history[-1].suffix
    network = more_history.pop(0) if more_history and not is_history else None
    if more_history and not history:
        raise InputError(f"{more_history[0]} needs an option before it, such as --sensors or --history")
    past = [*history, *more_history] if history else None
    model = monitor.fit(
        network,
        sensors=sensors,
        history=past,
        districts=districts,
        name=name,
        timezone=timezone,
        method=method,
        table_format=table_format,
        out=out,
    )
    if as_json:
        print(json.dumps(model.report()))
        return
    site = model.site
    typer.echo(printable(f"Saved the {site.domain} model {site.name!r}, with {len(site.sensors)} sensors, in {out}"))
    report = model.report()
    verdict = report.pop("verdict", ())
    print_report(report)
    for sentence in ["", *verdict] if verdict else ():
        typer.echo(printable(sentence))


def place(
    network: Annotated[Path, typer.Argument(help=_NETWORK_HELP)],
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
    from monitor.core.files.sensor_table import write_sensors
    from monitor.core.files.writing import write_rows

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
