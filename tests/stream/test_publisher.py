from types import SimpleNamespace

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from monitor.core.clock import SECOND
from monitor.core.errors import InputError
from monitor.stream import publisher as publishing
from monitor.stream.publisher import Publisher
from monitor.stream.wire import Decoder
from tests.stream.rig import topic_messages
from tests.stream.toy import Toy

pytestmark = pytest.mark.xdist_group("kafka")


def test_nothing_is_lost_on_a_topic_whose_partitions_are_still_being_made(kafka_server):
    grids = [Toy(f"n{number}", sensors=4000) for number in range(12)]
    readings = grids[0].readings(70, leaks=0)
    # It is a race, which many partitions and several batches at once make likely.
    for _ in range(6):
        connection = kafka_server.connection()
        admin, topic = AdminClient(connection.librdkafka_settings()), connection.readings_topic("power")
        with Publisher(connection) as publisher:
            admin.create_topics([NewTopic(topic, 100, 1)])[topic].result()
            for grid in grids:
                publisher.send(grid.site, readings, frames_per_message=7)
        assert len(topic_messages(connection, topic)) == 10 * len(grids)
        admin.delete_topics([topic])[topic].result()


def test_a_message_that_the_broker_refuses_is_an_error(kafka):
    admin, topic = AdminClient(kafka.librdkafka_settings()), kafka.readings_topic("power")
    admin.create_topics([NewTopic(topic, 1, 1, config={"max.message.bytes": "1000"})])[topic].result()
    with pytest.raises(InputError, match=r"did not take a message: .*too large"), Publisher(kafka) as publisher:
        publisher.send_raw(Toy().site, bytes(2000))


def test_a_full_queue_makes_the_sender_wait(embedded, monkeypatch):
    monkeypatch.setitem(publishing._SETTINGS, "queue.buffering.max.messages", 2)
    with Publisher(embedded) as publisher:
        for number in range(20):
            publisher.send_raw(Toy().site, b"%d" % number)
    assert [int(m.value) for m in topic_messages(embedded, embedded.readings_topic("power"))] == list(range(20))


def test_the_first_paced_frame_goes_at_once_and_those_that_are_close_together_share_a_message(embedded, monkeypatch):
    waits = []
    monkeypatch.setattr(publishing, "time", SimpleNamespace(monotonic=lambda: sum(waits)))
    with Publisher(embedded) as publisher:
        publisher.play(Toy().site, [Toy().readings(6, step=SECOND // 500)], 1, SimpleNamespace(wait=waits.append))
    messages = topic_messages(embedded, embedded.readings_topic("power"))
    # Frames are due every 2 ms, and messages go every 5 ms.
    assert [len(Decoder(Toy().site).decode(message.value).times) for message in messages] == [1, 2, 3]


def test_a_speed_so_high_that_its_time_passes_64_bits_sends_everything(embedded, monkeypatch):
    monkeypatch.setattr(publishing, "time", SimpleNamespace(monotonic=iter(range(0, 9000, 100)).__next__))
    with Publisher(embedded) as publisher:
        assert publisher.play(Toy().site, [Toy().readings(6)], 9e11) == 6
