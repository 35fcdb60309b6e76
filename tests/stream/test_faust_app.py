"""What the worker changes in Faust, without a broker."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from monitor.stream.kafka.faust_app import StreamApp
from monitor.stream.kafka.fetching import RecordBatch
from tests.stream.simulated_kafka import a_while, eventually, on_a_loop


@pytest.mark.parametrize(("session", "heartbeat_ms"), [(1.5, 500), (300, 1000)])
@on_a_loop
async def test_a_rebalance_is_noticed_within_a_second_however_long_the_session(silent, session, heartbeat_ms):
    consumer = StreamApp(silent, "group", session, [], None).consumer._thread._create_worker_consumer(None)
    await consumer.stop()
    assert consumer._heartbeat_interval_ms == heartbeat_ms


@on_a_loop
async def test_nothing_is_fetched_during_a_rebalance_and_what_it_overtook_is_dropped(silent):
    answers, fetches, handed_on = asyncio.Queue(), [], []

    async def fetch():
        fetches.append(None)
        start = await answers.get()
        return [RecordBatch(TopicPartition("readings", 0), start, start + 1, [])]

    async def hand_on(message):
        handed_on.append(message.offset)

    consumer = StreamApp(silent, "group", 10, [], SimpleNamespace(fetch=fetch)).consumer
    consumer.callback = hand_on
    draining = asyncio.create_task(consumer._drain_messages(SimpleNamespace(should_stop=False)))
    await eventually(lambda: fetches)
    consumer.stop_flow()
    answers.put_nowait(1)
    await a_while()
    assert len(fetches) == 1
    consumer.resume_flow()
    answers.put_nowait(2)
    assert await eventually(lambda: handed_on) == [2]
    draining.cancel()
