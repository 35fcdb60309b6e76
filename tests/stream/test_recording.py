"""Recordings: making one while messages come, and sending one again."""

import time
from itertools import chain

import pytest

from monitor.core.errors import InputError
from monitor.stream import recording
from monitor.stream.kafka import reader
from monitor.stream.kafka.polling import Polled
from monitor.stream.publisher import Publisher
from monitor.stream.recording import record, recorded_readings
from monitor.stream.tools.publishing import publish_files
from monitor.stream.wire.messages import ORIGIN_HEADER, Message
from monitor.stream.wire.recordings import recording_among
from tests.stream.rig import ROOT, topic_messages
from tests.stream.toy import Toy

SITE = Toy().site


def send(connection, *values, headers=()):
    with Publisher(connection) as publisher:
        for value in values:
            publisher.send_raw(SITE, value, headers)


@pytest.mark.parametrize("busy", [False, True])
def test_following_until_a_time_gets_all_before_it_from_a_slow_broker_and_ends_on_a_busy_topic(
    embedded, tmp_path, monkeypatch, busy
):
    send(embedded, b"a", b"b")
    a, b = topic_messages(embedded, embedded.readings_topic("power"))
    later = [Message(b.topic, b.partition, 2, b.timestamp + 1, b.key, b"c")] * busy
    polls = chain([[], [a], [], [b]], [later] * 5)
    monkeypatch.setattr(reader, "poll", lambda *_: Polled(next(polls), {}, {}))
    time.sleep(0.002)
    assert record(embedded, tmp_path / "day", until=1000 * (b.timestamp + 1), follow=True) == 2


def test_a_recording_can_be_read_while_it_is_being_made(embedded, tmp_path, monkeypatch):
    def batches(*_):
        yield topic_messages(embedded, embedded.readings_topic("power"))
        assert [message.value for message in recorded_readings(tmp_path / "day", SITE, at_home=True)] == [b"a"]

    send(embedded, b"a")
    monkeypatch.setattr(recording, "FLUSH_SECONDS", -1)
    monkeypatch.setattr(recording, "read_batches", batches)
    assert record(embedded, tmp_path / "day") == 1


def test_a_recording_is_published_without_the_copies_that_were_forwarded_twice(embedded, tmp_path):
    send(embedded, b"a", b"a", headers=[(ORIGIN_HEADER, b"2:7")])
    record(embedded, tmp_path / "day")
    assert publish_files(embedded, SITE, [tmp_path / "day"]) == "1 messages"
    assert [message.value for message in topic_messages(embedded, embedded.readings_topic("power"))] == [b"a"] * 3


def test_a_recording_is_told_from_other_sources_and_must_come_alone(tmp_path):
    stored = ROOT / "tests" / "stream" / "stored" / "first.recording"
    assert recording_among([stored]) == stored
    assert recording_among([tmp_path, tmp_path / "*.csv"]) is None
    with pytest.raises(InputError, match="without other files"):
        recording_among([stored, tmp_path])
