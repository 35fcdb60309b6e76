"""The options of every command that reads tables of readings."""

from collections.abc import Callable
from inspect import signature
from typing import Annotated

import typer

from monitor.cli.arguments import with_options
from monitor.core.telemetry.table_format import TableFormat


def formatted(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `table_format` by the options that make one."""
    return with_options(command, "table_format", _table_format, signature(_table_format).parameters.values())


def _table_format(
    time_column: Annotated[
        str, typer.Option(metavar="TITLE", help="In the readings. A model remembers this option and those that follow.")
    ] = "",
    sensor_column: Annotated[str, typer.Option(metavar="TITLE", help="In a table with one reading a row.")] = "",
    value_column: Annotated[str, typer.Option(metavar="TITLE", help="Likewise.")] = "",
    unit_column: Annotated[str, typer.Option(metavar="TITLE", help="Likewise.")] = "",
    quality_column: Annotated[
        str, typer.Option(metavar="TITLE", help="Or what follows a sensor's name in its title.")
    ] = "",
    ignore_column: Annotated[list[str] | None, typer.Option(metavar="TITLE", help="May be repeated.")] = None,
    time_format: Annotated[
        str, typer.Option(metavar="FORMAT", help="Such as '%d/%m/%y %H'; or seconds, minutes, hours or days elapsed.")
    ] = "",
    time_start: Annotated[str, typer.Option(metavar="TIME", help="From which elapsed times count.")] = "",
    language: Annotated[str, typer.Option(metavar="CODE", help="Of month names, such as de or pt_BR.")] = "",
    bad_quality: Annotated[
        str, typer.Option(metavar="CODES", help="Those that mark a bad value, with commas between.")
    ] = "",
    good_quality: Annotated[str, typer.Option(metavar="CODES", help="Or the good ones, such as 192.")] = "",
    decimal: Annotated[str, typer.Option(metavar="MARK", help="A point or a comma.")] = "",
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Such as cp1252.")] = "",
) -> TableFormat:
    columns = time_column, sensor_column, value_column, unit_column, quality_column, tuple(ignore_column or ())
    bad, good = (tuple(filter(None, codes.split(","))) for codes in (bad_quality, good_quality))
    return TableFormat(*columns, time_format, time_start, language, bad, good, decimal, encoding)
