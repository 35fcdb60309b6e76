"""Keeps a board up to date with the events and status topics, through whatever happens to the broker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event as Signal
from threading import Thread

from msgspec.structs import replace

from monitor.core.clock import to_datetime
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster
from monitor.stream.kafka.reader import read_batches
from monitor.stream.logs import log
from monitor.stream.wire.events import decode_event
from monitor.stream.wire.messages import Message
from monitor.stream.wire.status import decode_status
from monitor.web.console.board import Board, wall_clock

CHECK_SECONDS = 2
CATCHING_UP = "Catching up with the topics."


@contextmanager
def following(
    board: Board, connection: Connection, on_event: Callable[[Event], None] = lambda _: None
) -> Iterator[None]:
    """Follow in the background until the block ends."""
    follower = _Follower(board, connection, on_event)
    thread = Thread(target=follower.run, name="follower", daemon=True)
    thread.start()
    try:
        yield
    finally:
        follower.stop()
        thread.join(CHECK_SECONDS)  # it may be waiting for a broker, which is no reason to keep the user waiting


class _Follower:
    def __init__(self, board: Board, connection: Connection, on_event: Callable[[Event], None]) -> None:
        self._board, self._connection, self._on_event = board, connection, on_event
        self._topics = connection.events_topic, connection.status_topic
        self._identities: dict[str, str] = {}
        self._stopped, self._interrupted = Signal(), Signal()

    def run(self) -> None:
        self._report(f"Waiting for the broker at {self._connection.broker}.")
        while not self._stopped.is_set():
            try:
                self._read(Cluster(self._connection))
            except InputError as error:
                self._report(f"Waiting for the broker: {error}.")
                self._stopped.wait(CHECK_SECONDS)
            except Exception:
                self._report("The console has failed to read the topics; its log says why.")
                log.exception("reading failed")
                self._stopped.wait(CHECK_SECONDS)

    def stop(self) -> None:
        self._stopped.set()
        self._interrupted.set()

    def _read(self, cluster: Cluster) -> None:
        """Read from the start until the broker is lost or a topic is replaced. The board ignores repeats."""
        identities, events_topic = self._identify(cluster), self._connection.events_topic
        self._report(CATCHING_UP)
        if identities.get(events_topic) != self._identities.get(events_topic):
            with self._board.lock:
                self._board.forget_events()
        self._identities, self._interrupted = identities, Signal()
        Thread(target=self._watch, args=(cluster, self._interrupted), name="broker-check", daemon=True).start()
        try:
            for batch in read_batches(
                cluster, lambda topic, _: topic in identities, follow=True, stop=self._interrupted, at_end=self._at_end
            ):
                self._take(batch)
        finally:
            self._interrupted.set()

    def _watch(self, cluster: Cluster, interrupted: Signal) -> None:
        """A consumer waits quietly for a lost broker or a deleted topic, so something else has to notice."""
        try:
            while not interrupted.wait(CHECK_SECONDS) and not self._stopped.is_set():
                if self._identify(cluster) != self._identities:
                    break
        except InputError:
            self._report("The broker does not answer, so this page is out of date.")
        interrupted.set()

    def _identify(self, cluster: Cluster) -> dict[str, str]:
        return {name: topic.identity for name, topic in cluster.existing(self._topics).items()}

    def _take(self, batch: list[Message]) -> None:
        board, now = self._board, wall_clock()
        with board.lock:
            for message in batch:
                if message.topic == self._connection.events_topic:
                    if (event := decode_event(message.value)) and board.take_event(event, now):
                        self._on_event(event)
                elif status := decode_status(message.value):
                    # A heartbeat that has just come is fresh, whatever the clock of its worker's machine says.
                    heard = min(status.sent, to_datetime(now)) if board.problem else to_datetime(now)
                    board.take_status(replace(status, sent=heard), now)

    def _at_end(self) -> None:
        with self._board.lock:
            if self._board.problem == CATCHING_UP:
                self._report(None)

    def _report(self, problem: str | None) -> None:
        with self._board.lock:
            if problem != self._board.problem:
                log.info(problem or "The page is up to date.")
                self._board.problem = problem
