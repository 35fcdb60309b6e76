"""Whether a network is being watched. Only a recent status from its worker can say that it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from monitor.core.clock import Micros, to_datetime, to_micros
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.stream.wire.status import NetworkState, NetworkStatus, Work
from monitor.web.view.network import NetworkView
from monitor.web.view.words import ago, counted, local_time, sentence


class CoverageLevel(StrEnum):
    """The worst first. The values are classes in the style sheet."""

    BLIND = "blind"
    UNKNOWN = "unknown"
    PAUSED = "paused"
    LIMITED = "limited"
    GOOD = "good"


@dataclass(frozen=True)
class Coverage:
    network: NetworkView
    level: CoverageLevel
    verdict: str
    brief: str
    """One line, which is always in view."""
    remarks: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()
    districts: Sequence[DistrictFigures] = ()
    unseen: int = 0
    """How many open anomalies its worker has that the events topic doesn't show."""

    @property
    def rank(self) -> int:
        return list(CoverageLevel).index(self.level)

    @property
    def is_monitored(self) -> bool:
        return self.level in (CoverageLevel.LIMITED, CoverageLevel.GOOD)


def coverage_of(
    network: NetworkView, status: NetworkStatus | None, now: Micros, unseen: int, is_current: bool
) -> Coverage:
    if not is_current:
        return Coverage(network, CoverageLevel.UNKNOWN, "unknown", "this page is not up to date")
    if status is None:
        advice = "No worker has reported on it. Is one running, with the same --broker and --topic-prefix?"
        return Coverage(network, CoverageLevel.BLIND, "not monitored", "no worker has reported", [advice])

    def when(moment: datetime) -> str:
        return local_time(to_micros(moment.replace(microsecond=0)), network.zone)

    present = max(to_datetime(now), status.last_reading or status.sent)
    under_way = [work for work in status.planned_work if work.start <= present < work.until]
    remarks = _doubts(network, status, unseen)
    sensors = f"{status.sensors_in_use} of {counted(status.sensors, 'sensor')}"
    brief = f"reading {ago(now - to_micros(status.last_reading))}, {sensors}" if status.last_reading else sensors
    if blindness := _blindness(status, now):
        since, reason = blindness
        level, verdict, brief = CoverageLevel.BLIND, "not monitored", f"since {when(since)}"
        remarks.insert(0, f"Since {when(since)}, {ago(now - to_micros(since))}. {sentence(reason)}.")
    elif not status.sensors_in_use:
        level, verdict, brief = CoverageLevel.BLIND, "not monitored", "every sensor is faulty"
    elif ends := [work.until for work in under_way if not work.elements]:
        level, verdict, brief = CoverageLevel.PAUSED, "paused for planned work", f"until {when(max(ends))}"
    elif remarks or under_way or status.sensors_in_use < status.sensors:
        level, verdict = (
            CoverageLevel.LIMITED,
            "monitored" + ", work under way" * bool(under_way) + ", see note" * bool(remarks),
        )
    else:
        level, verdict = CoverageLevel.GOOD, "monitored"
    facts = [
        ("Last reading", when(status.last_reading) if status.last_reading else "none yet"),
        ("In use", sensors),
        *(("Planned work", f"{when(w.start)} to {when(w.until)}, {_scope(w)}") for w in status.planned_work),
    ]
    return Coverage(network, level, verdict, brief, remarks, facts, status.districts, unseen)


def _blindness(status: NetworkStatus, now: Micros) -> tuple[datetime, str] | None:
    """Say since when, and why, a fault would go unnoticed."""
    if status.is_stale(to_datetime(now)) and status.state != NetworkState.STOPPED:
        return status.sent if status.state == NetworkState.WATCHING else status.since, "its worker has fallen silent"
    if status.state != NetworkState.WATCHING:
        return status.since, status.reason
    return None


def _doubts(network: NetworkView, status: NetworkStatus, unseen: int) -> list[str]:
    doubts = []
    if unseen:
        anomalies = counted(unseen, "open anomaly", "open anomalies")
        doubts.append(f"Its worker has {anomalies} that the events topic doesn't show.")
    if network.model and network.model.fingerprint != status.fingerprint:
        doubts.append("Its worker runs another model than the console has, so the map and plots may be out of date.")
    return doubts


def _scope(work: Work) -> str:
    return f"on {', '.join(work.elements) or 'the whole network'}" + f": {work.note}" * bool(work.note)
