"""Keeps a board up to date with the events topic."""

from threading import Event as Signal
from threading import Thread

from confluent_kafka import KafkaException

from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster
from monitor.stream.kafka.reader import read_events
from monitor.web.board import Board

BROKER_CHECK_SECONDS = 5


def follow(board: Board, connection: Connection, stop: Signal) -> None:
    # A follower waits quietly for a lost broker, so something else has to notice.
    watchdog = Thread(target=_watch_broker, args=(board, Cluster(connection), stop), name="broker-check", daemon=True)
    watchdog.start()
    for event in read_events(connection, follow=True, stop=stop):
        board.take(event)


def _watch_broker(board: Board, cluster: Cluster, stop: Signal) -> None:
    while not stop.wait(BROKER_CHECK_SECONDS):
        try:
            cluster.partition_counts()
            board.report_problem(None)
        except KafkaException:
            board.report_problem("The broker does not answer, so this page is out of date.")
