"""One network's messages, in order and without gaps, from wherever its state stands.

Networks share a partition's reader. One that is far behind it, because it is slow, has failed or is new, reads
what it has missed with a consumer of its own, so that it holds nobody up.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from aiokafka import TopicPartition

from monitor.stream.connection import Connection
from monitor.stream.kafka.fetching import Fetcher, RecordBatch
from monitor.stream.wire.messages import Message, weight

# With this much waiting for a network, its messages are left to Kafka to keep.
OVERFLOW_BYTES = 16 << 20


class Inbox:
    def __init__(self, connection: Connection, tp: TopicPartition, key: bytes, shared: Callable[[], int]) -> None:
        """`shared` gives the offset up to which the shared reader has handed messages out."""
        self._connection, self._tp, self._key, self.shared_offset = connection, tp, key, shared
        self._arrival = asyncio.Event()
        self._own_reader: Fetcher | None = None
        self._messages: list[Message] = []
        self.weight = 0
        self._truncated = False
        # All of the network's messages from here to the shared reader's offset are waiting.
        self._start = shared()

    @property
    def shared(self) -> bool:
        """Whether the network is served by the shared reader."""
        return self._own_reader is None

    def put(self, messages: list[Message]) -> None:
        self._messages += messages
        self.weight += weight(messages)
        if self.weight > OVERFLOW_BYTES:
            self.empty()
        self._arrival.set()

    def empty(self) -> None:
        self._messages, self.weight, self._start = [], 0, self.shared_offset()

    def note_truncation(self) -> None:
        """The broker has lost the end of the partition, so that offsets will be used again."""
        self._truncated = True

    async def take(self, offset: int, patience: float) -> RecordBatch:
        """Return what follows an offset, which is nothing if `patience` seconds pass first."""
        if offset >= self._start:
            self.close()
            if not self._messages:
                self._arrival.clear()
                alarm = asyncio.get_running_loop().call_later(patience, self._arrival.set)
                await self._arrival.wait()
                alarm.cancel()
        if self._truncated:
            self._truncated = False
            return RecordBatch(self._tp, offset, offset, [], out_of_range=True)
        if offset < self._start:
            return await self._read_missed(offset, patience)
        messages = [message for message in self._messages if message.offset >= offset]
        self.empty()
        return RecordBatch(self._tp, offset, max(offset, self._start), messages)

    def close(self) -> None:
        reader, self._own_reader = self._own_reader, None
        if reader:
            reader.close()

    async def _read_missed(self, offset: int, patience: float) -> RecordBatch:
        self._own_reader = self._own_reader or Fetcher(self._connection)
        for batch in await self._own_reader.batches({self._tp: offset}, patience):
            end = max(offset, min(batch.end, self._start))
            ours = [message for message in batch.messages if message.key == self._key and message.offset < end]
            return replace(batch, end=end, messages=ours)
        return RecordBatch(self._tp, offset, offset, [])
