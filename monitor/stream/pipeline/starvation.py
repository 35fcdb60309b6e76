"""Telling that a network is blind: its messages keep coming, and no frame closes."""

from collections.abc import Iterable
from dataclasses import dataclass

from monitor.core.clock import SECOND, Micros
from monitor.stream.wire.rejections import Reason, Rejection

# No frame waits this long for its sensors, or for a gap to be confirmed.
WAITS_WITHOUT_FRAME, SHORTEST_STARVATION = 4, 10 * SECOND
# More than stragglers and repeats explain.
MOST_REJECTED = 20

_MISTIMED = Reason.LATE, Reason.FUTURE
_UNREADABLE = Reason.MALFORMED, Reason.UNKNOWN_SENSOR


@dataclass
class Starvation:
    """What has come since the last frame."""

    first: Micros = 0
    last: Micros = 0
    """When the broker got the first message of an unbroken run, and the latest."""
    mistimed: int = 0
    unreadable: int = 0

    def note(self, first: Micros, last: Micros, rejections: Iterable[Rejection], wait: Micros) -> None:
        if first - self.last > _patience(wait):
            self.first = first
        self.last = last
        for rejection in rejections:
            self.mistimed += rejection.reason in _MISTIMED
            self.unreadable += rejection.reason in _UNREADABLE

    def is_blind(self, wait: Micros, knows_pace: bool) -> bool:
        """Once the pace is known, unreadable messages count only by how long they last, as they may be a stranger's."""
        if knows_pace:
            return self.mistimed > MOST_REJECTED or self.last - self.first > _patience(wait)
        return self.mistimed + self.unreadable > MOST_REJECTED


def _patience(wait: Micros) -> Micros:
    return max(SHORTEST_STARVATION, WAITS_WITHOUT_FRAME * wait)
