"""The power detector.

| Word    | Meaning                                                                     | Tested in  |
|---------|-----------------------------------------------------------------------------|------------|
| jump    | A change of the angles from one frame to the next that stands out           | `steps`    |
| episode | The seconds from a step that is not sharp and clear until the grid is quiet | `episodes` |
| window  | Up to 20 s of frames. Its *level* is the mean of the angles at its end      | `windows`  |

A sharp, clear jump is decided at once, and an episode by its waveforms. When a window closes, the covariance test
compares its level with the one before (the *baseline*), stability is checked, and the rolling covariances are updated.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from monitor.core.arrays import Mask
from monitor.core.clock import SECOND, Micros
from monitor.core.detector import Detector
from monitor.core.errors import InputError
from monitor.core.files.names import Names, from_other_end
from monitor.core.reporting.anomalies import Anomaly
from monitor.core.reporting.events import Kind
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.power.detection import episodes, orders, recordings, steps, windows
from monitor.power.detection.fitting import GAP, Parameters, without_lost_phasors
from monitor.power.detection.frame_buffer import LOOKBACK, WINDOW_FRAMES, FrameBuffer
from monitor.power.detection.jumps import first_jump, increments_of
from monitor.power.detection.ledger import Ledger
from monitor.power.detection.trend import Alarm
from monitor.power.detection.watch import SHORT_WINDOW, Jump, Memory, PostEventWindow, Watch
from monitor.power.physics.grid import Grid

SLOWEST_STEP = 0.15 * SECOND  # between frames. At lower rates a jump is left to the covariance test
RECORDED = 3 * SECOND  # of frames are kept before the latest, or before an episode's trigger
LONGEST_HOLE = 0.4 * SECOND  # in the frames of an episode; a longer one ends it
STEP_WIDTH = 4 * SECOND // 10  # a step that `trend` reports may have begun this long before
PREPARE_AHEAD = 0.25 * SECOND  # before a window closes, its power flows are solved, to save time then


class PowerDetector(Detector[Memory]):
    def __init__(self, grid: Grid, site: Site, parameters: Parameters) -> None:
        grid, learned = parameters.case(grid), parameters.learned
        buffer = FrameBuffer(np.empty(0, np.int64), np.empty((0, len(learned.baseline))))
        super().__init__(site, parameters.patience, Memory(deepcopy(learned), Ledger(grid.closed.copy()), buffer))
        self._case, self._shape = grid, parameters.shape
        self._not_angle = np.array([sensor.kind != SensorKind.ANGLE for sensor in site.sensors])
        self._is_frequency = np.array([sensor.kind == SensorKind.FREQUENCY for sensor in site.sensors])
        self._rebuild()

    def _rebuild(self) -> None:
        self._watch = Watch(self._case, self.site, self._shape, self.memory, self.book)
        self._prepared_for: Jump | PostEventWindow | None = None

    def _forget(self, subject: str) -> None:
        memory, ledger = self.memory, self.memory.ledger
        for branch in [branch for branch, ours in ledger.outages.items() if ours == subject]:
            del ledger.outages[branch]
            orders.set_state(self._watch, branch, True)
        for channel in [channel for channel, fault in ledger.clocks.items() if fault.subject == subject]:
            del ledger.clocks[channel]
            memory.learned.baseline[channel] = np.nan
        ledger.drop_disturbance(subject)
        if ledger.instability == subject:
            ledger.instability = None
        self._watch.refresh()

    def _adopt(self, anomalies: Sequence[Anomaly]) -> list[str]:
        """Keep the outages of branches that this model has too."""
        ledger, branches = self.memory.ledger, self._case.branches
        for anomaly in anomalies:
            finding = anomaly.finding
            if finding.kind == Kind.OUTAGE and (name := finding.candidates[0].element) in branches:
                if ledger.closed[branch := branches.index(name)]:
                    self.memory.learned.baseline[:] = np.nan  # the history is from before the outage
                ledger.outages.setdefault(branch, anomaly.subject)
                ledger.closed[branch] = False
        self._rebuild()
        return list(ledger.outages.values())

    def _check_elements(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._case.buses:
                self._branch(name)

    def _check_switch(self, element: str) -> None:
        self._branch(element)

    def _switch(self, element: str, closed: bool, time: Micros) -> bool:
        self._watch.book = self.book
        was_closed = orders.order(self._watch, self._branch(element), closed, time)
        self._watch.pre_events.drop_factors()
        return was_closed

    def _branch(self, element: str) -> int:
        names = Names(self._case.branches)
        if (name := names.find(element) or names.find(from_other_end(element))) is None:
            raise InputError(f"{self.site.name} has no branch {element!r}{names.hint(element)}")
        return self._case.branches.index(name)

    def _resting(self, readings: Readings) -> Mask:
        """A frequency is sent in whole mHz, and a dead line's current and its angle may be sent as 0."""
        return np.asarray((readings.values == 0) & self._not_angle | self._is_frequency)

    def _statistics(self) -> dict[str, float]:
        """Each test's latest energy over its threshold."""
        buffer, metric, step_ratio = self.memory.buffer, self._watch.metric, 0.0
        if metric and len(buffer) > 1:
            step_ratio = (
                metric.energy(increments_of(buffer, np.array([len(buffer) - 1]), metric.islands))[0] / metric.limit
            )
        return {"step_ratio": float(step_ratio), "level_ratio": self.memory.level_ratio}

    def _observe(self, readings: Readings) -> None:
        self._watch.book = self.book
        readings = without_lost_phasors(readings, self._watch.channels, self.memory.learned.moving)
        taken, frames = 0, len(readings)
        while taken < frames:
            taken += self._advance(readings[taken:] if taken else readings)
        self._prepare()
        self._watch.pre_events.drop_factors()

    def _prepare(self) -> None:
        """Solve the power flows that a pending decision will need. That cuts its latency, and changes no result."""
        memory = self.memory
        awaited = memory.jump or memory.post_event
        if awaited is self._prepared_for:
            return
        if memory.jump:
            steps.prepare(self._watch, memory.jump)
        elif memory.post_event:
            if memory.episode or memory.due - memory.buffer.times[-1] > PREPARE_AHEAD:
                return
            windows.prepare(self._watch, memory.post_event)
        self._prepared_for = awaited

    def _advance(self, readings: Readings) -> int:
        """Take frames up to the next one that decides something, and return how many."""
        watch, memory, buffer, times = self._watch, self.memory, self.memory.buffer, readings.times
        longest = max(GAP * memory.learned.interval, LONGEST_HOLE if memory.episode else 0)
        if not len(buffer) or times[0] - buffer.times[-1] > longest:
            self._cross_gap(int(times[0]))
        count = 1
        if len(times) > 1 and not memory.jump:
            due = memory.episode.due if memory.episode else min(memory.due, memory.look or memory.due)
            count = min(len(times), int(times.searchsorted(due)) + 1, LOOKBACK + WINDOW_FRAMES - len(buffer))
            gaps = np.flatnonzero(times[1:count] - times[: count - 1] > GAP * memory.learned.interval)
            count = int(gaps[0]) + 1 if len(gaps) else count
        readings, start = readings[:count] if count < len(times) else readings, len(buffer)
        buffer.append(readings.times, watch.channels.angles_of(readings.values))
        if not (memory.jump or memory.episode):
            return self._watch_for_steps(readings, start)
        self._record(readings)
        if memory.jump:
            steps.follow(watch, memory.jump)
        elif memory.episode:
            buffer.keep_last(LOOKBACK)
            if watch.now >= memory.episode.due:
                episodes.follow(watch, memory.episode)
        return count

    def _watch_for_steps(self, readings: Readings, start: int) -> int:
        """The `readings` are in the buffer from `start` on. Return how many of them were taken."""
        watch, memory, buffer = self._watch, self.memory, self.memory.buffer
        jump = first_jump(buffer, start, watch.metric) if watch.metric and not watch.out_of_step else None
        if jump is not None:
            readings = readings[: jump + 1 - start]
        count, alarm = self._record(readings, armed=True)
        buffer.keep(0, start + count)
        now, step = watch.now, watch.now if alarm == Alarm.STEP else None
        if alarm == Alarm.TURNING:
            memory.due = now + SHORT_WINDOW
        if memory.look is not None and now >= memory.look:
            memory.look, step = None, step or recordings.faint_step(watch)
        elif alarm == Alarm.FAINT and memory.look is None and not memory.post_event:
            memory.look = now + recordings.LOOK_AFTER
        if jump == start + count - 1:
            self._begin_jump()
        elif step and step - buffer.jumped > STEP_WIDTH + episodes.RINGING and not watch.out_of_step:
            self._close_before(step - STEP_WIDTH)
            episodes.begin(watch, step)
        elif now >= memory.due or len(buffer) >= LOOKBACK + WINDOW_FRAMES:
            windows.close_window(watch, len(buffer), now)
        return count

    def _record(self, readings: Readings, armed: bool = False) -> tuple[int, Alarm | None]:
        """Record frames, if `armed` only until the trend gives an alarm, and return how many."""
        watch, memory, alarm = self._watch, self.memory, None
        until = memory.due - SHORT_WINDOW if armed else None
        angles = memory.buffer.angles[: memory.buffer.times.searchsorted(readings.times[-1], "right")]
        if watch.records and (
            found := memory.trend.scan(readings, angles, watch.channels, memory.learned.bends, watch.believed, until)
        ):
            readings, alarm = readings[: found[0] + 1], found[1]
        memory.recorder.add(readings, (memory.episode.trigger if memory.episode else readings.times[-1]) - RECORDED)
        return len(readings), alarm

    def _close_before(self, time: Micros) -> None:
        """Close the window before a step, for a fresh baseline, unless an earlier event still awaits its level."""
        memory = self.memory
        if (stop := int(memory.buffer.times.searchsorted(time))) > memory.window_start and not memory.post_event:
            windows.close_window(self._watch, stop, self._watch.now, cut_short=True)

    def _cross_gap(self, time: Micros) -> None:
        watch, memory, buffer = self._watch, self.memory, self.memory.buffer
        interrupted = memory.episode is not None
        episodes.end(watch)
        if len(buffer) == 1:  # two gaps in a row mean that the stream has become slower
            memory.learned.follow_rate(time - int(buffer.times[0]))
            watch.refresh()
            watch.close_after(time, SHORT_WINDOW)
            return
        # An event that a gap cuts short is left to the covariance test, against the baseline from before it.
        if len(buffer) > memory.window_start and not (memory.jump or memory.post_event or interrupted):
            windows.close_window(watch, len(buffer), time)
        buffer.keep(0, 0)
        memory.jump, memory.look, memory.window_start = None, None, 0
        watch.close_after(time, SHORT_WINDOW)

    def _begin_jump(self) -> None:
        """Start on the jump in the buffer's last frame."""
        watch, memory, buffer = self._watch, self.memory, self.memory.buffer
        onset, memory.look = int(buffer.times[-1]), None
        self._close_before(onset)
        buffer.keep_last(LOOKBACK + 1)
        memory.window_start = len(buffer) - 1
        if memory.learned.interval <= SLOWEST_STEP:
            memory.jump = Jump(len(buffer) - 1)
        else:
            watch.expect_level(onset, onset)
