import pytest

from monitor.stream.kafka.embedded import embedded_broker
from tests.kafka.server import Kafka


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
