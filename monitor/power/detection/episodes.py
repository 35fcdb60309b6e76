"""An episode is all that happens from a first step until the grid is quiet: a fault, breakers that open, a reclosing.

It is reviewed just under a second after its first transient, and as long after each further one. If doubt is left, it
is reviewed a last time when no other transient has followed. Each review brings the events into line with its verdict.
"""

import numpy as np

from monitor.core.clock import SECOND, Micros
from monitor.power.detection.frame_buffer import LOOKBACK
from monitor.power.detection.ledger import SAME_TIME
from monitor.power.detection.recordings import BEFORE, FAINT, recording_of
from monitor.power.detection.watch import LEAST_CLOCK_JUMP, SHORT_WINDOW, WINDOW, Episode, Watch
from monitor.power.diagnosis.clocks import lone_jump
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import BUS_CAUSES, LINE_CAUSES
from monitor.power.diagnosis.waveforms.review import LEAD, UNSEEN, Recording, Review, Reviewer
from monitor.power.diagnosis.waveforms.transients import REACH, Transient
from monitor.power.physics import flow

FIRST_LOOK = 6 * SECOND // 10  # after the trigger, when the transients are timed
REVIEW_AFTER = 0.92  # s after a transient began, when it is reviewed
QUIET = 11 * SECOND // 10  # with no further transient end the episode; a single pole recloses in about 1 s
RINGING = SECOND // 5  # after a transient, before the frames are of use to the next episode
LONGEST_DEAD_TIME = 13 * SECOND // 10  # from a fault to a fast reclosing
LONGEST = 4 * SECOND

# Real grids take steps of a few MW all the time, so one that is no line's raises nothing below this strength.
NOTABLE = 10.0

# Limits on the probability that some line opened.
LINE_CERTAINTY = 0.7  # from this, the likeliest line is named
STILL_NAMED = 0.4  # below this, a line that was named is taken back
WORTH_WAITING = 0.1  # from this, a doubtful step is passed on to the covariance test
CERTAINTY = 0.7  # the probability that anything happened, from which it is a disturbance
ROUTINE = 0.9  # the probability of a tap change, from which nothing is raised
LONE_CERTAINTY = 0.95  # claimed for a clock's jump when nothing else moved


def follows_fault(watch: Watch, trigger: Micros) -> bool:
    """Say whether a step may be the reclosing after a short circuit for which the step test named no line."""
    earlier = watch.memory.post_event
    if not (watch.records and earlier and earlier.fault and earlier.comparable) or earlier.switched:
        return False
    return RINGING < trigger - earlier.onset < LONGEST_DEAD_TIME


def begin(watch: Watch, trigger: Micros) -> None:
    memory = watch.memory
    episode = Episode(trigger, trigger + FIRST_LOOK, memory.ledger.closed.copy(), memory.buffer.jumped + RINGING)
    if memory.post_event and follows_fault(watch, trigger):
        episode.trigger, memory.post_event = memory.post_event.onset, None
        episode.earliest = episode.trigger - BEFORE + SECOND // 2  # the recorder has dropped older frames
    memory.look, memory.episode = None, episode


def follow(watch: Watch, episode: Episode) -> None:
    """Look at an episode that is due, and either end it or say when it is due again."""
    while recording := recording_of(watch, episode):
        transients = recording.transients(episode.trigger)
        if not _blame_clocks(watch, recording, transients):
            if due := next_look(watch, episode, recording, transients):
                episode.due = max(due, watch.now + 1)
                return
            break
    if watch.memory.episode is episode:
        end(watch)


def end(watch: Watch) -> None:
    """Go back to windows. The next level is taken when the swings of the last transient have faded."""
    memory, episode = watch.memory, watch.memory.episode
    if episode is None:
        return
    memory.episode = None
    memory.buffer.keep_last(LOOKBACK)
    memory.window_start = len(memory.buffer)
    if episode.reviewed is None and not memory.post_event:
        # Too few signals came to review it. A level taken during its swings would hide the change in the baseline.
        watch.expect_level(episode.trigger, watch.now)
        return
    if episode.verdict is None:
        memory.due = max(memory.due, watch.now + SHORT_WINDOW // 2) if memory.post_event else watch.now + SHORT_WINDOW
        return
    alone = memory.post_event is None
    post_event = watch.expect_level(episode.onset, memory.buffer.jumped)
    if alone:
        post_event.closed = episode.closed
    # If a second event could not be explained, the level may yet show it together with the first.
    if alone or episode.switched or episode.verdict.probability(Cause.UNKNOWN) < 0.5:
        post_event.comparable = alone
        post_event.verdict, post_event.fault, post_event.switched = episode.verdict, None, episode.switched
    memory.due = max(memory.due, min(watch.now + SHORT_WINDOW // 2, post_event.onset + WINDOW))


def next_look(watch: Watch, episode: Episode, recording: Recording, transients: list[Transient]) -> Micros | None:
    """Review the episode if it is time, and return when to look again, or None if it is over."""
    now, latest = watch.now, episode.trigger + LONGEST
    delay = int(watch.memory.learned.delays.max(initial=0)) * SECOND
    first_due, last_due = (
        min(recording.time(each.start + REVIEW_AFTER), latest) for each in (transients[0], transients[-1])
    )
    quiet = min(last_due + QUIET, latest) + delay
    if episode.reviewed is None:
        # The swings after an event can grow quickly enough to set off the trigger, but they hold no step.
        if watch.memory.post_event and max(each.strength for each in transients) < 1:
            return None
        if now < first_due:
            return first_due
    elif episode.reviewed >= last_due - SAME_TIME:
        if now < quiet - SAME_TIME:
            return quiet
        if not episode.settled:
            last = recording_of(watch, episode, delay) or recording
            _review(watch, episode, last, last.transients(episode.trigger), afresh=delay > 0 and last is not recording)
        return None
    elif now < last_due:
        return last_due
    if not _review(watch, episode, recording, transients):
        return None
    return last_due if now < last_due - SAME_TIME else quiet


def _review(
    watch: Watch, episode: Episode, recording: Recording, transients: list[Transient], afresh: bool = False
) -> bool:
    """Say whether the episode goes on. With `afresh`, late PMUs have joined, so the first verdict is made again."""
    episode.reviewed, stop = watch.now, recording.waveforms.times[-1] - UNSEEN
    while len(transients) > 1 and transients[-1].end > stop - UNSEEN:
        stop = min(stop, transients.pop().start - UNSEEN)
    reviewer = Reviewer(flow.switched(watch.case, episode.closed), recording, watch.hints(episode.closed))
    earlier = episode.verdict
    if afresh:
        early = min(stop, transients[0].start + REVIEW_AFTER - UNSEEN)
        within = [each for each in transients[1:] if each.end < early - UNSEEN]
        earlier = reviewer.review([transients[0], *within], early).verdict
    review = reviewer.review(transients, stop, earlier)
    foreign = [
        each.strength > NOTABLE and not own for each, own in zip(review.transients, review.explains, strict=True)
    ]
    if len(transients) == 1 or not any(foreign):
        return write_review(watch, episode, review, recording)
    # No one element explains them all. Decide on the first ones, and let the next begin an episode of its own.
    # The very first belongs to this episode even if nothing explains it.
    at = max(foreign.index(True), 1)
    own, other = review.transients[:at], review.transients[at]
    write_review(watch, episode, reviewer.review(own, other.start - UNSEEN, episode.verdict), recording)
    watch.memory.buffer.jumped = recording.time(min(own[-1].end, other.start - LEAD))
    end(watch)
    begin(watch, recording.time(other.middle))
    return False


def _blame_clocks(watch: Watch, recording: Recording, transients: list[Transient]) -> bool:
    """Raise a fault for PMUs whose angle alone jumped, which takes them out of the episode. Say if there were any."""
    waveforms = recording.waveforms
    for transient in transients:
        if (change := waveforms.change(transient)) is None:
            continue
        angles, channels = change[waveforms.angles], recording.signals.clock[waveforms.angles]
        jumps, jumped = angles - np.median(angles), lone_jump(angles)
        others = waveforms.steps[np.abs(waveforms.times - transient.middle) < REACH][:, ~waveforms.angles]
        if jumped.any() and np.abs(jumps).max() >= LEAST_CLOCK_JUMP and others.max(initial=0) < NOTABLE * FAINT:
            emitter = watch.emitter(watch.case, watch.now, recording.time(transient.middle), {"test": "waveform"})
            for channel, jump in zip(channels[jumped].tolist(), jumps[jumped].tolist(), strict=True):
                emitter.clock(channel, watch.names[channel], jump, LONE_CERTAINTY)
                watch.memory.learned.baseline[channel] += jump
            watch.refresh()
            return True
    return False


def write_review(watch: Watch, episode: Episode, review: Review, recording: Recording) -> bool:
    """Bring the events into line with a review, and say whether a later one could change them."""
    verdict, first = review.verdict, episode.verdict is None
    of_lines = verdict.probability(*LINE_CAUSES)
    least = STILL_NAMED if episode.switched else LINE_CERTAINTY
    line = verdict.likeliest_line(review.grid) if of_lines - review.one_pole * first >= least else None
    notable = max(each.strength for each in review.transients) > NOTABLE or of_lines > WORTH_WAITING
    happened = notable and of_lines + verdict.probability(*BUS_CAUSES, Cause.UNKNOWN) >= CERTAINTY
    if first and line is None and not happened:
        return False
    if episode.switched and verdict.probability(Cause.UNKNOWN) > 0.5:
        return False  # a review that can explain nothing must not take back the line that an earlier one named
    if first:
        episode.onset = min(recording.time(review.transients[0].middle), episode.trigger)
    episode.verdict, episode.settled = verdict, review.settled
    watch.memory.buffer.jumped = recording.time(review.transients[-1].end)
    emitter = watch.emitter(review.grid, watch.now, episode.onset, {"test": "waveform", "after_fault": review.faulted})
    back, going_on = verdict.probability(Cause.RECLOSING) > verdict.probability(Cause.SWITCHING), True
    if line is not None and not back and (not episode.closed[line] or line in watch.memory.ledger.orders):
        emitter.retract(episode.switched)
        episode.switched, going_on = emitter.switch(verdict, (line,)), False
    elif line is not None and episode.closed[line]:
        episode.switched, going_on = emitter.name_line(verdict, line, episode.switched, back), not back
    else:
        emitter.retract(episode.switched)
        if happened and (first or episode.switched) and verdict.probability(Cause.TAP) < ROUTINE:
            emitter.disturbance(verdict, Cause.FAULT if review.faulted else None)
        episode.switched = ()
    watch.refresh()
    return going_on
