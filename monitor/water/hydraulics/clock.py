"""The wall clock that demand patterns follow."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from monitor.core.arrays import Ints
from monitor.core.clock import SECOND

HOUR_S = 3600
DAY_S = 24 * HOUR_S


def wall_seconds(times: Ints, timezone: str) -> Ints:
    """Count the seconds that the zone's clocks show since Monday 1970-01-05 00:00, when all patterns start."""
    zone, seconds = ZoneInfo(timezone), times // SECOND
    offsets = (datetime.fromtimestamp(moment, zone).utcoffset() for moment in seconds.tolist())
    return seconds + np.array([offset.total_seconds() if offset else 0 for offset in offsets], np.int64) - 4 * DAY_S
