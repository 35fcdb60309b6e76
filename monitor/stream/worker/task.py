"""One network on a worker: it resumes from a checkpoint, takes its messages, and stores its state.

The order that loses nothing is all in `_advance`.
"""

import asyncio
import random
import time
from contextlib import suppress
from typing import NoReturn

from aiokafka import TopicPartition

from monitor.core.detector import Monitored, Status
from monitor.stream.kafka.cluster import Topic
from monitor.stream.logs import log, without_secrets
from monitor.stream.pipeline.arrivals import Arrivals
from monitor.stream.pipeline.pipeline import Pipeline, StepResult
from monitor.stream.wire.messages import Message
from monitor.stream.worker.checkpoints import Checkpoint
from monitor.stream.worker.inbox import Inbox
from monitor.stream.worker.poison import PoisonGuard
from monitor.stream.worker.resuming import Position, Resumer
from monitor.stream.worker.services import Services, in_background
from monitor.stream.worker.status import Vitals

# The most bytes of messages in one step: in the worker's own process, and in a child.
STEP_BYTES, SLOW_STEP_BYTES = 1 << 20, 64 << 10
TICK_SECONDS = 0.5
QUICK_SECONDS = 2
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
        self._backfilled = services.metrics.backfilled.labels(*self._labels)
        self._latency = services.metrics.latency.labels(model.site.domain)
        self._status: Status | None = None
        self._arrivals, self._fingerprint, self._failure = Arrivals(), model.fingerprint, ""
        self._announced_on = ""
        """The identity of the events topic that has this network's open anomalies."""
        self._group_offset = inbox.shared_offset()
        self._turn = asyncio.Lock()
        self._guard = PoisonGuard()
        self._retry_seconds, self._step_seconds = FIRST_RETRY_SECONDS, 0.0
        self._task: asyncio.Task[None] = asyncio.create_task(self._run())
        self._storing: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._storing.set_result(None)

    @property
    def quick(self) -> bool:
        """Whether its steps are short enough for other networks to wait for."""
        longest = max(self._step_seconds, time.monotonic() - self.active_at)
        return self.running and not self._slow and longest < QUICK_SECONDS

    def vitals(self, end_offset: int | None) -> Vitals:
        lag = None if end_offset is None else max(0, end_offset - self.position.offset)
        idle, unstored = time.monotonic() - self.active_at, time.monotonic() - self._stored_at
        health = self.running, self._failure, idle, lag, unstored
        return Vitals(self.site, self._fingerprint, *health, self._status, self._arrivals)

    async def checkpoint(self) -> None:
        """Store the state as it is after the step under way. If that fails, the next owner does the work again."""
        if self.running:
            with suppress(Exception):
                await self._advance([], checkpoint=True)
            await asyncio.wait([self._storing])

    async def close(self) -> None:
        self.running = False
        for task in (self._task, self._storing):
            task.cancel()
        await asyncio.wait({self._task, self._storing})
        self._runner.close()
        self.inbox.close()

    async def _advance(self, messages: list[Message], checkpoint: bool) -> StepResult:
        """Take a step. After a crash at any point, the same messages give the same events again, and none is lost."""
        sink = self._services.sink
        async with self._turn:
            # 1. The detector takes the messages. So far nothing outside this process has changed.
            outcome = await self._take(messages) if messages else StepResult()

            # 2. The broker acknowledges all that came of them. The sink sends only while the lease is valid.
            if outcome.events:
                self._services.turns.rest()
                await sink.announce(self.site, outcome.events)
            if outcome.rejections:
                await sink.reject(*self._labels, outcome.rejections)
            if outcome.replies:
                await sink.reply(self.site, outcome.replies)

            # 3. Only now do the messages count as done.
            if messages:
                self.position = self.position._replace(offset=messages[-1].offset + 1)

            # 4. State and offset go to the store in one file, while the next steps go on.
            # 5. Once they are there, `stored` moves. The group's offset follows it, and decides nothing but lag.
            if checkpoint and self.running and (position := self.position) != self.stored:
                state = await self._runner.call(Pipeline.snapshot)
                saved = Checkpoint(position.epoch, self._tp.partition, position.offset, state, self._announced_on)
                self._storing = asyncio.create_task(self._store(saved, after=self._storing))
        return outcome

    async def _store(self, checkpoint: Checkpoint, after: asyncio.Future[None]) -> None:
        taken_at = time.monotonic()
        await after
        try:
            await in_background(lambda: self._folder.save(checkpoint))
        except Exception as error:  # each driver has errors of its own
            self._services.metrics.checkpoint_failures.labels(*self._labels).inc()
            self._log.error("can't store a checkpoint; detection goes on", error=repr(error))
        else:
            self.stored, self._stored_at = Position(checkpoint.epoch, checkpoint.offset), taken_at
            self._guard.forget_before(checkpoint.offset)

    async def _run(self) -> NoReturn:
        while True:
            try:
                await self._services.lease.settled.wait()
                async with self._turn:
                    resumed, self.position = await self._resumer.resume(self._folder, self._group_offset)
                    self.stored = Position(resumed.epoch, resumed.offset) if resumed else None
                    self._announced_on = (resumed and resumed.events_topic) or self._services.sink.events.identity
                    self.running, self._checkpoint_due, self._status_due = True, 0, 0
                await self._follow()
            except Exception as error:
                self.running, self._failure = False, without_secrets(repr(error))[:200]
                self._services.metrics.failures.labels(*self._labels).inc()
                self._log.exception("network failed; it starts again from its checkpoint", after=self._retry_seconds)
            self.inbox.close()
            await asyncio.sleep(self._retry_seconds)
            self._retry_seconds = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)

    async def _follow(self) -> NoReturn:
        while True:
            await self._checkpoint_and_report()
            batch = await self.inbox.take(self.position.offset, TICK_SECONDS)
            if batch.out_of_range:
                async with self._turn:
                    self.position = await self._resumer.rejoin_log(self.position)
                continue
            for messages in self._guard.steps(batch.messages, SLOW_STEP_BYTES if self._slow else STEP_BYTES):
                await self._step(messages)
                await self._checkpoint_and_report()
            self.position = self.position._replace(offset=batch.end)

    async def _step(self, messages: list[Message]) -> None:
        await self._services.lease.settled.wait()
        outcome = await self._advance(messages, checkpoint=False)
        has_news = outcome.events or outcome.replies
        self._status_due = 0 if has_news else min(self._status_due, time.monotonic() + TICK_SECONDS)
        self._step_seconds = time.monotonic() - self.active_at
        self._frames.inc(outcome.frames)
        self._backfilled.inc(outcome.backfilled)
        self._latency.observe(max(0, time.time() - messages[0].timestamp / 1000))
        if outcome.frames and messages[0].offset > self._guard.last:
            self._retry_seconds = FIRST_RETRY_SECONDS

    async def _take(self, messages: list[Message]) -> StepResult:
        if rejection := self._guard.rejection_of(messages):
            self._checkpoint_due = 0
            return StepResult(rejections=[rejection])
        try:
            return await self._runner.call(Pipeline.take, messages)
        except Exception as error:
            self._guard.note_failure(messages, error)
            raise

    async def _checkpoint_and_report(self) -> None:
        self.active_at = now = time.monotonic()
        if self.position == self.stored:
            self._stored_at = now
        elif now >= self._checkpoint_due and self._storing.done():
            # Networks that started together would otherwise all stop for their snapshots at once.
            self._checkpoint_due = now + self._services.checkpoint_seconds * random.uniform(0.5, 1)
            await self._advance([], checkpoint=True)
        if now >= self._status_due:
            self._status_due = now + IDLE_STATUS_SECONDS
            self._status, self._arrivals = await self._runner.call(Pipeline.status_and_arrivals)
        if (topic := self._services.sink.events.identity) != self._announced_on:
            self._log.warning("the events topic is new; sending the open anomalies again")
            await self._services.sink.announce(self.site, await self._runner.call(Pipeline.restate))
            self._announced_on = topic
