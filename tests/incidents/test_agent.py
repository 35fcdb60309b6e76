import signal
import subprocess

import pytest

from monitor.core.files.writing import write_rows
from monitor.stream.kafka.embedded import embedded_broker
from monitor.stream.kafka.reader import read_events
from monitor.stream.publisher import Publisher
from simulators.demo_city import DEPENDENCIES
from tests import cases
from tests.cli.running import MAINSIGHT
from tests.stream.rig import topic_messages, until

pytestmark = pytest.mark.xdist_group("cases")


def test_an_incident_survives_a_kill_and_clears_with_its_cause(tmp_path):
    for domain in ("water", "power"):
        cases.case(domain).model.save(tmp_path / domain)
    write_rows(tmp_path / "dependencies.csv", DEPENDENCIES[:1])
    raised, *_, reclosed = (event for event in cases.case("power").events if event.finding.kind == "outage")

    with embedded_broker() as connection, Publisher(connection) as publisher:

        def incidents():
            return [event for event in read_events(connection) if event.finding.kind == "incident"]

        command = [*MAINSIGHT, "incidents", "water", "power", "--dependencies", "dependencies.csv", "--port", "0"]
        for count, (cause, ending) in enumerate([(raised, signal.SIGKILL), (reclosed, signal.SIGTERM)], 1):
            publisher.announce(cause)
            publisher.flush()
            with subprocess.Popen([*command, "--broker", connection.broker], cwd=tmp_path) as agent:
                try:
                    until(lambda count=count: len(incidents()) == count)
                finally:
                    agent.send_signal(ending)
        assert agent.returncode == 0
        first, last = incidents()
        assert (first.stage, last.stage, first.subject) == ("raised", "cleared", last.subject)
        assert first.finding.evidence["causes"] == [raised.subject]
        assert len(topic_messages(connection, connection.events_topic)) == 4
