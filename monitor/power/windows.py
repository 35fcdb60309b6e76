"""Closing a window: the covariance test on its level, and learning from its frames."""

from dataclasses import replace

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import MINUTE, Micros
from monitor.power import islanding
from monitor.power.ambient import surprise
from monitor.power.angles import relative
from monitor.power.fitting import evenly, level_frames
from monitor.power.hearing import Hearing
from monitor.power.jumps import increments_of
from monitor.power.ledger import Scribe, end_disturbance, follow_clock
from monitor.power.levels import Level, level_change, level_noise, level_of, unexplained
from monitor.power.likelihood import Cause
from monitor.power.tape import LOOKBACK
from monitor.power.verdict import BUS_CAUSES
from monitor.power.watch import LEAST_SAMPLES, SHORT_WINDOW, WINDOW, Aftermath, Watch

SAMPLES, LEVEL_SAMPLES = 200, 4  # learned from a window
BETWEEN_LESSONS = MINUTE  # of the increments' covariance, unless it is young or a frame stands out
MARGIN = 2.0  # times the limit on a level's energy: levels are too few to know their covariance well
CERTAINTY = 0.95  # the probability at which a change of level is called an outage, a disturbance or a clock's fault
CERTAINTY_AFTER_JUMP = 0.7  # ...and an outage, if a jump that was no short circuit came before it
WORTH_A_LOOK = 0.01  # the step test's probability of an outage, from which the level is weighed however little it moved


def prepare(watch: Watch, aftermath: Aftermath) -> None:
    if _comparable(watch, aftermath):
        watch.prepare_to_hear(aftermath.closed, watch.memory.learned.baseline, (True,))


def close_window(watch: Watch, stop: int, now: Micros, startled: bool = False) -> None:
    """Test and learn from the window's frames before `stop`. `startled` says that a jump cut it short."""
    memory, tape, learned, ledger = watch.memory, watch.memory.tape, watch.memory.learned, watch.memory.ledger
    start = min(memory.window_start, stop - 1)
    onset = memory.aftermath.onset if memory.aftermath else int(tape.times[start])
    frames = tape.clean(level_frames(tape.times[:stop], start))
    end_disturbance(ledger, watch.book, now)
    level = level_of(frames, watch.islands, watch.case_angles)
    if _follow_islands(watch, frames, level, onset, now):
        level = level_of(frames, watch.islands, watch.case_angles)
    else:
        samples = _test(watch, level, onset, now)
        if len(samples) and not memory.aftermath:
            learned.levels.learn(samples[evenly(0, len(samples), LEVEL_SAMPLES)], watch.shape)
    learned.baseline, learned.swings = level.angles, level.deviations

    interval = learned.interval
    if stop > LOOKBACK // 2:
        intervals = np.sort(np.diff(tape.times[max(0, stop - LOOKBACK) : stop]))
        learned.follow_rate(int(intervals[len(intervals) // 2]))
    wanted = startled or not learned.steps.mature or now >= memory.lesson
    if wanted and not watch.slow and stop > max(start, 1):
        increments = increments_of(tape, evenly(max(start, 1), stop, SAMPLES), watch.believed)
        if watch.metric and learned.steps.rolling.weight:
            learned.steps.learn(watch.metric.tamed(increments), watch.shape)
        elif watch.believed.max() >= 0:
            learned.steps.learn_robustly(increments, watch.shape, watch.believed)
        memory.lesson = now + BETWEEN_LESSONS
    if wanted or interval != learned.interval:
        watch.refresh()
    watch.scenery.clear()
    kept = max(0, stop - LOOKBACK)
    tape.keep(kept, len(tape))
    memory.aftermath, memory.window_start = None, stop - kept
    waiting = ledger.clocks or ledger.disturbance or _separating(watch) or learned.levels.rolling.weight < LEAST_SAMPLES
    watch.close_after(now, SHORT_WINDOW if waiting or watch.metric is None else WINDOW)


def _test(watch: Watch, level: Level, onset: Micros, now: Micros) -> Floats:
    """Test a level against the baseline, and return samples of its ambient change to learn from."""
    memory, aftermath, learned = watch.memory, watch.memory.aftermath, watch.memory.learned
    moved = relative(level.angles - learned.baseline, watch.islands)
    believed = np.where(np.isfinite(moved), watch.believed, -1)
    if np.count_nonzero(believed >= 0) < 2:
        return level.deviations if len(level.deviations) > 1 else level.deviations[:0]
    samples = np.where(believed >= 0, moved + level.deviations, np.nan)
    noise = level_noise(learned.levels.covariance(watch.shape), level.deviations, learned.swings)
    if clocks := list(memory.ledger.clocks):
        for channel, shift in unexplained(level_change(moved, noise, watch.shape), watch.islands, clocks).items():
            follow_clock(memory.ledger, watch.book, now, channel, shift)
        watch.refresh()
    if learned.levels.rolling.weight < LEAST_SAMPLES or (aftermath and not _comparable(watch, aftermath)):
        return samples
    memory.level_ratio = surprise(moved, noise + watch.shape.scaling_covariance, believed) / MARGIN
    step = aftermath.verdict if aftermath else None
    suspected = aftermath and step and (aftermath.fault or step.probability(Cause.SWITCHING) > WORTH_A_LOOK)
    if memory.level_ratio > 1 or suspected:
        closed = aftermath.closed if aftermath else memory.ledger.closed
        hearing = watch.hear(closed, learned.baseline, level_change(moved, noise, watch.shape))
        explained = hearing and _judge(watch, hearing, onset, now)
        watch.refresh()
        if explained:
            return samples[:0]
    # A level that stands out is learned shortened, so that only a lasting change teaches much.
    return np.asarray(samples / np.sqrt(max(MARGIN * memory.level_ratio, 1)))


def _comparable(watch: Watch, aftermath: Aftermath) -> bool:
    """A reclosing needs no confirming, and the level of an island that has just split off means nothing."""
    only_trips = all(branch in watch.memory.ledger.outages for branch in aftermath.switched)
    same_islands = np.array_equal(replace(watch.case, closed=aftermath.closed).islands(), watch.bus_islands)
    return aftermath.comparable and only_trips and same_islands


def _judge(watch: Watch, hearing: Hearing, onset: Micros, now: Micros) -> bool:
    """Weigh a level, write what follows, and say whether an event explains it."""
    aftermath = watch.memory.aftermath
    step = aftermath.verdict if aftermath else None
    fault = aftermath.fault if aftermath else None
    verdict, found = hearing.level(step, fault)
    evidence = {
        "level_deg": np.degrees(np.ptp(hearing.change.angles)),
        "covariance_edges": [watch.case.branches[edge] for edge in found.edges],
        "covariance_log_odds": found.log_odds,
    }
    switching = verdict.probability(Cause.SWITCHING)
    if aftermath and aftermath.switched:
        scribe = watch.scribe(hearing, now, onset, evidence | {"confirmed": switching >= CERTAINTY})
        scribe.confirm(verdict, aftermath.switched)
        return True
    scribe = watch.scribe(hearing, now, onset, {"test": "covariance"} | evidence)
    if switching >= (CERTAINTY if step is None or fault else CERTAINTY_AFTER_JUMP):
        scribe.switch(verdict)
    elif step is None and verdict.probability(Cause.CLOCK) >= CERTAINTY:
        watch.blame_clocks(scribe, hearing, verdict)
    elif step is None and verdict.probability(*BUS_CAUSES) >= CERTAINTY:
        scribe.disturbance(verdict)
    return verdict.probability(Cause.NOTHING, Cause.UNKNOWN) < 1 - CERTAINTY


def _separating(watch: Watch) -> list[int]:
    """List the outages that lie between two islands."""
    sides, ends = watch.bus_islands, watch.case.ends
    return [
        branch for branch in sorted(watch.memory.ledger.outages) if sides[ends[branch, 0]] != sides[ends[branch, 1]]
    ]


def _follow_islands(watch: Watch, frames: Floats, level: Level, onset: Micros, now: Micros) -> bool:
    """Find islands that slip apart or lock together again, and say whether there were any."""
    ledger, before = watch.memory.ledger, watch.bus_islands
    frames = (
        np.where(np.isin(np.arange(frames.shape[1]), list(ledger.clocks)), np.nan, frames) if ledger.clocks else frames
    )
    for branch in _separating(watch):
        if islanding.locked(replace(watch.case, closed=ledger.closed), branch, watch.buses, frames):
            watch.book.clear(now, ledger.outages.pop(branch), "reclosing")
            ledger.closed[branch] = True
            watch.refresh()
    if np.abs(level.deviations).max() > islanding.SLIP / 4 and watch.bus_islands is before:
        grid = replace(watch.case, closed=ledger.closed.copy())
        if verdict := islanding.slipping(grid, watch.buses, frames, watch.believed):
            Scribe(ledger, watch.book, grid, now, onset, {"test": "slip"}).switch(verdict)
            watch.refresh()
    return watch.bus_islands is not before
