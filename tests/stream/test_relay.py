"""A topic of the user's own, copied to the readings topic."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from monitor.stream.kafka.polling import open_consumer
from monitor.stream.wire.routing import Router
from monitor.stream.wire.shapes import Shape
from monitor.stream.worker import relay
from monitor.stream.worker.metrics import Metrics
from tests.stream.rig import rejections, topic_messages, until
from tests.stream.simulated_kafka import logged
from tests.stream.toy import START, Toy

pytestmark = pytest.mark.xdist_group("kafka")

READING, OTHER = (json.dumps({"time": START, "values": {name: 1}}) for name in ("s0", "cpu"))


class Plant:
    """A topic, and a relay of it."""

    def __init__(self, kafka):
        self.topic, self._kafka, self._metrics = f"{kafka.topic_prefix}-plant", kafka, Metrics(list)
        self.admin = AdminClient(kafka.librdkafka_settings())
        self.relay = relay.Relay(kafka, self.topic, [Toy().site], Shape(), self.topic, self._metrics)

    def create(self):
        self.admin.create_topics([NewTopic(self.topic, 1, 1)])[self.topic].result()

    def send(self, *values, partition=0):
        producer = Producer(self._kafka.librdkafka_settings() | {"enable.idempotence": True})
        for value in values:
            producer.produce(self.topic, value, partition=partition)
            producer.flush()

    def count(self, fate):
        labels = {"topic": self.topic, "fate": fate}
        return self._metrics.registry.get_sample_value("mainsight_source_messages_total", labels)

    def committed(self):
        with closing(open_consumer(self._kafka, {"group.id": f"{self.topic}-relay"})) as consumer:
            return consumer.committed([TopicPartition(self.topic, 0)], 60)[0].offset


@pytest.fixture
def plant(kafka, monkeypatch):
    for name in ("COMMIT_SECONDS", "TOPIC_CHECK_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(relay, name, 0.05)
    (plant := Plant(kafka)).relay.start(lambda: True)
    yield plant
    plant.relay.stop()


def test_a_relay_says_what_it_lacks_and_commits_only_once_a_reading_has_come(kafka, plant, caplog):
    assert until(lambda: plant.relay.problem) == f"the topic {plant.topic}: there is no such topic"
    plant.create()
    plant.send(OTHER, "{")
    until(lambda: "no message has been a reading" in plant.relay.problem and plant.count("rejected"))
    assert plant.committed() < 0
    plant.send(READING)
    until(lambda: plant.committed() == 3)
    assert ([plant.count(fate) for fate in ("used", "other", "rejected")], plant.relay.problem) == ([1, 1, 1], "")
    assert len(topic_messages(kafka, kafka.readings_topic("power"))) == 1
    assert [(each["reason"], each["excerpt"]) for each in rejections(kafka)] == [("malformed", "{")]
    assert logged(caplog, "can't use a topic")[0]["error"] == "there is no such topic"


def test_a_relay_outlives_a_failure_and_finds_new_partitions(plant, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Router, "route", lambda *_: 1 / 0)
        plant.create()
        plant.send(READING)
        until(lambda: logged(caplog, "the relay failed"))
    until(lambda: plant.committed() == 1)
    plant.admin.create_partitions([NewPartitions(plant.topic, 2)])[plant.topic].result()
    until(lambda: len(plant.admin.list_topics(plant.topic).topics[plant.topic].partitions) == 2)
    plant.send(READING, partition=1)
    until(lambda: plant.count("used") == 2)
