"""A topic's partitions as one stream."""

from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from monitor.stream.kafka import merging
from monitor.stream.kafka.polling import Polled
from monitor.stream.wire.messages import Message


@pytest.fixture
def poll(monkeypatch):
    """Return the timestamps that two partitions give, when these messages come at a second of the clock."""

    def at(second, first=(), other=(), ended=()):
        messages = [Message("plant", n, t, t, None, b"") for n, times in enumerate((first, other)) for t in times]
        monkeypatch.setattr(merging, "poll", lambda *_: Polled(messages, {("plant", n): 99 for n in ended}, {}))
        clock.monotonic = lambda: second
        return [message.timestamp for message in merged.poll()]

    monkeypatch.setattr(merging, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    merged = merging.MergedPartitions(SimpleNamespace(assign=list), [TopicPartition("plant", n) for n in (0, 1)])
    return at


def test_a_partition_that_has_been_read_to_its_end_holds_no_other_up(poll):
    assert poll(0, [1, 3], [2, 4, 5], ended=[0]) == [1, 2, 3, 4, 5]


def test_a_partition_with_more_to_come_is_waited_for_however_long_the_stream_has_run(poll):
    assert poll(9, [1], [2, 4, 6]) == [1]
    assert poll(18) + poll(18) == []
    assert poll(18, [3, 5]) == [2, 3, 4, 5]
