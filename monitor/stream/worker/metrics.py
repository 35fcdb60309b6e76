"""What Prometheus sees. Labels come from models and fixed lists, never from messages, so their number is bounded."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from monitor.core.clock import SECOND
from monitor.core.detector import Status
from monitor.core.events import Kind, Stage
from monitor.core.sensors import Site
from monitor.stream.wire.rejections import Reason

MOST_SENSORS_NAMED = 100

_NETWORK = ("domain", "network")
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_GAUGES = {
    "network_up": ("1 while the network's detector is running on this worker.",),
    "consumer_lag_messages": ("Messages on the network's partition that its detector has yet to pass.",),
    "checkpoint_age_seconds": ("Time since the stored state was last up to date.",),
    "event_time_age_seconds": ("Time since the latest frame was taken.",),
    "planned_work": ("1 while planned work is under way.",),
    "open_anomalies": ("Anomalies that are open.", "kind"),
    "unacknowledged_anomalies": ("Open anomalies that no operator has acknowledged.", "kind"),
    "leak_flow_cubic_meters_per_second": ("Estimated flow of all open leaks.",),
    "detector_statistic": ("The detector's test statistics.", "statistic"),
    "sensors": ("Sensors, by whether they have an open fault.", "state"),
    "sensor_fault": (f"1 for each faulty sensor, up to {MOST_SENSORS_NAMED} a network.", "sensor"),
}


class Break(StrEnum):
    """Why a network did not simply go on from its newest checkpoint."""

    CHECKPOINT_DAMAGED = "checkpoint_damaged"
    STATE_LOST = "state_lost"
    MODEL_REPLACED = "model_replaced"
    READINGS_EXPIRED = "readings_expired"
    LOG_CHANGED = "log_changed"


@dataclass(frozen=True)
class Vitals:
    site: Site
    up: bool
    lag: int | None
    checkpoint_age: float
    status: Status | None


class Metrics(Collector):
    def __init__(self, vitals: Callable[[], Iterable[Vitals]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._vitals = vitals
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="mainsight", registry=self.registry)
        self.frames = self._counter("frames", "Frames that the detector has taken.")
        self.events = self._counter("events", "Events sent.", "type")
        self.rejected_messages = self._counter("rejected_messages", "Entries sent to the rejected topic.", "reason")
        self.rejected_readings = self._counter("rejected_readings", "Values that were not used.", "reason")
        self.forwarded = self._counter("forwarded_messages", "Messages moved to their key's own partition.")
        self.failures = self._counter("network_failures", "Times that the network's detector had to start again.")
        self.checkpoint_failures = self._counter("checkpoint_failures", "Checkpoints that could not be stored.")
        self.breaks = self._counter("state_breaks", "Times that the newest checkpoint could not be followed.", "cause")
        self.latency = Histogram(
            "mainsight_processing_latency_seconds",
            "From the broker receiving the oldest message of a step until the step's events are delivered.",
            ["domain"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )

    def expect(self, site: Site) -> None:
        """Show a network's counters at zero, without which a rate would miss their first step."""
        labels = site.domain, site.name
        for counter in (self.frames, self.failures, self.checkpoint_failures):
            counter.labels(*labels)
        for reason in set(Reason) - {Reason.UNKNOWN_NETWORK}:
            self.rejected_messages.labels(*labels, reason)
            self.rejected_readings.labels(*labels, reason)
        for kind, stage in product(set(Kind) - {Kind.INCIDENT}, Stage):
            self.events.labels(*labels, f"{kind}.{stage}")
        self.latency.labels(site.domain)
        for cause in Break:
            self.breaks.labels(*labels, cause)
        self.rejected_messages.labels(site.domain, "", Reason.UNKNOWN_NETWORK)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"mainsight_{name}", text, labels=[*_NETWORK, *labels])
            for name, (text, *labels) in _GAUGES.items()
        }
        for vitals in self._vitals():
            for name, value, *labels in _samples(vitals):
                families[name].add_metric([vitals.site.domain, vitals.site.name, *labels], value)
        return families.values()

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"mainsight_{name}", text, [*_NETWORK, *labels], registry=self.registry)


def _samples(vitals: Vitals) -> Iterator[tuple[str, float, *tuple[str, ...]]]:
    yield "network_up", vitals.up
    yield "checkpoint_age_seconds", vitals.checkpoint_age
    if vitals.lag is not None:
        yield "consumer_lag_messages", vitals.lag
    if (status := vitals.status) is None:
        return
    if status.time is not None:
        yield "event_time_age_seconds", time.time() - status.time / SECOND
    yield "planned_work", status.paused
    for name, statistic in status.statistics.items():
        yield "detector_statistic", statistic, name

    findings = [anomaly.finding for anomaly in status.anomalies]
    kinds = Tally(finding.kind for finding in findings)
    unseen = Tally(anomaly.finding.kind for anomaly in status.anomalies if not anomaly.acknowledged)
    for kind in Kind:
        yield "open_anomalies", kinds[kind], kind
        yield "unacknowledged_anomalies", unseen[kind], kind
    flow = sum(finding.measures.get("flow_m3h", 0) for finding in findings if finding.kind == Kind.LEAK)
    yield "leak_flow_cubic_meters_per_second", flow / 3600

    faulty = {c.element for finding in findings if finding.kind == Kind.SENSOR_FAULT for c in finding.candidates[:1]}
    yield "sensors", len(vitals.site.sensors) - len(faulty), "healthy"
    yield "sensors", len(faulty), "faulty"
    for sensor in sorted(faulty)[:MOST_SENSORS_NAMED]:
        yield "sensor_fault", 1, sensor
