"""What a replay could see, so that a report with no anomalies isn't taken for more than it says."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.web.view.replay_log import ReplayLog

# A silence of all sensors counts as a gap once it is this many of the usual intervals long.
GAP_INTERVALS = 5


class Gap(NamedTuple):
    start: Micros
    end: Micros
    reason: str


@dataclass(frozen=True)
class ReplayCoverage:
    first: Micros
    last: Micros
    frames: int
    """With at least one value."""
    gaps: list[Gap]
    """In time order. They may overlap."""
    sensors: dict[str, float]
    """The share of the frames in which each has a value."""

    @classmethod
    def of(cls, replay_log: ReplayLog) -> Self:
        if not replay_log.counts.any():
            raise InputError(
                f"the readings have no new value for any sensor of {replay_log.site.name}, so there is no report"
            )
        (first, last), times = replay_log.period(), replay_log.times()
        edges = np.concatenate([[first], times, [last]])
        usual = np.median(np.diff(times)) if len(times) > 1 else 0
        silences = np.flatnonzero(np.diff(edges) > GAP_INTERVALS * usual)
        gaps = [Gap(int(edges[at]), int(edges[at + 1]), "no readings") for at in silences]
        gaps += [
            Gap(max(first, work.start), min(last, work.until), "planned work")
            for work in replay_log.planned_works.values()
            if work.start < last and first < work.until
        ]
        shares = (replay_log.counts / len(times)).tolist()
        return cls(first, last, len(times), sorted(gaps), dict(zip(replay_log.site.names(), shares, strict=True)))

    @property
    def share(self) -> float:
        """Of the period, outside all gaps."""
        blind, reached = 0, self.first
        for gap in self.gaps:
            blind += max(0, gap.end - max(gap.start, reached))
            reached = max(reached, gap.end)
        return 1 - blind / max(1, self.last - self.first)

    def longest_gaps(self, count: int) -> list[Gap]:
        return sorted(sorted(self.gaps, key=lambda gap: gap.start - gap.end)[:count])

    @property
    def absent(self) -> list[str]:
        return [name for name, share in self.sensors.items() if not share]

    @property
    def patchy(self) -> list[tuple[str, float]]:
        """The sensors that have values in less than nine frames of ten, the worst first."""
        return sorted(((name, share) for name, share in self.sensors.items() if 0 < share < 0.9), key=lambda s: s[1])
