import asyncio
import random
import re
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from confluent_kafka import KafkaException

from monitor.core.errors import InputError
from monitor.stream.kafka import fetching
from monitor.stream.kafka.fetching import Fetcher
from monitor.stream.publisher import Publisher
from tests.stream.rig import PATIENCE_SECONDS, command, topic_messages
from tests.stream.simulated_kafka import logged, on_a_loop
from tests.stream.toy import Toy

pytestmark = pytest.mark.xdist_group("kafka")

COUNT = 600


def test_stretches_have_no_gap_however_partitions_are_left_out_and_moved(kafka):
    tps = [TopicPartition(kafka.readings_topic("power"), number) for number in range(3)]
    with Publisher(kafka) as publisher:
        for offset in range(COUNT):
            for tp in tps:
                publisher.send_raw(Toy().site, b"%-20000d" % offset, partition=tp.partition)

    async def read():
        reader, chance, starts, seen = Fetcher(kafka), random.Random(1), dict.fromkeys(tps, 0), 0
        while seen < 20 * COUNT:
            for tp in tps:
                if chance.random() < 0.1 or starts[tp] == COUNT:
                    starts[tp] = chance.randrange(COUNT)
            asked = {tp: starts[tp] for tp in chance.sample(tps, chance.randint(1, 3))}
            for batch in await reader.batches(asked, 0.1):
                assert batch.start == asked[batch.tp]
                assert [int(message.value) for message in batch.messages] == list(range(batch.start, batch.end))
                starts[batch.tp], seen = batch.end, seen + len(batch.messages)
        assert set(reader.ends.values()) == {COUNT}
        while not (beyond := await reader.batches({tps[0]: COUNT + 1}, 0.1)):
            pass
        assert [(batch.start, batch.out_of_range) for batch in beyond] == [(COUNT + 1, True)]
        reader.close()

    asyncio.run(asyncio.wait_for(read(), 120))


def test_a_batch_that_rotted_on_the_brokers_disk_is_not_passed_over(kafka_server, kafka, tmp_path):
    tp = TopicPartition(kafka.readings_topic("power"), 0)
    with Publisher(kafka) as publisher:
        for value in (b"sound", b"rotting", b"sound"):
            publisher.send_raw(Toy().site, value, partition=0)
            publisher.flush()
    (segment,) = kafka_server.folder.glob(f"data/{tp.topic}-0/*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"rotting"))
        file.write(b"R")

    async def read():
        with closing(Fetcher(kafka)) as reader:
            while True:
                assert all(batch.end <= 1 for batch in await reader.batches({tp: 0}, 0.1))

    with pytest.raises(KafkaException, match=r"offset 1 .* CRC"):
        asyncio.run(asyncio.wait_for(read(), 60))
    with pytest.raises(InputError, match=r"offset 1 .* CRC"):
        topic_messages(kafka, tp.topic)
    options = "--port", 0, "--state", tmp_path
    said = command(kafka, "run", Toy().save(tmp_path), *options, check=False, patience=PATIENCE_SECONDS).stderr
    assert re.search(r"can't work with the broker .* offset 1 .* CRC", said.splitlines()[-1])


@on_a_loop
async def test_a_failed_fetch_is_logged_and_its_consumer_closed_and_the_news_is_not_delayed(kafka, monkeypatch, caplog):
    with Publisher(kafka) as publisher:
        publisher.send_raw(Toy().site, b"reading", partition=0)
    monkeypatch.setattr(fetching, "time", SimpleNamespace(sleep=(pauses := []).append))
    with closing(Fetcher(kafka)) as reader:
        await reader.batches({(tp := TopicPartition(kafka.readings_topic("power"), 0)): 0}, 0)
        consumer = reader._consumer
        while not await reader.batches({tp: 5}, 0.1):
            pauses.clear()
    assert (sum(pauses), "out of range" in logged(caplog, "a fetch failed")[0]["error"]) == (0, True)
    with pytest.raises(RuntimeError, match="closed"):
        consumer.poll(0)
