"""One network on a worker: its steps, its failures and its checkpoints."""

import asyncio
import multiprocessing

from monitor.core.commands import Acknowledge
from monitor.stream.wire.commands import encode_command
from monitor.stream.wire.messages import REPLY_HEADER
from monitor.stream.wire.status import Reply, decode_reply
from monitor.stream.worker import task
from monitor.stream.worker.checkpoints import CheckpointFolder
from tests.stream.simulated_kafka import TICK, a_while, eventually, logged, metric, on_a_loop
from tests.stream.toy import POISON, Toy

GRID = Toy("grid")


def leaking(frames=20):
    readings = GRID.readings(frames, leaks=0)
    readings.values[15:, 0] = 9
    return readings


def pauses(caplog):
    return [line["after"] / TICK for line in logged(caplog, "network failed")]


def disk_full(*_):
    raise OSError("No space left on device")


@on_a_loop
async def test_commands_are_answered_and_what_is_of_no_use_is_reported(simulated, caplog):
    simulated.send(GRID, leaking())
    for name in (b"s0", b"s1"):
        command = encode_command(Acknowledge(name.decode()))
        simulated.append(simulated.readings.topic, b"grid", command, [(REPLY_HEADER, name)])
    for _ in range(2):
        simulated.append(simulated.readings.topic, b"nowhere", b"")
    async with simulated.worker(GRID):
        status = simulated.logs[simulated.connection.status_topic]
        obeyed, refused = await eventually(lambda: [reply for m in status if (reply := decode_reply(m.value))])
    assert (obeyed, refused.id, "no anomaly 's1'" in refused.refusal) == (Reply("s0", None), "s1", True)
    assert [each["reason"] for each in simulated.rejections()] == ["unknown_network"] * 2 + ["refused_command"]
    assert [line["reason"] for line in logged(caplog, "input rejected")] == ["unknown_network", "refused_command"]


@on_a_loop
async def test_an_event_shows_in_the_status_without_the_usual_pause(simulated, monkeypatch):
    monkeypatch.setattr(task, "TICK_SECONDS", 3600)
    async with simulated.worker(GRID) as worker:
        await eventually(lambda: metric(worker, "sensors"))
        simulated.send(GRID, leaking())
        await eventually(lambda: [status.open_anomalies for status in simulated.statuses()[-1:]] == [1])


@on_a_loop
async def test_events_wait_for_a_broker_that_is_away_and_no_checkpoint_passes_them(simulated, caplog):
    async with simulated.worker(GRID, checkpoint_seconds=TICK) as worker:
        await eventually(lambda: worker.tasks()[0].stored and simulated.committed)
        simulated.refused = {simulated.connection.events_topic}
        simulated.send(GRID, leaking())
        await eventually(lambda: logged(caplog, "can't send"))
        await a_while()
        assert (simulated.committed, len(logged(caplog, "can't send"))) == ({simulated.readings: 0}, 1)
        simulated.refused = set()
        await eventually(lambda: simulated.events() == GRID.detector().update(leaking()))
    assert pauses(caplog) == []


@on_a_loop
async def test_a_message_that_fails_the_detector_costs_only_itself_and_the_pauses_start_afresh(simulated, caplog):
    readings = leaking(30)
    readings.values[[3, 25], 1] = POISON
    async with simulated.worker(GRID) as worker:
        for part in readings.batches(10):
            simulated.send(GRID, part)
            end = len(simulated.logs[simulated.readings.topic])
            await eventually(lambda end=end: worker.tasks()[0].position.offset == end)
            await worker.tasks()[0].checkpoint()
    assert simulated.events() == GRID.detector().update(readings[readings.values[:, 1] != POISON])
    assert [(each["reason"], each["offset"]) for each in simulated.rejections()] == [
        ("detector_failed", 3),
        ("detector_failed", 25),
    ]
    assert pauses(caplog) == [1, 2, 1, 2]


@on_a_loop
async def test_a_network_that_cannot_start_is_tried_ever_less_often_up_to_a_limit(simulated, monkeypatch, caplog):
    monkeypatch.setattr(task, "LAST_RETRY_SECONDS", 4 * TICK)
    monkeypatch.setattr(CheckpointFolder, "load", disk_full)
    async with simulated.worker(GRID) as worker:
        await eventually(lambda: len(pauses(caplog)) >= 4)
        assert "No space left" in next(worker.vitals()).failure
    assert pauses(caplog)[:4] == [1, 2, 4, 4]


@on_a_loop
async def test_detection_goes_on_while_checkpoints_fail_and_they_resume_by_themselves(simulated, monkeypatch):
    async with simulated.worker(GRID, checkpoint_seconds=TICK) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(CheckpointFolder, "save", disk_full)
            simulated.send(GRID, leaking())
            await eventually(lambda: simulated.events() and metric(worker, "checkpoint_failures_total"))
        await eventually(lambda: list(simulated.state.rglob("*20.checkpoint")))


@on_a_loop
async def test_lag_and_latency_are_never_negative(simulated):
    async with simulated.worker(GRID, fetching=False) as worker:
        assert [vitals.lag for vitals in worker.vitals()] == [None]
        simulated.send(GRID, leaking(), ahead=3600)
        await worker.accept(*await worker.fetch())
        await eventually(lambda: metric(worker, "frames_total"))
        assert metric(worker, "processing_latency_seconds_sum") == 0
        # The partition's end is that of the last fetch, and a network that reads for itself can be past it.
        assert [worker.tasks()[0].vitals(end).lag for end in (25, 15)] == [5, 0]


@on_a_loop
async def test_a_slow_network_runs_in_a_child_and_outlives_it(simulated):
    town, others = Toy("town", "water"), set(multiprocessing.active_children())
    async with simulated.worker(town) as worker:
        simulated.send(town, leaking()[:10])
        await eventually(lambda: metric(worker, "frames_total"))
        (child,) = set(multiprocessing.active_children()) - others
        child.kill()
        await asyncio.to_thread(multiprocessing.connection.wait, [child.sentinel])
        simulated.send(town, leaking()[10:])
        await eventually(lambda: simulated.events() == town.detector().update(leaking()))
