"""What a command checks or sets up before its work: the files that it will write, Faust, and Ctrl-C."""

import signal
import threading
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from monitor.core.errors import InputError


def check_writable(*paths: Path | None, suffix: str = "", inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a file that can't be written, or that the command needs for something else, before the work is done."""
    taken = {path.resolve() for path in filter(None, inputs)}
    for path in filter(None, paths):
        causes = {
            "it is a folder": path.is_dir(),
            "its folder does not exist": not path.parent.is_dir(),
            "this command is given it twice, and what it holds would be lost": path.resolve() in taken,
            f"its name must end in {suffix}": suffix and path.suffix.lower() not in (suffix, ".txt", ""),
        }
        if cause := next((cause for cause, holds in causes.items() if holds), None):
            raise InputError(f"can't write {path}: {cause}")
        taken.add(path.resolve())


def stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def require_faust(command: str) -> None:
    try:
        import_module("faust")
    except ModuleNotFoundError as error:
        raise InputError(
            f"`{command}` starts a worker, which needs Faust, and that has no build for Windows. Run it under WSL, or "
            "from the container image (docs/deployment.md). All other commands work here"
        ) from error
