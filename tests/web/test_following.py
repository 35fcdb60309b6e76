"""The console's reading of the topics, on the embedded broker."""

import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import msgspec
import pytest
from confluent_kafka import Producer

from monitor import InputError
from monitor.core.clock import DAY, HOUR, SECOND
from monitor.core.telemetry.readings import Readings
from monitor.stream.kafka.cluster import Cluster
from monitor.stream.kafka.embedded import embedded_broker
from monitor.stream.kafka.reader import read_batches
from monitor.stream.publisher import Publisher
from monitor.stream.wire.events import encode_event
from monitor.web.console.board import Board, wall_clock
from monitor.web.console.following import following
from monitor.web.console.readings import ReadingPlots
from monitor.web.view.network import NetworkView
from tests.stream import rig
from tests.stream.toy import Toy
from tests.web.rig import Model, raised, status, town

LEAK = raised("leak", {"z": 1})

until = partial(rig.until, patience=20)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("monitor.web.console.following.CHECK_SECONDS", 0.1)


@contextmanager
def followed(*arguments):
    """Follow, and then wait for the follower to end, so that it doesn't outlive its broker."""
    with following(*arguments):
        yield
    until(lambda: "follower" not in [thread.name for thread in threading.enumerate()])


def put(connection, topic, *values):
    producer = Producer(connection.librdkafka_settings())
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(20) == 0


def test_the_board_catches_up_with_events_and_statuses_past_repeats_and_junk():
    board, announced = Board([town()]), []
    with embedded_broker() as connection:
        put(connection, connection.events_topic, b"junk", encode_event(LEAK), encode_event(LEAK))
        put(connection, connection.status_topic, b"junk", msgspec.json.encode(status(town(), open_anomalies=1)))
        with followed(board, connection, announced.append):
            until(lambda: board.problem is None)
    assert announced == [anomaly.event for anomaly in board.open_anomalies()] == [LEAK]
    assert [coverage.level for coverage in board.coverages(wall_clock())] == ["good"]


def test_the_events_of_a_topic_that_was_replaced_are_forgotten(monkeypatch):
    board = Board([town()])
    with embedded_broker() as connection:
        # This broker can't delete a topic, so the same one comes back under another identity, without the leak.
        (topic,) = Cluster(connection).ensure([connection.events_topic]).values()
        with followed(board, connection):
            until(lambda: board.problem is None)
            with board.lock:
                board.take_event(LEAK, wall_clock())
            monkeypatch.setattr(Cluster, "existing", lambda *_: {topic.name: replace(topic, identity="new")})
            until(lambda: not board.open_anomalies())


def test_the_page_says_when_the_broker_is_lost_and_recovers_with_it():
    board = Board([town()])
    with embedded_broker() as connection, followed(board, connection):
        until(lambda: board.problem is None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Cluster, "existing", Mock(side_effect=InputError("it is away")))
            until(lambda: board.problem == "Waiting for the broker: it is away.")
            patch.setattr(Cluster, "existing", Mock(side_effect=KeyError()))
            until(lambda: "its log says why" in board.problem)
        until(lambda: board.problem is None)


def test_the_readings_of_a_simulation_that_is_ahead_of_the_clock_are_plotted(monkeypatch):
    def from_arrival_time(cluster, wanted, since):
        """Kafka seeks by when a message arrived, which this broker can't."""
        return ([m for m in batch if m.received() >= (since or 0)] for batch in read_batches(cluster, wanted))

    monkeypatch.setattr("monitor.stream.tools.replay.read_batches", from_arrival_time)
    toy, onset = Toy(), wall_clock() + DAY
    readings, event = toy.readings(40, leaks=0), raised("leak", {"s2": 1}, onset + HOUR)
    with embedded_broker() as connection:
        with Publisher(connection) as publisher:
            publisher.send(
                toy.site, Readings(readings.times - readings.times[0] + onset - 20 * SECOND, readings.values)
            )
        fetch = partial(ReadingPlots(connection).of, [event], NetworkView.of(Model(toy.site)))
        until(lambda: fetch().window)
        assert (len(fetch().plots), fetch().remark) == (3, "")
