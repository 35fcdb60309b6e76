"""Copies the readings of one of the user's topics to the readings topics, where they join the commands.

One worker of a group does this. A copy names the offset that it came from, so a pipeline passes over those that are
sent again after a crash, and a replay needs nothing but the readings topic.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from threading import Event as Signal
from threading import Thread

from confluent_kafka import KafkaException, TopicPartition

from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import PATIENCE_SECONDS, Cluster, Topic
from monitor.stream.kafka.merging import MergedPartitions
from monitor.stream.kafka.polling import open_consumer
from monitor.stream.logs import Throttle, log
from monitor.stream.publisher import Publisher
from monitor.stream.wire.messages import SOURCE_HEADER, Message
from monitor.stream.wire.rejections import Reason, Rejection
from monitor.stream.wire.routing import Router
from monitor.stream.wire.shapes import Shape
from monitor.stream.worker.metrics import Metrics

COMMIT_SECONDS, TOPIC_CHECK_SECONDS, RETRY_SECONDS = 1, 10, 0.5
_SETTINGS = {"queued.max.messages.kbytes": 8 << 10}


class Relay:
    def __init__(
        self, connection: Connection, topic: str, sites: Sequence[Site], shape: Shape, group: str, metrics: Metrics
    ) -> None:
        self._connection, self._topic, self._group = connection, topic, f"{group}-relay"
        self._router, self._throttle, self._stop = Router(sites, shape), Throttle(), Signal()
        self._counts = {fate: metrics.source_messages.labels(topic, fate) for fate in ("used", "other", "rejected")}
        self.problem = ""

    def start(self, is_ours: Callable[[], bool]) -> None:
        """Relay whenever `is_ours` says that it is this worker's turn."""
        Thread(target=self._run, args=[is_ours], name="relay", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self, is_ours: Callable[[], bool]) -> None:
        while not self._stop.wait(RETRY_SECONDS):
            try:
                if is_ours():
                    self._relay(lambda: is_ours() and not self._stop.is_set())
                else:
                    self.problem = ""
            except (InputError, KafkaException) as error:
                self._complain(str(error))
            except Exception as error:
                log.exception("the relay failed; it starts again", topic=self._topic)
                self._complain(repr(error))

    def _relay(self, goes_on: Callable[[], bool]) -> None:
        """Return when the topic has been replaced or has grown."""
        cluster = Cluster(self._connection)
        if (topic := cluster.existing([self._topic]).get(self._topic)) is None:
            raise InputError("there is no such topic")
        consumer = open_consumer(self._connection, _SETTINGS | {"group.id": self._group})
        with closing(consumer), Publisher(self._connection) as publisher:
            partitions = [TopicPartition(topic.name, number) for number in range(topic.partitions)]
            starts = consumer.committed(partitions, PATIENCE_SECONDS)
            # Commit nothing until a message has been usable: the options may be wrong, and a restart must read all.
            is_proven, self.problem = any(start.offset >= 0 for start in starts), ""
            stream, done = MergedPartitions(consumer, starts), dict[int, int]()
            committed_at = checked_at = time.monotonic()
            while goes_on():
                for message in stream.poll():
                    is_proven |= self._pass_on(message, topic, publisher)
                    done[message.partition] = message.offset + 1
                if is_proven:
                    self.problem = ""
                elif done:
                    self._complain(f"no message has been a reading: {self._router.passed_over}")
                if is_proven and done and time.monotonic() - committed_at > COMMIT_SECONDS:
                    publisher.flush()
                    consumer.commit(offsets=[TopicPartition(topic.name, *each) for each in done.items()])
                    done, committed_at = {}, time.monotonic()
                if time.monotonic() - checked_at > TOPIC_CHECK_SECONDS:
                    if cluster.existing([topic.name]) != {topic.name: topic}:
                        return
                    checked_at = time.monotonic()

    def _pass_on(self, message: Message, topic: Topic, publisher: Publisher) -> bool:
        routed, faults = self._router.route(message)
        source = f"{topic.identity}:{message.partition}:{message.offset}"
        for site, value in routed:
            publisher.send_raw(site, value, headers=[(SOURCE_HEADER, source.encode())])
        if faults:
            publisher.reject(Rejection.of(message, Reason.MALFORMED, faults[0]))
            self._router.passed_over = faults[0]
        self._counts["rejected" if faults else "used" if routed else "other"].inc()
        return bool(routed)

    def _complain(self, cause: str) -> None:
        self.problem = f"the topic {self._topic}: {cause}"
        if self._throttle.allows():
            log.warning("can't use a topic", topic=self._topic, error=cause)
