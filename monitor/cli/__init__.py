"""The `mainsight` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Annotated

import typer

from monitor.cli import bridge, control, demo, modelling, replaying, simulating, streaming, watching
from monitor.cli.output import printable
from monitor.core.errors import InputError, InputWarning

BAD_INPUT = 2
FAILED = 1

app = typer.Typer(
    name="mainsight",
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback would show local variables, and with them passwords.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mainsight {version('mainsight')}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find leaks in water networks and line outages in power grids, live from Kafka or from files."""


for command in (
    demo.demo,
    modelling.sensors,
    modelling.fit,
    replaying.replay,
    modelling.place,
    simulating.simulate,
    streaming.run,
    streaming.publish,
    streaming.record,
    streaming.events,
    control.control,
    watching.console,
    watching.incidents,
    watching.export,
):
    app.command()(command)
app.add_typer(bridge.bridge)


def _show_warning(usual: Callable[..., None], message: Warning | str, *details: object, **more: object) -> None:
    if isinstance(message, InputWarning):
        print(printable(f"warning: {message}"), file=sys.stderr)
    else:
        usual(message, *details, **more)


def main() -> None:
    # Detectors use one thread, so starting a pool for each core would only cost time.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # On Windows, redirected output is in a code page that can't spell every name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = partial(_show_warning, warnings.showwarning)
    try:
        app()
    except (InputError, OSError) as error:
        print(*map(printable, f"error: {error}".split("\n")), sep="\n", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
