"""The correlator on the events topic, which is also its only store."""

from collections import Counter
from collections.abc import Iterator
from threading import Event as Signal

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from monitor.incidents.correlator import Correlator
from monitor.stream.connection import Connection
from monitor.stream.kafka.reader import read_events
from monitor.stream.publisher import Publisher


def run_agent(correlator: Correlator, connection: Connection, stop: Signal) -> None:
    with Publisher(connection) as publisher:
        correlator.recall(read_events(connection))
        for event in read_events(connection, follow=True, stop=stop):
            for incident in correlator.take(event):
                publisher.announce(incident)
            publisher.flush()


def metrics_app(correlator: Correlator) -> web.Application:
    registry, app = CollectorRegistry(), web.Application()
    registry.register(_IncidentMetrics(correlator))
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    return app


class _IncidentMetrics(Collector):
    def __init__(self, correlator: Correlator) -> None:
        self._correlator = correlator

    def collect(self) -> Iterator[GaugeMetricFamily]:
        correlator = self._correlator
        counts = Counter(anomaly.finding.evidence["rule"] for anomaly in list(correlator.book.anomalies.values()))
        incidents = GaugeMetricFamily("mainsight_open_incidents", "Incidents that are open.", labels=["rule"])
        failing = GaugeMetricFamily("mainsight_rule_failing", "1 while a rule raises exceptions.", labels=["rule"])
        for rule in correlator.rules:
            incidents.add_metric([rule.__name__], counts[rule.__name__])
            failing.add_metric([rule.__name__], rule.__name__ in correlator.failing)
        yield from (incidents, failing)
