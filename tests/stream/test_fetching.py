import asyncio
import random
from contextlib import closing

import pytest
from aiokafka import TopicPartition
from confluent_kafka import KafkaException

from monitor.core.errors import InputError
from monitor.stream.fetching import StretchReader
from monitor.stream.publisher import Publisher
from tests.stream.rig import topic_messages
from tests.stream.toy import Toy

pytestmark = pytest.mark.xdist_group("kafka")

COUNT = 600


def test_stretches_have_no_gap_however_partitions_are_left_out_and_moved(kafka):
    places = [TopicPartition(kafka.readings_topic("power"), number) for number in range(3)]
    with Publisher(kafka) as publisher:
        for offset in range(COUNT):
            for place in places:
                publisher.send_raw(Toy().site, b"%-20000d" % offset, partition=place.partition)

    async def read():
        reader, chance, starts, seen = StretchReader(kafka), random.Random(1), dict.fromkeys(places, 0), 0
        while seen < 20 * COUNT:
            for place in places:
                if chance.random() < 0.1 or starts[place] == COUNT:
                    starts[place] = chance.randrange(COUNT)
            asked = {place: starts[place] for place in chance.sample(places, chance.randint(1, 3))}
            for stretch in await reader.stretches(asked, 0.1):
                assert stretch.start == asked[stretch.place]
                assert [int(message.value) for message in stretch.messages] == list(range(stretch.start, stretch.end))
                starts[stretch.place], seen = stretch.end, seen + len(stretch.messages)
        assert set(reader.ends.values()) == {COUNT}
        while not (beyond := await reader.stretches({places[0]: COUNT + 1}, 0.1)):
            pass
        assert [(stretch.start, stretch.out_of_range) for stretch in beyond] == [(COUNT + 1, True)]
        reader.close()

    asyncio.run(asyncio.wait_for(read(), 120))


def test_a_batch_that_rotted_on_the_brokers_disk_is_not_passed_over(kafka_server, kafka):
    place = TopicPartition(kafka.readings_topic("power"), 0)
    with Publisher(kafka) as publisher:
        for value in (b"sound", b"rotting", b"sound"):
            publisher.send_raw(Toy().site, value, partition=0)
            publisher.flush()
    (segment,) = kafka_server.folder.glob(f"data/{place.topic}-0/*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"rotting"))
        file.write(b"R")

    async def read():
        with closing(StretchReader(kafka)) as reader:
            while True:
                assert all(stretch.end <= 1 for stretch in await reader.stretches({place: 0}, 0.1))

    with pytest.raises(KafkaException, match=r"offset 1 .* CRC"):
        asyncio.run(asyncio.wait_for(read(), 60))
    with pytest.raises(InputError, match=r"offset 1 .* CRC"):
        topic_messages(kafka, place.topic)
