"""A real worker process, from producer to events topic."""

import subprocess
from collections import Counter
from dataclasses import replace

import psutil
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from monitor.stream.kafka.cluster import READINGS_PARTITIONS, Cluster, home_partition
from monitor.stream.kafka.reader import open_anomalies
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.publisher import Publisher
from monitor.stream.worker.checkpoints import Checkpoint, CheckpointStore
from tests.stream.rig import (
    PATIENCE_SECONDS,
    Worker,
    await_events,
    command,
    events_of,
    rejections,
    topic_messages,
    until,
)
from tests.stream.toy import POISON, TREACLE, Toy
from tests.stream.traffic import malformed, whole_frames

pytestmark = pytest.mark.xdist_group("kafka")

GRID, TOWN = Toy("grid", "power"), Toy("town", "water")


def send(connection, model, readings):
    with Publisher(connection) as publisher:
        publisher.send(model.site, readings, frames_per_message=7)


def neighbour_of(model, rank=0):
    """A network on the same partition."""
    names = (f"n{number}" for number in range(100))
    home = home_partition(model.name.encode(), READINGS_PARTITIONS)
    return Toy(
        [name for name in names if home_partition(name.encode(), READINGS_PARTITIONS) == home][rank], model.domain
    )


def test_events_are_those_of_a_replay_across_a_restart_with_default_settings(broker, tmp_path):
    models = [GRID, neighbour_of(GRID), TOWN]
    paths, readings = [model.save(tmp_path) for model in models], GRID.readings(2000)
    for part in (slice(0, 1000), slice(1000, 2000)):
        with Worker(broker, tmp_path, paths) as worker:
            for model in models:
                send(broker, model, readings[part])
            for model in models:
                await_events(broker, model, model.detector().update(readings[: part.stop]))
            worker.reaches("frames_total", 3000)
            assert worker.metric("open_anomalies") > 0
            worker.stop()
            assert not worker.lines(level="warning") + worker.lines(level="error")
            assert len(worker.lines()) == len(worker.text().splitlines())
    assert len(topic_messages(broker, broker.events_topic)) == 3 * len(GRID.detector().update(readings))


def test_ten_thousand_malformed_messages_stop_nothing_and_all_is_counted(kafka, tmp_path, program):
    readings = GRID.readings(1000)
    readings.values[990:, 0] = 9
    garbage = malformed(GRID.site, readings, 10_000)
    with Worker(kafka, tmp_path, [GRID.save(tmp_path)]) as worker:
        with Publisher(kafka) as publisher:
            for index, message in enumerate(whole_frames(GRID.site, readings)):
                for value in (message, *garbage[10 * index : 10 * index + 10]):
                    publisher.send_raw(GRID.site, value)
            publisher.send_raw(Toy("nowhere").site, message)
            publisher.send_raw(
                GRID.site, message, headers=[("mainsight-received", b"\xff"), ("mainsight-origin", None)]
            )
        await_events(kafka, GRID, expected := GRID.detector().update(readings))
        worker.reaches("rejected_messages_total", 10_002)
        reasons = Counter(rejection["reason"] for rejection in rejections(kafka))
        assert reasons == {"malformed": 10_000, "unknown_network": 1, "late": 1}

        still_open = len(open_anomalies(expected))
        worker.reaches("consumer_lag_messages", 0)
        worker.reaches("detector_statistic", 1000, statistic="frames")
        assert worker.metric("open_anomalies", kind="leak") == still_open > 0
        assert worker.metric("leak_flow_cubic_meters_per_second") == still_open / 100
        assert worker.metric("events_total") == len(expected)
        assert worker.get("/healthz")[0] == worker.get("/readyz")[0] == 200
        assert len(worker.lines(level="warning")) < 100
        listening = {c.laddr.ip for c in worker.process.net_connections() if c.status == psutil.CONN_LISTEN}
        assert listening == {"127.0.0.1"}
        metrics = worker.get("/metrics")[1]
    assert "nowhere" not in metrics
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics, text=True, check=True)


def test_a_network_that_fails_or_is_slow_holds_no_other_up(kafka, tmp_path):
    failing, healthy, slow, quick = GRID, neighbour_of(GRID), TOWN, neighbour_of(TOWN)
    readings, poisoned = GRID.readings(700), GRID.readings(700)
    poisoned.values[350, 0] = POISON
    # More than an inbox holds piles up behind a step that hangs, on the partition of a healthy network.
    slow_grid, sticky = replace(neighbour_of(GRID, 1), sensors=4000), GRID.readings(7)
    pile = slow_grid.readings(700, leaks=0)
    pile.values[0, 0] = sticky.values[0, 0] = TREACLE
    feeds = {slow: sticky, slow_grid: pile, failing: poisoned, healthy: readings, quick: readings}
    with Worker(kafka, tmp_path, [model.save(tmp_path) for model in feeds]) as worker:
        for model, its_readings in feeds.items():
            send(kafka, model, its_readings)
        for model in (healthy, quick):
            await_events(kafka, model, model.detector().update(readings))
        spared = readings[(readings.times < readings.times[350]) | (readings.times > readings.times[356])]
        await_events(kafka, failing, failing.detector().update(spared))
        assert [(entry["reason"], entry["key"]) for entry in rejections(kafka)] == [("detector_failed", "grid")]
        assert worker.metric("network_failures_total") == worker.metric("network_failures_total", network="grid") > 0
        assert (
            worker.metric("frames_total", network=slow.name)
            == worker.metric("frames_total", network=slow_grid.name)
            == 0
        )
        children = worker.process.children()
    until(lambda: not any(map(is_alive, children)), "the children to end with their worker")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_refit_expired_readings_and_new_partitions_are_handled_openly(kafka, tmp_path):
    readings, refitted = GRID.readings(600, leaks=0), Toy("grid", limit=6.0)
    readings.values[50:300, 0] = readings.values[250:300, 1] = readings.values[550:, 2] = 9
    admin, topic = AdminClient(kafka.librdkafka_settings()), kafka.readings_topic("power")

    def summary():
        events = events_of(kafka, GRID)
        return [(e.finding.candidates[0].element, e.finding.evidence.get("cleared_by", "raised")) for e in events]

    send(kafka, GRID, readings[:100])
    with Worker(kafka, tmp_path, [GRID.save(tmp_path)]) as worker:
        worker.reaches("frames_total", 100)
        worker.stop()

    send(kafka, GRID, readings[100:200])
    with Worker(kafka, tmp_path, [refitted.save(tmp_path)], "--checkpoint-every", "1h") as worker:
        worker.reaches("frames_total", 100)
        until(lambda: list(tmp_path.rglob("000002-*.checkpoint")), "a checkpoint")
        send(kafka, GRID, readings[200:280])
        until(lambda: len(summary()) == 4)
        assert worker.lines(cause="model_replaced")
    assert summary() == [("s0", "raised"), ("s0", "model_replaced"), ("s0", "raised"), ("s1", "raised")]

    # The worker died with s1 announced but not stored, and the readings that raised it expire.
    send(kafka, GRID, readings[280:400])
    everything = TopicPartition(topic, home_partition(b"grid", READINGS_PARTITIONS), -1)
    admin.delete_records([everything])[everything].result()
    send(kafka, GRID, readings[400:500])
    with Worker(kafka, tmp_path, [refitted.save(tmp_path)]) as worker:
        until(lambda: len(summary()) >= 6 and not open_anomalies(events_of(kafka, GRID)), "both to be cleared")
        assert ("s1", "state_lost") in summary()
        assert worker.metric("state_breaks_total", cause="readings_expired") == 1
        assert worker.lines(cause="readings_expired")[0]["missed"] > 0
        worker.stop()

    more = next(n for n in range(7, 20) if home_partition(b"grid", n) != everything.partition)
    admin.create_partitions([NewPartitions(topic, more)])[topic].result()
    until(lambda: len(admin.list_topics(topic).topics[topic].partitions) == more)
    send(kafka, GRID, readings[500:])
    with Worker(kafka, tmp_path, [refitted.save(tmp_path)]) as worker:
        until(lambda: summary()[-1] == ("s2", "raised"))
        assert events_of(kafka, GRID)[-1].finding.evidence["frames"] > 150
        assert worker.lines(cause="log_changed")


def test_a_checkpoint_that_cannot_be_used_gives_way_to_the_one_before_and_says_so(kafka, tmp_path):
    readings, paths, topic = GRID.readings(900, leaks=0.05), [GRID.save(tmp_path)], kafka.readings_topic("power")
    folder = CheckpointStore(str(tmp_path)).folder(GRID.site, Cluster(kafka).ensure([topic])[topic])
    send(kafka, GRID, readings[:490])
    pipeline, messages = Pipeline(GRID), topic_messages(kafka, topic)
    before = pipeline.take(messages[:20]).events
    for offset, state in ((20, pipeline.snapshot()), (40, b"not a state"), (60, b"")):
        folder.save(Checkpoint(1, messages[0].partition, offset, state))
    max(tmp_path.rglob("*.checkpoint")).write_bytes(b"torn")
    send(kafka, GRID, readings[490:])
    with Worker(kafka, tmp_path, paths, "--state", tmp_path) as worker:
        await_events(kafka, GRID, GRID.detector().update(readings)[len(before) :])
        assert len(worker.lines(cause="checkpoint_damaged")) == worker.metric("state_breaks_total") == 2


def test_aborted_transactions_are_not_read_and_a_deleted_topic_is_outlived(kafka, tmp_path):
    readings, topic = GRID.readings(400, leaks=0.05), kafka.readings_topic("power")
    settings = kafka.librdkafka_settings()
    with Worker(kafka, tmp_path, [GRID.save(tmp_path)]) as worker:
        worker.ready()
        producer = Producer(settings | {"transactional.id": topic, "partitioner": "murmur2"})
        producer.init_transactions()
        aborted = GRID.readings(200, seed=1, leaks=0.5)
        for part, end in ((aborted, producer.abort_transaction), (readings[:200], producer.commit_transaction)):
            producer.begin_transaction()
            for value in whole_frames(GRID.site, part):
                producer.produce(topic, value, "grid")
            producer.flush()
            end()
        await_events(kafka, GRID, GRID.detector().update(readings[:200]))
        worker.reaches("consumer_lag_messages", 0)

        admin = AdminClient(settings)
        admin.delete_topics([topic])[topic].result()
        until(lambda: topic not in admin.list_topics().topics or worker.lines(cause="log_changed"))
        send(kafka, GRID, readings[200:])
        worker.reaches("frames_total", 400)
        assert worker.lines(cause="log_changed")


def test_a_worker_that_its_group_refuses_ends_with_the_cause(kafka, tmp_path):
    options = "--port", 0, "--state", tmp_path, "--session-timeout", "1h"
    done = command(kafka, "run", GRID.save(tmp_path), *options, check=False, patience=PATIENCE_SECONDS)
    assert done.returncode == 2
    assert "group.max.session.timeout.ms" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_readiness_follows_the_broker_and_a_worker_can_stop_without_it(kafka_server, kafka, tmp_path):
    with Worker(kafka, tmp_path, [GRID.save(tmp_path)]) as worker:
        worker.ready()
        with kafka_server.frozen():
            until(lambda: worker.get("/readyz")[0] == 503)
            assert worker.get("/healthz")[0] == 200
        worker.ready()
        with kafka_server.frozen():
            worker.stop()
