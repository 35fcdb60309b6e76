"""A seeded run of faults against workers on Apache Kafka, after which the events must be those of a replay."""

import json
import random
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from threading import Event

import psutil

from monitor.core.clock import DAY
from monitor.core.commands import Acknowledge
from monitor.stream.kafka.cluster import Cluster, home_partition
from monitor.stream.publisher import Publisher
from monitor.stream.tools.replay import replay_broker
from monitor.stream.wire import encode_frames
from monitor.stream.wire.messages import Message
from tests.stream import field
from tests.stream.field import check_against_tidy_replay, rough_delivery
from tests.stream.rig import Worker, await_events, topic_messages, until
from tests.stream.toy import Toy
from tests.stream.traffic import single_values

FAULTS = (
    "kill",
    "join",
    "freeze",
    "fill_store",
    "restart_broker",
    "leave",
    "hide_store",
    "kill_children",
    "damage_checkpoints",
    "erase_store",
)
SESSION_SECONDS = 3
TICK_SECONDS = 0.05


class Feed:
    """One network's messages, a few at each tick."""

    def __init__(self, model, messages, per_tick, astray=False):
        self.model, self.messages, self.per_tick, self.astray = model, iter(messages), per_tick, astray

    def check(self, events, sent):
        """A replay of the topic gave these events too."""


class FieldFeed(Feed):
    """Random clocks, delays, backlogs and units. A header says when each message would have reached the broker."""

    def __init__(self, model, days, seed):
        self._delivery = rough_delivery(model, days, seed)
        self._all = self._delivery.messages(model.site, "upload")
        super().__init__(model, self._all, 8)

    def check(self, events, sent):
        check_against_tidy_replay(self.model, self._delivery, events, self._all[sent - 1].received() - DAY)


def toy_feeds(seed, days=34):
    """Binary frames, shuffled single values with commands, a producer that picks another partition, and the field."""

    def stretches(model):
        for lap in count():
            readings = model.readings(1000, [seed, lap, len(model.name)], leaks=0.03)
            readings.times[:] += lap * 1000 * 10**6
            yield readings

    def binary(model):
        return (value for readings in stretches(model) for value in encode_frames(model.site.names(), readings, 3))

    def messy(model):
        detector = model.detector()
        for readings in stretches(model):
            for part in readings.batches(50):
                values = single_values(model.site, part, seed, disorder=2)
                yield from (*values, values[-3], b"{")
                yield from (Acknowledge(event.subject) for event in detector.update(part)[:1])

    return [
        Feed(grid := Toy("a"), binary(grid), 2),
        Feed(grid := Toy("bb"), messy(grid), 12),
        Feed(grid := Toy("ccc"), binary(grid), 2, astray=True),
        Feed(town := Toy("dddd", "water"), binary(town), 2),
        Feed(town := Toy("eeeee", "water"), messy(town), 12),
        FieldFeed(field.town("ffffff"), days, seed),
    ]


class FaultRun:
    def __init__(self, server, folder, feeds, paths, seed):
        self._server, self._folder, self._feeds, self._paths = server, folder, feeds, paths
        self._connection, self._random, self._state = server.connection(), random.Random(seed), folder / "state"
        self._workers, self._started = [], []

    def run(self, faults):
        """Do faults one after another, without waiting for recovery, and return what happened."""
        done = Event()
        try:
            with ThreadPoolExecutor(1) as background:
                feeding = background.submit(self._feed, done)
                try:
                    self._start().ready()
                    for fault in faults:
                        time.sleep(self._random.uniform(0, 3))
                        self._workers = [worker for worker in self._workers if worker.process.poll() is None]
                        if not self._workers:
                            self._start()
                        getattr(self, f"_{fault}")(self._random.choice(self._workers))
                        if self._random.random() < 0.5:
                            self._settle()
                finally:
                    done.set()
                sent = feeding.result()
            self._settle()
            return self._check(sent) | {"faults": dict(Counter(faults))}
        finally:
            for number, worker in enumerate(self._started):
                worker.kill()
                (self._folder / f"worker-{number}.log").write_text(worker.text())

    def _feed(self, done):
        sent = Counter()
        names = {feed: self._connection.readings_topic(feed.model.site.domain) for feed in self._feeds}
        topics = Cluster(self._connection).ensure(set(names.values()))
        with Publisher(self._connection) as publisher:
            while not done.wait(TICK_SECONDS):
                for feed in self._feeds:
                    site, partitions = feed.model.site, topics[names[feed]].partitions
                    partition = (home_partition(site.name.encode(), partitions) + feed.astray) % partitions
                    for _, message in zip(range(feed.per_tick), feed.messages, strict=False):
                        sent[feed] += 1
                        if isinstance(message, bytes):
                            publisher.send_raw(site, message, partition=partition)
                        elif isinstance(message, Message):
                            publisher.send_raw(site, message.value, headers=message.headers_of_copy())
                        else:
                            publisher.command(site, message)
        return sent

    def _check(self, sent):
        total = 0
        for feed in self._feeds:
            assert sum(not message.origin() for message in self._stored(feed.model.site)) == sent[feed]
            if feed.astray:
                until(lambda feed=feed: len(self._forwarded(feed.model.site)) == sent[feed], "forwarding")
            expected = list(replay_broker(feed.model, self._connection))
            assert expected, f"nothing happened on {feed.model.site.name}"
            await_events(self._connection, feed.model, expected)
            feed.check(expected, sent[feed])
            total += len(expected)
        values = [message.value for message in topic_messages(self._connection, self._connection.events_topic)]
        assert len(set(values)) == len({json.loads(value)["id"] for value in values}) == total
        lines = [line for worker in self._started for line in worker.lines()]
        assert not [worker.text() for worker in self._started if worker.process.poll() == 1]
        return {
            "messages": sum(sent.values()),
            "events": total,
            "identical duplicates": len(values) - total,
            "breaks": dict(Counter(line["cause"] for line in lines if "cause" in line)),
            "failed checkpoints": sum("can't store a checkpoint" in line["event"] for line in lines),
        }

    def _forwarded(self, site):
        return {message.origin() for message in self._stored(site) if message.origin()}

    def _stored(self, site):
        messages = topic_messages(self._connection, self._connection.readings_topic(site.domain))
        return [message for message in messages if message.key == site.name.encode()]

    def _start(self):
        options = "--state", self._state, "--checkpoint-every", "1s", "--processes", 1
        session = {"MAINSIGHT_SESSION_TIMEOUT": f"{SESSION_SECONDS}s"}
        worker = Worker(self._connection, self._folder, self._paths, *options, **session)
        self._workers.append(worker)
        self._started.append(worker)
        return worker

    def _settle(self):
        self._workers = [worker for worker in self._workers if worker.process.poll() is None] or [self._start()]
        for worker in self._workers:
            worker.ready()

    def _kill(self, worker):
        worker.kill()

    def _join(self, worker):
        if len(self._workers) > 2:
            worker.kill()
        self._start()

    def _leave(self, worker):
        worker.get("/healthz")
        worker.stop()

    def _freeze(self, worker):
        """Let another worker take over, and get ahead, before this one wakes."""
        worker.ready().process.suspend()
        successor = next((other for other in self._workers if other is not worker), None) or self._start()
        time.sleep(SESSION_SECONDS + 2)
        successor.ready()
        time.sleep(1)
        worker.process.resume()

    def _restart_broker(self, _worker):
        self._server.stop(kill=self._random.random() < 0.5)
        self._server.start()

    def _kill_children(self, worker):
        for child in worker.ready().process.children():
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def _fill_store(self, worker):
        """Writes stop part of the way, as on a full disk. The worker then dies with nothing stored."""
        worker.ready().process.rlimit(psutil.RLIMIT_FSIZE, (100, 100))
        time.sleep(2)
        worker.kill()

    def _hide_store(self, _worker):
        self._settle()
        hidden = self._folder / "hidden"
        self._state.mkdir(exist_ok=True)
        self._state.rename(hidden)
        # A worker may make the folder again before a file can take its place.
        while not self._state.is_file():
            shutil.rmtree(self._state, ignore_errors=True)
            with suppress(OSError):
                self._state.touch()
        time.sleep(2)
        self._state.unlink()
        with suppress(OSError):
            hidden.rename(self._state)
        shutil.rmtree(hidden, ignore_errors=True)

    def _damage_checkpoints(self, worker):
        worker.kill()
        for folder in self._state.glob("*/*"):
            for newest in sorted(folder.glob("*.checkpoint"))[-1:]:
                with suppress(FileNotFoundError):
                    newest.write_bytes(newest.read_bytes()[:-5])

    def _erase_store(self, worker):
        worker.kill()
        shutil.rmtree(self._state, ignore_errors=True)
