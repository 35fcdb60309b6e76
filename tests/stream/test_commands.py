"""The commands, as users type them."""

import json
import subprocess
import time
from collections import Counter

import pandas as pd
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from monitor.core.clock import to_rfc3339
from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import READINGS_PARTITIONS, Cluster, home_partition
from monitor.stream.publisher import Publisher
from monitor.stream.recording import record, recorded_events
from monitor.stream.tools.replay import messages_of_recording, replay_broker, replay_recording
from monitor.stream.wire.recordings import is_recording
from tests.kafka.server import PASSWORD, USER
from tests.stream.rig import Worker, await_events, command, events_of, topic_messages, until
from tests.stream.toy import Toy
from tests.stream.traffic import single_values, whole_frames

pytestmark = pytest.mark.xdist_group("kafka")

GRID = Toy("grid")


def write_table(path, readings):
    table = pd.DataFrame(readings.values, columns=GRID.site.names())
    table.assign(time=pd.to_datetime(readings.times, unit="us", utc=True)).to_parquet(path)
    return path


def printed(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_recording_replays_to_the_live_run_commands_and_disorder_included(kafka_server, kafka, tmp_path):
    model, readings, recording = GRID.save(tmp_path), GRID.readings(600, leaks=0), tmp_path / "day.recording"
    readings.values[50:, 0] = readings.values[320:340, 1] = readings.values[450:, 2] = 9
    with Worker(kafka, tmp_path, [model]) as worker:
        command(kafka, "publish", model, write_table(tmp_path / "table.parquet", readings[:300]))
        (raised,) = until(lambda: events_of(kafka, GRID))
        command(kafka, "control", model, "acknowledge", "s0")
        command(kafka, "control", model, "repaired", raised.subject)
        command(kafka, "control", model, "planned-work", "--start", to_rfc3339(readings.times[310]), "--until", "1min")
        with Publisher(kafka) as publisher:
            for value in single_values(GRID.site, readings[300:], disorder=7):
                publisher.send_raw(GRID.site, value)
        until(lambda: len(events_of(kafka, GRID)) == 5)
        refused = command(kafka, "control", model, "repaired", raised.subject, check=False)
        worker.stop()
    live = events_of(kafka, GRID)
    assert [event.stage for event in live] == ["raised", "updated", "cleared", "raised", "raised"]
    assert printed(command(kafka, "events")) == [event.to_dict() for event in live]
    assert (refused.returncode, live[-1].subject in refused.stderr) == (2, True)

    command(kafka, "record", "--out", recording)
    assert list(messages_of_recording(recording, GRID.site)) == [
        *map(with_listed_headers, topic_messages(kafka, kafka.readings_topic("power")))
    ]
    assert list(replay_recording(GRID, recording)) == list(recorded_events(recording)) == live
    elsewhere = kafka_server.connection()
    command(elsewhere, "publish", model, recording)
    assert list(replay_broker(GRID, elsewhere)) == live


def with_listed_headers(message):
    message.headers = list(message.headers)
    return message


def test_a_time_range_is_replayed_straight_from_the_broker(broker):
    readings, rejected = GRID.readings(1000, leaks=0.05), Counter()
    with Publisher(broker) as publisher:
        publisher.send(GRID.site, readings, frames_per_message=33)
        publisher.send_raw(GRID.site, b"?")
    events = list(replay_broker(GRID, broker, int(readings.times[200]), int(readings.times[700]), rejected=rejected))
    assert events == GRID.detector().update(readings[200:700]) != []
    assert rejected == {"malformed": 1}
    with pytest.raises(InputError, match="no message for other"):
        replay_broker(Toy("other"), broker)


def test_a_recording_that_was_cut_short_says_so_and_none_is_overwritten(embedded, tmp_path):
    with Publisher(embedded) as publisher:
        publisher.send(GRID.site, GRID.readings(500), frames_per_message=1)
    path = tmp_path / "all"
    assert record(embedded, path) == 500
    assert record(embedded, tmp_path / "none", until=1) == 0
    with pytest.raises(InputError, match="exists"):
        record(embedded, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        list(replay_recording(GRID, path))
    assert is_recording(path)
    assert not is_recording(write_table(tmp_path / "table.parquet", GRID.readings(5)))


def test_paced_readings_are_not_early(embedded):
    started = time.time()
    with Publisher(embedded) as publisher:
        assert publisher.play(GRID.site, [GRID.readings(51)], speed=100) == 51
    assert topic_messages(embedded, embedded.readings_topic("power"))[-1].timestamp >= 1000 * started + 499


def test_kcat_produces_with_its_own_partitioner_and_any_compression_and_consumes(kafka, tmp_path, program):
    readings, kcat = GRID.readings(500, leaks=0.05), [program("kcat"), "-b", kafka.broker]
    topic, expected = kafka.readings_topic("power"), GRID.detector().update(readings)
    with Worker(kafka, tmp_path, [GRID.save(tmp_path)]) as worker:
        worker.ready()
        for codec, part in zip(("none", "gzip", "snappy", "lz4", "zstd"), readings.batches(100), strict=True):
            lines = b"\n".join(whole_frames(GRID.site, part))
            header = b"\xff=not UTF-8" if codec == "gzip" else "from=kcat"
            subprocess.run([*kcat, "-P", "-t", topic, "-k", "grid", "-z", codec, "-H", header], input=lines, check=True)
        await_events(kafka, GRID, expected)
    assert {m.partition for m in topic_messages(kafka, topic)} > {home_partition(b"grid", READINGS_PARTITIONS)}
    consumed = subprocess.run([*kcat, "-C", "-e", "-q", "-t", kafka.events_topic], capture_output=True, check=True)
    assert printed(consumed) == [event.to_dict() for event in expected]
    assert list(replay_broker(GRID, kafka)) == expected


def test_topics_get_sound_settings(kafka):
    admin, names = AdminClient(kafka.librdkafka_settings()), [kafka.events_topic, kafka.readings_topic("water")]
    Cluster(kafka).ensure(names)
    answers = admin.describe_configs([ConfigResource("topic", name) for name in names])
    events, readings = (answers[ConfigResource("topic", name)].result() for name in names)
    assert (events["cleanup.policy"].value, readings["message.timestamp.type"].value) == ("compact", "LogAppendTime")


@pytest.mark.parametrize("way", ["SCRAM-SHA-512", "PLAIN", "certificate"])
def test_commands_work_over_tls_and_never_show_the_password(kafka_server, kafka, tmp_path, way):
    (secret := tmp_path / "secret").write_text(PASSWORD + "\n")
    sasl = {"BROKER": kafka_server.sasl_broker, "SASL_USERNAME": USER, "SASL_MECHANISM": way}
    settings = {
        "SCRAM-SHA-512": sasl | {"SASL_PASSWORD": PASSWORD},
        "PLAIN": sasl | {"SASL_PASSWORD_FILE": secret},
        "certificate": {"BROKER": kafka_server.tls_broker, "TLS_CERTIFICATE": kafka_server.client_pem},
    }[way] | {"TLS_CA": kafka_server.ca}
    variables = {f"MAINSIGHT_{name}": value for name, value in settings.items()}
    model, readings = GRID.save(tmp_path), GRID.readings(300, leaks=0.05)
    with Worker(kafka, tmp_path, [model], **variables) as worker:
        outputs = [command(kafka, "publish", model, write_table(tmp_path / "table.parquet", readings), **variables)]
        await_events(kafka, GRID, expected := GRID.detector().update(readings))
        outputs.append(command(kafka, "events", **variables))
        assert len(printed(outputs[-1])) == len(expected)
        assert PASSWORD not in "".join([worker.text(), *(done.stderr for done in outputs)])


def test_a_wrong_password_or_an_unknown_authority_is_named(kafka_server):
    wrong = {"sasl_username": USER, "sasl_password": "not-the-password"}
    for settings, cause in ((wrong | {"tls_ca": kafka_server.ca}, "uthentication"), (wrong, "certificate")):
        connection = Connection(kafka_server.sasl_broker, **settings)
        with pytest.raises(InputError, match=cause) as refusal:
            Cluster(connection)
        assert "not-the-password" not in f"{refusal.value} {connection}"


def test_all_faults_in_the_connection_are_listed(tmp_path):
    with pytest.raises(InputError) as refusal:
        Connection("me:secret@kafka", "a b", tls_key=tmp_path / "absent", sasl_username="me")
    assert len(refusal.value.faults) == 5
    assert "secret" not in str(refusal.value)
