import asyncio
from unittest.mock import Mock, patch

from aiokafka import AIOKafkaProducer
from aiokafka.producer.message_accumulator import BatchBuilder

from monitor.stream.kafka.cluster import Cluster, Topic
from monitor.stream.wire.rejections import Reason, Rejection
from monitor.stream.wire.status import Reply
from monitor.stream.worker.lease import Lease
from monitor.stream.worker.metrics import Metrics
from monitor.stream.worker.sink import EventSink
from tests.stream.rig import rejections
from tests.stream.simulated_kafka import a_while, on_a_loop
from tests.stream.toy import Toy
from tests.stream.traffic import numbered


@on_a_loop
async def test_what_one_batch_cannot_hold_goes_in_order_and_in_linear_time(embedded):
    (topic,) = Cluster(embedded).ensure([embedded.rejected_topic]).values()
    (lease := Lease(10)).renew(float("inf"))
    faulty = numbered([b"x" * 1000, b"y"] * 20)
    async with AIOKafkaProducer(**embedded.aiokafka_settings(), max_batch_size=2000) as producer:
        sink = EventSink(lambda: producer, topic, topic, None, lease, Metrics(list))
        with patch.object(BatchBuilder, "append", autospec=True, side_effect=BatchBuilder.append) as offered:
            await sink.reject("power", "town", [Rejection.of(message, Reason.MALFORMED, "") for message in faulty])
    assert [each["offset"] for each in rejections(embedded)] == list(range(40))
    assert offered.call_count < 2 * 40


@on_a_loop
async def test_a_cancellation_that_comes_just_as_a_reply_is_delivered_is_not_lost():
    """A network that went on would hold its worker's rebalance up for good."""

    async def send_batch(*_, **__):
        (acknowledged := asyncio.Future()).set_result(None)
        asyncio.get_running_loop().call_soon(replying.cancel)
        return acknowledged

    async def reply_and_go_on():
        await sink.reply(Toy().site, [Reply("1", None)])
        await a_while()

    (lease := Lease(10)).renew(float("inf"))
    producer, topic = Mock(send_batch=send_batch), Topic("status", 1, "")
    producer.create_batch().record_count.return_value = 1
    sink = EventSink(lambda: producer, topic, topic, topic, lease, Metrics(list))
    await asyncio.wait([replying := asyncio.create_task(reply_and_go_on())])
    assert replying.cancelled()
