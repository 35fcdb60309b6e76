"""Times and durations as people type them."""

import re
from datetime import datetime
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
