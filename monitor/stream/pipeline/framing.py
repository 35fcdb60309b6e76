"""Values whose stamps are believed, to frames in time order.

| A frame closes                                                          |
|-------------------------------------------------------------------------|
| at once, with all before it, if one message names every sensor          |
| once the sensors that are expected are in, and the frames before closed |
| once most sensors are `wait` past it                                    |
| when too many values are waiting, and it is the oldest                  |
"""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import nan

import numpy as np

from monitor.core.clock import Micros, to_rfc3339
from monitor.core.telemetry.readings import Readings
from monitor.stream.pipeline.backfill import Backfill
from monitor.stream.pipeline.output import Backlog, Late, Output, Unused
from monitor.stream.pipeline.watermark import Watermark
from monitor.stream.wire.frames import Frames
from monitor.stream.wire.rejections import Reason

# About 50 MB for one network.
MOST_WAITING_VALUES = 500_000
MOST_WAITING_FRAMES = 50_000

_REPEATED = "the sensor has a value for this time"


@dataclass
class OpenFrame:
    values: dict[int, float]
    offset: int
    """Of the message that opened it."""


@dataclass
class Framing:
    """All that a framer remembers."""

    watermark: Watermark
    frames: dict[Micros, OpenFrame] = field(default_factory=dict)
    closed: Micros = 0
    """The time of the last frame that closed."""
    backfill: Backfill = field(default_factory=Backfill)
    faulty: set[int] = field(default_factory=set)
    """Sensors whose values are not coming, because their clocks are wrong."""
    backlog_until: Micros = 0
    """The end of the last backlog that the detector was told of."""


class Framer:
    def __init__(self, state: Framing, wait: Micros | None, backfill_span: Micros) -> None:
        self.state, self.backfill_span, self._set_wait = state, backfill_span, wait
        self.sensors = len(state.watermark.latest)
        self.output = Output()
        self.unused: list[Unused] = []
        self._open_times = sorted(state.frames)
        self._empty_row = dict.fromkeys(range(self.sensors), nan)

    @property
    def wait(self) -> Micros:
        usual = self.state.watermark.usual_wait
        if self._set_wait is None:
            return usual
        # Where late values are used anyway, a longer wait would only hold back the ones that have come.
        return min(self._set_wait, usual) if self.backfill_span else self._set_wait

    @property
    def horizon(self) -> Micros:
        """The earliest time whose values are still of use."""
        state = self.state
        if not self.backfill_span:
            return state.closed + 1
        return min(state.closed + 1, max(state.closed - self.backfill_span, state.backfill.known_from))

    def add(self, frames: Frames, offset: int, received: Micros) -> None:
        state, watermark, times = self.state, self.state.watermark, frames.times
        if times[0] <= state.closed:
            late = bisect_right(times, state.closed)
            self._add_late(frames.part(0, late), offset)
            if late == len(times):
                return
            frames = frames.part(late)
        newest, last = watermark.front, times[-1]
        if last > newest:
            watermark.front, watermark.lead = last, last - received
        if len(frames.columns) == self.sensors:
            self._add_whole(frames, offset, newest)
            return
        # Without backfill, a sensor that sends its frames in bursts must be waited for from one burst to the next.
        before = times[-2] if len(times) > 1 and self.backfill_span else watermark.latest_of(frames.columns[0])
        if before:
            watermark.learn_step(last - before)
        self._note_heard(frames.columns, last)
        opened = self._hold(frames, offset)
        self.close_due(last if opened or len(times) > 1 else 0)

    def close_due(self, arrived: Micros = 0) -> None:
        """Close the frames that are complete and, if a new time has `arrived`, those that are overdue."""
        state, watermark, open_times = self.state, self.state.watermark, self._open_times
        while open_times and watermark.expected <= state.frames[open_times[0]].values.keys():
            self._close_oldest(watermark.front)
        if not (arrived and len(open_times) > 1):
            return
        watermark.count(self.wait, state.faulty)
        # The watermark is found as a frame opens, when most sensors are still a step behind it, so add that step.
        reached = min(arrived, watermark.time + watermark.step) if watermark.step else 0
        while open_times and (open_times[0] + self._patience() <= reached or self._is_crowded()):
            self._close_oldest(watermark.front)
        self.close_due()

    def close_all(self, newest: Micros) -> None:
        while self._open_times:
            self._close_oldest(newest)
        self._hand_over_late(newest)

    def withdraw(self, after: Micros) -> list[tuple[Frames, int]]:
        """Give back the open frames after a time, each with its offset, as if they had not come."""
        state, watermark, first = self.state, self.state.watermark, bisect_right(self._open_times, after)
        times, self._open_times[first:] = self._open_times[first:], []
        watermark.latest[:] = [0 if latest > after else latest for latest in watermark.latest]
        front = min(watermark.front, max(watermark.whole, state.closed, *watermark.latest))
        watermark.front, watermark.lead = front, watermark.lead + front - watermark.front
        watermark.heard = [min(heard, front) for heard in watermark.heard]
        frames = [(time, state.frames.pop(time)) for time in times]
        return [
            (Frames([time], [value], [column]), frame.offset)
            for time, frame in frames
            for column, value in frame.values.items()
        ]

    def _add_whole(self, frames: Frames, offset: int, newest: Micros) -> None:
        watermark, times = self.state.watermark, frames.times
        if before := times[-2] if len(times) > 1 else watermark.latest_of(0):
            watermark.learn_step(times[-1] - before)
        watermark.whole = watermark.time = times[-1]
        if len(watermark.expected) < self.sensors:
            watermark.count(self.wait, self.state.faulty)
        if self._open_times and self._open_times[0] <= times[-1]:
            self._hold(frames, offset)
            while self._open_times and (time := self._open_times[0]) <= times[-1]:
                self._close_oldest(max(newest, times[bisect_left(times, time)]))
        else:
            self._release(times, frames.packed(), newest)

    def _add_late(self, frames: Frames, offset: int) -> None:
        state, watermark, times, columns = self.state, self.state.watermark, frames.times, frames.columns
        if lost := bisect_left(times, self.horizon):
            detail = f"{to_rfc3339(times[0])} came after frames up to {to_rfc3339(state.closed)} had closed"
            self.unused.append(Unused(Reason.LATE, detail, lost * len(columns), offset))
        if lost < len(times):
            waiting = state.backfill.count
            if repeats := sum(state.backfill.add(time, columns, row) for time, row in frames.part(lost).rows()):
                self.unused.append(Unused(Reason.DUPLICATE, _REPEATED, repeats, offset))
            if state.backfill.count == waiting:
                return
            for column in columns:
                watermark.note_late(column, times[lost], self.wait)
            # Hand an upload over as soon as it ends: if all loggers upload at night, the next frame is a day away.
            ends_upload = (
                watermark.tardy_until[columns[0]] > watermark.front and times[-1] > state.closed - watermark.step
            )
            size = max(state.backfill.count, len(state.backfill.waiting) * self.sensors // 10)
            if ends_upload or size > MOST_WAITING_VALUES:
                self._hand_over_late(watermark.front)
        elif times[-1] < watermark.front - 2 * self.wait:
            return
        self._note_heard(columns, times[-1])
        if columns[0] not in watermark.expected and watermark.tardy_until[columns[0]] <= watermark.front:
            watermark.count(self.wait, state.faulty)  # it only just missed its frame, so the next waits for it

    def _note_heard(self, columns: Sequence[int], time: Micros) -> None:
        latest = self.state.watermark.latest
        for column in columns:
            if time > latest[column]:
                latest[column] = time

    def _hold(self, frames: Frames, offset: int) -> bool:
        """Put values into their open frames, and return whether one is new."""
        opened, repeats = False, 0
        for time, row in frames.rows():
            if (frame := self.state.frames.get(time)) is None:
                self.state.frames[time] = OpenFrame(dict(zip(frames.columns, row, strict=True)), offset)
                insort(self._open_times, time)
                opened = True
                continue
            for column, value in zip(frames.columns, row, strict=True):
                if (held := frame.values.get(column, nan)) != held:
                    frame.values[column] = value
                else:
                    repeats += value == value
        if repeats:
            self.unused.append(Unused(Reason.DUPLICATE, _REPEATED, repeats, offset))
        return opened

    def _patience(self) -> Micros:
        """How long the oldest frame waits. Unsynchronised sensors never fill one, so with backfill a step will do."""
        step, (time, *later) = self.state.watermark.step, self._open_times[:2]
        spacing = min([time - self.state.closed, *(other - time for other in later)])
        return min(step, self.wait) if self.backfill_span and 2 * spacing < step else self.wait

    def _is_crowded(self) -> bool:
        """The oldest frame has had the longest to fill, so it stands for the size of all."""
        frames = len(self._open_times)
        oldest = self.state.frames[self._open_times[0]]
        return frames > MOST_WAITING_FRAMES or frames * len(oldest.values) > MOST_WAITING_VALUES

    def _close_oldest(self, newest: Micros) -> None:
        time = self._open_times.pop(0)
        values = self.state.frames.pop(time).values
        if self.backfill_span and newest - time > 2 * self.wait and self.state.backlog_until < time:
            self.state.backlog_until = newest
            self.output.mark(Backlog(newest - time), newest)
        self._release((time,), array("d", [*(self._empty_row | values).values()]), newest)

    def _release(self, times: Sequence[Micros], values: "memoryview[float] | array[float]", newest: Micros) -> None:
        if self.backfill_span:
            self._hand_over_late(max(newest, times[0]))
            closing = Readings(np.array(times), np.asarray(values).reshape(len(times), -1))
            self.state.backfill.note_closed(closing, self.backfill_span)
        self.output.add(times, values, newest)
        self.state.closed = times[-1]

    def _hand_over_late(self, newest: Micros) -> None:
        """Late values gather until their upload ends or a frame closes, so they cost the detector one call."""
        if self.state.backfill.count:
            self.output.mark(Late(self.state.backfill.take(self.sensors)), newest)
