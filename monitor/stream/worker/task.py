"""One network on a worker: it resumes from a checkpoint, takes its messages, and stores its state.

The order that loses nothing is in `_step` and `checkpoint`: events reach the broker, then the offset moves, and only
then can state and offset be stored, in one file. After a crash the same messages give the same events again.
"""

import asyncio
import random
import time
from typing import NoReturn

from aiokafka import TopicPartition

from monitor.core.detector import Monitored, Status
from monitor.stream.kafka.cluster import Topic
from monitor.stream.logs import log
from monitor.stream.pipeline.pipeline import Outcome, Pipeline
from monitor.stream.wire.messages import Message
from monitor.stream.worker.checkpoints import Checkpoint
from monitor.stream.worker.inbox import Inbox
from monitor.stream.worker.metrics import Vitals
from monitor.stream.worker.poison import PoisonGuard
from monitor.stream.worker.resuming import Position, Resumer
from monitor.stream.worker.services import Services, in_background

# One turn of a network that shares the event loop, and of one that shares a child.
STEP_BYTES, SLOW_STEP_BYTES = 1 << 20, 64 << 10
TICK_SECONDS = 0.5
BRISK_SECONDS = 2
# Asking an idle network for its status is how a dead child is noticed.
IDLE_STATUS_SECONDS = 5
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.5, 60


class NetworkTask:
    def __init__(self, model: Monitored, topic: Topic, tp: TopicPartition, inbox: Inbox, services: Services) -> None:
        self.site, self.inbox, self._slow = model.site, inbox, model.slow
        self.running = False
        """Whether the pipeline's state is that of `position`, apart from a step under way."""
        self.position = Position(0, 0)
        self.stored: Position | None = None
        self.active_at = self._stored_at = self._checkpoint_due = self._status_due = time.monotonic()
        self._tp, self._services = tp, services
        self._folder = services.store.folder(model.site, topic)
        self._runner = services.runner(model)
        self._resumer = Resumer(model.site, tp, self._runner, services)
        self._labels, self._log = (model.site.domain, model.site.name), log.bind(network=model.site.name)
        self._frames = services.metrics.frames.labels(*self._labels)
        self._latency = services.metrics.latency.labels(model.site.domain)
        self._status: Status | None = None
        self._group_offset = inbox.shared_offset()
        self._turn, self._storing = asyncio.Lock(), asyncio.Lock()
        self._guard = PoisonGuard()
        self._retry_seconds, self._step_seconds = FIRST_RETRY_SECONDS, 0.0
        self._task: asyncio.Task[None] = asyncio.create_task(self._run())
        self._store_task = self._task

    @property
    def brisk(self) -> bool:
        """Whether its steps are short enough for other networks to wait for."""
        longest = max(self._step_seconds, time.monotonic() - self.active_at)
        return self.running and not self._slow and longest < BRISK_SECONDS

    def vitals(self, end_offset: int | None) -> Vitals:
        lag = None if end_offset is None else max(0, end_offset - self.position.offset)
        return Vitals(self.site, self.running, lag, time.monotonic() - self._stored_at, self._status)

    async def checkpoint(self) -> None:
        if not self.running:
            return
        try:
            async with self._storing:
                async with self._turn:
                    position, taken_at = self.position, time.monotonic()
                    if not self.running or position == self.stored:
                        return
                    state = await self._runner.call(Pipeline.snapshot)
                checkpoint = Checkpoint(position.epoch, self._tp.partition, position.offset, state)
                await in_background(lambda: self._folder.save(checkpoint))
                self.stored, self._stored_at = position, taken_at
                self._guard.forget_before(position.offset)
        except Exception as error:
            self._services.metrics.checkpoint_failures.labels(*self._labels).inc()
            self._log.error("can't store a checkpoint; detection goes on", error=repr(error))

    async def close(self) -> None:
        self.running = False
        for task in (self._task, self._store_task):
            task.cancel()
        await asyncio.wait({self._task, self._store_task})
        self._runner.close()
        self.inbox.close()

    async def _run(self) -> NoReturn:
        while True:
            try:
                await self._services.lease.settled.wait()
                async with self._turn:
                    self.stored, self.position = await self._resumer.resume(self._folder, self._group_offset)
                    self.running, self._checkpoint_due, self._status_due = True, 0, 0
                await self._follow()
            except Exception:
                self.running = False
                self._services.metrics.failures.labels(*self._labels).inc()
                self._log.exception("network failed; it starts again from its checkpoint", after=self._retry_seconds)
            self.inbox.close()
            await asyncio.sleep(self._retry_seconds)
            self._retry_seconds = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)

    async def _follow(self) -> NoReturn:
        while True:
            await self._keep_house()
            batch = await self.inbox.take(self.position.offset, TICK_SECONDS)
            if batch.out_of_range:
                async with self._turn:
                    self.position = await self._resumer.rejoin_log(self.position)
                continue
            for messages in self._guard.steps(batch.messages, SLOW_STEP_BYTES if self._slow else STEP_BYTES):
                await self._step(messages)
                await self._keep_house()
            self.position = self.position._replace(offset=batch.end)

    async def _step(self, messages: list[Message]) -> None:
        sink = self._services.sink
        await self._services.lease.settled.wait()
        async with self._turn:
            outcome = await self._take(messages)
            if outcome.events:
                self._services.turns.rest()
                await sink.announce(self.site, outcome.events)
                self._status_due = 0
            self._status_due = min(self._status_due, time.monotonic() + TICK_SECONDS)
            if outcome.rejections:
                await sink.reject(*self._labels, outcome.rejections)
            self.position = self.position._replace(offset=messages[-1].offset + 1)
        self._step_seconds = time.monotonic() - self.active_at
        self._frames.inc(outcome.frames)
        self._latency.observe(max(0, time.time() - messages[0].timestamp / 1000))
        if outcome.frames and messages[0].offset > self._guard.last:
            self._retry_seconds = FIRST_RETRY_SECONDS

    async def _take(self, messages: list[Message]) -> Outcome:
        if rejection := self._guard.verdict(messages):
            self._checkpoint_due = 0
            return Outcome(rejections=[rejection])
        try:
            return await self._runner.call(Pipeline.take, messages)
        except Exception as error:
            self._guard.accuse(messages, error)
            raise

    async def _keep_house(self) -> None:
        self.active_at = now = time.monotonic()
        if self.position == self.stored:
            self._stored_at = now
        elif now >= self._checkpoint_due and not self._storing.locked():
            # Networks that started together would otherwise all stop for their snapshots at once.
            self._checkpoint_due = now + self._services.checkpoint_seconds * random.uniform(0.5, 1)
            self._store_task = asyncio.create_task(self.checkpoint())
        if now >= self._status_due:
            self._status_due = now + IDLE_STATUS_SECONDS
            self._status = await self._runner.call(Pipeline.status)
