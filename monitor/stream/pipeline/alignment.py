"""Readings as they arrive, to whole frames in time order.

| A frame closes                                            | Unless                                        |
|-----------------------------------------------------------|-----------------------------------------------|
| at once, with all before it, if one message names all     | it leaps ahead, which later ones must confirm |
| once all sensors are in, and the frames before it closed  | the same                                      |
| once most sensors are `wait` past it                      |                                               |
| when too many values are waiting, and it is the oldest    |                                               |

Nothing here reads a clock. The messages and their broker timestamps decide, so a replay closes the same frames.
"""

from bisect import bisect_right, insort
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, MINUTE, SECOND, Micros, to_rfc3339
from monitor.core.readings import Readings
from monitor.stream.pipeline.watermark import Election
from monitor.stream.wire import Frames
from monitor.stream.wire.rejections import Reason

# Unless the user sets the wait, it is this many of the sensors' usual intervals, and no shorter than the
# delays of a wide-area network.
STEPS_WAITED = 4
SHORTEST_WAIT = SECOND // 2
# How far a broker's clock may be behind the sensors', and how far before their pace is known.
CLOCK_TOLERANCE = 10 * MINUTE
FIRST_CLOCK_TOLERANCE = DAY
# About 50 MB for one network.
MOST_WAITING_VALUES = 500_000
MOST_WAITING_FRAMES = 50_000


class Unused(NamedTuple):
    reason: Reason
    detail: str
    readings: int
    offset: int


@dataclass
class OpenFrame:
    values: dict[int, float]
    offset: int
    """Of the message that opened it."""
    opened: Micros
    """The network's time then."""
    whole: bool = False
    """Whether one message named every sensor."""


@dataclass
class Alignment:
    """All that an aligner remembers."""

    election: Election
    frames: dict[Micros, OpenFrame] = field(default_factory=dict)
    closed: Micros = 0
    """The time of the last frame that closed."""
    decided: Micros = 0
    """The time of the latest reading whose arrival closed a frame."""

    def remapped(self, old: list[str], new: list[str]) -> "Alignment":
        """Carry the waiting values over to a model with other sensors."""
        columns = {name: column for column, name in enumerate(new)}
        moves = {column: columns[name] for column, name in enumerate(old) if name in columns}
        frames = {
            time: replace(frame, values={moves[c]: value for c, value in frame.values.items() if c in moves})
            for time, frame in self.frames.items()
        }
        return replace(self, election=Election.among(len(new)), frames=frames)


class Aligner:
    def __init__(self, sensors: int, wait: Micros | None = None, state: Alignment | None = None) -> None:
        self.state = state or Alignment(Election.among(sensors))
        self._sensors, self._set_wait = sensors, wait
        self._open_times = sorted(self.state.frames)
        self._waiting_values = sum(len(frame.values) for frame in self.state.frames.values())
        self._ready: list[tuple[Ints, Floats, Ints]] = []
        self._unused: list[Unused] = []

    def add(self, frames: Frames, offset: int, received: Micros) -> list[Unused]:
        """Take one message's frames, and return whatever, of these or earlier ones, turns out to be of no use."""
        state, times, values, columns = self.state, frames.times, frames.values, frames.layout.columns
        self._unused = []
        last, whole = int(times[-1]), len(columns) == self._sensors
        now = max(state.closed, state.election.clock)
        if self._is_future(times, now, received):
            detail = f"{to_rfc3339(last)} is ahead of the broker's clock"
            return [Unused(Reason.FUTURE, detail, values.size, offset)]
        if not whole:
            state.election.vote(columns, last)
        if times[0] <= state.closed:
            late = int(times.searchsorted(state.closed, "right"))
            detail = f"{to_rfc3339(times[0])} came after frames up to {to_rfc3339(state.closed)} had closed"
            self._unused.append(Unused(Reason.LATE, detail, late * len(columns), offset))
            times, values = times[late:], values[late:]

        if whole and len(times):
            before = int(times[-2]) if len(times) > 1 else state.election.clock
            in_order = not self._open_times or self._open_times[0] > last
            if in_order and self._follows_on(times, received):
                self._release(times, values, np.maximum(times, state.decided))
            else:
                self._hold(times, values, columns, offset, now)
            state.election.vote_all(last, last - before if before else 0)
        else:
            self._hold(times, values, columns, offset, now)
        if self._open_times:
            self._close_due(last, whole, received)
            self._drop_forsaken()
        return self._unused

    def take(self) -> tuple[Readings, Ints]:
        """Hand over the frames that have closed, and for each the time of the reading that closed it."""
        if not self._ready:
            return Readings.empty(self._sensors), np.empty(0, np.int64)
        times, values, decided = zip(*self._ready, strict=True)
        self._ready = []
        return Readings(np.concatenate(times), np.concatenate(values, dtype=np.float64)), np.concatenate(decided)

    @property
    def wait(self) -> Micros:
        return self._usual_wait if self._set_wait is None else self._set_wait

    @property
    def _usual_wait(self) -> Micros:
        return max(SHORTEST_WAIT, STEPS_WAITED * self.state.election.step)

    @property
    def _leap(self) -> Micros:
        """A longer advance is a gap or a wrong clock, and only what comes next can tell which."""
        return 2 * max(self._usual_wait, self._set_wait or 0)

    def _is_future(self, times: Ints, now: Micros, received: Micros) -> bool:
        if received < 0 or times[-1] <= received + CLOCK_TOLERANCE:
            return False
        if not (step := self.state.election.step) or not now:
            return bool(times[0] > received + FIRST_CLOCK_TOLERANCE)
        # A simulation may run ahead of the broker's clock, provided that it gets there step by step.
        return self.state.closed <= received + CLOCK_TOLERANCE and _longest_advance(now, times) > 2 * step

    def _follows_on(self, times: Ints, received: Micros) -> bool:
        state = self.state
        if not (state.closed and state.election.step) or _longest_advance(state.closed, times) <= self._leap:
            return True
        return abs(int(times[-1]) - received) <= self._usual_wait

    def _hold(self, times: Ints, values: Floats, columns: list[int], offset: int, now: Micros) -> None:
        repeats = 0
        for time, row in zip(times.tolist(), values.tolist(), strict=True):
            if (frame := self.state.frames.get(time)) is None:
                frame = self.state.frames[time] = OpenFrame({}, offset, now)
                insort(self._open_times, time)
            held = len(frame.values)
            for column, value in zip(columns, row, strict=True):
                frame.values.setdefault(column, value)
            frame.whole |= len(columns) == self._sensors
            self._waiting_values += len(frame.values) - held
            repeats += len(columns) - (len(frame.values) - held)
        if repeats:
            self._unused.append(Unused(Reason.DUPLICATE, "the sensor has a value for this time", repeats, offset))

    def _close_due(self, arrived: Micros, whole: bool, received: Micros) -> None:
        state = self.state
        overdue = min(state.election.clock, arrived) - self.wait if state.election.step or self._set_wait else 0
        flushed = arrived if whole and self._follows_on(np.array([arrived]), received) else 0
        trigger = arrived if arrived <= state.election.clock + self._leap else state.election.clock
        while self._open_times:
            time = self._open_times[0]
            frame = state.frames[time]
            complete = len(frame.values) == self._sensors and self._follows_on(np.array([time]), received)
            crowded = self._is_crowded() and self._open_times[-1] <= state.election.clock + self._leap
            if not (time <= max(overdue, flushed) or complete or crowded):
                return
            self._forget(0)
            row = np.full((1, self._sensors), np.nan)
            row[0, list(frame.values)] = list(frame.values.values())
            # Whole frames keep their own time, so that a file gives the same events here as in a replay.
            decided = max(state.decided, time, time if frame.whole else trigger)
            self._release(np.array([time]), row, np.array([decided]))

    def _drop_forsaken(self) -> None:
        """Give up on frames far ahead that the network's time has not followed."""
        clock = self.state.election.clock
        # The nearest have waited longest, when one clock runs on ahead. Without room, the farthest go.
        nearest = bisect_right(self._open_times, clock + self._leap)
        while nearest < len(self._open_times):
            place = -1 if (crowded := self._is_crowded()) else nearest
            frame = self.state.frames[time := self._open_times[place]]
            frame.opened = frame.opened or clock
            if not crowded and clock <= frame.opened + self.wait:
                return
            self._forget(place)
            detail = f"{to_rfc3339(time)} is far ahead of the other readings, which are at {to_rfc3339(clock)}"
            self._unused.append(Unused(Reason.FUTURE, detail, len(frame.values), frame.offset))

    def _is_crowded(self) -> bool:
        return self._waiting_values > MOST_WAITING_VALUES or len(self._open_times) > MOST_WAITING_FRAMES

    def _forget(self, place: int) -> None:
        self._waiting_values -= len(self.state.frames.pop(self._open_times.pop(place)).values)

    def _release(self, times: Ints, values: Floats, decided: Ints) -> None:
        self._ready.append((times, values, decided))
        self.state.closed, self.state.decided = int(times[-1]), int(decided[-1])


def _longest_advance(before: Micros, times: Ints) -> Micros:
    first = int(times[0]) - before
    return first if len(times) == 1 else max(first, int(np.diff(times).max()))
