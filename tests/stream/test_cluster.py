"""First contact with a cluster, and making topics there."""

from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException, Producer

from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from monitor.stream.kafka import cluster
from monitor.stream.kafka.cluster import Cluster

on_kafka = pytest.mark.xdist_group("kafka")


def test_an_authority_file_that_holds_no_certificate_is_named(silent, tmp_path):
    (tmp_path / "ca.pem").write_text("no certificate")
    with pytest.raises(InputError, match=r"settings can't be used: .*ssl\.ca\.location"):
        Cluster(Connection(silent.broker, tls_ca=tmp_path / "ca.pem"))


def test_a_broker_that_never_answers_is_given_up_in_about_ten_seconds(silent, monkeypatch):
    waits = []

    def list_topics(timeout):
        waits.append(timeout)
        assert sum(waits) < 12
        raise KafkaException

    monkeypatch.setattr(cluster, "AdminClient", lambda _: SimpleNamespace(list_topics=list_topics, poll=int))
    monkeypatch.setattr(cluster, "time", SimpleNamespace(monotonic=lambda: sum(waits)))
    with pytest.raises(InputError, match=f"{silent.broker}: it does not answer"):
        Cluster(silent)
    assert sum(waits) > 10


@on_kafka
def test_a_broker_that_stops_answering_gives_a_plain_error(kafka_server, kafka, monkeypatch):
    known = Cluster(kafka)
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.05)
    with kafka_server.frozen():
        for ask in (known.existing, known.ensure):
            with pytest.raises(InputError, match="show a topic"):
                ask([kafka.events_topic])


@on_kafka
def test_a_topic_that_another_has_just_made_is_used_and_one_that_cannot_be_made_says_why(kafka, monkeypatch):
    made, late = Cluster(kafka).ensure([kafka.events_topic]), Cluster(kafka)
    stale, fresh = [{}], late.partition_counts
    monkeypatch.setattr(late, "partition_counts", lambda: stale.pop() if stale else fresh())
    assert late.ensure([kafka.events_topic]) == made
    with pytest.raises(InputError, match=r"can't create the topic a b: .*invalid"):
        late.ensure(["a b"])


@pytest.mark.parametrize(("brokers", "replicas", "in_sync"), [(1, 1, "1"), (2, 2, "1"), (5, 3, "2")])
def test_topics_get_up_to_three_replicas_of_which_one_may_be_away(brokers, replicas, in_sync):
    owner = Producer({"test.mock.num.brokers": brokers, "log_level": 0})
    broker = next(iter(owner.list_topics(timeout=10).brokers.values()))
    plan = Cluster(Connection(f"{broker.host}:{broker.port}"))._plan("readings")
    assert (plan.replication_factor, plan.config["min.insync.replicas"]) == (replicas, in_sync)
