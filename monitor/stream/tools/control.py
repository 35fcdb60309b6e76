"""Sending an operator's command, and waiting for the worker's reply."""

import time
import uuid
from contextlib import closing

from monitor.core.commands import Command
from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster
from monitor.stream.kafka.reader import read_batches
from monitor.stream.publisher import Publisher
from monitor.stream.wire.status import decode_reply


class NoAnswer(TimeoutError):  # noqa: N818
    """The command is on the topic, and a worker will carry it out or refuse it when it gets there."""


def send_command(connection: Connection, site: Site, command: Command, patience: float = 10) -> None:
    """Send a command, and wait `patience` seconds for a worker to carry it out. A refusal raises `InputError`."""
    reply_id = uuid.uuid4().hex
    with Publisher(connection) as publisher:
        publisher.command(site, command, reply_id)
    if not patience:
        return
    deadline = time.monotonic() + patience
    batches = read_batches(Cluster(connection), lambda topic, _: topic == connection.status_topic, follow=True)
    with closing(batches):
        while time.monotonic() < deadline:
            for message in next(batches):
                if (reply := decode_reply(message.value)) and reply.id == reply_id:
                    if reply.refusal:
                        raise InputError(f"the worker refused: {reply.refusal}")
                    return
    raise NoAnswer(
        f"no worker answered for {site.name} in {patience:g} s. The command waits on "
        f"{connection.readings_topic(site.domain)}, and a worker will take it when it gets there"
    )
