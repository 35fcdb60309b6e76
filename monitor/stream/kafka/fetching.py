"""Batches of messages, from offsets that the caller keeps.

librdkafka fetches them. It takes about half of aiokafka's time, and does so without holding the interpreter.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import confluent_kafka
from aiokafka import TopicPartition
from confluent_kafka import Consumer, KafkaException

from monitor.stream.connection import Connection
from monitor.stream.kafka.polling import open_consumer, poll
from monitor.stream.logs import Throttle, log
from monitor.stream.wire.messages import Message

# Handing messages over costs as much as hundreds of frames, so those that come this close together go as one.
LINGER_SECONDS = 0.003
MOST_MESSAGES = 10_000
ANSWER_SECONDS = 2

_SETTINGS = {"auto.offset.reset": "error", "queued.max.messages.kbytes": 4 << 10, "fetch.queue.backoff.ms": 3}


@dataclass(frozen=True)
class RecordBatch:
    """All that a partition holds from `start` until just before `end`."""

    tp: TopicPartition
    start: int
    end: int
    messages: list[Message]
    out_of_range: bool = False
    """Whether the partition has no offset `start`, any longer or yet."""


class Fetcher:
    """One thread owns the consumer, so that waiting for it and closing it hold nothing else up."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._throttle = connection, Throttle()
        self._thread = ThreadPoolExecutor(1, "reader")
        self._consumer: Consumer | None = None
        self._positions: dict[TopicPartition, int] = {}
        self.ends: dict[TopicPartition, int] = {}
        """The offset after each partition's last, as of the latest fetch."""

    async def batches(self, starts: Mapping[TopicPartition, int], patience: float) -> list[RecordBatch]:
        return await asyncio.wrap_future(self._thread.submit(self._read, starts, patience))

    def restart(self) -> None:
        """Forget all that is known of the topics, which may have been replaced."""
        self._thread.submit(self._disconnect)

    def close(self) -> None:
        self.restart()
        self._thread.shutdown(wait=False)

    def _read(self, starts: Mapping[TopicPartition, int], patience: float) -> list[RecordBatch]:
        consumer = self._consumer = self._consumer or self._connect(starts)
        self._move_to(consumer, starts)
        messages, ends, errors = poll(consumer, MOST_MESSAGES, patience, LINGER_SECONDS)
        by_partition = defaultdict(list)
        for message in messages:
            by_partition[message.topic, message.partition].append(message)
        for tp in starts:
            if own := by_partition[tp]:
                self._positions[tp] = own[-1].offset + 1
            # The end can lie beyond the last message, because transactions leave offsets that no message has.
            self._positions[tp] = max(self._positions[tp], ends.get(tp, 0))
            if (end := consumer.get_watermark_offsets(_librdkafka_partition(tp), cached=True)[1]) >= 0:
                self.ends[tp] = end
        troubled = [tp for tp in starts if tp in errors]  # the consumer may have given up on these
        for tp in troubled:
            if self._throttle.allows(errors[tp].name()):
                log.warning("a fetch failed", topic=tp.topic, partition=tp.partition, error=errors[tp].str())
        found = [
            RecordBatch(tp, start, self._positions[tp], by_partition[tp])
            for tp, start in starts.items()
            if self._positions[tp] != start
        ]
        if troubled:
            unmoved = (tp for tp in troubled if self._positions[tp] == starts[tp])
            lacking = [tp for tp in unmoved if self._lacks(consumer, tp, starts[tp])]
            found += [RecordBatch(tp, starts[tp], starts[tp], [], out_of_range=True) for tp in lacking]
            self._disconnect()
            time.sleep(0 if found else patience)
        return found

    def _move_to(self, consumer: Consumer, starts: Mapping[TopicPartition, int]) -> None:
        """The library drops what it had fetched of a partition that is taken from it."""
        if stale := [tp for tp, position in self._positions.items() if starts.get(tp) != position]:
            consumer.incremental_unassign([_librdkafka_partition(tp) for tp in stale])
        if new := [tp for tp, start in starts.items() if self._positions.get(tp) != start]:
            consumer.incremental_assign([_librdkafka_partition(tp, starts[tp]) for tp in new])
        self._positions = dict(starts)

    def _lacks(self, consumer: Consumer, tp: TopicPartition, offset: int) -> bool:
        with suppress(KafkaException):
            first, end = consumer.get_watermark_offsets(_librdkafka_partition(tp), ANSWER_SECONDS)
            return not first <= offset <= end
        return False

    def _connect(self, tps: Collection[TopicPartition]) -> Consumer:
        consumer = open_consumer(self._connection, _SETTINGS)
        # Asking first finds the leaders, which the library would otherwise wait half a second for.
        with suppress(KafkaException):
            for topic in {tp.topic for tp in tps}:
                consumer.list_topics(topic, ANSWER_SECONDS)
        return consumer

    def _disconnect(self) -> None:
        consumer, self._consumer, self._positions = self._consumer, None, {}
        if consumer:
            consumer.close()


def _librdkafka_partition(tp: TopicPartition, *offset: int) -> confluent_kafka.TopicPartition:
    return confluent_kafka.TopicPartition(*tp, *offset)
