"""Faust, fitted to a stateful stream.

Faust runs the agents, the consumer's thread, the producer and rebalances. Three things differ from a stock app:

- An agent's event is all that one fetch brings of its topic. Faust's cost for each event is several times a
  detector's for a frame.
- Offsets are ours to keep and commit, because they mean nothing without the state that goes with them.
- Clients are built from our connection settings, and Faust's consumer leaves the fetching to a quicker one.
"""

# Faust's interfaces don't declare the members that are used and replaced here.
# mypy: disable-error-code="attr-defined, arg-type, override, type-arg, misc, no-any-return"

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import faust
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage
from mode import CrashingSupervisor

from monitor.stream.connection import Connection
from monitor.stream.kafka.fetching import RecordBatch
from monitor.stream.kafka.group import GroupConsumer

T = TypeVar("T")

# Fetches that may wait for an agent.
CHANNEL_SIZE = 8
# How long the group waits for its members to store their state.
REBALANCE_SECONDS = 30
GOODBYE_SECONDS = 2
BATCH_BYTES = 256 << 10


class Processor(Protocol):
    """What the app drives."""

    async def on_assigned(self, tps: set[TopicPartition], generation: int) -> None: ...

    async def on_revoked(self) -> None: ...

    async def fetch(self) -> list[RecordBatch]: ...

    async def accept(self, batch: RecordBatch) -> None: ...


class StreamApp(faust.App):
    def __init__(
        self, connection: Connection, group: str, session_seconds: float, domains: Iterable[str], processor: Processor
    ) -> None:
        super().__init__(
            group,
            broker=[f"kafka://{address}" for address in connection.addresses],
            broker_session_timeout=session_seconds,
            agent_supervisor=CrashingSupervisor,
            stream_buffer_maxsize=CHANNEL_SIZE,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.connection, self.processor = connection, processor
        for domain in domains:
            readings = self.topic(connection.readings_topic(domain), schema=_Undecoded(), acks=False)
            self.agent(readings, name=domain)(self._agent())
        self.on_partitions_assigned.connect(self._assigned)
        self.on_partitions_revoked.connect(self._revoked)

    @property
    def kafka_producer(self) -> AIOKafkaProducer:
        return self.producer._ensure_producer()

    @property
    def kafka_consumer(self) -> GroupConsumer:
        """Its coroutines must go through `in_consumer_thread`."""
        consumer: GroupConsumer = self.consumer._thread._ensure_consumer()
        return consumer

    @property
    def failure(self) -> BaseException | None:
        reason: BaseException | None = self._crash_reason
        return reason

    async def check_membership(self) -> None:
        if self.consumer._thread._consumer:
            await self.in_consumer_thread(self.kafka_consumer.check_membership())

    def in_consumer_thread(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.consumer._thread.thread_loop))

    def _agent(self) -> Callable[[AsyncIterable[list[RecordBatch]]], Awaitable[None]]:
        async def agent(fetches: AsyncIterable[list[RecordBatch]]) -> None:
            async for batches in fetches:
                for batch in batches:
                    await self.processor.accept(batch)

        return agent

    async def _assigned(self, _app: object, assigned: set[TP], **_signal: object) -> None:
        await self.processor.on_assigned({TopicPartition(*tp) for tp in assigned}, self.consumer_generation_id)

    async def _revoked(self, _app: object, _revoked: set[TP], **_signal: object) -> None:
        await self.processor.on_revoked()

    def on_rebalance_return(self) -> None:
        """Faust would warn whenever its recovery, having no tables to restore, ends first."""

    def _new_transport(self) -> driver.Transport:
        return _Transport(self.conf.broker_consumer, self)

    _new_producer_transport = _new_transport

    def _create_directories(self) -> None:
        """There are no tables, so nothing needs a folder in the working directory."""


class _Undecoded(faust.Schema):
    def loads_key(self, _app: object, _message: ConsumerMessage, **_options: object) -> None:
        return None

    def loads_value(self, _app: object, message: ConsumerMessage, **_options: object) -> Any:
        return message.value


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, _transport: object) -> GroupConsumer:
        session_ms = int(1000 * self.app.conf.broker_session_timeout)
        return GroupConsumer(
            self.app.connection,
            group_id=self.app.conf.id,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 3),
            rebalance_timeout_ms=1000 * REBALANCE_SECONDS,
            request_timeout_ms=session_ms + 1000 * REBALANCE_SECONDS,
            metadata_max_age_ms=30_000,
        )

    async def on_thread_stop(self) -> None:
        """Don't wait for a broker that doesn't answer. The group notices by itself that we have gone."""
        with suppress(TimeoutError, asyncio.CancelledError):
            await asyncio.wait_for(super().on_thread_stop(), GOODBYE_SECONDS)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Each fetch says where it starts."""
        return {}

    def verify_event_path(self, _now: float, _tp: TP) -> None:
        """Faust would complain that nothing is acknowledged."""

    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            if not self.flow_active:
                await self.wait(self.can_resume_flow)
                continue
            generation = self.app.consumer_generation_id
            by_topic = defaultdict(list)
            for batch in await self.app.processor.fetch():
                by_topic[batch.tp.topic].append(batch)
            for batches in by_topic.values():
                if self.flow_active and generation == self.app.consumer_generation_id:
                    tp = TP(*batches[0].tp)
                    fields = (*tp, batches[0].start, 0.0, 0, None, b"", batches, None, 0, 0, tp)
                    await self.callback(ConsumerMessage(*fields, generation_id=generation))


class _Producer(driver.Producer):
    def _new_producer(self, transactional_id: str | None = None) -> AIOKafkaProducer:
        return AIOKafkaProducer(**self.app.connection.aiokafka_settings(), acks="all", max_batch_size=BATCH_BYTES)


class _Transport(driver.Transport):
    Consumer = _Consumer
    Producer = _Producer
