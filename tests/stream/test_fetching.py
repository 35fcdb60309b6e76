import asyncio
import random
from contextlib import closing

import pytest
from aiokafka import TopicPartition
from confluent_kafka import KafkaException

from monitor.core.errors import InputError
from monitor.stream.kafka.fetching import Fetcher
from monitor.stream.publisher import Publisher
from tests.stream.rig import topic_messages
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


def test_a_batch_that_rotted_on_the_brokers_disk_is_not_passed_over(kafka_server, kafka):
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
