"""Topics, read from outside any consumer group."""

import time
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from threading import Event as Signal

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event, Stage
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import PATIENCE_SECONDS, Cluster
from monitor.stream.kafka.polling import open_consumer, poll
from monitor.stream.wire.events import decode_event
from monitor.stream.wire.messages import Message

# How often a follower looks for topics and partitions that are new.
DISCOVERY_SECONDS = 1
# How long a follower that is told to stop goes on with what is already coming.
LAST_READ_SECONDS = 0.5
# A read to the end that gets nothing for this long has lost its broker.
SILENCE_SECONDS = 60
# Enough for the events that a worker sends again after a fault.
IDS_REMEMBERED = 200_000

_SETTINGS = {"queued.max.messages.kbytes": 16 << 10}
# What a broker answers while a partition is still being made, or is changing its leader.
_NO_LEADER_YET = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


def read_batches(
    cluster: Cluster,
    wanted: Callable[[str, int], bool],
    since: Micros | None = None,
    follow: bool = False,
    stop: Signal | None = None,
    at_end: Callable[[], None] = lambda: None,
) -> Generator[list[Message], None, None]:
    """Yield what the wanted partitions hold, from a broker time on.

    A follower gets an empty list when all is quiet, and a call of `at_end` after each list once it has caught up.
    """
    try:
        with closing(open_consumer(cluster.connection, _SETTINGS)) as consumer:
            reading = _Reading(cluster, consumer, wanted, since)
            reading.discover()
            yield from reading.follow(stop or Signal(), at_end) if follow else reading.to_end(stop or Signal())
    except KafkaException as error:
        raise InputError(f"can't read from {cluster.connection.broker}: {error.args[0].str()}") from None


def read_events(connection: Connection, follow: bool = False, stop: Signal | None = None) -> Iterator[Event]:
    """Yield each event of the events topic once."""
    batches = read_batches(Cluster(connection), lambda topic, _: topic == connection.events_topic, None, follow, stop)
    return distinct_events(message for batch in batches for message in batch)


def distinct_events(messages: Iterable[Message]) -> Iterator[Event]:
    seen: OrderedDict[str, None] = OrderedDict()
    for message in messages:
        if (event := decode_event(message.value)) is None or event.id in seen:
            continue
        seen[event.id] = None
        if len(seen) > IDS_REMEMBERED:
            seen.popitem(last=False)
        yield event


def open_anomalies(events: Iterable[Event]) -> list[Event]:
    """Return the last event of each anomaly that is still open."""
    latest: dict[str, Event] = {}
    for event in events:
        latest[event.subject] = event
        if event.stage == Stage.CLEARED:
            del latest[event.subject]
    return list(latest.values())


class _Reading:
    def __init__(
        self, cluster: Cluster, consumer: Consumer, wanted: Callable[[str, int], bool], since: Micros | None
    ) -> None:
        self._cluster, self._consumer, self._wanted, self._since = cluster, consumer, wanted, since
        self._partitions: set[tuple[str, int]] = set()
        self._unfinished: set[tuple[str, int]] = set()
        self._ends: dict[tuple[str, int], int] = {}

    def discover(self) -> None:
        counts = self._cluster.partition_counts()
        found = {(topic, part) for topic, count in counts.items() for part in range(count) if self._wanted(topic, part)}
        if not (new := found - self._partitions):
            return
        # Asking first also finds the leaders, which the library would otherwise wait half a second for.
        for tp in new:
            self._ends[tp] = self._end_of(TopicPartition(*tp))
        starts = [TopicPartition(*tp, OFFSET_BEGINNING) for tp in new]
        if self._since is not None and not self._cluster.embedded:
            times = [TopicPartition(*tp, max(0, self._since // 1000)) for tp in new]
            starts = self._consumer.offsets_for_times(times, timeout=PATIENCE_SECONDS)
        self._consumer.incremental_assign(starts)
        self._partitions |= new
        self._unfinished |= {tp for tp in new if self._ends[tp]}

    def follow(self, stop: Signal, at_end: Callable[[], None]) -> Iterator[list[Message]]:
        discovered = time.monotonic()
        while not stop.is_set():
            yield self._poll()
            if not self._unfinished:
                at_end()
            if time.monotonic() - discovered > DISCOVERY_SECONDS:
                with suppress(KafkaException):  # a follower outlasts a broker's restart
                    self.discover()
                discovered = time.monotonic()
        deadline = time.monotonic() + LAST_READ_SECONDS
        while time.monotonic() < deadline and (batch := self._poll()):
            yield batch

    def to_end(self, stop: Signal) -> Iterator[list[Message]]:
        ends, heard = self._ends, time.monotonic()
        while self._unfinished and not stop.is_set():
            if batch := self._poll():
                yield [message for message in batch if message.offset < ends[message.topic, message.partition]]
                heard = time.monotonic()
            elif time.monotonic() - heard > SILENCE_SECONDS:
                raise InputError(f"the broker at {self._cluster.connection.broker} has stopped answering")

    def _end_of(self, partition: TopicPartition) -> int:
        """Return the offset after its last. The library doesn't ask again by itself when there is no leader."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self._consumer.get_watermark_offsets(partition, PATIENCE_SECONDS)[1]
            except KafkaException as error:
                if error.args[0].code() not in _NO_LEADER_YET or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def _poll(self) -> list[Message]:
        batch, ends, _ = poll(self._consumer, 256)
        self._unfinished -= ends.keys()
        if self._unfinished:
            last = (m for m in batch if m.offset + 1 >= self._ends[m.topic, m.partition])
            self._unfinished -= {(message.topic, message.partition) for message in last}
        return batch
