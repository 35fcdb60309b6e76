"""Topics, read from outside any consumer group."""

import time
from contextlib import closing
from threading import Event

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException

from monitor.core.clock import HOUR
from monitor.core.errors import InputError
from monitor.stream.kafka import polling, reader
from monitor.stream.kafka.cluster import Cluster
from monitor.stream.kafka.reader import distinct_events, read_batches
from monitor.stream.publisher import Publisher
from monitor.stream.wire.events import encode_event
from tests.stream.rig import topic_messages, until
from tests.stream.toy import Toy
from tests.stream.traffic import numbered


def send(connection, value, domain="power"):
    with Publisher(connection) as publisher:
        publisher.send_raw(Toy(domain=domain).site, value)


def readings_of(connection, **options):
    return read_batches(Cluster(connection), lambda topic, _: connection.is_readings_topic(topic), **options)


def test_foreign_messages_and_recent_repeats_are_no_events(monkeypatch):
    monkeypatch.setattr(reader, "IDS_REMEMBERED", 2)
    a, b, c, *_ = Toy().detector().update(Toy().readings(50, leaks=0.5))
    assert list(distinct_events(numbered([b"{}", *map(encode_event, [a, b, a, c, b, a])]))) == [a, b, c, a]


@pytest.mark.xdist_group("kafka")
def test_a_read_starts_at_the_brokers_time_that_is_asked_for(kafka):
    def values(since):
        return [message.value for batch in readings_of(kafka, since=since) for message in batch]

    assert values(HOUR) == []
    send(kafka, b"first")
    time.sleep(0.005)
    between = time.time_ns() // 1000
    send(kafka, b"second")
    assert values(between) == [b"second"]
    # To Kafka, a time of -1 ms means the end.
    assert values(-1000) == [b"first", b"second"]


def test_a_follower_says_when_it_has_caught_up_and_finds_new_topics(embedded, monkeypatch):
    monkeypatch.setattr(reader, "DISCOVERY_SECONDS", 0)
    send(embedded, b"old")
    caught_up, seen = Event(), []
    with closing(readings_of(embedded, follow=True, at_end=caught_up.set)) as batches:
        until(lambda: seen.extend(next(batches)) or caught_up.is_set())
        assert [message.value for message in seen] == [b"old"]
        send(embedded, b"new", "water")
        assert [message.value for message in until(lambda: next(batches))] == [b"new"]


def test_a_read_to_the_end_gives_up_on_a_broker_that_has_gone_silent(embedded, monkeypatch):
    send(embedded, b"never fetched")
    polls = [polling.Polled([], {}, {})] * 2
    monkeypatch.setattr(reader, "SILENCE_SECONDS", -1)
    monkeypatch.setattr(reader, "poll", lambda *_: polls.pop())
    with pytest.raises(InputError, match="has stopped answering"):
        list(readings_of(embedded))


def test_a_partition_that_has_no_leader_yet_is_waited_for_but_not_for_ever(embedded, monkeypatch):
    class Refused(Consumer):
        def get_watermark_offsets(self, *request):
            if refusals:
                raise KafkaException(KafkaError(refusals.pop()))
            return super().get_watermark_offsets(*request)

    send(embedded, b"reading")
    monkeypatch.setattr(polling, "Consumer", Refused)
    refusals, topic = [KafkaError.NOT_LEADER_FOR_PARTITION] * 2, embedded.readings_topic("power")
    assert [message.value for message in topic_messages(embedded, topic)] == [b"reading"]
    refusals = [KafkaError.TOPIC_AUTHORIZATION_FAILED]
    with pytest.raises(InputError, match="authorization"):
        topic_messages(embedded, topic)
    monkeypatch.setattr(reader, "PATIENCE_SECONDS", 0)
    refusals = [KafkaError.NOT_LEADER_FOR_PARTITION] * 2
    with pytest.raises(InputError, match="Not leader"):
        topic_messages(embedded, topic)
