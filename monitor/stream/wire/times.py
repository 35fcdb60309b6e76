"""Time stamps as messages write them."""

from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec

from monitor.core.clock import DAY, Micros, from_rfc3339, to_micros
from monitor.core.errors import InputError

# Devices that have lost their clock say 1970-01-01.
_EARLIEST, _LATEST = DAY, from_rfc3339("9999-01-01T00:00:00Z")
# From 1973 to the year 5138, a count since 1970 has a different size in each unit. Each is given with its length in ns.
_EPOCH_UNITS = ((1e17, 1), (1e14, 10**3), (1e11, 10**6), (1e8, 10**9))


def read_time(stamp: object, zone: ZoneInfo) -> Micros:
    """Read RFC 3339, or a count of seconds, milliseconds, microseconds or nanoseconds since 1970."""
    if isinstance(stamp, str):
        try:
            return checked(local_micros(msgspec.convert(stamp, datetime), zone))
        except msgspec.ValidationError:
            count = _number(stamp)
    else:
        count = stamp if isinstance(stamp, int | float) else 0
    for smallest, nanoseconds in _EPOCH_UNITS:
        if smallest <= count < 1000 * smallest:
            return int(count * nanoseconds + 500) // 1000
    raise InputError(f"the time {str(stamp)[:50]!r} is neither RFC 3339 nor a count of s, ms, µs or ns since 1970")


def local_micros(moment: datetime, zone: ZoneInfo) -> Micros:
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise InputError(f"{moment:%F %T} falls in a clock change of {zone}; add its UTC offset")
    return to_micros(moment)


def checked(time: Micros) -> Micros:
    if not _EARLIEST <= time < _LATEST:
        raise InputError("times must lie between 1970-01-02 and the year 9998; binary ones count microseconds")
    return time


def _number(text: str) -> float:
    try:
        number: float = msgspec.json.decode(text, type=int | float)
    except (msgspec.DecodeError, UnicodeError):
        return 0
    return number
