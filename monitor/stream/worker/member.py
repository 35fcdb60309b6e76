"""A member of the consumer group: it holds the partitions that it is given, and the networks that live on them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import cycle
from typing import NoReturn, TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from monitor.core.detector import Monitored
from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster, Topic
from monitor.stream.kafka.faust_app import StreamApp
from monitor.stream.kafka.fetching import Fetcher, RecordBatch
from monitor.stream.logs import log
from monitor.stream.worker.checkpoints import CheckpointStore
from monitor.stream.worker.lease import Lease
from monitor.stream.worker.metrics import Metrics
from monitor.stream.worker.partition import Partition
from monitor.stream.worker.relay import Relay
from monitor.stream.worker.runners import Child, ChildRunner, LocalRunner, Runner
from monitor.stream.worker.services import Services, in_background
from monitor.stream.worker.settings import WorkerSettings
from monitor.stream.worker.sink import EventSink
from monitor.stream.worker.status import StatusBoard, Vitals
from monitor.stream.worker.task import NetworkTask
from monitor.stream.worker.turns import Turns

T = TypeVar("T")

COMMIT_SECONDS = 1
# How long a fetch waits for messages: as a rule, and while a crowded partition is left out and may soon have room.
IDLE_SECONDS, CROWDED_SECONDS = 0.25, 0.005
# How long steps under way and their checkpoints may take: at a rebalance, when the whole group waits, and at the end.
HANDOVER_SECONDS, DRAIN_SECONDS = 5, 20
ANSWER_SECONDS = 3
# How often the topics that a worker writes are looked at, in case they have been deleted.
TOPIC_CHECK_SECONDS = 15


class Member:
    def __init__(self, models: Sequence[Monitored], connection: Connection, settings: WorkerSettings) -> None:
        self._settings, self._cluster = settings, Cluster(connection)
        store = CheckpointStore(settings.state_url)
        domains = sorted({model.site.domain for model in models})
        self._models = {connection.readings_topic(d): [m for m in models if m.site.domain == d] for d in domains}
        topics = self._cluster.ensure([connection.events_topic, connection.rejected_topic, *self._models])
        self.group = settings.group_of([model.site for model in models], connection.topic_prefix)
        self._app = app = StreamApp(connection, self.group, settings.session_seconds, domains, self)
        self.lease, self.metrics = Lease(settings.session_seconds), Metrics(self.vitals)
        events, rejected = topics[connection.events_topic], topics[connection.rejected_topic]
        sink = EventSink(lambda: app.kafka_producer, events, rejected, self._status_topic(), self.lease, self.metrics)
        self._services = Services(
            connection,
            store,
            settings.checkpoint_seconds,
            self.lease,
            sink,
            self.metrics,
            Turns(),
            self._runner,
            self._bounds,
        )
        children = cycle([Child() for _ in range(settings.processes)])
        self._children = {model.site.source: next(children) for model in models if model.slow}
        self._reader, self._board = Fetcher(connection), StatusBoard()
        self._partitions: dict[TopicPartition, Partition] = {}
        self._generation, self.fetched_at = -1, time.monotonic()
        self.stopping = False
        self.relays = [
            Relay(connection, topic, sites, settings.shape, self.group, self.metrics)
            for topic, sites in settings.sites_by_topic([model.site for model in models]).items()
        ]
        for model in models:
            self.metrics.expect(model.site)

    async def run(self) -> NoReturn:
        """Work until cancelled, or until something fails that affects all networks."""
        for relay in self.relays:
            relay.start(self._leads)
        await self._app.start()
        await self._app.wait_until_stopped()
        raise self._app.failure or RuntimeError("Faust stopped by itself")

    async def drain(self) -> None:
        self.stopping = True
        for relay in self.relays:
            relay.stop()
        await self._hand_over(DRAIN_SECONDS)
        await self._report()

    async def leave(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(p.close() for p in self._partitions.values())), ANSWER_SECONDS)
        for child in self._children.values():
            child.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._app.stop(), ANSWER_SECONDS)
        self._reader.close()

    async def on_assigned(self, tps: set[TopicPartition], generation: int) -> None:
        await self._app.in_consumer_thread(self._app.kafka_consumer.stop_fetching())
        self._reader.restart()
        topics = await _persistently(lambda: in_background(lambda: self._cluster.ensure(self._models)))
        # After a generation without us, others have moved these networks on.
        unbroken, self._generation = generation == self._generation + 1, generation
        for tp, partition in list(self._partitions.items()):
            if not (unbroken and tp in tps and partition.topic == topics[tp.topic]):
                await self._partitions.pop(tp).close()
        new = list(tps - self._partitions.keys())
        starts = await _persistently(lambda: asyncio.gather(*map(self._start_of, new)))
        for tp, start in zip(new, starts, strict=True):
            models = self._models[tp.topic]
            self._partitions[tp] = Partition(topics[tp.topic], tp, start, models, self._services)
        for partition in self._partitions.values():
            partition.fetched = partition.handed_out
        if not self.stopping:
            self.lease.settled.set()
            await self._commit()
        networks = sorted(task.site.name for task in self.tasks())
        log.info("partitions assigned", partitions=len(tps), networks=networks, generation=generation)

    async def on_revoked(self) -> None:
        # Without a lease, a step that has something to send can't end.
        await self._hand_over(HANDOVER_SECONDS if self.lease.valid else IDLE_SECONDS)

    async def fetch(self) -> list[RecordBatch]:
        self.fetched_at = time.monotonic()
        for partition in self._partitions.values():
            partition.skip_what_all_have_seen()
        starts = {tp: partition.fetched for tp, partition in self._partitions.items() if not partition.crowded}
        timeout = IDLE_SECONDS if len(starts) == len(self._partitions) else CROWDED_SECONDS
        if not (starts and self.lease.settled.is_set()):
            await asyncio.sleep(timeout)
            return []
        generation = self._generation
        batches = await self._reader.batches(starts, timeout)
        if generation != self._generation:
            return []  # Faust drops what was asked for before a rebalance, so it must not count as fetched
        for batch in batches:
            if (owner := self._partitions.get(batch.tp)) and owner.fetched == batch.start:
                owner.fetched = batch.end
        return batches

    async def accept(self, batch: RecordBatch) -> None:
        if partition := self._partitions.get(batch.tp):
            await partition.accept(batch)

    async def _hand_over(self, patience: float) -> None:
        """Finish the steps under way and store their state. What is left undone, the next owner does again."""
        self.lease.settled.clear()
        try:
            async with asyncio.timeout(patience):
                await asyncio.gather(*(task.checkpoint() for task in self.tasks()))
        except TimeoutError:
            behind = [task.site.name for task in self.tasks() if task.stored != task.position]
            if behind:
                log.warning("no time for a last checkpoint; some events may be sent again", networks=behind)
        await self._commit()

    async def keep_in_touch(self) -> NoReturn:
        while True:
            await asyncio.sleep(COMMIT_SECONDS)
            if not self.stopping:
                await self._app.check_membership()
            if self.lease.settled.is_set() or self.stopping:
                await self._commit()

    async def keep_reporting(self) -> NoReturn:
        while True:
            await asyncio.sleep(COMMIT_SECONDS / 2)
            if self.lease.settled.is_set():
                await self._report()

    async def keep_topics(self) -> NoReturn:
        sink, connection = self._services.sink, self._cluster.connection
        while True:
            await asyncio.sleep(TOPIC_CHECK_SECONDS)
            names = [connection.events_topic, connection.rejected_topic, *([sink.status.name] if sink.status else [])]
            with suppress(InputError):  # the readiness probe tells of a broker that is away
                sink.events = (await in_background(partial(self._cluster.ensure, names)))[connection.events_topic]

    async def _report(self) -> None:
        if self.lease.valid:
            await self._services.sink.report(self._board.due(list(self.vitals()), datetime.now(UTC), self.stopping))

    def _leads(self) -> bool:
        """One worker of the group holds the first partition, and does what must be done once."""
        return self.lease.valid and TopicPartition(min(self._models), 0) in self._partitions

    def _status_topic(self) -> Topic | None:
        name = self._cluster.connection.status_topic
        try:
            return self._cluster.ensure([name])[name]
        except InputError as error:
            log.warning("without a status topic, the page shows no network as watched", error=str(error))
            return None

    async def _commit(self) -> None:
        """Show lag tools our progress. Only a member of the current generation can, so success renews the lease."""
        if self._app.should_stop:
            return
        asked_at, generation = time.monotonic(), self._generation
        with suppress(KafkaError, TimeoutError):
            if offsets := {tp: partition.committable for tp, partition in self._partitions.items()}:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await self._app.in_consumer_thread(self._app.kafka_consumer.commit(offsets))
            if generation == self._app.consumer_generation_id:
                self.lease.renew(asked_at)

    async def _start_of(self, tp: TopicPartition) -> int:
        committed: int | None = await self._app.in_consumer_thread(self._app.kafka_consumer.committed(tp))
        return (await self._bounds(tp))[0] if committed is None else committed

    async def _bounds(self, tp: TopicPartition) -> tuple[int, int]:
        return await self._app.in_consumer_thread(self._app.kafka_consumer.bounds(tp))

    def _runner(self, model: Monitored) -> Runner:
        wait = self._settings.wait_of(model.site)
        if model.slow:
            return ChildRunner(model, wait, self._children[model.site.source])
        return LocalRunner(model, wait, self._services.turns)

    def tasks(self) -> list[NetworkTask]:
        return [task for partition in self._partitions.values() for task in partition.tasks.values()]

    def vitals(self) -> Iterator[Vitals]:
        for tp, partition in self._partitions.items():
            end = self._reader.ends.get(tp)
            yield from (task.vitals(end) for task in partition.tasks.values())


async def _persistently(ask: Callable[[], Awaitable[T]]) -> T:
    """Outlast a broker's restart."""
    while True:
        try:
            return await ask()
        except (InputError, KafkaError) as error:
            log.error("the broker does not answer; trying again", error=str(error))
            await asyncio.sleep(COMMIT_SECONDS)
