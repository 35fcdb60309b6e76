"""One assigned partition, shared out among the networks whose keys belong to it."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import TopicPartition

from monitor.core.detector import Monitored
from monitor.stream.cluster import Topic, home_partition
from monitor.stream.facilities import Facilities
from monitor.stream.fetching import Stretch
from monitor.stream.inbox import Inbox
from monitor.stream.lane import Lane
from monitor.stream.logs import log
from monitor.stream.messages import Message
from monitor.stream.rejections import Reason, Rejection

# Enough to work on while fetching starts again.
FULL_BYTES = 8 << 20


class Partition:
    def __init__(
        self, topic: Topic, place: TopicPartition, start: int, models: Sequence[Monitored], facilities: Facilities
    ) -> None:
        """`models` are all those of the topic's domain."""
        self.topic, self._place, self._facilities, self._domain = topic, place, facilities, models[0].site.domain
        self.handed_out = self.fetched = start
        self._may_skip = True
        self._known = {model.site.name.encode(): model for model in models}
        self.lanes = {
            key: Lane(model, topic, place, Inbox(facilities.connection, place, key, self._shared_offset), facilities)
            for key, model in self._known.items()
            if home_partition(key, topic.partitions) == place.partition
        }

    @property
    def crowded(self) -> bool:
        """Whether the networks that are quick, and so will soon have room, have enough to do."""
        return sum(lane.inbox.weight for lane in self.lanes.values() if lane.inbox.shared and lane.brisk) > FULL_BYTES

    @property
    def committable(self) -> int:
        """Where the next owner's shared reader should start."""
        lanes = [lane for lane in self.lanes.values() if lane.running and lane.inbox.shared]
        return min([self.handed_out, *(lane.stored.offset for lane in lanes if lane.stored)])

    def skip_what_all_have_seen(self) -> None:
        """Spare a new consumer group from reading the whole topic, when its networks have checkpoints."""
        least = min((lane.position.offset if lane.running else 0 for lane in self.lanes.values()), default=0)
        if self._may_skip and least > self.fetched == self.handed_out:
            self.fetched = self.handed_out = least

    async def accept(self, stretch: Stretch) -> None:
        if stretch.start != self.handed_out:
            # A rebalance has dropped a stretch, or repeated one.
            self.fetched = self.handed_out if stretch.start > self.handed_out else max(self.fetched, self.handed_out)
            return
        if stretch.out_of_range:
            await self._rejoin_log()
            return
        by_key: dict[bytes | None, list[Message]] = defaultdict(list)
        for message in stretch.messages:
            by_key[message.key].append(message)
        if others := [message for key in by_key.keys() - self.lanes.keys() for message in by_key.pop(key)]:
            await self._pass_on(others)
        self.handed_out = stretch.end
        for key, messages in by_key.items():
            self.lanes[key or b""].inbox.put(messages)

    async def close(self) -> None:
        await asyncio.gather(*(lane.close() for lane in self.lanes.values()))

    def _shared_offset(self) -> int:
        return self.handed_out

    async def _pass_on(self, messages: list[Message]) -> None:
        outlet = self._facilities.outlet
        await outlet.forward(self._domain, self.topic, [message for message in messages if message.key in self._known])
        detail = f"the key must be the name of a {self._domain} model that this worker runs"
        unknown = [Rejection.of(m, Reason.UNKNOWN_NETWORK, detail) for m in messages if m.key not in self._known]
        await outlet.reject(self._domain, "", unknown)

    async def _rejoin_log(self) -> None:
        first, _ = await self._facilities.bounds(self._place)
        log.warning("the partition lacks the next offset", partition=self._place, wanted=self.handed_out, oldest=first)
        cut_short, self._may_skip = first <= self.handed_out, False
        self.fetched = self.handed_out = first
        for lane in self.lanes.values():
            lane.inbox.empty()
            if cut_short:
                lane.inbox.note_truncation()
