"""Closing a window: the covariance test on its level, and learning from its frames."""

from dataclasses import replace

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import MINUTE, Micros
from monitor.power.detection import instability, orders, trend
from monitor.power.detection.fitting import evenly, level_frames
from monitor.power.detection.frame_buffer import LOOKBACK
from monitor.power.detection.jumps import increments_of
from monitor.power.detection.ledger import end_disturbances, follow_clock
from monitor.power.detection.watch import LEAST_SAMPLES, SHORT_WINDOW, WINDOW, PostEventWindow, Watch
from monitor.power.diagnosis import islanding
from monitor.power.diagnosis.classifier import Classifier
from monitor.power.diagnosis.clocks import LEAST_SECONDS, delays_of
from monitor.power.diagnosis.levels import Level, level_change, level_noise, level_of, unexplained
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.priors import SHOWN_BY_CURRENT
from monitor.power.diagnosis.verdict import BUS_CAUSES
from monitor.power.physics.ambient import normalised_energy
from monitor.power.physics.angles import relative

SAMPLES, LEVEL_SAMPLES = 200, 4  # learned from a window
LEARNING_INTERVAL = MINUTE  # between updates of the increments' covariance, once it has enough samples
TREND_LEARNING_INTERVAL = 5 * MINUTE
MARGIN = 2.0  # times the limit on a level's energy: levels are too few to know their covariance well
CERTAINTY = 0.95  # the probability at which a change of level is called an outage, a disturbance or a clock's fault
CERTAINTY_AFTER_JUMP = 0.7  # for an outage, if a jump that was no short circuit came before it
WORTH_A_LOOK = 0.01  # the step test's probability of an outage, from which the level is weighed however little it moved


def prepare(watch: Watch, post_event: PostEventWindow) -> None:
    if _comparable(watch, post_event):
        watch.prepare_classifier(post_event.closed, watch.memory.learned.baseline, (True,))


def close_window(watch: Watch, stop: int, now: Micros, cut_short: bool = False) -> None:
    """Test and learn from the window's frames before `stop`. `cut_short` says that a step has closed it early."""
    memory, buffer, learned, ledger = watch.memory, watch.memory.buffer, watch.memory.learned, watch.memory.ledger
    start = min(memory.window_start, stop - 1)
    onset = memory.post_event.onset if memory.post_event else int(buffer.times[start])
    frames = buffer.clean(level_frames(buffer.times[:stop], buffer.angles, start))
    level, passing = level_of(frames, watch.islands, watch.case_angles), ledger.disturbances
    if parted := _follow_islands(watch, frames, level, onset, now):
        level = level_of(frames, watch.islands, watch.case_angles)
    instability.follow(watch, level, now)
    if not (parted or watch.out_of_step):
        samples = _test(watch, level, onset, now, cut_short)
        if len(samples) and not memory.post_event:
            learned.levels.learn(samples[evenly(0, len(samples), LEVEL_SAMPLES)], watch.shape)
    learned.baseline, learned.swings = level.angles, level.deviations
    end_disturbances(ledger, watch.book, now, passing)

    interval = learned.interval
    if stop > LOOKBACK // 2:
        intervals = np.sort(np.diff(buffer.times[max(0, stop - LOOKBACK) : stop]))
        learned.follow_rate(int(intervals[len(intervals) // 2]))
    wanted = cut_short or not learned.steps.mature or now >= memory.next_learning
    first = max(start, 1)  # the buffer's first frame has none before it
    if wanted and not watch.slow and stop > first:
        increments = increments_of(buffer, evenly(first, stop, SAMPLES), watch.believed)
        if watch.metric and learned.steps.rolling.weight:
            learned.steps.learn(watch.metric.clipped(increments), watch.shape)
        elif watch.believed.max() >= 0:
            learned.steps.learn_robustly(increments, watch.shape, watch.believed)
        memory.next_learning = now + LEARNING_INTERVAL
    if _learn_from_trend(watch, now) or wanted or interval != learned.interval:
        watch.refresh()
    watch.pre_events.clear()
    kept = max(0, stop - LOOKBACK)
    buffer.keep(kept, len(buffer))
    memory.post_event, memory.window_start = None, stop - kept
    if not cut_short:
        orders.follow(watch, now)
    waiting = (
        ledger.clocks
        or ledger.disturbance
        or ledger.instability
        or _separating(watch)
        or learned.levels.rolling.weight < LEAST_SAMPLES
    )
    watch.close_after(now, SHORT_WINDOW if waiting or watch.metric is None else WINDOW)


def _learn_from_trend(watch: Watch, now: Micros) -> bool:
    """Learn the PMUs' delays and the signals' bends if it is time and the grid is calm, and say whether it was."""
    memory, learned = watch.memory, watch.memory.learned
    if now < memory.trend.next_learning or memory.post_event or memory.ledger.instability or not watch.records:
        return False
    samples = memory.trend.table_of(watch.channels, watch.now)
    learned.delays = delays_of(samples[:, : len(watch.buses)], trend.RATE, watch.shape, learned.delays)
    learned.bends = trend.learned_variances(samples, watch.channels, watch.believed, learned.bends)
    if len(samples) >= LEAST_SECONDS * trend.RATE:
        memory.trend.next_learning = now + TREND_LEARNING_INTERVAL
    return True


def _test(watch: Watch, level: Level, onset: Micros, now: Micros, cut_short: bool) -> Floats:
    """Test a level against the baseline, and return samples of its ambient change to learn from."""
    memory, post_event, learned = watch.memory, watch.memory.post_event, watch.memory.learned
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
    if learned.levels.rolling.weight < LEAST_SAMPLES or (post_event and not _comparable(watch, post_event)):
        return samples
    memory.level_ratio = normalised_energy(moved, noise + watch.shape.scaling_covariance, believed) / MARGIN
    step = post_event.verdict if post_event else None
    suspected = post_event and step and (post_event.fault or step.probability(Cause.SWITCHING) > WORTH_A_LOOK)
    closed = post_event.closed if post_event else memory.ledger.closed
    currents, weighed = None, memory.contradicted
    # The latest currents of a window that a step cut short are from after that step.
    if len(watch.channels.terminals) and not cut_short:
        currents = watch.currents()
        memory.contradicted = tuple(np.flatnonzero(watch.hints(closed, currents) >= SHOWN_BY_CURRENT).tolist())
    if memory.level_ratio > 1 or suspected or not set(memory.contradicted) <= set(weighed):
        classifier = watch.classifier(closed, learned.baseline, level_change(moved, noise, watch.shape), currents)
        explained = classifier and _classify(watch, classifier, onset, now)
        watch.refresh()
        if explained:
            return samples[:0]
    # An outlier is scaled down to the limit before it is learned, so that only repeated ones widen the covariance.
    return np.asarray(samples / np.sqrt(max(MARGIN * memory.level_ratio, 1)))


def _comparable(watch: Watch, post_event: PostEventWindow) -> bool:
    """A reclosing needs no confirming, and the level of an island that has just split off means nothing."""
    only_trips = all(branch in watch.memory.ledger.outages for branch in post_event.switched)
    same_islands = np.array_equal(replace(watch.case, closed=post_event.closed).islands(), watch.bus_islands)
    return post_event.comparable and only_trips and same_islands


def _classify(watch: Watch, classifier: Classifier, onset: Micros, now: Micros) -> bool:
    """Weigh a level, write what follows, and say whether an event explains it."""
    post_event = watch.memory.post_event
    step = post_event.verdict if post_event else None
    fault = post_event.fault if post_event else None
    verdict, found = classifier.level(step, fault)
    evidence = {
        "level_deg": np.degrees(np.ptp(classifier.change.angles)),
        "covariance_edges": [watch.case.branches[edge] for edge in found.edges],
        "covariance_log_odds": found.log_odds,
    }
    switching = verdict.probability(Cause.SWITCHING)
    if post_event and post_event.switched:
        emitter = watch.emitter(classifier.grid, now, onset, evidence | {"confirmed": switching >= CERTAINTY})
        emitter.confirm(verdict, post_event.switched)
        return True
    emitter = watch.emitter(classifier.grid, now, onset, {"test": "covariance"} | evidence)
    if switching >= (CERTAINTY if step is None or fault else CERTAINTY_AFTER_JUMP):
        emitter.switch(verdict)
    elif step is None and verdict.probability(Cause.CLOCK) >= CERTAINTY:
        watch.blame_clocks(emitter, classifier, verdict)
    elif step is None and verdict.probability(*BUS_CAUSES) >= CERTAINTY:
        emitter.disturbance(verdict)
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
            watch.emitter(grid, now, onset, {"test": "slip"}).switch(verdict)
            watch.refresh()
    return watch.bus_islands is not before
