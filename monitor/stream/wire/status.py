"""What workers say on the status topic: how each network stands, and what became of a command."""

from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, TypeAlias, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from monitor.core.reporting.district_figures import DistrictFigures

T = TypeVar("T")
Instant: TypeAlias = Annotated[datetime, Meta(tz=True)]

HEARTBEATS_MISSED = 3


class NetworkState(StrEnum):
    STARTING = "starting"
    WATCHING = "watching"
    NO_READINGS = "no_readings"
    BLIND = "blind"
    FAILED = "failed"
    STOPPED = "stopped"


class Work(msgspec.Struct, frozen=True):
    """Planned work that is under way or announced. With no elements, it covers the whole network."""

    start: Instant
    until: Instant
    note: str
    elements: tuple[str, ...]


class NetworkStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One network, as its worker sees it. The key is its `source`."""

    source: str
    name: str
    timezone: str
    fingerprint: Annotated[str, Meta(description="Of the model.")]
    state: Annotated[NetworkState, Meta(description="Only `watching` means that a fault would be noticed.")]
    reason: Annotated[str, Meta(description="The state in a sentence; empty for `watching`.")]
    since: Instant
    sent: Instant
    heartbeat_s: Annotated[float, Meta(gt=0, le=3600, description="The next status follows within this time.")]
    last_reading: Annotated[Instant | None, Meta(description="The time of the latest frame.")] = None
    last_received: Annotated[Instant | None, Meta(description="When the broker got the newest reading.")] = None
    sensors: int
    sensors_in_use: Annotated[int, Meta(description="Those without an open fault.")]
    open_anomalies: int = 0
    planned_work: tuple[Work, ...] = ()
    districts: Annotated[tuple[DistrictFigures, ...], Meta(description="The worst first.")] = ()

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, OSError) as error:
            raise ValueError(f"no time zone {self.timezone!r}") from error

    def is_stale(self, now: datetime) -> bool:
        """Whether its worker has fallen silent."""
        return now - self.sent > timedelta(seconds=HEARTBEATS_MISSED * self.heartbeat_s)


class Reply(msgspec.Struct, frozen=True):
    """What a worker did with a command that asked for a reply. The key is the network's `source` and `/reply`."""

    id: Annotated[str, Meta(description="The value of the command's `mainsight-reply` header.")]
    refusal: Annotated[str | None, Meta(description="Why the command was refused; null if it was carried out.")]


def decode_status(message: bytes | None) -> NetworkStatus | None:
    return _decode(message, NetworkStatus)


def decode_reply(message: bytes | None) -> Reply | None:
    return _decode(message, Reply)


def _decode(message: bytes | None, kind: type[T]) -> T | None:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(message or b"", type=kind)
    return None
