"""What the networks of one worker share."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Thread
from typing import TypeVar

from aiokafka import TopicPartition

from monitor.core.detector import Monitored
from monitor.core.reporting.events import Event
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.kafka.reader import open_anomalies, read_events
from monitor.stream.worker.checkpoints import CheckpointStore
from monitor.stream.worker.lease import Lease
from monitor.stream.worker.metrics import Metrics
from monitor.stream.worker.runners import Runner
from monitor.stream.worker.sink import EventSink
from monitor.stream.worker.turns import Turns

T = TypeVar("T")


@dataclass(frozen=True)
class Services:
    connection: Connection
    store: CheckpointStore
    checkpoint_seconds: float
    lease: Lease
    sink: EventSink
    metrics: Metrics
    turns: Turns
    runner: Callable[[Monitored], Runner]
    bounds: Callable[[TopicPartition], Awaitable[tuple[int, int]]]
    """The first offset that a partition holds, and the one after its last."""
    _reads: list[asyncio.Future[list[Event]]] = field(default_factory=list)

    async def announced(self, site: Site) -> list[Event]:
        """Return the anomalies that the events topic shows as open. Networks that start together share one read."""
        if not self._reads:
            self._reads.append(in_background(lambda: open_anomalies(read_events(self.connection))))
            self._reads[0].add_done_callback(self._reads.remove)
        return [event for event in await asyncio.shield(self._reads[0]) if event.source == site.source]


def in_background(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run blocking work in a thread that can't keep the process from ending, as a hung store would."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
