"""Which stamps to believe. No stamp moves a network's time further than the other evidence allows.

A stamp is *in line* if it follows on from the network's newest time, and is not ahead of the broker's clock by more
than the network has been. Those go to the framer, as do stamps after a gap that the broker's clock confirms. The others
are held by `excursions` until later messages show what they mean.

Nothing here reads a clock. The messages and their broker timestamps decide, so a replay closes the same frames.
"""

from collections.abc import Sequence

import numpy as np

from monitor.core.clock import DAY, MINUTE, SECOND, Micros
from monitor.stream.pipeline.clocks import Probation
from monitor.stream.pipeline.corrections import ClockCorrections
from monitor.stream.pipeline.excursions import ExcursionTracker
from monitor.stream.pipeline.framing import Framer, Framing
from monitor.stream.pipeline.output import Aligned, Output, Unused
from monitor.stream.pipeline.stamps import SHORTEST_HOLD, StampTests
from monitor.stream.pipeline.state import Alignment
from monitor.stream.pipeline.watermark import Watermark
from monitor.stream.wire.frames import Frames

# A clock that goes back by less is waited out, because a second producer that lags would look the same.
STEPS_WAITED_OUT, SHORTEST_WAIT_OUT = 100, 10 * SECOND
PROBATION_STEPS, SHORTEST_PROBATION = 500, 10 * MINUTE


class Aligner:
    def __init__(
        self, sensors: int, wait: Micros | None = None, backfill_span: Micros = 0, state: Alignment | None = None
    ) -> None:
        self.state = state or Alignment(Framing(Watermark.among(sensors)))
        self._sensors, self._framing, self._clocks = sensors, self.state.framing, self.state.clocks
        self._framer = Framer(self._framing, wait, backfill_span)
        self._tests = StampTests(self._framer, self._clocks)
        self._corrections = ClockCorrections(self._framer, self._clocks)
        self._excursions = ExcursionTracker(self._framer, self._clocks)

    def add(self, frames: Frames, offset: int, received: Micros) -> list[Unused]:
        """Take one message's frames, and return whatever, of these or earlier ones, turns out to be of no use."""
        # Most single values are for a frame that is open, whose time has been judged already.
        if len(frames.values) == 1 and (frame := self._framing.frames.get(time := frames.times[0])):
            column, values, watermark = frames.columns[0], frame.values, self._framing.watermark
            if column not in values and column not in self._clocks.errors:
                values[column] = frames.values[0]
                if time > watermark.latest[column]:
                    watermark.latest[column] = time
                if len(values) >= len(watermark.expected):
                    self._framer.close_due()
                return []
        self._route(frames, offset, received)
        if self._excursions.again:
            for message in self._excursions.released():
                self._route(*message)
        unused, self._framer.unused = self._framer.unused, []
        return unused

    def take(self) -> Aligned:
        output, self._framer.output = self._framer.output, Output()
        return output.aligned(self._sensors)

    @property
    def wait(self) -> Micros:
        return self._framer.wait

    def _route(self, frames: Frames, offset: int, received: Micros) -> None:
        """Split a message at a gap inside it, hold it if it is ahead, or pass it on as late or as new."""
        clocks, watermark, sent, sender = self._clocks, self._framing.watermark, frames, frames.columns[0]
        if sender in clocks.corrected:
            frames = self._corrections.corrected(frames, received)
        elif clocks.corrected:  # values that share a message with a sensor whose clock is right need no correction
            clocks.corrected.difference_update(frames.columns)
        times, front, leap = frames.times, watermark.front, self._tests.longest_advance
        leaps = times[0] > front + leap and watermark.step
        if times[-1] - times[0] > leap and watermark.step and (gap := _first_gap(times, front, leap)):
            self._excursions.again.extendleft((part, offset, received) for part in (sent.part(gap), sent.part(0, gap)))
        elif self._tests.is_future(times[-1], received) or (leaps and not self._cross_confirmed_gap(frames, received)):
            self._excursions.follow(sent, offset, received, hold=True)
        elif times[-1] <= self._framing.closed:
            self._route_late(frames, offset, received)
        else:
            self._accept(frames, offset, received)

    def _cross_confirmed_gap(self, frames: Frames, received: Micros) -> bool:
        """Move the network's time on if the broker's clock shows that the gap is real, and return whether it does."""
        watermark, lead = self._framing.watermark, frames.times[-1] - received
        if abs(lead - watermark.lead) <= watermark.usual_wait:
            watermark.cross_gap(frames.times[0])
            return True
        # The message is live, but the network was not. Following it makes the other sensors late, which is safe only
        # if it names them all, if late values are used anyway, or if they are more than a day behind.
        whole = len(frames.columns) == self._sensors
        if abs(lead) <= watermark.usual_wait and (whole or self._framer.backfill_span or watermark.lead < -DAY):
            self._excursions.leap_on_probation(frames.times[0], frames.columns)
            watermark.lead = lead
            return True
        return False

    def _accept(self, frames: Frames, offset: int, received: Micros) -> None:
        clocks, watermark, columns = self._clocks, self._framing.watermark, frames.columns
        front, had_step = watermark.front, bool(watermark.step)
        self._corrections.trust(columns)
        if not had_step:
            self._start_from(frames, received)
        self._framer.add(frames, offset, received)
        if watermark.step and not had_step:
            self._recheck_first_stamps(received)
        if watermark.lead > clocks.ahead and received >= 0:
            reached = max(watermark.time, self._framing.closed)
            clocks.ahead = max(clocks.ahead, reached - received)
        if watermark.front > front and clocks.excursions:
            self._excursions.expire()
        if clocks.probation and (length := watermark.front - clocks.probation.after) > SHORTEST_PROBATION:
            clocks.probation = None if length > PROBATION_STEPS * watermark.step else clocks.probation

    def _start_from(self, frames: Frames, received: Micros) -> None:
        """No stamp can be judged until the sampling step is known, so a start that is not live is on probation."""
        watermark, time = self._framing.watermark, frames.times[0]
        if time > watermark.front:
            is_live = abs(frames.times[-1] - received) <= SHORTEST_HOLD
            if not (watermark.front and self._clocks.probation is None) and not is_live:
                self._clocks.probation = Probation(0, time, [])
            watermark.heard = [time] * self._sensors

    def _recheck_first_stamps(self, received: Micros) -> None:
        """Now that the sampling step is known, judge the first stamps that are far ahead of the majority's."""
        watermark, probation = self._framing.watermark, self._clocks.probation
        watermark.count(self.wait, set())
        if watermark.front > (limit := max(watermark.time + self._tests.longest_advance, self._framing.closed)):
            self._excursions.again.extend((*message, received) for message in self._framer.withdraw(limit))
            if probation:
                probation.after = min(probation.after, watermark.time)

    def _route_late(self, frames: Frames, offset: int, received: Micros) -> None:
        watermark, probation, last = self._framing.watermark, self._clocks.probation, frames.times[-1]
        usable = last >= self._framer.horizon
        if probation and probation.before < last < probation.after:
            # A stamp inside the gap suggests that the leap was wrong. But a backlog looks the same, so one that could
            # be backfilled counts only if its sender has leapt itself, and the leap was a moment ago.
            gone_back = watermark.latest_of(frames.columns[0]) >= probation.after
            if not usable or (gone_back and watermark.front <= probation.after + 2 * self._tests.hold):
                self._excursions.follow(frames, offset, received, hold=True)
                return
        backfill = self._framing.backfill
        waiting = backfill.count
        self._framer.add(frames, offset, received)
        waited_out = min(DAY, max(SHORTEST_WAIT_OUT, STEPS_WAITED_OUT * watermark.step))
        if backfill.count != waiting or last >= watermark.front - self.wait:
            self._corrections.trust(frames.columns)
        elif last < watermark.front - waited_out:
            self._excursions.follow(frames, offset, received, hold=False)


def _first_gap(times: Sequence[Micros], front: Micros, leap: Micros) -> int:
    """Return the index of the first frame that leaps ahead of all before it, other than the very first; or 0."""
    stamps = np.maximum(times, front)
    gaps = np.flatnonzero(stamps[1:] - stamps[:-1] > leap)
    return int(gaps[0]) + 1 if len(gaps) else 0
