import socket

import pytest

from monitor.stream.connection import Connection
from monitor.stream.kafka.embedded import embedded_broker
from tests.kafka.server import Kafka
from tests.stream.simulated_kafka import SimulatedKafka


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory, program):
    program("java")
    program("mvn")
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def kafka(kafka_server):
    return kafka_server.connection()


@pytest.fixture
def embedded():
    with embedded_broker() as connection:
        yield connection


@pytest.fixture(params=["embedded", "kafka"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def silent():
    """A port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Connection(f"127.0.0.1:{listener.getsockname()[1]}")


@pytest.fixture
def simulated(silent, tmp_path, monkeypatch):
    return SimulatedKafka(silent, tmp_path, monkeypatch)
