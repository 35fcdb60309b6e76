"""Where a network goes on from, after whatever has happened to its store, its model or its topic."""

import shutil

import pytest

from monitor.stream.kafka.reader import open_anomalies
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.worker.checkpoints import Checkpoint, CheckpointFolder, CheckpointStore
from monitor.stream.worker.metrics import Break
from tests.stream.simulated_kafka import eventually, metric, on_a_loop
from tests.stream.toy import Toy

GRID = Toy("grid")
READINGS = GRID.readings(60, leaks=0)
READINGS.values[5:, 0] = READINGS.values[25:30, 1] = 9


def breaks(worker):
    return {cause: count for cause in Break if (count := metric(worker, "state_breaks_total", cause=cause))}


def summary(events):
    return [(e.finding.candidates[0].element, e.finding.evidence.get("cleared_by", "raised")) for e in events]


async def run(simulated, frames, model=GRID):
    """Start a worker, stop it after so many frames, and return the breaks that it counted."""
    async with simulated.worker(model) as worker:
        await eventually(lambda: metric(worker, "frames_total") >= frames or metric(worker, "network_failures_total"))
        assert (metric(worker, "frames_total"), metric(worker, "network_failures_total")) == (frames, 0)
        await worker.drain()
        return breaks(worker)


@on_a_loop
async def test_a_restart_goes_on_from_the_checkpoint_and_is_no_break(simulated):
    for part in READINGS.batches(20):
        simulated.send(GRID, part)
        assert await run(simulated, 20) == {}
    assert simulated.events() == GRID.detector().update(READINGS)


@on_a_loop
async def test_a_lost_store_is_a_break_and_the_state_is_worked_out_again(simulated):
    simulated.send(GRID, READINGS)
    await run(simulated, 60)
    shutil.rmtree(simulated.state / "power-grid")
    assert await run(simulated, 60) == {"state_lost": 1}
    assert simulated.events() == GRID.detector().update(READINGS)


@on_a_loop
async def test_a_state_that_cannot_be_read_gives_way_to_the_checkpoint_before(simulated):
    simulated.send(GRID, READINGS[:20])
    await run(simulated, 20)
    (topic,) = simulated.ensure([simulated.readings.topic]).values()
    CheckpointStore(str(simulated.state)).folder(GRID.site, topic).save(Checkpoint(1, 0, 40, b"not a state"))
    simulated.send(GRID, READINGS[20:])
    assert await run(simulated, 40) == {"checkpoint_damaged": 1}
    assert simulated.events() == GRID.detector().update(READINGS)


@on_a_loop
async def test_a_new_model_clears_what_the_old_one_announced_even_after_its_last_checkpoint(simulated, monkeypatch):
    simulated.send(GRID, READINGS[:20])
    await run(simulated, 20)
    simulated.send(GRID, READINGS[20:28])
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointFolder, "save", lambda *_: None)
        async with simulated.worker(GRID):
            await eventually(lambda: len(simulated.events()) == 2)
    simulated.send(GRID, READINGS[28:])
    assert await run(simulated, 40, Toy("grid", limit=10.0)) == {"model_replaced": 1}
    assert summary(simulated.events()[2:]) == [("s0", "model_replaced"), ("s1", "state_lost")]


@pytest.mark.parametrize("deleted", [True, False])
@on_a_loop
async def test_a_topic_that_was_replaced_or_cut_short_between_two_runs_is_read_from_its_start(simulated, deleted):
    simulated.send(GRID, READINGS[:40])
    await run(simulated, 40)
    simulated.delete(simulated.readings.topic)
    simulated.deletions[simulated.readings.topic] = int(deleted)
    simulated.send(GRID, READINGS[40:])
    assert (await run(simulated, 20))["log_changed"] == 1
    assert summary(open_anomalies(simulated.events())) == [("s0", "raised")]


@on_a_loop
async def test_an_offset_in_another_partition_is_not_gone_on_from(simulated):
    (topic,) = simulated.ensure([simulated.readings.topic]).values()
    folder = CheckpointStore(str(simulated.state)).folder(GRID.site, topic)
    folder.save(Checkpoint(1, partition=3, offset=20, state=Pipeline(GRID).snapshot()))
    simulated.send(GRID, READINGS)
    assert await run(simulated, 60) == {"log_changed": 1}


@on_a_loop
async def test_a_topic_that_is_cut_short_under_a_running_worker_is_read_from_its_start(simulated):
    simulated.send(GRID, READINGS[:40])
    async with simulated.worker(GRID) as worker:
        await eventually(lambda: metric(worker, "frames_total") == 40)
        simulated.logs[simulated.readings.topic].clear()
        simulated.send(GRID, READINGS[40:])
        await eventually(lambda: metric(worker, "frames_total") == 60)
        assert breaks(worker) == {"log_changed": 1}


@on_a_loop
async def test_readings_that_expired_unread_are_a_break(simulated):
    simulated.send(GRID, READINGS[:20])
    await run(simulated, 20)
    simulated.send(GRID, READINGS[20:])
    simulated.oldest[simulated.readings.topic] = 45
    assert await run(simulated, 15) == {"readings_expired": 1}


@on_a_loop
async def test_a_new_group_does_not_fetch_what_the_checkpoints_have_seen(simulated):
    simulated.send(GRID, READINGS)
    await run(simulated, 60)
    simulated.committed.clear()
    async with simulated.worker(GRID, fetching=False) as worker:
        (task,) = worker.tasks()
        await eventually(lambda: task.running)
        assert await worker.fetch() == []
        # What was skipped is still there for a network that has to go back to an older checkpoint.
        assert [message.offset for message in (await task.inbox.take(50, 1)).messages] == list(range(50, 60))


@on_a_loop
async def test_a_network_that_joins_late_reads_for_itself_only_until_it_has_caught_up(simulated):
    other = Toy("other")
    simulated.send(other, READINGS)
    simulated.send(GRID, READINGS)
    await run(simulated, 60)
    async with simulated.worker(GRID, other) as worker:
        await eventually(lambda: metric(worker, "frames_total", network="other") == 60)
        await eventually(lambda: len(simulated.readers) == 1)
