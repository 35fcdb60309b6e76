"""aiokafka's consumer as a member of the group and no more: it is given partitions and commits offsets."""

from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from monitor.stream.connection import Connection


class GroupConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    def __init__(self, connection: Connection, **settings: Any) -> None:
        super().__init__(
            **connection.aiokafka_settings(),
            enable_auto_commit=False,
            auto_offset_reset="latest",
            isolation_level="read_committed",
            **settings,
        )

    async def stop_fetching(self) -> None:
        self.pause(*self.assignment())

    async def check_membership(self) -> None:
        """Do what a fetch does for the group: show that we are not idle, and raise its refusal to have us."""
        if self._coordinator:
            with self._subscription.fetch_context():
                self._coordinator.check_errors()

    async def bounds(self, tp: TopicPartition) -> tuple[int, int]:
        """Return the first offset that a partition holds, and the one after its last."""
        return (await self.beginning_offsets([tp]))[tp], (await self.end_offsets([tp]))[tp]
