"""A worker among the others of its group: rebalances, its lease, and what it shows of itself."""

import asyncio
from threading import Event

from monitor.stream.worker import member, probes
from monitor.stream.worker.checkpoints import CheckpointFolder
from monitor.stream.worker.probes import why_not_alive, why_not_ready
from tests.stream.simulated_kafka import TICK, a_while, eventually, logged, metric, on_a_loop
from tests.stream.toy import Toy

GRID = Toy("grid")
READINGS = GRID.readings(40, leaks=0)
READINGS.values[5:, 0] = READINGS.values[25:, 1] = 9
EVENTS = GRID.detector().update(READINGS)


def spans(batches):
    return [(batch.start, batch.end) for batch in batches]


@on_a_loop
async def test_the_groups_offset_follows_the_stored_state(simulated):
    async with simulated.worker(GRID, checkpoint_seconds=TICK) as worker:
        await eventually(lambda: worker.tasks()[0].stored)
        simulated.send(GRID, READINGS)
        await eventually(lambda: simulated.committed == {simulated.readings: 40})
    assert simulated.events() == EVENTS


@on_a_loop
async def test_a_partition_that_is_taken_away_is_left_with_a_checkpoint_and_read_no_further(simulated):
    simulated.send(GRID, READINGS[:20])
    async with simulated.worker(GRID) as worker:
        await eventually(lambda: metric(worker, "frames_total") == 20)
        await worker.on_revoked()
        assert (simulated.committed, why_not_ready(worker)) == (
            {simulated.readings: 20},
            ["joining the consumer group"],
        )
        simulated.send(GRID, READINGS[20:])
        assert await worker.fetch() == []
        await simulated.group.assign(set())
        assert worker.tasks() == []
    assert simulated.events() == EVENTS[:1]


@on_a_loop
async def test_networks_start_again_from_the_store_only_if_others_may_have_moved_them_on(simulated):
    async with simulated.worker(GRID) as worker:
        before = worker.tasks()
        for missed, kept in ((0, True), (1, False)):
            await worker.on_revoked()
            await simulated.group.assign(missed=missed)
            assert (worker.tasks() == before) == kept


@on_a_loop
async def test_a_fetch_goes_on_from_the_one_before_and_a_batch_that_is_dropped_or_repeated_does_no_harm(simulated):
    async with simulated.worker(GRID, fetching=False) as worker:
        batches = []
        for part in READINGS[:30].batches(10):
            simulated.send(GRID, part)
            batches += await worker.fetch()
        assert spans(batches) == [(0, 10), (10, 20), (20, 30)]
        for batch in (batches[0], batches[0], batches[2]):
            await worker.accept(batch)
        simulated.send(GRID, READINGS[30:])
        again = await worker.fetch()
        assert spans(again) == [(10, 40)]
        await worker.accept(*again)
        await eventually(lambda: metric(worker, "frames_total") == 40)
    assert (simulated.events(), simulated.rejections()) == (EVENTS, [])


@on_a_loop
async def test_what_a_fetch_brings_after_a_rebalance_is_fetched_again(simulated, monkeypatch):
    """Faust drops such a batch, and on a quiet topic no later one would show the gap."""
    async with simulated.worker(GRID, fetching=False) as worker:
        simulated.send(GRID, READINGS)
        (reader,) = simulated.readers

        async def overtaken(*request):
            batches = await type(reader).batches(reader, *request)
            await worker.on_revoked()
            await simulated.group.assign()
            return batches

        with monkeypatch.context() as patch:
            patch.setattr(reader, "batches", overtaken)
            await worker.fetch()
        assert spans(await worker.fetch()) == [(0, 40)]


@on_a_loop
async def test_a_worker_that_its_group_no_longer_confirms_sends_nothing(simulated):
    async with simulated.worker(GRID, session_seconds=10 * TICK) as worker:
        await eventually(simulated.statuses)
        simulated.group.expelled = True
        await eventually(lambda: why_not_ready(worker) == ["the broker does not answer"])
        simulated.send(GRID, READINGS)
        await a_while()
        assert simulated.events() == []
        simulated.group.expelled = False
        await eventually(lambda: simulated.events() == EVENTS)


@on_a_loop
async def test_a_store_that_hangs_does_not_hold_the_group_up(simulated, monkeypatch, caplog):
    monkeypatch.setattr(member, "HANDOVER_SECONDS", TICK)
    monkeypatch.setattr(CheckpointFolder, "save", lambda *_: released.wait(60))
    released = Event()
    async with simulated.worker(GRID) as worker:
        simulated.send(GRID, READINGS)
        await eventually(lambda: metric(worker, "frames_total") == 40)
        await worker.on_revoked()
    released.set()
    assert [line["networks"] for line in logged(caplog, "no time for a last checkpoint")] == [["grid"]]


@on_a_loop
async def test_a_worker_whose_consumer_has_crashed_still_stores_its_state(simulated):
    async with simulated.worker(GRID) as worker:
        simulated.send(GRID, READINGS)
        await eventually(lambda: metric(worker, "frames_total") == 40)
        await simulated.group.stop()
        await worker.drain()
    assert list(simulated.state.rglob("*40.checkpoint"))


@on_a_loop
async def test_an_assignment_outlasts_a_broker_that_is_away(simulated, caplog):
    async with simulated.worker(GRID) as worker:
        await worker.on_revoked()
        simulated.refused = {simulated.readings.topic}
        assigning = asyncio.create_task(simulated.group.assign())
        await eventually(lambda: logged(caplog, "the broker does not answer") or assigning.done())
        simulated.refused = set()
        await assigning
        simulated.send(GRID, READINGS)
        await eventually(lambda: simulated.events() == EVENTS)


@on_a_loop
async def test_detection_needs_no_status_topic(simulated, caplog):
    simulated.refused = {simulated.connection.status_topic}
    async with simulated.worker(GRID):
        simulated.send(GRID, READINGS)
        await eventually(lambda: simulated.events() == EVENTS)
        await a_while()
    assert logged(caplog, "without a status topic")


@on_a_loop
async def test_an_events_topic_that_is_deleted_gets_the_open_anomalies_again(simulated):
    async with simulated.worker(GRID):
        simulated.send(GRID, READINGS)
        await eventually(lambda: simulated.events() == EVENTS)
        simulated.delete(simulated.connection.events_topic)
        assert sorted(await eventually(simulated.events), key=lambda event: event.time) == EVENTS


@on_a_loop
async def test_a_worker_is_not_ready_while_a_network_is_blind_nor_alive_once_it_stops_fetching(simulated):
    async with simulated.worker(GRID) as worker:
        await eventually(lambda: not why_not_ready(worker))
        assert why_not_alive(worker) == []
        for _ in range(30):
            simulated.append(simulated.readings.topic, b"grid", b"")
        (problem,) = await eventually(lambda: why_not_ready(worker))
        assert problem == "grid: messages arrive, but none can be used: the message is empty"
        worker.fetched_at -= probes.HUNG_SECONDS + 1
        assert why_not_alive(worker)[0].startswith("nothing has been fetched for 30")
