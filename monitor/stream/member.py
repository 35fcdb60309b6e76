"""A member of the consumer group: it holds the partitions that it is given, and the networks that live on them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from typing import NoReturn, TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from monitor.core.detector import Monitored
from monitor.core.errors import InputError
from monitor.stream.checkpoints import CheckpointStore
from monitor.stream.cluster import Cluster
from monitor.stream.connection import Connection
from monitor.stream.facilities import Facilities, in_background
from monitor.stream.faust_app import StreamApp
from monitor.stream.fetching import Stretch, StretchReader
from monitor.stream.lane import Lane
from monitor.stream.lease import Lease
from monitor.stream.logs import log
from monitor.stream.metrics import Metrics, Vitals
from monitor.stream.outlet import Outlet
from monitor.stream.partition import Partition
from monitor.stream.runners import Child, ChildRunner, LocalRunner, Runner
from monitor.stream.settings import WorkerSettings
from monitor.stream.turns import Turns

T = TypeVar("T")

COMMIT_SECONDS = 1
# How long a fetch waits for news, and how long while another partition may want to go on.
IDLE_SECONDS, CROWDED_SECONDS = 0.25, 0.005
# How long steps under way and their checkpoints may take: at a rebalance, when the whole group waits, and at the end.
HANDOVER_SECONDS, DRAIN_SECONDS = 5, 20
ANSWER_SECONDS = 3


class Member:
    def __init__(self, models: Sequence[Monitored], connection: Connection, settings: WorkerSettings) -> None:
        self._settings, self._cluster = settings, Cluster(connection)
        store = CheckpointStore(settings.state_url)
        domains = sorted({model.site.domain for model in models})
        self._models = {connection.readings_topic(d): [m for m in models if m.site.domain == d] for d in domains}
        topics = self._cluster.ensure([connection.events_topic, connection.rejected_topic, *self._models])
        self.group = settings.group_of([model.site for model in models], connection.topic_prefix)
        self._app = app = StreamApp(connection, self.group, settings.session_seconds, domains, self)
        self.lease, self.metrics = Lease(settings.session_seconds), Metrics(self._vitals)
        events, rejected = topics[connection.events_topic], topics[connection.rejected_topic]
        outlet = Outlet(lambda: app.kafka_producer, events, rejected, self.lease, self.metrics)
        self._facilities = Facilities(
            connection,
            store,
            settings.checkpoint_seconds,
            self.lease,
            outlet,
            self.metrics,
            Turns(),
            self._runner,
            self._bounds,
        )
        children = cycle([Child() for _ in range(settings.processes)])
        self._children = {model.site.source: next(children) for model in models if model.slow}
        self._reader = StretchReader(connection)
        self._partitions: dict[TopicPartition, Partition] = {}
        self._generation, self.fetched_at = -1, time.monotonic()
        self.stopping = False
        for model in models:
            self.metrics.expect(model.site)

    async def run(self) -> NoReturn:
        """Work until cancelled, or until something fails that affects all networks."""
        await self._app.start()
        await self._app.wait_until_stopped()
        raise self._app.failure or RuntimeError("Faust stopped by itself")

    async def drain(self) -> None:
        self.stopping = True
        await self._hand_over(DRAIN_SECONDS)

    async def leave(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(p.close() for p in self._partitions.values())), ANSWER_SECONDS)
        for child in self._children.values():
            child.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._app.stop(), ANSWER_SECONDS)
        self._reader.close()

    async def on_assigned(self, places: set[TopicPartition], generation: int) -> None:
        await self._app.in_consumer_thread(self._app.kafka_consumer.stop_fetching())
        self._reader.restart()
        topics = await _persistently(lambda: in_background(lambda: self._cluster.ensure(self._models)))
        # After a generation without us, others have moved these networks on.
        unbroken, self._generation = generation == self._generation + 1, generation
        for place, partition in list(self._partitions.items()):
            if not (unbroken and place in places and partition.topic == topics[place.topic]):
                await self._partitions.pop(place).close()
        new = list(places - self._partitions.keys())
        starts = await _persistently(lambda: asyncio.gather(*map(self._start_of, new)))
        for place, start in zip(new, starts, strict=True):
            models = self._models[place.topic]
            self._partitions[place] = Partition(topics[place.topic], place, start, models, self._facilities)
        for partition in self._partitions.values():
            partition.fetched = partition.handed_out
        if not self.stopping:
            self.lease.settled.set()
            await self._commit()
        networks = sorted(lane.site.name for lane in self.lanes())
        log.info("partitions assigned", partitions=len(places), networks=networks, generation=generation)

    async def on_revoked(self) -> None:
        # Without a lease, a step that has something to send can't end.
        await self._hand_over(HANDOVER_SECONDS if self.lease.valid else IDLE_SECONDS)

    async def fetch(self) -> list[Stretch]:
        self.fetched_at = time.monotonic()
        for partition in self._partitions.values():
            partition.skip_what_all_have_seen()
        starts = {place: partition.fetched for place, partition in self._partitions.items() if not partition.crowded}
        timeout = IDLE_SECONDS if len(starts) == len(self._partitions) else CROWDED_SECONDS
        if not (starts and self.lease.settled.is_set()):
            await asyncio.sleep(timeout)
            return []
        stretches = await self._reader.stretches(starts, timeout)
        for stretch in stretches:
            if (owner := self._partitions.get(stretch.place)) and owner.fetched == stretch.start:
                owner.fetched = stretch.end
        return stretches

    async def accept(self, stretch: Stretch) -> None:
        if partition := self._partitions.get(stretch.place):
            await partition.accept(stretch)

    async def _hand_over(self, patience: float) -> None:
        """Finish the steps under way and store their state. What is left undone, the next owner does again."""
        self.lease.settled.clear()
        try:
            async with asyncio.timeout(patience):
                await asyncio.gather(*(lane.checkpoint() for lane in self.lanes()))
        except TimeoutError:
            behind = [lane.site.name for lane in self.lanes() if lane.stored != lane.position]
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

    async def _commit(self) -> None:
        """Show lag tools our progress. Only a member of the current generation can, so success renews the lease."""
        if self._app.should_stop:
            return
        asked_at, generation = time.monotonic(), self._generation
        with suppress(KafkaError, TimeoutError):
            if offsets := {place: partition.committable for place, partition in self._partitions.items()}:
                commit = self._app.in_consumer_thread(self._app.kafka_consumer.commit(offsets))
                await asyncio.wait_for(commit, ANSWER_SECONDS)
            if generation == self._app.consumer_generation_id:
                self.lease.renew(asked_at)

    async def _start_of(self, place: TopicPartition) -> int:
        committed: int | None = await self._app.in_consumer_thread(self._app.kafka_consumer.committed(place))
        return (await self._bounds(place))[0] if committed is None else committed

    async def _bounds(self, place: TopicPartition) -> tuple[int, int]:
        return await self._app.in_consumer_thread(self._app.kafka_consumer.bounds(place))

    def _runner(self, model: Monitored) -> Runner:
        wait = self._settings.wait_of(model.site)
        if model.slow:
            return ChildRunner(model, wait, self._children[model.site.source])
        return LocalRunner(model, wait, self._facilities.turns)

    def lanes(self) -> list[Lane]:
        return [lane for partition in self._partitions.values() for lane in partition.lanes.values()]

    def _vitals(self) -> Iterator[Vitals]:
        for place, partition in self._partitions.items():
            end = self._reader.ends.get(place)
            yield from (lane.vitals(end) for lane in partition.lanes.values())


async def _persistently(ask: Callable[[], Awaitable[T]]) -> T:
    """Outlast a broker's restart."""
    while True:
        try:
            return await ask()
        except (InputError, KafkaError) as error:
            log.error("the broker does not answer; trying again", error=str(error))
            await asyncio.sleep(COMMIT_SECONDS)
