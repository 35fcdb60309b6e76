"""An episode is all that happens from a first step until the grid is quiet: a fault, breakers that open, a reclosing.

It is reviewed just under a second after its latest transient, and once more when no other has followed.
"""

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import SECOND, Micros
from monitor.core.readings import Readings
from monitor.power.detection.frame_buffer import LOOKBACK
from monitor.power.detection.watch import LEAST_CLOCK_JUMP, SHORT_WINDOW, Episode, Watch
from monitor.power.diagnosis.clocks import lone_jump
from monitor.power.diagnosis.levels import level_of
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import BUS_CAUSES, LINE_CAUSES
from monitor.power.diagnosis.waveforms.review import LEAD, UNSEEN, Recording, Review, Reviewer
from monitor.power.diagnosis.waveforms.transients import EARLIEST_ONSET, REACH, Transient, waveforms_of
from monitor.power.physics import flow
from monitor.power.physics.ambient import LEAST_NOISE, medians
from monitor.power.physics.channels import Quantity
from monitor.power.physics.currents import Currents

LOOK_AFTER, LOOKED_AT = SECOND // 4, 5 * SECOND // 2  # after a faint step, and back from then
FAINT = 23.0  # squared standard deviations of a step on one channel alone, from which it begins an episode
MOST_OTHER_SIGNALS = 200  # than angles, in a recording
MOST_SUSPECTS = 12  # channels that are looked at
BEFORE = 2 * SECOND  # the trigger, from when an episode's frames are read
LEAST_BEFORE = SECOND // 5
FIRST_LOOK = 6 * SECOND // 10  # after the trigger
RIPE = 0.92  # s after a transient began, when it is reviewed
QUIET = 1.1  # s more without another, which end the episode; single-pole reclosing waits about a second
RINGING = SECOND // 5  # after a transient, before the frames are of use to the next episode
SAME_TIME = SECOND // 10  # by which a transient's start may differ between two looks
LONGEST_DEAD_TIME = 13 * SECOND // 10  # from a fault to a fast reclosing
LONGEST = 4 * SECOND
LEAST_HEARD = 0.6  # of its frames before the trigger and of those after, for a signal to be used
LINE_CERTAINTY = 0.5  # the probability that some line opened, from which the likeliest is named
CERTAINTY = 0.7  # ...that anything happened, from which it is a disturbance
LEAST_STRENGTH = 0.45  # of a transient that is reviewed
NOTABLE = 10.0  # times the limit for noise: a smaller step that may be no line's raises nothing
WORTH_WAITING = 0.1  # the probability of an outage from which a doubtful step is left to the covariance test
LONE_CERTAINTY = 0.95  # claimed for a clock when nothing else moved
ROUTINE = 0.9  # ...of a tap change, from which nothing is raised


def faint_step(watch: Watch) -> Micros | None:
    """Look at the latest frames for a step in any angle, and return its time."""
    frames, bends = watch.memory.recorder.since(watch.now - LOOKED_AT, watch.channels.width), watch.memory.learned.bends
    if bends is None or len(frames) < 2 * LOOKBACK:
        return None
    order = np.argsort(-watch.memory.trend.excess(watch.channels, watch.now, bends, watch.believed), kind="stable")
    columns = watch.channels.angles[order[watch.believed[order] >= 0][:MOST_SUSPECTS]]
    angles, interval = _evenly(Readings(frames.times, frames.values[:, columns]), watch.memory.learned.interval)
    calm = len(angles) - round((LOOK_AFTER + EARLIEST_ONSET * SECOND) / interval)
    steps = waveforms_of(angles, np.ones(angles.shape[1], dtype=bool), interval / SECOND, calm).steps.max(axis=1)
    steps[: max(calm, 0)] = 0
    return int(frames.times[0] + steps.argmax() * interval) if steps.max() > FAINT + 2 * np.log(len(order)) else None


def follows_fault(watch: Watch, trigger: Micros) -> bool:
    """Say whether a step may be the reclosing after a short circuit for which the step test named no line."""
    earlier = watch.memory.aftermath
    if not (watch.records and earlier and earlier.fault and earlier.comparable) or earlier.switched:
        return False
    return RINGING < trigger - earlier.onset < LONGEST_DEAD_TIME


def begin(watch: Watch, trigger: Micros) -> None:
    memory, earliest, due = watch.memory, watch.memory.tape.jumped + RINGING, trigger + FIRST_LOOK
    if follows_fault(watch, trigger) and memory.aftermath:
        trigger, earliest, memory.aftermath = (
            memory.aftermath.onset,
            memory.aftermath.onset - BEFORE + SECOND // 2,
            None,
        )
    memory.look, memory.episode = None, Episode(trigger, due, memory.ledger.closed.copy(), earliest)


def follow(watch: Watch, episode: Episode) -> None:
    """Look at an episode that is due, and either end it or say when it is due again."""
    if (recorded := _recording(watch, episode)) is None:
        return end(watch)
    origin, recording = recorded
    transients = recording.waveforms.transients((episode.trigger - origin) / SECOND)
    if _blame_clocks(watch, recording, transients, origin):
        return follow(watch, episode)
    # Swings and frozen PMUs set off the trigger too, but leave no step. After an event, a faint one is a swing's.
    if episode.reviewed is None and max(each.strength for each in transients) < (
        1 if watch.memory.aftermath else LEAST_STRENGTH
    ):
        return end(watch)
    ripe = _time(origin, transients[-1].start + RIPE)
    due = _time(origin, transients[0].start + RIPE) if episode.reviewed is None else ripe
    if watch.now < due <= episode.trigger + LONGEST:
        episode.due = due
        return None
    delay = int(watch.memory.learned.delays.max(initial=0)) * SECOND
    quiet = min(ripe + round(QUIET * SECOND) + delay, episode.trigger + LONGEST + delay)
    last = episode.reviewed is not None and (
        episode.reviewed >= ripe - SAME_TIME or watch.now >= episode.trigger + LONGEST
    )
    if last and watch.now < quiet - SAME_TIME:
        episode.due = quiet
        return None
    if last and episode.settled:
        return end(watch)
    if last and delay:
        origin, recording = _recording(watch, episode, delay) or recorded
        transients = recording.waveforms.transients((episode.trigger - origin) / SECOND)
    episode.reviewed, stop = watch.now, recording.waveforms.times[-1] - UNSEEN
    while len(transients) > 1 and transients[-1].end > stop - UNSEEN:
        stop = min(stop, transients.pop().start - UNSEEN)
    reviewer = Reviewer(flow.switched(watch.case, episode.closed), recording, watch.hints(episode.closed))
    earlier = episode.verdict
    if last and delay:  # the late PMUs have their say on which line it was
        early = min(stop, transients[0].start + RIPE - UNSEEN)
        earlier = reviewer.review(
            [each for each in transients if each.end < early - UNSEEN] or transients[:1], early
        ).verdict
    review = reviewer.review(transients, stop, earlier)
    foreign = [
        each.strength > NOTABLE and not own for each, own in zip(review.transients, review.explains, strict=True)
    ]
    if len(transients) > 1 and any(foreign):
        return _split(watch, episode, reviewer, review.transients, max(foreign.index(True), 1), origin)
    if not _write(watch, episode, review, origin) or last:
        return end(watch)
    episode.due = ripe if watch.now < ripe - SAME_TIME else max(quiet, watch.now + 1)
    return None


def end(watch: Watch) -> None:
    """Go back to windows. The next level is taken when the swings of the last transient have faded."""
    memory, episode = watch.memory, watch.memory.episode
    if episode is None:
        return
    memory.episode = None
    memory.tape.keep(max(0, len(memory.tape) - LOOKBACK), len(memory.tape))
    memory.window_start = len(memory.tape)
    if episode.verdict is None:
        watch.close_after(watch.now, SHORT_WINDOW)
        return
    alone = memory.aftermath is None
    post_event = watch.expect_level(episode.onset, memory.tape.jumped)
    if alone:
        post_event.closed = episode.closed
    # If a second event could not be explained, the level may yet show it together with the first.
    if alone or episode.switched or episode.verdict.probability(Cause.UNKNOWN) < 0.5:
        post_event.comparable = alone
        post_event.verdict, post_event.fault, post_event.switched = episode.verdict, None, episode.switched
    memory.due = max(memory.due, min(watch.now + SHORT_WINDOW // 2, post_event.onset + 6 * SHORT_WINDOW))


def _blame_clocks(watch: Watch, recording: Recording, transients: list[Transient], origin: Micros) -> bool:
    """Raise a fault for PMUs whose angle alone jumped, which takes them out of the episode. Say if there were any."""
    waveforms = recording.waveforms
    for transient in transients:
        if (change := waveforms.change(transient)) is None:
            continue
        angles, channels = change[waveforms.angles], recording.signals.clock[waveforms.angles]
        jumps, jumped = angles - np.median(angles), lone_jump(angles)
        others = waveforms.steps[np.abs(waveforms.times - transient.middle) < REACH][:, ~waveforms.angles]
        if jumped.any() and np.abs(jumps).max() >= LEAST_CLOCK_JUMP and others.max(initial=0) < NOTABLE * FAINT:
            emitter = watch.emitter(watch.case, watch.now, _time(origin, transient.middle), {"test": "waveform"})
            for channel, jump in zip(channels[jumped].tolist(), jumps[jumped].tolist(), strict=True):
                emitter.clock(channel, watch.names[channel], jump, LONE_CERTAINTY)
                watch.memory.learned.baseline[channel] += jump
            watch.refresh()
            return True
    return False


def _split(
    watch: Watch, episode: Episode, reviewer: Reviewer, transients: list[Transient], at: int, origin: Micros
) -> None:
    """No one element explains all the transients. Decide on those before the one `at`, which begins a new episode."""
    _write(watch, episode, reviewer.review(transients[:at], transients[at].start - UNSEEN, episode.verdict), origin)
    watch.memory.tape.jumped = _time(origin, min(transients[at - 1].end, transients[at].start - LEAD))
    end(watch)
    begin(watch, _time(origin, transients[at].middle))


def _write(watch: Watch, episode: Episode, review: Review, origin: Micros) -> bool:
    """Bring the events into line with a review, and say whether a later one could change them."""
    verdict, ledger = review.verdict, watch.memory.ledger
    if not episode.verdict:
        episode.onset = min(_time(origin, review.transients[0].middle), episode.trigger)
    emitter = watch.emitter(review.grid, watch.now, episode.onset, {"test": "waveform", "after_fault": review.faulted})
    opened = verdict.probability(*LINE_CAUSES) - (review.one_pole if episode.verdict is None else 0)
    line = verdict.likeliest_line(review.grid) if opened >= LINE_CERTAINTY else None
    happened = verdict.probability(*LINE_CAUSES, *BUS_CAUSES, Cause.UNKNOWN) >= CERTAINTY
    notable = max(each.strength for each in review.transients) > NOTABLE
    happened &= notable or verdict.probability(*LINE_CAUSES) > WORTH_WAITING
    back = verdict.probability(Cause.RECLOSING) > verdict.probability(Cause.SWITCHING)
    if episode.switched and verdict.probability(Cause.UNKNOWN) > 0.5:
        return False  # the earlier review explained what it saw
    if not (line is not None or happened or episode.verdict):
        return False
    first, episode.verdict = episode.verdict is None, verdict
    watch.memory.tape.jumped = _time(origin, review.transients[-1].end)
    episode.settled = review.settled
    going_on = True
    if line is not None and not back and (not episode.closed[line] or line in ledger.orders):
        emitter.retract(episode.switched)
        episode.switched, going_on = emitter.switch(verdict, (line,)), False
    elif line is not None and episode.closed[line]:
        episode.switched = emitter.name_line(verdict, line, episode.switched, back)
        going_on = not back
    else:
        emitter.retract(episode.switched)
        if happened and (first or episode.switched) and verdict.probability(Cause.TAP) < ROUTINE:
            emitter.disturbance(verdict, Cause.FAULT if review.faulted else None)
        episode.switched = ()
    watch.refresh()
    return going_on


def _recording(watch: Watch, episode: Episode, delay: Micros = 0) -> tuple[Micros, Recording] | None:
    """Return the time of the first frame, and the signals from then on.

    With a `delay`, they end that much sooner, and PMUs that are late are moved to their true time and used.
    """
    channels, memory = watch.channels, watch.memory
    frames = memory.recorder.since(max(episode.trigger - BEFORE, episode.earliest), channels.width)
    if not len(frames) or episode.trigger - (origin := int(frames.times[0])) < LEAST_BEFORE:
        return None
    table, interval = _evenly(frames, memory.learned.interval)
    islands = np.where(watch.late & (delay > 0), watch.islands, watch.believed)
    islands[list(memory.ledger.clocks)] = -1
    signals = channels.signals[np.flatnonzero(np.append(islands, 0)[channels.signals.clock] >= 0)]
    lags = np.zeros(channels.width, np.int64)
    lags[signals.column] = lags[signals.phase_column] = np.append(memory.learned.delays, 0)[signals.clock]
    for lag in np.unique(lags[lags > 0]):
        table[:, lags == lag] = np.roll(table[:, lags == lag], -round(lag * SECOND / interval), axis=0)
    table = table[: len(table) - round(delay / interval)]
    table[:, channels.signals.column[np.append(islands, 0)[channels.signals.clock] < 0]] = np.nan
    values = channels.read(table, signals)
    triggered = round((episode.trigger - origin) / interval)
    calm = max(triggered - round(EARLIEST_ONSET * SECOND / interval), triggered // 2)
    kept = _liveliest(values, signals.quantity == Quantity.ANGLE)
    signals, values = signals[kept], values[:, kept]
    waveforms = waveforms_of(values, signals.quantity == Quantity.ANGLE, interval / SECOND, calm)
    heard = np.flatnonzero(
        np.all([1 - part.mean(axis=0) >= LEAST_HEARD for part in np.split(waveforms.missing, [triggered])], 0)
    )
    if np.count_nonzero(signals.quantity[heard] == Quantity.ANGLE) < 2:
        return None
    level = level_of(table[:calm, channels.angles], watch.believed, watch.case_angles)
    if np.isfinite(level.angles).sum() < 2:
        return None
    after = Currents.of(channels, table[-round(2 * UNSEEN * SECOND / interval) :])
    currents, referenced = Currents.of(channels, table[:calm]), not memory.learned.moving.all()
    return origin, Recording(
        signals[heard], waveforms.of(heard), watch.buses, level.angles, currents, after, referenced
    )


def _liveliest(values: Floats, angles: Mask) -> Ints:
    """Choose all angles, and the other signals that move most against their noise."""
    if np.count_nonzero(~angles) <= MOST_OTHER_SIGNALS:
        return np.arange(len(angles))
    moves = np.abs(np.diff(values, axis=0))
    liveliness = np.nan_to_num(np.fmax.reduce(moves, axis=0) / (medians(moves) + LEAST_NOISE))
    return np.sort(
        np.argsort(-np.where(angles, np.inf, liveliness), kind="stable")[: angles.sum() + MOST_OTHER_SIGNALS]
    )


def _evenly(frames: Readings, usual: Micros) -> tuple[Floats, float]:
    """Return the frames with a row of NaN for each that was lost, and the exact interval between them."""
    steps = np.maximum(np.rint(np.diff(frames.times) / usual), 1).astype(np.int64)
    table = np.full((steps.sum() + 1, frames.values.shape[1]), np.nan)
    table[np.append(0, steps.cumsum())] = frames.values
    return table, float(frames.times[-1] - frames.times[0]) / steps.sum()


def _time(origin: Micros, seconds: float) -> Micros:
    return origin + round(seconds * SECOND)
