"""A pipeline's state as checkpoints hold it."""

from dataclasses import dataclass, field

from monitor.core.clock import Micros
from monitor.core.reporting.events import Event
from monitor.core.runtime.packing import unpack
from monitor.stream.pipeline.alignment import Alignment
from monitor.stream.pipeline.arrivals import Pauses
from monitor.stream.pipeline.framing import OpenFrame
from monitor.stream.wire.messages import Forwarded


@dataclass(frozen=True)
class _Common:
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
class _FirstElection:
    step: Micros


@dataclass(frozen=True)
class _FirstAlignment:
    election: _FirstElection
    frames: dict[Micros, OpenFrame]
    closed: Micros


@dataclass(frozen=True)
class _FirstState:
    """The parts of version 1 that version 2 keeps in another form."""

    alignment: _FirstAlignment
