"""A pipeline's state as checkpoints hold it."""

from dataclasses import dataclass, field

from monitor.core.clock import Micros
from monitor.core.reporting.events import Event
from monitor.core.runtime.packing import unpack
from monitor.core.telemetry.readings import column_moves
from monitor.stream.pipeline.arrivals import Pauses
from monitor.stream.pipeline.clocks import Clocks
from monitor.stream.pipeline.framing import Framing, OpenFrame
from monitor.stream.pipeline.watermark import Watermark
from monitor.stream.wire.messages import Forwarded


@dataclass
class Alignment:
    """All that an aligner remembers."""

    framing: Framing
    clocks: Clocks = field(default_factory=Clocks)

    @classmethod
    def going_on(cls, sensors: int, closed: Micros, step: Micros, frames: dict[Micros, OpenFrame]) -> "Alignment":
        """Start after a closed frame, with nothing known of the sensors."""
        framing = Framing(Watermark.among(sensors, closed, step), frames, closed)
        framing.backfill.known_from = closed + 1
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


@dataclass(frozen=True)
class _Common:
    """The fields that all versions share."""

    fingerprint: str
    sensors: list[str]
    detector: bytes
    forwarded: Forwarded
    orphans: dict[str, Event]
    version: int = 1


@dataclass(frozen=True)
class PipelineState:
    fingerprint: str
    sensors: list[str]
    detector: bytes
    forwarded: Forwarded
    orphans: dict[str, Event]
    alignment: Alignment
    before_leap: bytes | None
    """The detector as it was before a leap that is on probation."""
    pauses: Pauses = field(default_factory=Pauses)
    version: int = 2

    @classmethod
    def read(cls, snapshot: bytes) -> "PipelineState":
        common = unpack(snapshot, _Common, partial=True)
        if common.version > 1:
            return unpack(snapshot, cls)
        first = unpack(snapshot, _FirstState, partial=True).alignment
        alignment = Alignment.going_on(len(common.sensors), first.closed, first.election.step, first.frames)
        return cls(
            common.fingerprint, common.sensors, common.detector, common.forwarded, common.orphans, alignment, None
        )


@dataclass(frozen=True)
class _FirstWatermark:
    step: Micros


@dataclass(frozen=True)
class _FirstAlignment:
    election: _FirstWatermark
    frames: dict[Micros, OpenFrame]
    closed: Micros


@dataclass(frozen=True)
class _FirstState:
    """The parts of version 1 that version 2 keeps in another form."""

    alignment: _FirstAlignment
