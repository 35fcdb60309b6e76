"""What people type on a command line: times, durations, files to write, and Ctrl-C."""

import re
import signal
import threading
from collections.abc import Iterable
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo

from monitor.core.clock import SECOND, Micros, to_micros
from monitor.core.errors import InputError


def parse_seconds(text: str) -> float:
    """Read `90s`, `15min`, `1h30m` or `2d`."""
    import pandas as pd

    if re.fullmatch(r"[\d.]+", text) and text.strip("0."):
        raise InputError(f"the duration {text} has no unit; write {text}s, {text}min or {text}h")
    try:
        spelled = re.sub(r"d\b|d(?=\d)", "D", text.lower())
        # pandas would read 1,5h as 15 hours, and the time of day 14:00:00 as 14 hours.
        seconds = -1.0 if re.search(r"[,:]|\d \d", text) else pd.Timedelta(spelled).value / 1e9
    except (ValueError, OverflowError):
        seconds = -1.0
    if seconds < 0:
        raise InputError(f"{text!r} is not a duration such as 90s, 15min, 1.5h or 2d")
    return seconds


def parse_duration(text: str) -> Micros:
    return round(parse_seconds(text) * SECOND)


def parse_time(text: str, timezone: str = "UTC") -> Micros:
    """Read `now` or an ISO 8601 time, which is in `timezone` unless it names its own."""
    zone = ZoneInfo(timezone)
    try:
        moment = datetime.now(zone) if text.lower() == "now" else datetime.fromisoformat(text.upper())
    except ValueError:
        raise InputError(f"{text!r} is not a time such as 2025-03-01T14:30:00Z") from None
    return to_micros(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def parse_moment(text: str, origin: Micros, timezone: str = "UTC") -> Micros:
    """Read a time, or a duration after `origin`."""
    absolute = text.lower() == "now" or re.match(r"\d{4}-\d\d", text)
    return parse_time(text, timezone) if absolute else origin + parse_duration(text)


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
    if not find_spec("faust"):
        raise InputError(
            f"`{command}` starts a worker, which needs Faust, and that has no build for Windows. Run it under WSL, or "
            "from the container image (docs/deployment.md). All other commands work here"
        )
