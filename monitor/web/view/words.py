"""Numbers, times and the names in events, as people read them."""

from collections.abc import Mapping
from zoneinfo import ZoneInfo

import numpy as np

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND, Micros, to_datetime

# By the suffix that a measure has in an event, as in `flow_m3h`.
UNITS = {"m3h": "m³/h", "m3d": "m³/d", "m3": "m³", "mw": "MW", "h": "h", "s": "s", "m": "m", "deg": "°", "hz": "Hz"}
# Keeps a number and its unit on one line.
NO_BREAK = "\u00a0"


def spaced(name: object) -> str:
    return str(name).replace("_", " ")


def sentence(text: str) -> str:
    """Begin with a capital, and leave the capitals of ids alone."""
    return text[:1].upper() + text[1:]


def figure(number: float) -> str:
    """Three significant digits, with no exponent."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 1000 else np.format_float_positional(rounded + 0.0, trim="-")


def quantity(number: float, unit: str) -> str:
    return f"{figure(number)}{NO_BREAK}{UNITS.get(unit, unit)}"


def percent(share: float) -> str:
    """Rounding never turns a doubt into a certainty."""
    digits = ">99" if 0.99 < share < 1 else "<1" if 0 < share < 0.01 else f"{100 * share:.0f}"
    return f"{digits}{NO_BREAK}%"


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def duration(span: Micros) -> str:
    size, unit = next(
        ((size, unit) for size, unit in ((DAY, "d"), (HOUR, "h"), (MINUTE, "min")) if span >= 2 * size), (SECOND, "s")
    )
    count = max(0, span) / size
    return f"{count:{'.0f' if count >= 10 else '.2g'}}{NO_BREAK}{unit}"


def ago(span: Micros) -> str:
    return f"{duration(span // SECOND * SECOND)} ago"


def local_time(time: Micros, zone: ZoneInfo) -> str:
    """Give the time on a network's clocks, with seconds and milliseconds only if it has them."""
    moment = to_datetime(time).astimezone(zone)
    precision = "milliseconds" if moment.microsecond else "seconds" if moment.second else "minutes"
    return f"{moment.replace(tzinfo=None).isoformat(' ', precision)} {moment.tzname()}"


def labelled(name: str, value: object) -> tuple[str, str]:
    """Turn a measure or a piece of evidence into words: `flow_m3h` and 9.1 give "flow" and "9.1 m³/h"."""
    stem, _, suffix = name.rpartition("_")
    if isinstance(value, int | float) and not isinstance(value, bool):
        if name.startswith("chance") or suffix == "share":
            return spaced(name), percent(value)
        if stem and suffix in UNITS:
            return spaced(stem), quantity(value, suffix)
    return spaced(name), _plain(value)


def _plain(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return figure(value)
        case Mapping():
            return ", ".join(" ".join(labelled(name, entry)) for name, entry in value.items())
        case list():
            return "; ".join(map(_plain, value)) or "none"
    return "unknown" if value is None else str(value)
