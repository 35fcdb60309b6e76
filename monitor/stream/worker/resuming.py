"""Where a network goes on from. Anything but its newest checkpoint is a break, which is logged and counted."""

from collections.abc import Container
from typing import NamedTuple

from aiokafka import TopicPartition

from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.core.telemetry.sensors import Site
from monitor.stream.logs import log
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.worker.checkpoints import Checkpoint, CheckpointFolder, Loaded
from monitor.stream.worker.metrics import Break
from monitor.stream.worker.runners import Runner
from monitor.stream.worker.services import Services, in_background


class Position(NamedTuple):
    epoch: int
    offset: int
    """Of the next message."""


class Resumer:
    def __init__(self, site: Site, tp: TopicPartition, runner: Runner, services: Services) -> None:
        self._site, self._tp, self._runner, self._services = site, tp, runner, services

    async def resume(self, folder: CheckpointFolder, group_offset: int) -> tuple[Checkpoint | None, Position]:
        """Start the pipeline. Return the checkpoint that it came from, and its position."""
        loaded, cleared = await self._restore(folder)
        first, end = await self._services.bounds(self._tp)
        for name in loaded.damaged:
            self._note(Break.CHECKPOINT_DAMAGED, "a checkpoint is damaged; going back to the one before", file=name)
        if loaded.other_topic:
            self._note(Break.LOG_CHANGED, "the checkpoints belong to a topic that was deleted")
        if (checkpoint := loaded.checkpoint) is None:
            if await self._adopt_orphans() or loaded.damaged or group_offset > first:
                self._note(Break.STATE_LOST, "no checkpoint; working the state out again from the oldest reading")
            log.info("network started", network=self._site.name, partition=self._tp.partition, offset=first)
            return None, Position(loaded.last_epoch + 1, first)

        stored, position = Position(checkpoint.epoch, checkpoint.offset), Position(loaded.last_epoch, checkpoint.offset)
        if cleared is not None:
            self._note(Break.MODEL_REPLACED, "the model has changed, and takes over the open anomalies")
            await self._services.sink.announce(self._site, cleared)
            position = Position(loaded.last_epoch + 1, checkpoint.offset)
        if checkpoint.partition != self._tp.partition or checkpoint.offset > end:
            self._note(Break.LOG_CHANGED, "the topic was repartitioned or cut short; reading it from its start")
            position = Position(loaded.last_epoch + 1, first)
        if position != stored:
            await self._adopt_orphans({event.subject for event in cleared or ()})
        log.info("network resumed", network=self._site.name, partition=self._tp.partition, offset=position.offset)
        return checkpoint, position

    async def rejoin_log(self, position: Position) -> Position:
        """Go on from the oldest message, because the partition doesn't have the next one."""
        first, _ = await self._services.bounds(self._tp)
        if position.offset < first:
            text = "messages expired before they were read; going on from the oldest that is left"
            self._note(Break.READINGS_EXPIRED, text, missed=first - position.offset)
        else:
            self._note(Break.LOG_CHANGED, "the topic was cut short; reading it from its start")
        await self._adopt_orphans()
        return Position(position.epoch + 1, first)

    async def _restore(self, folder: CheckpointFolder) -> tuple[Loaded, list[Event] | None]:
        unreadable: set[str] = set()
        while True:
            loaded = await in_background(lambda: folder.load(unreadable))
            await self._runner.open()
            if loaded.checkpoint is None:
                return loaded, None
            try:
                return loaded, await self._runner.call(Pipeline.restore, loaded.checkpoint.state)
            except InputError as error:
                log.warning("a checkpoint's state can't be read", network=self._site.name, error=str(error))
                unreadable.add(loaded.checkpoint.name)

    async def _adopt_orphans(self, cleared: Container[str] = ()) -> bool:
        announced = [event for event in await self._services.announced(self._site) if event.subject not in cleared]
        await self._runner.call(Pipeline.adopt, announced)
        return bool(announced)

    def _note(self, cause: Break, text: str, **details: object) -> None:
        self._services.metrics.breaks.labels(self._site.domain, self._site.name, cause).inc()
        log.warning(text, network=self._site.name, cause=str(cause), **details)
