"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.process import require_faust
from monitor.cli.times import parse_seconds
from monitor.core.errors import InputError

LONGEST_SECONDS = 6 * 3600


def demo(
    duration: Annotated[
        str, typer.Option(metavar="DURATION", help="Stop after streaming for this long, or this many seconds.")
    ] = "1h",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the live page and /metrics.")] = 8080,
    prepare: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Only write the demo's models and tables here.")
    ] = None,
) -> None:
    """Run everything at once on a town and a grid in which things go wrong. Needs no Kafka."""
    if not prepare:
        require_faust("demo")
    from monitor.cli.demo.preparing import prepare_city
    from monitor.cli.demo.running import run_demo

    seconds = parse_seconds(f"{duration}s" if duration.replace(".", "", 1).isdigit() else duration)
    if not 1 <= seconds <= LONGEST_SECONDS:
        raise InputError(f"the demo runs for 1 to {LONGEST_SECONDS} seconds")
    if prepare:
        prepare_city(prepare)
    else:
        run_demo(seconds, port)
