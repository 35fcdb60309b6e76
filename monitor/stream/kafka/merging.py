"""The partitions of a topic as one stream, in the order of Kafka's timestamps."""

import time
from collections import deque
from collections.abc import Sequence

from confluent_kafka import Consumer, TopicPartition

from monitor.stream.kafka.polling import poll
from monitor.stream.wire.messages import Message

MOST_WAITING = 10_000
# A partition that gives nothing for this long, and is not at its end, has lost its leader.
PATIENCE_SECONDS = 10


class MergedPartitions:
    """Without merging, one partition's backlog could be read hours ahead of another's, whose values would be late."""

    def __init__(self, consumer: Consumer, partitions: Sequence[TopicPartition]) -> None:
        self._consumer = consumer
        self._waiting: dict[tuple[str, int], deque[Message]] = {(tp.topic, tp.partition): deque() for tp in partitions}
        self._at_end: set[tuple[str, int]] = set()
        self._paused: set[tuple[str, int]] = set()
        self._moved_at = time.monotonic()
        consumer.assign(list(partitions))

    def poll(self) -> list[Message]:
        messages, ends, _ = poll(self._consumer, MOST_WAITING)
        last = {}
        for message in messages:
            self._waiting[message.topic, message.partition].append(message)
            last[message.topic, message.partition] = message.offset
        self._at_end -= last.keys()
        self._at_end |= {tp for tp, end in ends.items() if end > last.get(tp, -1)}
        merged = self._merge()
        self._throttle()
        return merged

    def _merge(self) -> list[Message]:
        now, merged = time.monotonic(), []
        queues = [queue for tp, queue in self._waiting.items() if queue or tp not in self._at_end]
        if now - self._moved_at > PATIENCE_SECONDS:
            self._at_end |= {tp for tp, queue in self._waiting.items() if not queue}
        while queues and all(queues):
            earliest = min(queues, key=lambda queue: queue[0].timestamp)
            merged.append(message := earliest.popleft())
            if not earliest and (message.topic, message.partition) in self._at_end:
                queues = [queue for queue in queues if queue]
        if merged or not any(queues):
            self._moved_at = now
        return merged

    def _throttle(self) -> None:
        full = {tp for tp, queue in self._waiting.items() if len(queue) > MOST_WAITING}
        if pausing := full - self._paused:
            self._consumer.pause([TopicPartition(*tp) for tp in pausing])
        if resuming := {tp for tp in self._paused if len(self._waiting[tp]) < MOST_WAITING // 2}:
            self._consumer.resume([TopicPartition(*tp) for tp in resuming])
        self._paused = (self._paused | full) - resuming
