"""One network's messages in, events and rejections out. It does no I/O, so a worker and a replay share it."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from monitor.core.clock import Micros
from monitor.core.commands import Command
from monitor.core.detector import Monitored, Status
from monitor.core.errors import InputError
from monitor.core.events import Event, Stage
from monitor.core.packing import pack, unpack
from monitor.stream.pipeline.alignment import Aligner, Alignment
from monitor.stream.wire import Decoder, Frames
from monitor.stream.wire.messages import Forwarded, Message
from monitor.stream.wire.rejections import Reason, Rejection


@dataclass
class Outcome:
    events: list[Event] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    frames: int = 0


@dataclass(frozen=True)
class PipelineState:
    fingerprint: str
    sensors: list[str]
    detector: bytes
    alignment: Alignment
    forwarded: Forwarded
    orphans: dict[str, Event]


class Pipeline:
    def __init__(self, model: Monitored, wait: Micros | None = None) -> None:
        self._model, self._wait = model, wait
        self._detector = model.detector()
        self._decoder = Decoder(model.site)
        self._aligner = Aligner(len(model.site.sensors), wait)
        self._forwarded = Forwarded()
        self._orphans: dict[str, Event] = {}

    def take(self, messages: Iterable[Message]) -> Outcome:
        outcome = Outcome()
        for message in messages:
            if message.headers and self._forwarded.repeats(message):
                continue
            try:
                content = self.decode(message)
            except InputError as error:
                outcome.rejections.append(Rejection.of(message, Reason.MALFORMED, str(error)))
                continue
            if isinstance(content, Frames):
                self._align(content, message, outcome)
            elif content:
                self._detect(outcome)
                self._obey(content, message, outcome)
        self._detect(outcome)
        if self._orphans:
            self._settle_orphans(outcome)
        return outcome

    def decode(self, message: Message) -> Frames | Command | None:
        """Return what a message says, or None to pass it over."""
        return self._decoder.decode(message.value)

    def status(self) -> Status:
        return self._detector.status()

    def snapshot(self) -> bytes:
        model, detector = self._model, self._detector.snapshot()
        alignment = self._aligner.state
        return pack(
            PipelineState(model.fingerprint, model.site.names(), detector, alignment, self._forwarded, self._orphans)
        )

    def restore(self, snapshot: bytes) -> list[Event] | None:
        """Go on from a snapshot. If another model took it, return the events that clear that model's anomalies."""
        state, names = unpack(snapshot, PipelineState), self._model.site.names()
        self._forwarded, self._orphans = state.forwarded, state.orphans
        alignment = state.alignment if state.sensors == names else state.alignment.remapped(state.sensors, names)
        self._aligner = Aligner(len(names), self._wait, alignment)
        if state.fingerprint == self._model.fingerprint:
            self._detector.restore(state.detector)
            return None
        return self._not_backdated(self._detector.succeed(state.detector))

    def adopt(self, announced: Iterable[Event]) -> None:
        """Answer for anomalies that the events topic shows as open, and that this state has never heard of.

        Each is cleared as `state_lost` once the readings have passed its last event without raising it again.
        """
        self._forwarded = Forwarded()  # this follows a break, after which offsets may have started again
        known = self._detector.book.anomalies
        self._orphans = {event.subject: event for event in announced if event.subject not in known}

    def _align(self, frames: Frames, message: Message, outcome: Outcome) -> None:
        if unknown := frames.layout.unknown:
            detail = f"{self._model.site.name} has no sensor {', '.join(map(repr, unknown[:20]))}"
            lost = len(unknown) * len(frames.times)
            outcome.rejections.append(Rejection.of(message, Reason.UNKNOWN_SENSOR, detail, lost))
        if frames.layout.columns:
            for reason, detail, readings, offset in self._aligner.add(frames, message.offset, message.received()):
                source = message
                if offset != message.offset:
                    source = Message(message.topic, message.partition, offset, -1, message.key, None)
                outcome.rejections.append(Rejection.of(source, reason, detail, readings))

    def _detect(self, outcome: Outcome) -> None:
        readings, decided = self._aligner.take()
        if not len(readings):
            return
        outcome.frames += len(readings)
        for event in self._detector.update(readings):
            frame = min(int(readings.times.searchsorted(event.time)), len(decided) - 1)
            outcome.events.append(replace(event, time=max(event.time, int(decided[frame]))))

    def _obey(self, command: Command, message: Message, outcome: Outcome) -> None:
        try:
            outcome.events += self._not_backdated(self._detector.obey(command))
        except InputError as error:
            outcome.rejections.append(Rejection.of(message, Reason.REFUSED_COMMAND, str(error)))

    def _not_backdated(self, events: list[Event]) -> list[Event]:
        return [replace(event, time=max(event.time, self._aligner.state.decided)) for event in events]

    def _settle_orphans(self, outcome: Outcome) -> None:
        for event in outcome.events:
            self._orphans.pop(event.subject, None)
        for orphan in [event for event in self._orphans.values() if event.time < self._aligner.state.closed]:
            del self._orphans[orphan.subject]
            finding = replace(orphan.finding, evidence=orphan.finding.evidence | {"cleared_by": "state_lost"})
            event_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"mainsight:state_lost|{orphan.id}"))
            outcome.events.append(replace(orphan, id=event_id, stage=Stage.CLEARED, finding=finding))
