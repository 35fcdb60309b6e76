"""One network's messages in, events and rejections out. It does no I/O, so a worker and a replay share it."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from monitor.core.arrays import Ints
from monitor.core.clock import HOUR, Micros
from monitor.core.commands import Command
from monitor.core.detector import Monitored, Status
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event, Stage
from monitor.core.runtime.packing import pack
from monitor.core.telemetry.readings import Readings
from monitor.stream.pipeline.alignment import Aligner
from monitor.stream.pipeline.arrivals import Arrivals, Pauses, Starvation, patience
from monitor.stream.pipeline.output import Backlog, ClockFaults, Late, Leap, Mark, Rewind, Unused
from monitor.stream.pipeline.state import PipelineState
from monitor.stream.wire.decoding import Decoder
from monitor.stream.wire.frames import Frames
from monitor.stream.wire.messages import Forwarded, Message
from monitor.stream.wire.rejections import Reason, Rejection
from monitor.stream.wire.status import Reply


@dataclass
class StepResult:
    events: list[Event] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    frames: int = 0
    backfilled: int = 0
    """Values that came after their frames, and were used."""


class Pipeline:
    def __init__(self, model: Monitored, wait: Micros | None = None, decoder: Decoder | None = None) -> None:
        self._model, self._wait = model, wait
        self._detector = model.detector()
        self._decoder = decoder or Decoder(model.site)
        self._aligner = Aligner(len(model.site.sensors), wait, self._detector.backfill_span)
        self._forwarded = Forwarded()
        self._orphans: dict[str, Event] = {}
        self._before_leap: bytes | None = None
        self._starvation, self._pauses = Starvation(), Pauses()

    def take(self, messages: Sequence[Message]) -> StepResult:
        outcome, decode, align = StepResult(), self._decoder.decode, self._aligner.add
        for message in messages:
            received = 1000 * message.timestamp
            if message.headers:
                if self._forwarded.repeats(message):
                    continue
                received = message.received()
            try:
                content = decode(message.value)
            except InputError as error:
                self._refuse(message, Reason.MALFORMED, error, outcome)
                continue
            if type(content) is Frames and not content.flaws:
                if unused := align(content, message.offset, received):
                    self._reject(unused, message, outcome)
            elif isinstance(content, Frames | list):
                self._align_parts(content if isinstance(content, list) else [content], message, outcome)
            else:
                self._detect(outcome)
                self._obey(content, message, outcome)
        self._detect(outcome)
        if self._orphans:
            self._settle_orphans(outcome)
        self._note_arrivals(messages, outcome)
        return outcome

    def status(self) -> Status:
        return self._detector.status()

    def status_and_arrivals(self) -> tuple[Status, Arrivals]:
        return self.status(), self.arrivals()

    def arrivals(self) -> Arrivals:
        watermark, wait, starvation = self._aligner.state.framing.watermark, self._aligner.wait, self._starvation
        return Arrivals(
            received=watermark.front - watermark.lead if watermark.front else None,
            longest_silence=max(patience(wait), self._pauses.longest_usual()) if watermark.step else HOUR,
            upload_pause=self._pauses.longest_usual(),
            blindness=starvation.cause if starvation.is_blind(wait, bool(watermark.step)) else "",
            frames_closing=not starvation.last,
        )

    def restate(self) -> list[Event]:
        """Return the last event of each open anomaly, for an events topic that has lost them."""
        return self._detector.book.last_events()

    def snapshot(self) -> bytes:
        model, alignment = self._model, self._aligner.state
        before_leap = self._before_leap if alignment.clocks.probation else None
        parts = self._detector.snapshot(), self._forwarded, self._orphans, alignment, before_leap, self._pauses
        return pack(PipelineState(model.fingerprint, model.site.names(), *parts))

    def restore(self, snapshot: bytes) -> list[Event] | None:
        """Go on from a snapshot. If another model took it, return the events of the change."""
        state, names = PipelineState.read(snapshot), self._model.site.names()
        self._forwarded, self._orphans, self._pauses = state.forwarded, state.orphans, state.pauses
        alignment = state.alignment if state.sensors == names else state.alignment.remapped(state.sensors, names)
        self._aligner = Aligner(len(names), self._wait, self._detector.backfill_span, alignment)
        if state.fingerprint == self._model.fingerprint:
            self._detector.restore(state.detector)
            self._before_leap = state.before_leap
            return None
        cleared = self._detector.succeed(state.detector, state.sensors)
        return _not_before(self._newest, cleared) + self._restate_clock_faults()

    def adopt(self, announced: Iterable[Event]) -> None:
        """Take over the *orphans*: anomalies that the events topic shows as open, and that this state lacks.

        Each is cleared as `state_lost` once the readings have passed its last event without raising it again.
        """
        self._forwarded.offsets = {}  # this follows a break, after which offsets may have started again
        known = self._detector.book.anomalies
        self._orphans = {event.subject: event for event in announced if event.subject not in known}

    @property
    def _newest(self) -> Micros:
        return self._aligner.state.framing.watermark.front

    def _align_parts(self, parts: list[Frames], message: Message, outcome: StepResult) -> None:
        for frames in parts:
            outcome.rejections += [Rejection.of(message, *flaw) for flaw in frames.flaws]
            if frames.columns:
                self._reject(self._aligner.add(frames, message.offset, message.received()), message, outcome)

    def _reject(self, unused: list[Unused], message: Message, outcome: StepResult) -> None:
        for reason, detail, readings, offset in unused:
            source = message
            if offset != message.offset:
                source = Message(message.topic, message.partition, offset, -1, message.key, None)
            outcome.rejections.append(Rejection.of(source, reason, detail, readings))

    def _detect(self, outcome: StepResult) -> None:
        readings, decided, marks = self._aligner.take()
        start = 0
        for stop, newest, mark in marks:
            self._update(readings[start:stop], decided[start:stop], outcome)
            outcome.events += _not_before(newest, self._apply_mark(mark, newest, outcome))
            start = stop
        self._update(readings[start:], decided[start:], outcome)

    def _update(self, readings: Readings, decided: Ints, outcome: StepResult) -> None:
        if len(readings):
            outcome.frames += len(readings)
            for event in self._detector.update(readings):
                frame = min(int(readings.times.searchsorted(event.time)), len(decided) - 1)
                outcome.events += _not_before(int(decided[frame]), [event])

    def _apply_mark(self, mark: Mark, newest: Micros, outcome: StepResult) -> list[Event]:
        match mark:
            case Late(readings):
                outcome.backfilled += int((readings.values == readings.values).sum())
                return self._detector.backfill(readings)
            case Backlog(delay):
                self._detector.expect_delay(delay)
                return []
            case Leap():
                self._before_leap = self._detector.snapshot()
                return []
            case Rewind(to_start):
                earlier = None if to_start else self._before_leap
                return self._detector.rewind(earlier or self._model.detector().snapshot(), newest)
            case ClockFaults(errors):
                return self._detector.report_clocks(errors, newest)

    def _obey(self, command: Command, message: Message, outcome: StepResult) -> None:
        try:
            outcome.events += _not_before(self._newest, self._detector.obey(command)) + self._restate_clock_faults()
        except InputError as error:
            self._refuse(message, Reason.REFUSED_COMMAND, error, outcome)
        else:
            if reply_id := message.reply_id():
                outcome.replies.append(Reply(reply_id, None))

    def _refuse(self, message: Message, reason: Reason, error: InputError, outcome: StepResult) -> None:
        outcome.rejections.append(rejection := Rejection.of(message, reason, str(error)))
        if reply_id := message.reply_id():
            outcome.replies.append(Reply(reply_id, rejection.detail))

    def _restate_clock_faults(self) -> list[Event]:
        """Raise again those that an operator or a new model has cleared, and that are still there."""
        return self._detector.report_clocks(self._aligner.state.clocks.errors, self._newest)

    def _note_arrivals(self, messages: Sequence[Message], outcome: StepResult) -> None:
        watermark, wait = self._aligner.state.framing.watermark, self._aligner.wait
        if outcome.frames:
            self._starvation = Starvation()
            if self._detector.backfill_span:
                self._pauses.note(watermark.front - watermark.lead, wait)
        elif messages:
            self._starvation.note(messages[0].received(), messages[-1].received(), outcome.rejections, wait)

    def _settle_orphans(self, outcome: StepResult) -> None:
        for event in outcome.events:
            self._orphans.pop(event.subject, None)
        closed = self._aligner.state.framing.closed
        for orphan in [event for event in self._orphans.values() if event.time < closed]:
            del self._orphans[orphan.subject]
            finding = replace(orphan.finding, evidence=orphan.finding.evidence | {"cleared_by": "state_lost"})
            event_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"mainsight:state_lost|{orphan.id}"))
            outcome.events.append(replace(orphan, id=event_id, stage=Stage.CLEARED, finding=finding))


def _not_before(time: Micros, events: list[Event]) -> list[Event]:
    return [replace(event, time=max(event.time, time)) for event in events]
