"""Kafka in memory, under a real `Member`. A test decides when the group rebalances and what the broker loses."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from functools import wraps

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, ConsumerStoppedError, KafkaConnectionError

from monitor.core.errors import InputError
from monitor.stream.kafka.cluster import Topic
from monitor.stream.kafka.fetching import RecordBatch
from monitor.stream.kafka.reader import distinct_events
from monitor.stream.wire.messages import Message
from monitor.stream.wire.status import decode_status
from monitor.stream.worker import inbox, member, services, sink, task
from monitor.stream.worker.settings import WorkerSettings
from tests.stream.rig import PATIENCE_SECONDS
from tests.stream.traffic import whole_frames

TICK = 0.01


def on_a_loop(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE_SECONDS))

    return run


async def eventually(condition):
    while True:
        if result := condition():
            return result
        await asyncio.sleep(TICK / 2)


async def a_while():
    """Long enough for whatever recurs to have had several turns."""
    await asyncio.sleep(6 * TICK)


def metric(worker, name, **labels):
    """Sum the samples that have these labels."""
    samples = (sample for family in worker.metrics.registry.collect() for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"mainsight_{name}" and labels.items() <= s.labels.items())


def logged(caplog, words):
    return [line.msg for line in caplog.records if line.name == "mainsight" and words in line.msg["event"]]


class SimulatedKafka:
    """Each topic has one partition."""

    def __init__(self, connection, state, monkeypatch):
        self.connection, self.state, self.group = connection, state, None
        self.readings = TopicPartition(connection.readings_topic("power"), 0)
        self.logs, self.oldest, self.deletions, self.committed = defaultdict(list), Counter(), Counter(), {}
        self.refused = set()
        """Topics that can't be made, described or written to."""
        self.fetches, self.readers = [], set()
        monkeypatch.setattr(member, "Cluster", lambda _: self)
        monkeypatch.setattr(member, "StreamApp", lambda *_: self.group)
        monkeypatch.setattr(services, "read_events", lambda _: self.events())
        for module in (member, inbox):
            monkeypatch.setattr(module, "Fetcher", lambda _: _Reader(self))
        for name in ("COMMIT_SECONDS", "IDLE_SECONDS", "TOPIC_CHECK_SECONDS"):
            monkeypatch.setattr(member, name, TICK)
        for module, name in ((task, "TICK_SECONDS"), (task, "FIRST_RETRY_SECONDS"), (sink, "RETRY_SECONDS")):
            monkeypatch.setattr(module, name, TICK)

    def append(self, topic, key, value, headers=(), ahead=0):
        log = self.logs[topic]
        log.append(Message(topic, 0, len(log), int(1000 * (time.time() + ahead)), key, value, headers))

    def send(self, model, readings, **options):
        for value in whole_frames(model.site, readings):
            self.append(self.connection.readings_topic(model.domain), model.name.encode(), value, **options)

    def delete(self, topic):
        self.logs[topic], self.committed = [], {tp: at for tp, at in self.committed.items() if tp.topic != topic}
        self.deletions[topic] += 1

    def events(self):
        return list(distinct_events(self.logs[self.connection.events_topic]))

    def rejections(self):
        return [json.loads(message.value) for message in self.logs[self.connection.rejected_topic]]

    def statuses(self):
        return [status for m in self.logs[self.connection.status_topic] if (status := decode_status(m.value))]

    def ensure(self, names):
        if self.refused & {*names}:
            raise InputError("the broker refuses to create or show a topic")
        return {name: Topic(name, 1, f"{name}-{self.deletions[name]}") for name in names}

    @asynccontextmanager
    async def worker(self, *models, fetching=True, **settings):
        """A member that has been given all partitions. It ends as if killed, unless the test has drained it."""
        self.group = _Group(self)
        worker = member.Member(models, self.connection, WorkerSettings(str(self.state), **settings))
        self.group.worker = worker
        self.group.partitions = {TopicPartition(self.connection.readings_topic(model.domain), 0) for model in models}
        jobs = [worker.keep_in_touch, worker.keep_reporting, worker.keep_topics] + [self.group.pump] * fetching
        running = [asyncio.create_task(job()) for job in jobs]
        try:
            await self.group.assign()
            yield worker
        finally:
            for job in running:
                job.cancel()
            ends = await asyncio.gather(*running, return_exceptions=True)
            await worker.leave()
        assert [end for end in ends if isinstance(end, Exception)] == []


class _Reader:
    def __init__(self, kafka):
        self._kafka, self.ends = kafka, {}
        kafka.readers.add(self)

    async def batches(self, starts, patience):
        kafka, found = self._kafka, []
        kafka.fetches += starts.values()
        for tp, start in starts.items():
            self.ends[tp] = end = len(log := kafka.logs[tp.topic])
            if not kafka.oldest[tp.topic] <= start <= end:
                found.append(RecordBatch(tp, start, start, [], out_of_range=True))
            elif start < end:
                found.append(RecordBatch(tp, start, end, log[start:]))
        await asyncio.sleep(TICK / 10 if found else patience)
        return found

    def restart(self):
        pass

    def close(self):
        self._kafka.readers.remove(self)


class _Batch(list):
    record_count = list.__len__

    def append(self, timestamp, **record):
        super().append(record)
        return record


class _Group:
    """The Faust app, with its consumer and its producer."""

    create_batch = _Batch

    def __init__(self, kafka):
        self._kafka, self.kafka_consumer, self.kafka_producer = kafka, self, self
        self.consumer_generation_id, self.should_stop, self.expelled = 0, False, False

    async def assign(self, partitions=None, missed=0):
        self.consumer_generation_id += 1 + missed
        await self.worker.on_assigned(
            self.partitions if partitions is None else partitions, self.consumer_generation_id
        )

    async def pump(self):
        while True:
            for batch in await self.worker.fetch():
                await self.worker.accept(batch)

    async def in_consumer_thread(self, work):
        if self.should_stop:
            work.close()
            raise ConsumerStoppedError
        return await work

    async def commit(self, offsets):
        if self.expelled:
            raise CommitFailedError
        self._kafka.committed |= offsets

    async def committed(self, tp):
        return self._kafka.committed.get(tp)

    async def bounds(self, tp):
        return self._kafka.oldest[tp.topic], len(self._kafka.logs[tp.topic])

    async def send_batch(self, batch, topic, partition):
        if topic in self._kafka.refused:
            raise KafkaConnectionError
        for record in batch:
            self._kafka.append(topic, **record)
        return asyncio.sleep(0)

    async def stop(self):
        self.should_stop = True

    async def check_membership(self):
        pass

    async def stop_fetching(self):
        pass
