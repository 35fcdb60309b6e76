"""Each network's state, as the status topic, the readiness probe and the gauges tell it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from monitor.core.clock import SECOND, to_datetime, to_micros
from monitor.core.detector import Status
from monitor.core.telemetry.sensors import Site
from monitor.stream.pipeline.arrivals import Arrivals
from monitor.stream.wire.status import NetworkState, NetworkStatus, Work

HEARTBEAT_SECONDS = 10
# Without progress for this long, a network counts as failed.
STALL_SECONDS = 120
# These bound the size of a status.
MOST_DISTRICTS, MOST_WORKS, MOST_ELEMENTS = 200, 50, 50


@dataclass(frozen=True)
class Vitals:
    """What is known of a network without asking its detector, which may be busy."""

    site: Site
    fingerprint: str
    up: bool
    failure: str
    """Why it last had to start again."""
    idle_seconds: float
    lag: int | None
    checkpoint_age: float
    status: Status | None
    arrivals: Arrivals

    def state(self, now: datetime) -> tuple[NetworkState, str]:
        arrivals = self.arrivals
        if not self.up:
            return (
                (NetworkState.FAILED, f"it has failed: {self.failure}")
                if self.failure
                else (NetworkState.STARTING, "it is starting")
            )
        if self.idle_seconds > STALL_SECONDS:
            return NetworkState.FAILED, f"it has made no progress for {STALL_SECONDS} s"
        if arrivals.blindness:
            return NetworkState.BLIND, f"messages arrive, but none can be used: {arrivals.blindness}"
        if arrivals.received is None:
            return NetworkState.NO_READINGS, "no reading has come yet"
        if to_micros(now) - arrivals.received <= arrivals.longest_silence:
            return NetworkState.WATCHING, ""
        if self.lag and self.idle_seconds < HEARTBEAT_SECONDS and arrivals.frames_closing:
            return NetworkState.STARTING, "it is catching up"
        usual = timedelta(seconds=arrivals.longest_silence // SECOND)
        return NetworkState.NO_READINGS, f"no reading has come for longer than {usual}"


class StatusBoard:
    """Decides when a status is due: at each heartbeat, and when it has changed."""

    def __init__(self) -> None:
        self._sent: dict[str, NetworkStatus] = {}

    def due(self, networks: list[Vitals], now: datetime, stopping: bool = False) -> list[NetworkStatus]:
        earlier, self._sent, due = self._sent, {}, []
        for vitals in networks:
            status, last = _describe(vitals, now, stopping), earlier.get(vitals.site.source)
            if last and last.state == status.state:
                status = replace(status, since=last.since)
            if last and _news(last) == _news(status) and (now - last.sent).total_seconds() < HEARTBEAT_SECONDS - 1:
                status = last
            else:
                due.append(status)
            self._sent[status.source] = status
        return due


def _news(status: NetworkStatus) -> object:
    return status.state, status.sensors_in_use, status.open_anomalies, status.planned_work


def _describe(vitals: Vitals, now: datetime, stopping: bool) -> NetworkStatus:
    site, status, received = vitals.site, vitals.status or Status(None, [], {}, False), vitals.arrivals.received
    state, reason = (NetworkState.STOPPED, "its worker was stopped") if stopping else vitals.state(now)
    last_received = None if received is None else to_datetime(received)
    works = sorted(status.works, key=lambda work: work.start)[:MOST_WORKS]
    return NetworkStatus(
        source=site.source,
        name=site.name,
        timezone=site.timezone,
        fingerprint=vitals.fingerprint,
        state=state,
        reason=reason,
        since=last_received if state == NetworkState.NO_READINGS and last_received else now,
        sent=now,
        heartbeat_s=HEARTBEAT_SECONDS,
        last_reading=None if status.time is None else to_datetime(status.time),
        last_received=last_received,
        sensors=len(site.sensors),
        sensors_in_use=len(site.sensors) - len(status.faulty_sensors()),
        open_anomalies=len(status.anomalies),
        planned_work=tuple(
            Work(to_datetime(work.start), to_datetime(work.until), work.note, work.elements[:MOST_ELEMENTS])
            for work in works
        ),
        districts=tuple(status.districts[:MOST_DISTRICTS]),
    )
