"""Publishing, reading and recording when something goes wrong, on the embedded broker."""

from threading import Event
from types import SimpleNamespace

import msgspec
import pyarrow as pa
import pytest
from confluent_kafka import Producer

from monitor.core.clock import HOUR
from monitor.core.commands import Acknowledge, Resume
from monitor.core.errors import InputError
from monitor.stream import recording
from monitor.stream.kafka import merging
from monitor.stream.kafka.polling import Polled
from monitor.stream.publisher import Publisher
from monitor.stream.tools import control
from monitor.stream.tools.control import send_command
from monitor.stream.tools.replay import replay_broker
from monitor.stream.wire.messages import Message
from monitor.stream.wire.recordings import FORMAT_KEY
from monitor.stream.wire.status import Reply
from monitor.stream.worker.poison import PoisonGuard
from tests.stream.rig import topic_messages
from tests.stream.toy import START, Toy
from tests.stream.traffic import numbered

TOY = Toy()


@pytest.mark.parametrize("speed", [None, 1.0])
def test_playing_stops_when_it_is_told_to(embedded, speed):
    (stop := Event()).set()
    with Publisher(embedded) as publisher:
        assert publisher.play(TOY.site, [TOY.readings(2)], speed, stop) == 0


def test_a_speed_of_zero_and_a_message_that_is_too_large_are_refused(embedded):
    with Publisher(embedded) as publisher:
        with pytest.raises(InputError, match="above zero"):
            publisher.play(TOY.site, [TOY.readings(2)], 0)
        with pytest.raises(InputError, match="can't send"):
            publisher.send_raw(TOY.site, bytes(2 << 20))


def test_a_command_can_be_sent_without_waiting(embedded):
    send_command(embedded, TOY.site, Resume(), patience=0)
    assert len(topic_messages(embedded, embedded.readings_topic("power"))) == 1


def test_a_command_that_wants_no_reply_has_no_header(embedded):
    with Publisher(embedded) as publisher:
        publisher.command(TOY.site, Resume())
    assert [message.headers for message in topic_messages(embedded, embedded.readings_topic("power"))] == [()]


def test_a_sender_takes_only_the_reply_to_its_own_command(embedded, monkeypatch):
    producer = Producer(embedded.librdkafka_settings())
    for reply in (Reply("first", "no anomaly is open"), Reply("second", None)):
        producer.produce(embedded.status_topic, msgspec.json.encode(reply), partition=0)
    producer.flush()
    ids = (SimpleNamespace(hex=name) for name in ("first", "second"))
    monkeypatch.setattr(control, "uuid", SimpleNamespace(uuid4=ids.__next__))
    with pytest.raises(InputError, match="the worker refused: no anomaly is open"):
        send_command(embedded, TOY.site, Resume())
    send_command(embedded, TOY.site, Resume())


def test_a_replay_of_a_time_range_obeys_the_commands_in_it_and_none_from_after_it(embedded):
    readings = TOY.readings(4, step=HOUR, leaks=0)
    readings.values[:, 0] = 9
    with Publisher(embedded) as publisher:
        publisher.send(TOY.site, readings)
        publisher.command(TOY.site, Acknowledge("s0"))
    assert [event.stage for event in replay_broker(TOY, embedded, until=START + 2 * HOUR)] == ["raised"]
    assert [event.stage for event in replay_broker(TOY, embedded, until=START + 4 * HOUR)] == ["raised", "updated"]


def test_a_recording_that_cannot_be_written_or_read_says_why(embedded, tmp_path):
    with pytest.raises(InputError, match="can't write"):
        recording.record(embedded, tmp_path / "missing" / "march.recording")
    (path := tmp_path / "march.recording").write_text("time,s0\n")
    with pytest.raises(InputError, match="is not a recording"):
        list(recording.recorded_events(path))
    pa.ipc.new_stream(path, pa.schema({"topic": pa.string()}, metadata={FORMAT_KEY: b"2"})).close()
    with pytest.raises(InputError, match="later release"):
        list(recording.recorded_events(path))


def test_a_partition_that_has_lost_its_leader_holds_the_others_up_only_for_a_while(monkeypatch):
    calls, coming = [], [Message("plant", 0, offset, offset, None, b"") for offset in range(5)]
    consumer = SimpleNamespace(
        assign=list, pause=lambda _: calls.append("pause"), resume=lambda _: calls.append("resume")
    )
    monkeypatch.setattr(merging, "MOST_WAITING", 4)
    polls = iter([Polled(coming, {}, {})])
    monkeypatch.setattr(merging, "poll", lambda *_: next(polls, Polled([], {}, {})))
    merged = merging.MergedPartitions(consumer, [SimpleNamespace(topic="plant", partition=n) for n in (0, 1)])
    assert (merged.poll(), calls) == ([], ["pause"])
    monkeypatch.setattr(merging, "PATIENCE_SECONDS", -1)
    assert (merged.poll() + merged.poll(), calls) == (coming, ["pause", "resume"])


@pytest.mark.parametrize(("error", "rejected"), [(ZeroDivisionError(), True), (MemoryError(), False)])
def test_a_message_is_not_blamed_for_a_fault_of_the_machine(error, rejected):
    guard, step = PoisonGuard(), numbered([b""])
    guard.note_failure(step, error)
    guard.note_failure(step, error)
    assert (guard.rejection_of(step) is not None) == rejected


def test_the_messages_of_a_step_that_failed_are_taken_one_by_one():
    guard, messages = PoisonGuard(), numbered([b""] * 5)
    guard.note_failure(messages[:2], ZeroDivisionError())
    assert [len(step) for step in guard.steps(messages, 1 << 20)] == [1, 1, 3]
    assert guard.rejection_of(messages[:1]) is None
