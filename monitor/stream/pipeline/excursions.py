"""Deciding what a run of stamps that are out of line, an *excursion*, means.

| Evidence                                                     | It was         | So                                |
|--------------------------------------------------------------|----------------|-----------------------------------|
| the stamps or the other sensors go on in line                | a wrong stamp  | its values are rejected           |
| it lasts at the broker's pace, ahead of it or far behind     | a wrong clock  | the error is learned and undone   |
| it lasts otherwise, ahead, and nothing comes in line         | probably a gap | time leaps, on probation          |
| it lasts, where a leap on probation began                    | the true time  | the detector goes back            |
| it lasts, at the broker's time, which the network is ahead of| a mended clock | the detector starts again         |

A leap on *probation* is one that can still be undone: the pipeline keeps the detector's state from before it.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from monitor.core.clock import Micros, to_rfc3339
from monitor.stream.pipeline.clocks import Clocks, Excursion, Held, Probation, Stamp
from monitor.stream.pipeline.corrections import ClockCorrections
from monitor.stream.pipeline.framing import MOST_WAITING_VALUES, Framer
from monitor.stream.pipeline.output import Leap, Rewind, Unused
from monitor.stream.pipeline.stamps import SHORTEST_HOLD, StampTests
from monitor.stream.pipeline.watermark import STEPS_WAITED, Watermark
from monitor.stream.wire.frames import Frames
from monitor.stream.wire.rejections import Reason

# A held message takes as much memory as this many values.
VALUES_A_MESSAGE = 10


class ExcursionTracker:
    def __init__(self, framer: Framer, clocks: Clocks) -> None:
        self._framer, self._framing, self._clocks = framer, framer.state, clocks
        self._tests, self._corrections = StampTests(framer, clocks), ClockCorrections(framer, clocks)
        self.again: deque[tuple[Frames, int, Micros]] = deque()
        """Messages that the aligner is to take again, each with its offset and the broker's time."""
        self._settled: set[tuple[int, Micros]] = set()
        self._held_values = sum(_size(held) for run in clocks.excursions.values() for held in run.held)

    def released(self) -> Iterator[tuple[Frames, int, Micros]]:
        """Yield `again` until it is empty, including what is added meanwhile."""
        while self.again:
            yield self.again.popleft()
        self._settled.clear()

    def follow(self, frames: Frames, offset: int, received: Micros, hold: bool) -> None:
        """Add a message to its sender's excursion, and see whether that settles it."""
        excursions, sender, times = self._clocks.excursions, frames.columns[0], frames.times
        front, run = self._framing.watermark.front, excursions.get(sender)
        if run and (
            times[-1] < run.last - self._tests.longest_advance or (times[-1] > run.front) != (run.last > run.front)
        ):
            self._give_up(sender)
        if (run := excursions.get(sender)) is None:
            point = Stamp(times[-1], received)
            run = excursions[sender] = Excursion(list(frames.columns), front, times[0], point, point)
        if times[-1] > run.last or not run.frames:
            run.end, run.frames = Stamp(times[-1], received), run.frames + len(times)
        run.note(frames, received)
        if hold:
            run.held.append(held := Held.of(frames, offset, received))
            self._held_values += _size(held)
        # Until the sampling step is known, the network's time comes from a single frame, so a run of two is enough.
        if run.last - run.first >= SHORTEST_HOLD and run.frames > (STEPS_WAITED if self._framing.watermark.step else 1):
            self._settle(run)
        while self._held_values > 2 * MOST_WAITING_VALUES:
            self._give_up(max(excursions, key=lambda other: len(excursions[other].held)))

    def _settle(self, run: Excursion) -> None:
        """Decide what an excursion that has lasted is, by the table at the top. `company` are the runs at its time."""
        clocks, watermark, probation = self._clocks, self._framing.watermark, self._clocks.probation
        span, is_ahead = run.last - run.first, run.last > run.front
        if 4 * (watermark.front - run.front) > span:  # the network's time moved on without this sender
            self._settle_beside_others(run)
            return
        company = [
            other
            for other in clocks.excursions.values()
            if abs(other.last - run.last) <= self._tests.longest_advance + span
        ]
        sensors = {column for other in company for column in other.columns}
        sound = sensors if len(sensors) == self._framer.sensors else sensors - self._framing.faulty
        is_majority = (
            2 * len(sound & watermark.expected) > len(watermark.expected) or len(sound) == self._framer.sensors
        )
        if not (is_majority or (run.sender in sound and span >= 2 * self._tests.hold)):
            return
        confirmed = abs(watermark.lead) <= self._tests.hold < abs(run.lead)
        returns = probation is not None and probation.before < run.first < probation.after and not confirmed
        on_time = abs(run.lead) <= self._tests.hold
        if probation and returns:
            self._rewind(probation.before, company, set(probation.sensors) - sensors)
        elif not is_ahead and on_time and watermark.lead > self._tests.hold:
            self._rewind(0, company, set())
        elif self._tests.is_wrong_clock(run) and (error := self._tests.error_of(run)):
            self._correct(company, error)
        elif is_ahead and self._tests.may_leap(run, sensors):
            if run.end.received >= 0:
                clocks.ahead = max(clocks.ahead, run.lead)
            if run.first > watermark.front + self._tests.longest_advance:
                self.leap_on_probation(run.first, sorted(sensors))
            self._release(company)

    def _settle_beside_others(self, run: Excursion) -> None:
        """Undo the error of a few sensors' clocks, unless they are PMUs, whose angles need the exact time.

        An error that was learned from the whole stream is exact, and serves for PMUs too.
        """
        error = self._tests.is_wrong_clock(run) and self._tests.is_absent(run) and self._tests.error_of(run)
        if error and (self._framer.backfill_span or error in self._clocks.learned()):
            self._correct([run], error)

    def _correct(self, runs: list[Excursion], error: Micros) -> None:
        sensors = [column for run in runs for column in run.columns]
        self._clocks.corrected.update(sensors)
        self._corrections.set_errors(dict.fromkeys(sensors, error))
        self._release(runs)

    def leap_on_probation(self, time: Micros, sensors: Sequence[int]) -> None:
        """Close all open frames and move the network's time to `time`, where these sensors are."""
        self._framer.close_all(time)
        self._framer.output.mark(Leap(), time)
        self._clocks.probation = Probation(self._framing.closed, time, list(sensors))
        self._framing.watermark.cross_gap(time)
        # Sensors that stay behind must count as late, or their frames would hold those of the others up.
        self._framing.closed = max(self._framing.closed, time - max(self._framer.wait, self._framer.backfill_span) - 1)

    def _rewind(self, time: Micros, runs: list[Excursion], leapers: set[int]) -> None:
        """Go back to a time, or to the start if it is 0, and on with `runs`. The `leapers` have the wrong clocks."""
        framing, clocks, watermark = self._framing, self._clocks, self._framing.watermark
        error, step = watermark.front - runs[0].last, watermark.step if time else 0
        for frames, offset in self._framer.withdraw(0):
            self._reject_ahead(frames, offset, runs[0].last)
        self._framer.close_all(runs[0].last)
        framing.closed = time
        framing.backfill.rewind(time)
        framing.watermark = Watermark.among(self._framer.sensors, time and runs[0].first, step)
        framing.watermark.lead = runs[0].lead
        clocks.probation, clocks.ahead = None, 0
        self._framer.output.mark(Rewind(to_start=not time), runs[0].last)
        self._corrections.set_errors(dict.fromkeys(leapers, error))
        self._release(runs)
        for sender in list(clocks.excursions):
            self._give_up(sender)

    def _release(self, runs: list[Excursion]) -> None:
        """Take the runs' messages again. A run that forms a second time fits no explanation, and is given up."""
        messages = []
        for run in runs:
            if (identity := (run.sender, run.first)) in self._settled:
                self._give_up(run.sender)
            else:
                self._settled.add(identity)
                messages += self._end(run.sender).held
        messages.sort(key=lambda held: held.offset)
        self.again.extendleft((held.frames(), held.offset, held.received) for held in reversed(messages))

    def expire(self) -> None:
        """End the excursions that are still unsettled after the other sensors have moved on."""
        clocks, front, hold = self._clocks, self._framing.watermark.front, self._tests.hold
        for sender, run in list(clocks.excursions.items()):
            is_absent = self._tests.is_absent(run)
            if front > run.front + (2 * hold if is_absent else self._framer.wait):
                if is_absent and run.frames > STEPS_WAITED and sender not in clocks.errors:
                    self._corrections.set_errors(dict.fromkeys(run.columns, run.last - front))
                self._give_up(sender)

    def _give_up(self, sender: int) -> None:
        """End an excursion that the network did not follow, and reject what it holds."""
        front = self._framing.watermark.front
        for held in self._end(sender).held:
            is_late = held.times[0] <= self._framing.closed and held.times[-1] <= front
            # With backfill, a stamp that was only a little early costs less than the loss of its values.
            if is_late and (self._framer.backfill_span == 0 or held.times[-1] - held.received <= self._framer.wait):
                self._framer.add(held.frames(), held.offset, held.received)
            else:
                self._reject_ahead(held.frames(), held.offset, front)

    def _reject_ahead(self, frames: Frames, offset: int, now: Micros) -> None:
        others = f"the other readings, which are at {to_rfc3339(now)}" if now else "the broker's clock"
        detail = f"{to_rfc3339(frames.times[-1])} is far ahead of {others}"
        self._framer.unused.append(Unused(Reason.FUTURE, detail, len(frames.values), offset))

    def _end(self, sender: int) -> Excursion:
        run = self._clocks.excursions.pop(sender)
        self._held_values -= sum(map(_size, run.held))
        return run


def _size(held: Held) -> int:
    return len(held.values) + VALUES_A_MESSAGE
