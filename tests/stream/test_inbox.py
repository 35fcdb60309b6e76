import asyncio

from aiokafka import TopicPartition

from monitor.stream.publisher import Publisher
from monitor.stream.worker import inbox
from monitor.stream.worker.inbox import Inbox
from tests.stream.rig import topic_messages
from tests.stream.simulated_kafka import a_while, on_a_loop
from tests.stream.toy import Toy
from tests.stream.traffic import numbered


def test_what_overflows_is_read_again_from_the_broker_without_a_gap_or_a_repeat(embedded, monkeypatch):
    monkeypatch.setattr(inbox, "OVERFLOW_BYTES", 5000)
    with Publisher(embedded) as publisher:
        for number in range(200):
            publisher.send_raw(Toy("other" if number % 3 else "town").site, b"%d" % number, partition=0)
    messages = topic_messages(embedded, topic := embedded.readings_topic("power"))
    ours = [message for message in messages if message.key == b"town"]

    async def take_all():
        handed_out = offset = 0
        box, taken, sources = Inbox(embedded, TopicPartition(topic, 0), b"town", lambda: handed_out), [], set()
        for message in ours:
            handed_out = message.offset + 1
            box.put([message])
        while offset < handed_out:
            batch = await box.take(offset, 1)
            offset, taken = batch.end, taken + batch.messages
            sources.add(box.shared)
        return taken, sources

    assert asyncio.run(take_all()) == (ours, {False, True})


@on_a_loop
async def test_an_empty_inbox_waits_for_the_next_message(silent):
    box, messages = Inbox(silent, TopicPartition("readings", 0), b"town", lambda: 0), numbered([b"reading"])
    taking = asyncio.create_task(box.take(0, 3600))
    await a_while()
    box.put(messages)
    assert (await taking).messages == messages
