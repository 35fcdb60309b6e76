"""All that a worker sends. Each call returns only when the broker has it, in order."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from monitor.core.clock import to_rfc3339
from monitor.core.reporting.events import Event
from monitor.core.telemetry.sensors import Site
from monitor.stream.kafka.cluster import Topic, home_partition
from monitor.stream.logs import Throttle, log
from monitor.stream.wire.events import event_message
from monitor.stream.wire.messages import ORIGIN_HEADER, Message, Outgoing
from monitor.stream.wire.rejections import Reason, Rejection, rejection_message
from monitor.stream.wire.status import NetworkStatus, Reply
from monitor.stream.worker.lease import Lease
from monitor.stream.worker.metrics import Metrics

RETRY_SECONDS = 0.5
STATUS_SECONDS = 2


class EventSink:
    def __init__(
        self,
        producer: Callable[[], AIOKafkaProducer],
        events: Topic,
        rejected: Topic,
        status: Topic | None,
        lease: Lease,
        metrics: Metrics,
    ) -> None:
        self._producer, self.events, self._rejected, self.status = producer, events, rejected, status
        self._lease, self._metrics, self._throttle = lease, metrics, Throttle()

    async def announce(self, site: Site, events: Sequence[Event]) -> None:
        records = [event_message(event) for event in events]
        await self._deliver(self.events.name, self.events.partition_of(site.source), records)
        for event in events:
            self._metrics.events.labels(site.domain, site.name, event.label).inc()
            best = next((candidate.element for candidate in event.finding.candidates), None)
            details = {"subject": event.subject, "time": to_rfc3339(event.time), "candidate": best, "id": event.id}
            log.info(event.label, network=site.name, **details)

    async def reject(self, domain: str, network: str, rejections: Sequence[Rejection]) -> None:
        """Report input that was not used. `network` is empty when no model is known for it."""
        records = [rejection_message(rejection, network) for rejection in rejections]
        await self._deliver(self._rejected.name, self._rejected.partition_of(network), records)
        for rejection in rejections:
            self._metrics.rejected_messages.labels(domain, network, rejection.reason).inc()
            self._metrics.rejected_readings.labels(domain, network, rejection.reason).inc(rejection.readings)
            if self._throttle.allows(domain, network, rejection.reason):
                log.warning("input rejected", network=network, reason=str(rejection.reason), detail=rejection.detail)

    async def report(self, statuses: Sequence[NetworkStatus]) -> None:
        await self._send_status([(status.source, status) for status in statuses])

    async def reply(self, site: Site, replies: Sequence[Reply]) -> None:
        await self._send_status([(f"{site.source}/reply", reply) for reply in replies])

    async def _send_status(self, news: Sequence[tuple[str, NetworkStatus | Reply]]) -> None:
        """Unlike the rest, these are given up after a while, so that the status topic can't hold detection up."""
        if self.status:
            records = [Outgoing(key.encode(), msgspec.json.encode(value)) for key, value in news]
            with suppress(TimeoutError):
                # Not `wait_for`, which in Python 3.11 loses a cancellation that comes just as the work ends.
                async with asyncio.timeout(STATUS_SECONDS):
                    await self._deliver(self.status.name, 0, records)

    async def forward(self, domain: str, topic: Topic, strays: Sequence[Message]) -> None:
        """Send messages to their key's own partition. Client libraries don't agree on which that is."""
        by_key = defaultdict(list)
        for message in strays:
            by_key[message.key or b""].append(message)
        for key, messages in by_key.items():
            records = [Outgoing(key, m.value, [*m.headers_of_copy(), _origin_header(m)]) for m in messages]
            too_large = await self._deliver(topic.name, home_partition(key, topic.partitions), records)
            self._metrics.forwarded.labels(domain, key.decode()).inc(len(messages) - len(too_large))
            detail = "the message is on the wrong partition, and too large to forward"
            await self.reject(
                domain, key.decode(), [Rejection.of(messages[n], Reason.MALFORMED, detail) for n in too_large]
            )

    async def _deliver(self, topic: str, partition: int, records: Sequence[Outgoing]) -> list[int]:
        """Send one batch at a time, so that a retry can't change the order. Return which can never be sent."""
        producer, sent, most, too_large = self._producer(), 0, len(records), []
        while sent < len(records):
            batch = producer.create_batch()
            for key, value, headers in records[sent : sent + most]:
                if batch.append(timestamp=None, key=key, value=value, headers=list(headers)) is None:
                    break
            count = batch.record_count()
            await self._lease.confirm()
            try:
                await (await producer.send_batch(batch, topic, partition=partition))
                sent += count
            except KafkaError as error:
                if isinstance(error, MessageSizeTooLargeError) and count > 1:
                    most = count // 2
                elif isinstance(error, MessageSizeTooLargeError) and topic != self.events.name:
                    too_large.append(sent)
                    sent += 1
                else:
                    if self._throttle.allows(topic):
                        log.error("can't send; trying again", topic=topic, error=repr(error))
                    await asyncio.sleep(RETRY_SECONDS)
        return too_large


def _origin_header(message: Message) -> tuple[str, bytes]:
    return ORIGIN_HEADER, b"%d:%d" % (message.partition, message.offset)
