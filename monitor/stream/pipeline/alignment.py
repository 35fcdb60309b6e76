"""Which stamps to believe. No stamp moves a network's time further than the other evidence allows.

A stamp is in line if it follows on from the network's newest time, and is not ahead of the broker's clock by more
than the network has been. Those go to the framer. The others form an excursion, which ends in one of these ways:

| Evidence                                                     | It was         | So                                |
|--------------------------------------------------------------|----------------|-----------------------------------|
| the broker's clock has moved on as far                       | a gap          | time leaps at once                |
| the stamps or the other sensors go on in line                | a wrong stamp  | its values are rejected           |
| it lasts at the broker's pace, ahead of it or far behind     | a wrong clock  | the error is learned and undone   |
| it lasts otherwise, ahead, and nothing comes in line         | probably a gap | time leaps, on probation          |
| it lasts, where a leap on probation began                    | the true time  | the detector goes back            |
| it lasts, at the broker's time, which the network is ahead of| a mended clock | the detector starts again         |

Nothing here reads a clock. The messages and their broker timestamps decide, so a replay closes the same frames.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.core.clock import DAY, MINUTE, SECOND, Micros, to_rfc3339
from monitor.core.telemetry.readings import column_moves
from monitor.stream.pipeline.clocks import Clocks, Excursion, Held, Probation, Stamp
from monitor.stream.pipeline.framing import MOST_WAITING_VALUES, Framer, Framing, OpenFrame
from monitor.stream.pipeline.output import Aligned, ClockFaults, Leap, Output, Rewind, Unused
from monitor.stream.pipeline.stamps import SHORTEST_HOLD, StampTests
from monitor.stream.pipeline.watermark import STEPS_WAITED, Watermark
from monitor.stream.wire.frames import Frames
from monitor.stream.wire.rejections import Reason

# A clock that goes back by less is waited out, because a second producer that lags would look the same.
STEPS_WAITED_OUT, SHORTEST_WAIT_OUT = 100, 10 * SECOND
PROBATION_STEPS, SHORTEST_PROBATION = 500, 10 * MINUTE
# A held message takes as much memory as this many values.
VALUES_A_MESSAGE = 10


@dataclass
class Alignment:
    """All that an aligner remembers."""

    framing: Framing
    clocks: Clocks = field(default_factory=Clocks)

    @classmethod
    def going_on(cls, sensors: int, closed: Micros, step: Micros, frames: dict[Micros, OpenFrame]) -> "Alignment":
        """Start after a closed frame, with nothing known of the sensors."""
        framing = Framing(Watermark.among(sensors, closed, step), frames, closed)
        framing.backfill.known_from = closed + 1 if closed else 0
        return cls(framing)

    def remapped(self, old: list[str], new: list[str]) -> "Alignment":
        """Carry open frames, late values and clock errors over to a model with other sensors."""
        moves, framing, clocks = column_moves(old, new), self.framing, self.clocks
        frames = {
            time: OpenFrame({moves[c]: value for c, value in frame.values.items() if c in moves}, frame.offset)
            for time, frame in framing.frames.items()
        }
        moved = self.going_on(len(new), framing.closed, framing.watermark.step, frames)
        moved.framing.watermark.front, moved.framing.watermark.lead = framing.watermark.front, framing.watermark.lead
        moved.framing.backfill = framing.backfill.remapped(moves)
        errors = {moves[column]: error for column, error in clocks.errors.items() if column in moves}
        moved.clocks = Clocks({}, errors, {moves[column] for column in clocks.corrected & moves.keys()}, clocks.ahead)
        moved.framing.faulty = errors.keys() - moved.clocks.corrected
        return moved


class Aligner:
    def __init__(
        self, sensors: int, wait: Micros | None = None, backfill_span: Micros = 0, state: Alignment | None = None
    ) -> None:
        self.state = state or Alignment(Framing(Watermark.among(sensors)))
        self._sensors, self._clocks = sensors, self.state.clocks
        self._framer = Framer(self.state.framing, wait, backfill_span)
        self._tests = StampTests(self._framer, self._clocks)
        self._watermark, self._open_frames = self.state.framing.watermark, self.state.framing.frames
        self._again: deque[tuple[Frames, int, Micros]] = deque()
        self._settled: set[tuple[int, Micros]] = set()
        self._held_values = sum(_size(held) for run in self._clocks.excursions.values() for held in run.held)

    def add(self, frames: Frames, offset: int, received: Micros) -> list[Unused]:
        """Take one message's frames, and return whatever, of these or earlier ones, turns out to be of no use."""
        # Most single values are for a frame that is open, whose time has been judged already.
        if len(frames.values) == 1 and (frame := self._open_frames.get(time := frames.times[0])):
            column, values, watermark = frames.columns[0], frame.values, self._watermark
            if column not in values and column not in self._clocks.errors:
                values[column] = frames.values[0]
                if time > watermark.latest[column]:
                    watermark.latest[column] = time
                if len(values) >= len(watermark.expected):
                    self._framer.close_due()
                return []
        self._judge(frames, offset, received)
        if self._again:
            while self._again:
                self._judge(*self._again.popleft())
            self._settled.clear()
        unused, self._framer.unused = self._framer.unused, []
        return unused

    def take(self) -> Aligned:
        output, self._framer.output = self._framer.output, Output()
        return output.aligned(self._sensors)

    @property
    def wait(self) -> Micros:
        return self._framer.wait

    def _judge(self, frames: Frames, offset: int, received: Micros) -> None:
        """Split a message at a gap inside it, hold it if it is ahead, or pass it on as late or as new."""
        clocks, watermark, sent, sender = self._clocks, self._watermark, frames, frames.columns[0]
        if sender in clocks.corrected:
            frames = self._corrected(frames, received)
        elif clocks.corrected:  # they share a stamp with a sensor whose clock is right
            clocks.corrected.difference_update(frames.columns)
        times, front, leap = frames.times, watermark.front, self._tests.longest_advance
        leaps = times[0] > front + leap and watermark.step
        if times[-1] - times[0] > leap and watermark.step and (gap := _first_gap(times, front, leap)):
            self._again.extendleft([(sent.part(gap), offset, received), (sent.part(0, gap), offset, received)])
        elif self._tests.is_future(times[-1], received) or (leaps and not self._cross_confirmed_gap(frames, received)):
            self._follow(sent, offset, received, hold=True)
        elif times[-1] <= self.state.framing.closed:
            self._judge_late(frames, offset, received)
        else:
            self._accept(frames, offset, received)

    def _cross_confirmed_gap(self, frames: Frames, received: Micros) -> bool:
        """Move the network's time on if the broker's clock shows that the gap is real, and return whether it does."""
        watermark, lead = self._watermark, frames.times[-1] - received
        if received < 0:
            return False
        if abs(lead - watermark.lead) <= watermark.usual_wait:
            watermark.cross_gap(frames.times[0])
            return True
        # One punctual sensor must not make all the others late, unless that costs nothing or they are far off.
        whole = len(frames.columns) == self._sensors
        if abs(lead) <= watermark.usual_wait and (whole or self._framer.backfill_span or watermark.lead < -DAY):
            self._leap_on_probation(frames.times[0], frames.columns)
            watermark.lead = lead
            return True
        return False

    def _accept(self, frames: Frames, offset: int, received: Micros) -> None:
        clocks, watermark, columns = self._clocks, self._watermark, frames.columns
        front, had_pace = watermark.front, bool(watermark.step)
        if clocks.errors:
            self._trust(columns)
        if not had_pace:
            self._start_from(frames, received)
        self._framer.add(frames, offset, received)
        if watermark.step and not had_pace:
            self._judge_first_stamps(received)
        if watermark.lead > clocks.ahead and received >= 0:
            reached = max(watermark.time, self.state.framing.closed)
            clocks.ahead = max(clocks.ahead, reached - received)
        if watermark.front > front and clocks.excursions:
            self._expire()
        if clocks.probation and (length := watermark.front - clocks.probation.after) > SHORTEST_PROBATION:
            clocks.probation = None if length > PROBATION_STEPS * watermark.step else clocks.probation

    def _start_from(self, frames: Frames, received: Micros) -> None:
        """Until the pace is known nothing is out of line, so a start that the broker can't confirm is on probation."""
        watermark, time = self._watermark, frames.times[0]
        if time > watermark.front:
            is_live = abs(frames.times[-1] - received) <= SHORTEST_HOLD
            if not (watermark.front and self._clocks.probation is None) and not is_live:
                self._clocks.probation = Probation(0, time, [])
            watermark.heard = [time] * self._sensors

    def _judge_first_stamps(self, received: Micros) -> None:
        """Now that the pace is known, judge the first stamps that are far ahead of the majority's."""
        watermark, probation = self._watermark, self._clocks.probation
        watermark.count(self.wait, set())
        if watermark.front > (limit := max(watermark.time + self._tests.longest_advance, self.state.framing.closed)):
            self._again += [(frames, offset, received) for frames, offset in self._framer.withdraw(limit)]
            if probation:
                probation.after = min(probation.after, watermark.time)

    def _judge_late(self, frames: Frames, offset: int, received: Micros) -> None:
        watermark, probation, last = self._watermark, self._clocks.probation, frames.times[-1]
        usable = last >= self._framer.horizon
        if probation and probation.before < last < probation.after:
            # A backlog looks the same, so usable values count only from the leapers, and right after the leap.
            gone_back = watermark.latest_of(frames.columns[0]) >= probation.after
            if not usable or (gone_back and watermark.front <= probation.after + 2 * self._tests.hold):
                self._follow(frames, offset, received, hold=True)
                return
        backfill = self.state.framing.backfill
        waiting = backfill.count
        self._framer.add(frames, offset, received)
        waited_out = min(DAY, max(SHORTEST_WAIT_OUT, STEPS_WAITED_OUT * watermark.step))
        if backfill.count != waiting or last >= watermark.front - self.wait:
            self._trust(frames.columns)
        elif last < watermark.front - waited_out:
            self._follow(frames, offset, received, hold=False)

    def _follow(self, frames: Frames, offset: int, received: Micros, hold: bool) -> None:
        """Add a message to its sender's excursion, and see whether that settles it."""
        excursions, sender, times = self._clocks.excursions, frames.columns[0], frames.times
        front, run = self._watermark.front, excursions.get(sender)
        if run and (
            times[-1] < run.last - self._tests.longest_advance or (times[-1] > run.front) != (run.last > run.front)
        ):
            self._refute(sender)
        if (run := excursions.get(sender)) is None:
            point = Stamp(times[-1], received)
            run = excursions[sender] = Excursion(list(frames.columns), front, times[0], point, point)
        if times[-1] > run.last or not run.frames:
            run.end, run.frames = Stamp(times[-1], received), run.frames + len(times)
        run.note(frames, received)
        if hold:
            run.held.append(held := Held.of(frames, offset, received))
            self._held_values += _size(held)
        # While the pace is unknown the network's time rests on one frame, and two outweigh it.
        if run.last - run.first >= SHORTEST_HOLD and run.frames > (STEPS_WAITED if self._watermark.step else 1):
            self._settle(run)
        while self._held_values > 2 * MOST_WAITING_VALUES:
            self._refute(max(excursions, key=lambda other: len(excursions[other].held)))

    def _settle(self, run: Excursion) -> None:
        """Decide what an excursion that has lasted is, by the table at the top. Its `company` are those like it."""
        clocks, watermark, probation = self._clocks, self._watermark, self._clocks.probation
        span, is_ahead = run.last - run.first, run.last > run.front
        if 4 * (watermark.front - run.front) > span:  # other sensors have kept the network going
            self._settle_beside_others(run)
            return
        company = [
            other
            for other in clocks.excursions.values()
            if abs(other.last - run.last) <= self._tests.longest_advance + span
        ]
        sensors = {column for other in company for column in other.columns}
        sound = sensors if len(sensors) == self._sensors else sensors - self.state.framing.faulty
        is_majority = 2 * len(sound & watermark.expected) > len(watermark.expected) or len(sound) == self._sensors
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
                self._leap_on_probation(run.first, sorted(sensors))
            self._judge_again(company)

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
        self._set_errors(dict.fromkeys(sensors, error))
        self._judge_again(runs)

    def _corrected(self, frames: Frames, received: Micros) -> Frames:
        """Undo the sender's error, unless its stamps as they are fit the network better, or fit the broker."""
        error, lead, usual = self._clocks.errors[frames.columns[0]], frames.times[-1] - received, self._watermark.lead
        fits_broker = abs(lead) <= self._watermark.usual_wait < abs(lead - error)
        if fits_broker or abs(lead - usual) <= abs(lead - error - usual):
            self._clocks.corrected.difference_update(frames.columns)
            return frames
        return Frames([time - error for time in frames.times], frames.values, frames.columns)

    def _leap_on_probation(self, time: Micros, sensors: Sequence[int]) -> None:
        self._framer.close_all(time)
        self._framer.output.mark(Leap(), time)
        self._clocks.probation = Probation(self.state.framing.closed, time, list(sensors))
        self._watermark.cross_gap(time)
        # Sensors that stay behind must count as late, or their frames would hold those of the others up.
        framing = self.state.framing
        framing.closed = max(framing.closed, time - max(self.wait, self._framer.backfill_span) - 1)

    def _rewind(self, time: Micros, runs: list[Excursion], leapers: set[int]) -> None:
        """Go back to a time, or to the start if it is 0, and on with `runs`. The `leapers` have the wrong clocks."""
        framing, clocks, watermark = self.state.framing, self._clocks, self._watermark
        error, step = watermark.front - runs[0].last, watermark.step if time else 0
        for frames, offset in self._framer.withdraw(0):
            self._reject_ahead(frames, offset, runs[0].last)
        self._framer.close_all(runs[0].last)
        framing.closed = time
        framing.backfill.rewind(time)
        framing.watermark = self._watermark = Watermark.among(self._sensors, time and runs[0].first, step)
        self._watermark.lead = runs[0].lead
        clocks.probation, clocks.ahead = None, 0
        self._framer.output.mark(Rewind(to_start=not time), runs[0].last)
        self._set_errors(dict.fromkeys(leapers, error))
        self._judge_again(runs)
        for sender in list(clocks.excursions):
            self._refute(sender)

    def _judge_again(self, runs: list[Excursion]) -> None:
        """Take the runs' messages again. A run that forms a second time fits no explanation, and is given up."""
        messages = []
        for run in runs:
            if (identity := (run.sender, run.first)) in self._settled:
                self._refute(run.sender)
            else:
                self._settled.add(identity)
                messages += self._end(run.sender).held
        messages.sort(key=lambda held: held.offset)
        self._again.extendleft((held.frames(), held.offset, held.received) for held in reversed(messages))

    def _expire(self) -> None:
        """End the excursions that the network's time has outlasted."""
        clocks, front, hold = self._clocks, self._watermark.front, self._tests.hold
        for sender, run in list(clocks.excursions.items()):
            is_absent = self._tests.is_absent(run)
            if front > run.front + (2 * hold if is_absent else self.wait):
                if is_absent and run.frames > STEPS_WAITED and sender not in clocks.errors:
                    self._set_errors(dict.fromkeys(run.columns, run.last - front))
                self._refute(sender)

    def _refute(self, sender: int) -> None:
        """End an excursion that the network did not follow, and reject what it holds."""
        front = self._watermark.front
        for held in self._end(sender).held:
            is_late = held.times[0] <= self.state.framing.closed and held.times[-1] <= front
            # With backfill, a stamp that was only a little early costs less than the loss of its values.
            if is_late and (self._framer.backfill_span == 0 or held.times[-1] - held.received <= self.wait):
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

    def _trust(self, columns: Sequence[int]) -> None:
        """Clear the faults of sensors whose own stamps are in line again."""
        clocks = self._clocks
        if clocks.errors and (mended := (clocks.errors.keys() & columns) - clocks.corrected):
            self._set_errors({}, mended)

    def _set_errors(self, errors: dict[int, Micros], mended: Iterable[int] = ()) -> None:
        clocks, framing = self._clocks, self.state.framing
        clocks.errors |= errors
        for column in mended:
            del clocks.errors[column]
        framing.faulty = clocks.errors.keys() - clocks.corrected
        self._watermark.expected = (self._watermark.expected | {*mended}) - framing.faulty
        self._framer.output.mark(ClockFaults(dict(clocks.errors)), self._watermark.front)


def _first_gap(times: Sequence[Micros], front: Micros, leap: Micros) -> int:
    """Return the index of the first frame that leaps ahead of all before it, other than the very first; or 0."""
    stamps = np.maximum(times, front)
    gaps = np.flatnonzero(stamps[1:] - stamps[:-1] > leap)
    return int(gaps[0]) + 1 if len(gaps) else 0


def _size(held: Held) -> int:
    return len(held.values) + VALUES_A_MESSAGE
