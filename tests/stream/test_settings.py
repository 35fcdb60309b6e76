"""Settings and arguments that can't work are refused before anything starts."""

import pytest

from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from monitor.stream.tools.replay import replay_broker
from monitor.stream.wire.shapes import Shape
from monitor.stream.worker.settings import WorkerSettings
from tests.stream.toy import START, Toy

SITE, CONNECTION = Toy().site, Connection("127.0.0.1:1")


@pytest.mark.parametrize(
    ("settings", "sites", "cause"),
    [
        ({}, [], "there is no model"),
        ({}, [SITE, SITE], "two models are both /power/town"),
        ({"waits": {"village": 1}}, [SITE], "a wait is set for 'village'"),
        ({"topics": [("village", "plant")]}, [SITE], "plant is set for 'village'"),
        ({"topics": [("", "mainsight.power.readings")]}, [SITE], "is read anyway"),
        ({"shape": Shape(time="at")}, [SITE], "describe the messages of a --topic"),
        ({"session_seconds": 0}, [SITE], "between 1 s and 1 h"),
    ],
)
def test_a_worker_does_not_start_with(settings, sites, cause):
    with pytest.raises(InputError, match=cause):
        WorkerSettings(**settings).check(sites, CONNECTION)


def test_tls_files_are_never_passed_over(tmp_path):
    (tmp_path / "ca.pem").touch()
    with pytest.raises(InputError, match="TLS is switched off"):
        Connection(CONNECTION.broker, tls=False, tls_ca=tmp_path / "ca.pem")


def test_a_time_range_must_have_a_length(embedded):
    with pytest.raises(InputError, match="must end after it starts"):
        replay_broker(Toy(), embedded, START, START)
