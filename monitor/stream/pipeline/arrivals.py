"""Whether a network is being fed, by the broker's clock. This decides its status, and never an event."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from monitor.core.clock import DAY, SECOND, Micros
from monitor.stream.wire.rejections import Reason, Rejection

# Something is wrong if no frame closes for so many waits: that is longer than any frame or gap is held.
WAITS_WITHOUT_FRAME, SHORTEST_PATIENCE = 4, 10 * SECOND
# So many rejections with no frame between them are more than stragglers and repeats.
MOST_REJECTED = 20
# Pauses between uploads are remembered for this long, and one may be this many times as long as usual.
PAUSES_REMEMBERED, PAUSE_MARGIN = 7 * DAY, 1.5

_MISTIMED = Reason.LATE, Reason.FUTURE
_UNREADABLE = Reason.MALFORMED, Reason.UNKNOWN_SENSOR


@dataclass(frozen=True)
class Arrivals:
    received: Micros | None = None
    """When the broker got the newest reading."""
    longest_silence: Micros = 0
    """The longest time without readings that is normal for this network."""
    upload_pause: Micros = 0
    """The longest that is normal between uploads; 0 where some sensors are live."""
    blindness: str = ""
    """While messages keep coming and no frame closes: why."""
    frames_closing: bool = False
    """Whether the latest messages closed a frame."""


@dataclass
class Starvation:
    """What has come since the last frame."""

    first: Micros = 0
    last: Micros = 0
    """When the broker got the first message of an unbroken run, and the latest."""
    mistimed: int = 0
    unreadable: int = 0
    cause: str = "they complete no frame"

    def note(self, first: Micros, last: Micros, rejections: Iterable[Rejection], wait: Micros) -> None:
        if first - self.last > patience(wait):
            self.first = first
        self.last = last
        for rejection in rejections:
            self.mistimed += rejection.reason in _MISTIMED
            self.unreadable += rejection.reason in _UNREADABLE
            self.cause = rejection.detail

    def is_blind(self, wait: Micros, knows_pace: bool) -> bool:
        """Once readings have come, unreadable messages may be another producer's, so only a long run counts."""
        if knows_pace:
            return self.mistimed > MOST_REJECTED or self.last - self.first > patience(wait)
        return self.mistimed + self.unreadable > MOST_REJECTED


@dataclass
class Pauses:
    """The long pauses between new readings, which are normal where all loggers upload together."""

    latest: Micros = 0
    lengths: dict[Micros, Micros] = field(default_factory=dict)
    """By when each ended."""

    def note(self, received: Micros, wait: Micros) -> None:
        if self.latest > 0 and received - self.latest > patience(wait):
            recent = {end: length for end, length in self.lengths.items() if end > received - PAUSES_REMEMBERED}
            self.lengths = recent | {received: received - self.latest}
        self.latest = received

    def longest_usual(self) -> Micros:
        """Go by the second longest, because the longest may have been an outage."""
        return int(PAUSE_MARGIN * min(DAY, sorted([0, 0, *self.lengths.values()])[-2]))


def patience(wait: Micros) -> Micros:
    return max(SHORTEST_PATIENCE, WAITS_WITHOUT_FRAME * wait)
