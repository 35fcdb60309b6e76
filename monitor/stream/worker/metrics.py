"""What Prometheus sees. Labels come from models and fixed lists, never from messages, so their number is bounded."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from monitor.core.clock import SECOND
from monitor.core.reporting.events import Kind, Stage
from monitor.core.telemetry.sensors import Site
from monitor.stream.wire.rejections import Reason
from monitor.stream.wire.status import NetworkState
from monitor.stream.worker.status import Vitals

MOST_SENSORS_NAMED = 100

_NETWORK = ("domain", "network")
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_GAUGES = {
    "network_up": ("1 while the network's detector is running on this worker.",),
    "network_state": ("1 for the state that the network is in. Only `watching` is good.", "state"),
    "consumer_lag_messages": ("Messages on the network's partition that its detector has yet to pass.",),
    "checkpoint_age_seconds": ("Time since the stored state was last up to date.",),
    "event_time_age_seconds": ("Time since the latest frame was taken.",),
    "upload_pause_seconds": ("The longest normal pause between uploads; 0 where some sensors are live.",),
    "planned_work": ("1 while planned work is under way.",),
    "open_anomalies": ("Anomalies that are open.", "kind"),
    "unacknowledged_anomalies": ("Open anomalies that no operator has acknowledged.", "kind"),
    "leak_flow_cubic_meters_per_second": ("Estimated flow of all open leaks.",),
    "detector_statistic": ("The detector's test statistics.", "statistic"),
    "sensors": ("Sensors, by whether they have an open fault.", "state"),
    "sensor_fault": (f"1 for each faulty sensor, up to {MOST_SENSORS_NAMED} a network.", "sensor"),
    "district_minimum_night_flow_cubic_meters_per_second": ("The lowest hour's net inflow at night.", "district"),
    "district_leakage_cubic_meters_per_second": ("Real losses, estimated from the night flow.", "district"),
    "district_inflow_cubic_meters_per_second": ("Mean net inflow.", "district"),
    "district_unaccounted_cubic_meters_per_second": ("Inflow less billed consumption and leakage.", "district"),
}


class Break(StrEnum):
    """Why a network did not simply go on from its newest checkpoint."""

    CHECKPOINT_DAMAGED = "checkpoint_damaged"
    STATE_LOST = "state_lost"
    MODEL_REPLACED = "model_replaced"
    READINGS_EXPIRED = "readings_expired"
    LOG_CHANGED = "log_changed"


class Metrics(Collector):
    def __init__(self, vitals: Callable[[], Iterable[Vitals]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._vitals = vitals
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="mainsight", registry=self.registry)
        self.frames = self._counter("frames", "Frames that the detector has taken.")
        self.backfilled = self._counter("backfilled_readings", "Values that came after their frames, and were used.")
        self.events = self._counter("events", "Events sent.", "type")
        self.rejected_messages = self._counter("rejected_messages", "Entries sent to the rejected topic.", "reason")
        self.rejected_readings = self._counter("rejected_readings", "Values that were not used.", "reason")
        self.forwarded = self._counter("forwarded_messages", "Messages moved to their key's own partition.")
        self.failures = self._counter("network_failures", "Times that the network's detector had to start again.")
        self.checkpoint_failures = self._counter("checkpoint_failures", "Checkpoints that could not be stored.")
        self.breaks = self._counter("state_breaks", "Times that the newest checkpoint could not be followed.", "cause")
        self.source_messages = Counter(
            "mainsight_source_messages",
            "Messages read from the user's own topics.",
            ["topic", "fate"],
            registry=self.registry,
        )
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
        for counter in (self.frames, self.backfilled, self.failures, self.checkpoint_failures):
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
    current, _ = vitals.state(datetime.now(UTC))
    for state in set(NetworkState) - {NetworkState.STOPPED}:
        yield "network_state", state == current, state
    yield "checkpoint_age_seconds", vitals.checkpoint_age
    if vitals.lag is not None:
        yield "consumer_lag_messages", vitals.lag
    if (status := vitals.status) is None:
        return
    if status.time is not None:
        yield "event_time_age_seconds", time.time() - status.time / SECOND
    yield "upload_pause_seconds", vitals.arrivals.upload_pause / SECOND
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

    for figures in status.districts:
        for name, volume, seconds in (
            ("minimum_night_flow", figures.minimum_night_flow_m3h, 3600),
            ("leakage", figures.leakage_m3h, 3600),
            ("inflow", figures.inflow_m3d, 86400),
            ("unaccounted", figures.unaccounted_m3d, 86400),
        ):
            if volume is not None:
                yield f"district_{name}_cubic_meters_per_second", volume / seconds, figures.district

    faulty = status.faulty_sensors()
    yield "sensors", len(vitals.site.sensors) - len(faulty), "healthy"
    yield "sensors", len(faulty), "faulty"
    for sensor in sorted(faulty)[:MOST_SENSORS_NAMED]:
        yield "sensor_fault", 1, sensor
