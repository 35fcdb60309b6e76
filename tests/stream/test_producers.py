"""Messages as Telegraf, Kafka Connect, MQTT bridges and gateways write them."""

import json
import math

import pytest
from confluent_kafka import Producer
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.clock import SECOND
from monitor.stream.kafka.cluster import Cluster
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.wire import Decoder
from monitor.stream.wire.messages import Message
from monitor.stream.wire.routing import Router
from monitor.stream.wire.shapes import Shape
from tests.stream.rig import Worker, events_of, rejections, until
from tests.stream.toy import START, Toy
from tests.stream.traffic import numbered

GRID, S, MS = Toy("grid"), START // SECOND, START // 1000
DECIMAL = {"field": "s1", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "4"}}


def message(value, key=None, headers=()):
    return Message("plant", 0, 0, MS, key, value if isinstance(value, bytes) else json.dumps(value).encode(), headers)


@pytest.mark.parametrize(
    ("sent", "shape"),
    [
        (message({"fields": {"s1": 10.2345, "up": True}, "name": "scada", "tags": {}, "timestamp": S}), {}),
        (message({"metrics": [{"fields": {"s1": 10.2345}, "timestamp": MS}, {"fields": {"cpu": 1}}]}), {}),
        (message({"fields": {"value": 10.2345}, "tags": {"host": "h", "topic": "a/s1"}, "timestamp": S}), {}),
        (message(b"scada,host=a\\ b s1=10.2345,pumps=2i %d\n" % (1000 * START)), {}),
        (message({"schema": {"type": "struct"}, "payload": {"time": MS, "values": {"s1": "10.2345"}}}), {}),
        (message({"schema": {"fields": [DECIMAL]}, "payload": {"ts": MS, "id": 7, "s1": "AY/J"}}), {}),
        (message({"sensorId": "s1", "timestamp": MS, "value": 10.2345}), {}),
        (message({"topic": "a/s1/m", "timestamp": MS + 9, "payload": json.dumps({"ts": S, "value": 10.2345})}), {}),
        (message({"topic": "a/s1", "timestamp": MS, "payload": "10.2345"}), {}),
        (message(b"10.2345", b"plant/s1"), {}),
        (message(b"10.2345", b'{"schema": {"type": "string"}, "payload": "plant/s1"}'), {}),
        (message({"d": {"at": S, "v": 10.2345}, "id": "s1"}), {"time": "d.at", "sensor": "id", "value": "d.v"}),
        (message({"value": 10.2345}, headers=[("tag", b"s1")]), {"time": "@timestamp", "sensor": "@header.tag"}),
    ],
)
def test_each_producers_shape_gives_the_same_reading(sent, shape):
    ((site, value),), faults = Router([GRID.site], Shape(**shape)).route(sent)
    frames = Decoder(site).decode(value)
    assert (list(frames.times), list(frames.columns), list(frames.values), faults) == ([START], [1], [10.2345], [])


@pytest.mark.parametrize("bad", ["NaN", '"Bad"', "true", "[1]", "1e999"])
def test_a_value_that_is_no_number_costs_only_itself(bad):
    sent = f'{{"time": {MS}, "values": {{"s0": "9.5", "s1": {bad}, "s2": 1, "s3": 2}}}}'
    outcome = Pipeline(GRID).take(numbered([sent.encode()]))
    assert outcome.events[0].finding.evidence["total"] == "12.5"
    assert [(each.reason, each.readings) for each in outcome.rejections] == [("bad_value", 1)] * (bad != "NaN")


def test_a_value_of_bad_quality_is_missing():
    frames = Decoder(GRID.site).decode(message({"tag": "s1", "ts": S, "value": 0, "quality": "Bad_NotConnected"}).value)
    assert math.isnan(frames.values[0])


def test_a_sensor_that_two_networks_have_needs_a_key():
    router, reading = Router([GRID.site, Toy("other").site], Shape()), {"time": S, "values": {"s1": 1}}
    assert [site.name for site, _ in router.route(message(reading, b"other"))[0]] == ["other"]
    routed, (fault,) = router.route(message(reading))
    assert (routed, "grid and other have a sensor 's1'" in fault) == ([], True)


NAMES = st.sampled_from(["s1", "time", "value", "values", "fields", "payload", "schema", "metrics", "tags", "sensor"])
LEAVES = st.sampled_from([None, True, S, 1.5, "s1", "{}", "", 10**30])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4)))
def test_no_document_fails_a_relay_or_a_pipeline(document):
    routed, _ = Router([GRID.site], Shape()).route(sent := message(document))
    outcome = Pipeline(GRID).take(numbered([sent.value, *(value for _, value in routed)]))
    assert outcome.frames == 0


def findings(events):
    """An event's time depends on which value came last."""
    return [(event.id, event.finding) for event in events]


@pytest.mark.xdist_group("kafka")
def test_a_topic_of_the_users_without_keys_outlasts_wrong_options_and_a_kill(kafka, tmp_path):
    readings, topic, paths = GRID.readings(1200, leaks=0.05), f"{kafka.topic_prefix}-plant", [GRID.save(tmp_path)]
    Cluster(kafka).ensure([topic])
    producer = Producer(kafka.librdkafka_settings() | {"enable.idempotence": True})

    def send(part):
        """Each sensor has a partition of its own, so that a backlog comes in no useful order."""
        for time, row in zip(part.times.tolist(), part.values.tolist(), strict=True):
            for column, value in enumerate(row):
                producer.produce(topic, json.dumps({"at": time, "tag": f"s{column}", "value": value}), partition=column)
            producer.flush()

    send(readings[:600])
    with Worker(kafka, tmp_path, paths, "--topic", topic, "--value-field", "v") as worker:
        until(lambda: "the message has no 'v'" in worker.get("/readyz")[1])
        worker.stop()
    for rest in (readings[600:900], readings[900:]):
        with Worker(kafka, tmp_path, paths, "--topic", topic, "--time-field", "at") as worker:
            send(rest)
            expected = findings(GRID.detector().update(readings[readings.times <= rest.times[-1]]))
            until(lambda expected=expected: findings(events_of(kafka, GRID)) == expected, "the events")
    assert rejections(kafka) == []


@pytest.mark.parametrize(("quality", "missing"), [("Good", False), ("Bad", True)])
def test_a_value_may_bring_its_quality_in_an_object(quality, missing):
    sent = message({"tag": "s1", "ts": S, "value": {"value": 3, "quality": quality}})
    assert math.isnan(Decoder(GRID.site).decode(sent.value).values[0]) == missing


def test_a_path_that_leads_through_a_number_finds_nothing():
    router = Router([GRID.site], Shape(value="d.v"))
    assert (router.route(message({"d": 5})), router.passed_over) == (([], []), "the message has no 'd.v'")


def test_a_relay_tells_what_is_broken_from_what_is_about_other_things():
    router = Router([GRID.site], Shape())
    assert router.route(message(b"{"))[1] != []
    assert router.route(message({"ts": S, "values": {"cpu": 1}})) == ([], [])
    assert router.passed_over == "no model has a sensor 'cpu'"


def test_a_record_without_a_time_costs_none_of_those_after_it():
    sent = message([{"values": {"s0": 1}}, {"ts": S, "values": {"s1": 2}}])
    ((_, value),), faults = Router([GRID.site], Shape()).route(sent)
    assert (json.loads(value)["values"], faults) == ({"s1": 2}, ["the message has no 'time'"])
