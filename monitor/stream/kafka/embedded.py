"""A broker inside this process, for the demo and for quick tests.

It is librdkafka's mock cluster: the real protocol on loopback, in memory, keeping about 5 MB a partition.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

from monitor.stream.connection import Connection


@contextmanager
def embedded_broker() -> Iterator[Connection]:
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    try:
        (broker,) = owner.list_topics(timeout=10).brokers.values()
        yield Connection(f"{broker.host}:{broker.port}")
    finally:
        del owner  # the cluster lives as long as this client
