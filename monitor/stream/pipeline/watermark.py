"""How far a network's sensors have come, at what sampling step, and which of them a frame should wait for."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.clock import DAY, MINUTE, SECOND, Micros

# Unless the user sets the wait, it is this many of the sensors' usual intervals, and no shorter than the
# delays of a wide-area network.
STEPS_WAITED = 4
SHORTEST_WAIT = SECOND // 2
# The usual interval is the median of this many, so that a gap or two don't move it.
INTERVALS_KEPT = 7
# A sensor that reports more slowly than the rest must not be taken for dead between its values.
SHORTEST_ABSENCE = MINUTE


@dataclass
class Watermark:
    latest: list[Micros]
    """Each sensor's newest accepted stamp, apart from whole frames."""
    counted: list[Micros]
    """`latest` at the last call of `count`."""
    heard: list[Micros]
    """What `front` was when each sensor was last found to have a new value."""
    tardy_until: list[Micros]
    """Until when each sensor is not waited for, because its logger uploads late."""
    uploaded: list[Micros]
    """What `front` was at each one's last upload."""
    expected: set[int]
    """The sensors without which a frame is not complete."""
    whole: Micros = 0
    """The newest stamp that all sensors have."""
    front: Micros = 0
    """The newest accepted stamp of any sensor."""
    lead: Micros = 0
    """How far `front` was ahead of the broker's clock when it came. It is usually negative."""
    time: Micros = 0
    """The time that most sensors have reached."""
    intervals: list[Micros] = field(default_factory=list)
    step: Micros = 0
    """The usual interval between a sensor's messages; 0 until it is known."""
    usual_wait: Micros = SHORTEST_WAIT

    @classmethod
    def among(cls, sensors: int, time: Micros = 0, step: Micros = 0) -> "Watermark":
        lists = [0] * sensors, [0] * sensors, [time] * sensors, [0] * sensors, [0] * sensors
        watermark = cls(*lists, set(range(sensors)), front=time, time=time)
        watermark.learn_step(step)
        return watermark

    def latest_of(self, sensor: int) -> Micros:
        return max(self.latest[sensor], self.whole)

    def learn_step(self, interval: Micros) -> None:
        if interval > 0:
            self.intervals = [*self.intervals[1 - INTERVALS_KEPT :], interval]
            if interval != self.step:
                self.step = sorted(self.intervals)[(len(self.intervals) - 1) // 2]
                self.usual_wait = max(SHORTEST_WAIT, STEPS_WAITED * self.step)

    def cross_gap(self, time: Micros) -> None:
        """Move on, without counting the gap as any sensor's absence."""
        gap = time - self.front
        self.heard = [max(heard, self.whole) + gap for heard in self.heard]
        self.front = time

    def note_late(self, sensor: int, time: Micros, wait: Micros) -> None:
        if (delay := self.front - time) > wait:
            # Its next upload is due about as long after this one as this one was late.
            self.tardy_until[sensor] = max(self.tardy_until[sensor], self.front + min(delay, DAY))
            self.uploaded[sensor] = self.front
            self.expected.discard(sensor)
        elif time > self.uploaded[sensor]:  # that was a backlog, and it is live again
            self.tardy_until[sensor] = 0

    def count(self, wait: Micros, faulty: set[int]) -> None:
        """Find `time` as the median of the sensors that still report, so that a few wrong clocks can't move it."""
        latest = np.array(self.latest)
        heard = np.where(latest != self.counted, self.front, np.maximum(self.heard, self.whole))
        self.counted, self.heard = self.latest.copy(), heard.tolist()
        punctual = np.array(self.tardy_until) <= self.front
        punctual[list(faulty)] = False
        absence = self.front - heard
        if self.step:
            self.expected = set(np.flatnonzero(punctual & (absence <= max(2 * wait, SHORTEST_ABSENCE))).tolist())
            punctual &= absence <= wait
        votes = np.maximum(latest, self.whole)[punctual]
        votes = np.sort(votes[votes > 0])
        self.time = int(votes[(len(votes) - 1) // 2]) if len(votes) else self.front
