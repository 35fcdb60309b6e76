"""The step test: from a frame that jumps to a decision about it."""

import numpy as np

from monitor.core.clock import SECOND, Micros
from monitor.power.detection import episodes, recordings
from monitor.power.detection.episodes import NOTABLE, WORTH_WAITING
from monitor.power.detection.frame_buffer import LONGEST_JUMP
from monitor.power.detection.jumps import JumpFrames
from monitor.power.detection.watch import SHORT_WINDOW, Jump, Watch
from monitor.power.diagnosis.classifier import Classifier
from monitor.power.diagnosis.clocks import lone_jump
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.verdict import BUS_CAUSES, Verdict

LONGEST_FAULT = 0.3 * SECOND  # until backup protection clears it
SHORTEST_WAIT = 5  # frames, which it takes to tell a swing from a second jump at a low frame rate
CERTAINTY = 0.7  # the probability at which a jump is called an outage, a disturbance or a clock's fault
PROMPT_CERTAINTY = 0.9  # from this, it is called so without waiting to see whether a short circuit began
# A short circuit shakes the rotors, so a pair, or a line less certain than this, is left to the covariance test.
CERTAINTY_AFTER_FAULT = 0.99
CERTAINTY_IF_FILTERED = 0.99  # for a line to be named without its waveforms, if filters have spread the jump


def prepare(watch: Watch, jump: Jump) -> None:
    if watch.metric:
        before = JumpFrames(watch.memory.buffer, jump.frame, watch.metric).before()
        watch.prepare_classifier(watch.memory.ledger.closed, before, (False, True))


def follow(watch: Watch, jump: Jump) -> None:
    """Look at the jump again, now that it has one more frame, and end it if it can be decided."""
    memory, buffer = watch.memory, watch.memory.buffer
    if watch.metric is None:
        memory.jump = None
        return
    jumped, onset = JumpFrames(buffer, jump.frame, watch.metric), int(buffer.times[jump.frame])
    frames = len(buffer) - jump.frame
    overdue = (buffer.times[-1] - onset >= LONGEST_FAULT and frames >= SHORTEST_WAIT) or frames >= LONGEST_JUMP
    if not overdue and (not jumped.settled or jump.weighed_frames == jumped.jumping):
        return

    # The swings after an event start quickly enough to pass for faint jumps, which must not hold up its level.
    faint = memory.post_event is not None and jumped.ratio <= NOTABLE and jumped.unfiltered
    recorded = watch.records and not faint and onset - buffer.jumped > episodes.RINGING + recordings.LEAST_BEFORE
    spread = not jumped.unfiltered and (overdue or jumped.first_jump_frames() < jumped.jumping)
    if (episodes.follows_fault(watch, onset) and not faint) or (recorded and spread):
        memory.jump = None
        episodes.begin(watch, onset)
        return
    ended = int(buffer.times[jump.frame + min(jumped.jumping, len(buffer) - jump.frame) - 1])

    def classify(frames: int) -> Classifier | None:
        return watch.classifier(memory.ledger.closed, jumped.before(), jumped.change(frames), watch.currents(0))

    if (classifier := classify(jumped.jumping)) is None:
        memory.jump = None
        return
    first_frames = jumped.first_jump_frames()
    if jump.weighed_frames != first_frames:
        early = classifier if first_frames == jumped.jumping else classify(first_frames)
        jump.verdict, jump.weighed_frames = early.jump() if early else None, first_frames
    first = jump.verdict if first_frames < jumped.jumping else None
    verdict = classifier.jump(first) if first or jump.verdict is None else jump.verdict
    prompt = max(map(verdict.probability, (Cause.SWITCHING, Cause.CLOCK))) >= PROMPT_CERTAINTY
    if recorded and not jumped.unfiltered:
        # A fast PMU shows an event before slow ones do, which can pass for a jump of its clock.
        clock = verdict.probability(Cause.CLOCK) >= PROMPT_CERTAINTY and lone_jump(classifier.change.angles).any()
        doubtful = not (clock or verdict.certainty(classifier.grid) >= CERTAINTY_IF_FILTERED)
    elif first_frames < jumped.jumping or overdue or prompt:
        doubtful = recorded and first is None and _doubtful(verdict)
    else:
        return
    memory.jump = None
    if doubtful:
        episodes.begin(watch, onset)
    else:
        buffer.jumped = ended
        _conclude(watch, classifier, verdict, first, onset, jumped.ratio)


def _doubtful(verdict: Verdict) -> bool:
    """Say whether the waveforms of the next second are needed to decide on a single sharp jump."""
    if (switching := verdict.probability(Cause.SWITCHING)) > WORTH_WAITING:
        return switching < PROMPT_CERTAINTY
    return verdict.probability(*BUS_CAUSES, Cause.CLOCK) < CERTAINTY


def _conclude(
    watch: Watch, classifier: Classifier, verdict: Verdict, first: Verdict | None, onset: Micros, ratio: float
) -> None:
    """`first` is the verdict on the first jump, if there were two."""
    memory, now = watch.memory, int(watch.memory.buffer.times[-1])

    def physical(each: Verdict) -> bool:
        causes = [Cause.SWITCHING]
        # The first swings after an event start quickly enough to pass for a small step of load.
        if ratio > NOTABLE or not memory.post_event:
            causes += [*BUS_CAUSES, *[Cause.UNKNOWN] * (ratio > NOTABLE)]
        return each.probability(*causes) >= CERTAINTY

    fault = first if first is not None and physical(first) else None
    evidence = {"test": "step", "step_deg": np.degrees(np.ptp(classifier.change.angles)), "after_fault": bool(fault)}
    emitter = watch.emitter(classifier.grid, now, onset, evidence)
    if fault is None and verdict.probability(Cause.CLOCK) >= CERTAINTY:
        for channel, jumped in watch.blame_clocks(emitter, classifier, verdict).items():
            memory.learned.baseline[channel] += jumped
        memory.window_start, memory.due = len(memory.buffer), min(memory.due, now + SHORT_WINDOW)
    elif fault or physical(verdict):
        alone = memory.post_event is None
        post_event = watch.expect_level(onset, now)
        post_event.comparable = alone
        post_event.verdict, post_event.fault = verdict, fault
        single = len(verdict.likeliest_switching()) == 1
        if fault and not (single and verdict.certainty(classifier.grid) >= CERTAINTY_AFTER_FAULT):
            emitter.disturbance(fault, Cause.FAULT)
        elif verdict.probability(Cause.SWITCHING) >= CERTAINTY:
            post_event.switched = emitter.switch(verdict)
        else:
            emitter.disturbance(verdict)
    elif verdict.probability(Cause.SWITCHING) > WORTH_WAITING and not memory.post_event:
        watch.expect_level(onset, now).verdict = verdict
    watch.refresh()
