"""First contact with a cluster, and the topics that the product keeps there."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from aiokafka.partitioner import murmur2
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from monitor.core.clock import DAY
from monitor.core.errors import InputError
from monitor.stream.connection import Connection

PATIENCE_SECONDS = 10
# As many workers as this can share a domain. Every partition makes each fetch dearer.
READINGS_PARTITIONS = 6

_Settings = dict[str, int | str]
_DAY_MS = DAY // 1000
# The broker stamps readings, so that a producer's wrong clock can't upset retention.
_READINGS_SETTINGS: _Settings = {"retention.ms": 7 * _DAY_MS, "message.timestamp.type": "LogAppendTime"}
# Every event stays for 90 days, and the last one of each anomaly for good.
_EVENTS_SETTINGS: _Settings = {"cleanup.policy": "compact", "min.compaction.lag.ms": 90 * _DAY_MS}
# Heartbeats are compacted soon, so that a reader has little to go through.
_STATUS_SETTINGS: _Settings = {"cleanup.policy": "compact", "segment.ms": 600_000, "min.compaction.lag.ms": 60_000}
_REJECTED_SETTINGS: _Settings = {"retention.ms": 7 * _DAY_MS, "retention.bytes": 1 << 30, "segment.bytes": 1 << 27}


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    identity: str
    """Differs between topics of one name, in two clusters or after a deletion, whose offsets have nothing in common."""
    cluster: str = ""

    def partition_of(self, name: str) -> int:
        """All that is about one network goes to one partition, which keeps it in order."""
        return home_partition(name.encode(), self.partitions)


def home_partition(key: bytes, partitions: int) -> int:
    """Where Kafka's Java client puts a key."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


class Cluster:
    """A cluster that has answered. One that doesn't gives an `InputError` with the cause."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        errors: list[KafkaError] = []
        settings: dict[str, Any] = connection.librdkafka_settings() | {"error_cb": errors.append}
        try:
            self._admin = AdminClient(settings)
        except KafkaException as error:
            raise InputError(f"the broker's settings can't be used: {error.args[0].str()}") from None
        metadata = self._greet(errors)
        self._brokers = len(metadata.brokers)
        self.embedded = str(metadata.cluster_id).startswith("mockCluster")
        self._cluster_id = metadata.cluster_id

    def partition_counts(self) -> dict[str, int]:
        topics = self._admin.list_topics(timeout=PATIENCE_SECONDS).topics
        return {name: len(topic.partitions) for name, topic in topics.items() if topic.partitions}

    def existing(self, names: Iterable[str]) -> dict[str, Topic]:
        """Describe those of the topics that exist."""
        try:
            counts = self.partition_counts()
            return {name: self._describe(name) for name in names if name in counts}
        except KafkaException as error:
            raise InputError(f"the broker refuses to show a topic: {error.args[0].str()}") from None

    def ensure(self, names: Iterable[str]) -> dict[str, Topic]:
        """Describe topics, after creating those that are missing. Existing ones keep their settings."""
        try:
            existing = self.partition_counts()
            return {name: self._describe(name) if name in existing else self._create(name) for name in names}
        except KafkaException as error:
            raise InputError(f"the broker refuses to create or show a topic: {error.args[0].str()}") from None

    def _greet(self, errors: list[KafkaError]) -> Any:
        deadline, patience = time.monotonic() + PATIENCE_SECONDS, 0.5
        while True:
            try:
                return self._admin.list_topics(timeout=patience)
            except KafkaException:
                self._admin.poll(0)
            causes = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
            refused = [error for error in causes if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)]
            if refused or time.monotonic() > deadline:
                cause = (refused or causes)[-1].str() if causes else "it does not answer"
                raise InputError(f"can't use the broker at {self.connection.broker}: {cause}")
            patience = min(2 * patience, 4)

    def _create(self, name: str) -> Topic:
        if not self.embedded:
            try:
                self._admin.create_topics([self._plan(name)], request_timeout=PATIENCE_SECONDS)[name].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise InputError(f"can't create the topic {name}: {error.args[0].str()}") from None
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.embedded and name not in self.partition_counts() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self._describe(name)

    def _describe(self, name: str) -> Topic:
        if self.embedded:
            # It has no administration, and creates any topic that it is asked about.
            partitions = self._admin.list_topics(name, timeout=PATIENCE_SECONDS).topics[name].partitions
            return Topic(name, len(partitions), f"{self._cluster_id}-{self.connection.broker.rpartition(':')[2]}")
        topic = self._admin.describe_topics(TopicCollection([name]), request_timeout=PATIENCE_SECONDS)[name].result()
        identity = str(topic.topic_id).replace("+", "-").replace("/", "_")
        return Topic(name, len(topic.partitions), identity, self._cluster_id)

    def _plan(self, name: str) -> NewTopic:
        partitions, settings = {
            self.connection.events_topic: (1, _EVENTS_SETTINGS),
            self.connection.rejected_topic: (1, _REJECTED_SETTINGS),
            self.connection.status_topic: (1, _STATUS_SETTINGS),
        }.get(name, (READINGS_PARTITIONS, _READINGS_SETTINGS))
        replicas = min(3, self._brokers)
        config = {setting: str(value) for setting, value in settings.items()}
        config["min.insync.replicas"] = str(max(1, replicas - 1))
        return NewTopic(name, num_partitions=partitions, replication_factor=replicas, config=config)
