"""One assigned partition, shared out among the networks whose keys belong to it."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import TopicPartition

from monitor.core.detector import Monitored
from monitor.stream.kafka.cluster import Topic, home_partition
from monitor.stream.kafka.fetching import RecordBatch
from monitor.stream.logs import log
from monitor.stream.wire.messages import Message
from monitor.stream.wire.rejections import Reason, Rejection
from monitor.stream.worker.inbox import Inbox
from monitor.stream.worker.services import Services
from monitor.stream.worker.task import NetworkTask

# Enough to work on while fetching starts again.
FULL_BYTES = 8 << 20


class Partition:
    def __init__(
        self, topic: Topic, tp: TopicPartition, start: int, models: Sequence[Monitored], services: Services
    ) -> None:
        """`models` are all those of the topic's domain."""
        self.topic, self._tp, self._services, self._domain = topic, tp, services, models[0].site.domain
        self.handed_out = self.fetched = start
        """The offsets up to which messages have been put into the inboxes, and been fetched."""
        self._may_skip = True
        self._known = {model.site.name.encode(): model for model in models}
        self.tasks = {
            key: NetworkTask(model, topic, tp, Inbox(services.connection, tp, key, self._shared_offset), services)
            for key, model in self._known.items()
            if home_partition(key, topic.partitions) == tp.partition
        }

    @property
    def crowded(self) -> bool:
        """Whether to pause fetching. Slow networks don't count: they overflow, and then read for themselves."""
        return sum(task.inbox.weight for task in self.tasks.values() if task.inbox.shared and task.quick) > FULL_BYTES

    @property
    def committable(self) -> int:
        """Where the next owner's shared reader should start."""
        tasks = [task for task in self.tasks.values() if task.running and task.inbox.shared]
        return min([self.handed_out, *(task.stored.offset for task in tasks if task.stored)])

    def skip_what_all_have_seen(self) -> None:
        """Spare a new consumer group from reading the whole topic, when its networks have checkpoints."""
        least = min((task.position.offset for task in self.tasks.values()), default=0)
        if self._may_skip and least > self.fetched == self.handed_out:
            self.fetched = self.handed_out = least
            for task in self.tasks.values():
                task.inbox.empty()  # or it would count the skipped offsets as holding nothing for its network

    async def accept(self, batch: RecordBatch) -> None:
        if batch.start != self.handed_out:
            # A rebalance has dropped a batch, or repeated one.
            self.fetched = self.handed_out if batch.start > self.handed_out else max(self.fetched, self.handed_out)
            return
        if batch.out_of_range:
            await self._rejoin_log()
            return
        by_key: dict[bytes | None, list[Message]] = defaultdict(list)
        for message in batch.messages:
            by_key[message.key].append(message)
        if others := [message for key in by_key.keys() - self.tasks.keys() for message in by_key.pop(key)]:
            await self._pass_on(others)
        self.handed_out = batch.end
        for key, messages in by_key.items():
            self.tasks[key or b""].inbox.put(messages)

    async def close(self) -> None:
        await asyncio.gather(*(task.close() for task in self.tasks.values()))

    def _shared_offset(self) -> int:
        return self.handed_out

    async def _pass_on(self, messages: list[Message]) -> None:
        sink = self._services.sink
        await sink.forward(self._domain, self.topic, [message for message in messages if message.key in self._known])
        detail = f"the key must be the name of a {self._domain} model that this worker runs"
        unknown = [Rejection.of(m, Reason.UNKNOWN_NETWORK, detail) for m in messages if m.key not in self._known]
        await sink.reject(self._domain, "", unknown)

    async def _rejoin_log(self) -> None:
        first, _ = await self._services.bounds(self._tp)
        log.warning("the partition lacks the next offset", partition=self._tp, wanted=self.handed_out, oldest=first)
        cut_short, self._may_skip = first <= self.handed_out, False
        self.fetched = self.handed_out = first
        for task in self.tasks.values():
            task.inbox.empty()
            if cut_short:
                task.inbox.note_truncation()
