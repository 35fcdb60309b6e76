"""How often crews found what they were sent to, against how often the monitor said that they would."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from monitor.web.view.anomaly import AnomalyView

_BANDS = {"under 50 %": (0.0, 0.5), "50 to 80 %": (0.5, 0.8), "80 % or more": (0.8, 2.0), "all": (0.0, 2.0)}


class HitRate(NamedTuple):
    band: str
    call_outs: int
    hits: int
    claimed: float


def hit_rates(anomalies: Iterable[AnomalyView]) -> list[HitRate]:
    """Group the call-outs that crews reported on by the chance that was claimed for them."""
    outcomes = [outcome for anomaly in anomalies for outcome in anomaly.event.outcomes]
    groups = {band: [o for o in outcomes if low <= o.claimed < high] for band, (low, high) in _BANDS.items()}
    return [
        HitRate(band, len(group), sum(o.hit for o in group), fmean(o.claimed for o in group))
        for band, group in groups.items()
        if group
    ]
