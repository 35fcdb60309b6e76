"""The power detector.

Frames gather in a window. The step test looks at every frame, and a jump starts an episode that is weighed as soon
as the angles move smoothly again. When a window closes, the covariance test compares its level with the one before,
and the rolling covariances learn from it.
"""

from copy import deepcopy

import numpy as np

from monitor.core.clock import SECOND, Micros
from monitor.core.detector import Detector
from monitor.core.readings import Readings
from monitor.core.sensors import Site
from monitor.power.detection import steps, windows
from monitor.power.detection.fitting import GAP, Parameters, heard_in
from monitor.power.detection.frame_buffer import LOOKBACK, WINDOW_FRAMES, FrameBuffer
from monitor.power.detection.jumps import first_jump, increments_of
from monitor.power.detection.ledger import Ledger
from monitor.power.detection.watch import SHORT_WINDOW, Jump, Memory, PostEventWindow, Watch
from monitor.power.physics.grid import Grid

SLOWEST_STEP = 0.15 * SECOND  # between frames; slower ones can't see the instant, so a jump only hastens the next level
FORETHOUGHT = 0.25 * SECOND  # before a level is due: several times what preparing for it takes


class PowerDetector(Detector[Memory]):
    def __init__(self, grid: Grid, site: Site, parameters: Parameters) -> None:
        buffer = FrameBuffer(np.empty(0, np.int64), np.empty((0, len(site.sensors))))
        super().__init__(
            site, parameters.patience, Memory(deepcopy(parameters.learned), Ledger(grid.closed.copy()), buffer)
        )
        self._case, self._shape = grid, parameters.shape
        self._rebuild()

    def _rebuild(self) -> None:
        self._watch = Watch(self._case, self.site, self._shape, self.memory, self.book)
        self._prepared_for: Jump | PostEventWindow | None = None

    def _forget(self, subject: str) -> None:
        memory, ledger = self.memory, self.memory.ledger
        for branch in [branch for branch, ours in ledger.outages.items() if ours == subject]:
            del ledger.outages[branch]
            ledger.closed[branch] = True
            if memory.aftermath:
                memory.aftermath.comparable = False
        for channel in [channel for channel, fault in ledger.clocks.items() if fault.subject == subject]:
            del ledger.clocks[channel]
            memory.learned.baseline[channel] = np.nan
        if ledger.disturbance == subject:
            ledger.disturbance = None
        self._watch.refresh()

    def _statistics(self) -> dict[str, float]:
        """Each test's latest energy over its threshold."""
        buffer, metric, step_ratio = self.memory.tape, self._watch.metric, 0.0
        if metric and len(buffer) > 1:
            step_ratio = (
                metric.energy(increments_of(buffer, np.array([len(buffer) - 1]), metric.islands))[0] / metric.limit
            )
        return {"step_ratio": float(step_ratio), "level_ratio": self.memory.level_ratio}

    def _observe(self, readings: Readings) -> None:
        self._watch.book = self.book
        readings = heard_in(readings, self.memory.learned.moving)
        taken, frames = 0, len(readings)
        while taken < frames:
            taken += self._advance(readings[taken:] if taken else readings)
        self._prepare()
        self._watch.pre_events.put_away()

    def _prepare(self) -> None:
        """Spend the wait for the next frames on the decision that they will bring. It comes sooner, and is the same."""
        memory = self.memory
        awaited = memory.jump or memory.aftermath
        if awaited is self._prepared_for:
            return
        if memory.jump:
            steps.prepare(self._watch, memory.jump)
        elif memory.aftermath:
            if memory.due - memory.tape.times[-1] > FORETHOUGHT:
                return
            windows.prepare(self._watch, memory.aftermath)
        self._prepared_for = awaited

    def _advance(self, readings: Readings) -> int:
        """Take frames up to the next one that decides something, and return how many."""
        watch, memory, buffer, times = self._watch, self.memory, self.memory.tape, readings.times
        if not len(buffer) or times[0] - buffer.times[-1] > GAP * memory.learned.interval:
            self._cross_gap(int(times[0]))
        if memory.jump:
            buffer.append(readings[:1])
            steps.follow(watch, memory.jump)
            return 1
        start, count = len(buffer), 1
        if len(times) > 1:
            count = min(len(times), int(times.searchsorted(memory.due)) + 1, LOOKBACK + WINDOW_FRAMES - start)
            gaps = np.flatnonzero(times[1:count] - times[: count - 1] > GAP * memory.learned.interval)
            count = int(gaps[0]) + 1 if len(gaps) else count
            readings = readings[:count]
        buffer.append(readings)
        if watch.metric and (frame := first_jump(buffer, start, watch.metric)) is not None:
            buffer.keep(0, frame + 1)
            self._begin_jump()
            return frame + 1 - start
        if buffer.times[-1] >= memory.due or len(buffer) >= LOOKBACK + WINDOW_FRAMES:
            windows.close_window(watch, len(buffer), int(buffer.times[-1]))
        return count

    def _cross_gap(self, time: Micros) -> None:
        watch, memory, buffer = self._watch, self.memory, self.memory.tape
        if len(buffer) == 1:  # two gaps in a row are a slower stream
            memory.learned.follow_rate(time - int(buffer.times[0]))
            watch.refresh()
            watch.close_after(time, SHORT_WINDOW)
            return
        # An event that a gap cuts short is left to the covariance test, against the baseline from before it.
        if len(buffer) > memory.window_start and not (memory.jump or memory.aftermath):
            windows.close_window(watch, len(buffer), time)
        buffer.keep(0, 0)
        memory.jump, memory.window_start = None, 0
        watch.close_after(time, SHORT_WINDOW)

    def _begin_jump(self) -> None:
        """Start on the jump in the buffer's last frame."""
        watch, memory, buffer = self._watch, self.memory, self.memory.tape
        onset = int(buffer.times[-1])
        if len(buffer) - 1 > memory.window_start and not memory.aftermath:
            windows.close_window(watch, len(buffer) - 1, onset, startled=True)
        buffer.keep(max(0, len(buffer) - 1 - LOOKBACK), len(buffer))
        memory.window_start = len(buffer) - 1
        if memory.learned.interval <= SLOWEST_STEP:
            memory.jump = Jump(len(buffer) - 1)
        else:
            watch.expect_level(onset, onset)
