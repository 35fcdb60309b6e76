"""The worker process: its signals, its endpoints and its end."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from functools import partial

from aiokafka.errors import InvalidSessionTimeoutError, KafkaError
from confluent_kafka import KafkaException
from threadpoolctl import threadpool_limits

from monitor.core.detector import Monitored
from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from monitor.stream.logs import log
from monitor.stream.worker.heap import tune_allocator
from monitor.stream.worker.member import Member
from monitor.stream.worker.probes import why_not_alive, why_not_ready
from monitor.stream.worker.settings import WorkerSettings
from monitor.stream.worker.web import serving

# While one thread works through a long step, every hand-over between the others waits this long for the interpreter.
SWITCH_SECONDS = 0.001
EXIT_SECONDS = 5


def run_worker(models: Sequence[Monitored], connection: Connection, settings: WorkerSettings) -> None:
    """Monitor networks until SIGTERM or SIGINT, after which the process must end.

    Slow models must be picklable, because they go to a child.
    """
    settings.check([model.site for model in models], connection)
    sys.setswitchinterval(SWITCH_SECONDS)
    tune_allocator()
    # Detectors set and reset this limit around each step, which in several threads is safe only if it never changes.
    with threadpool_limits(1):
        try:
            asyncio.run(_work(models, connection, settings))
        except InvalidSessionTimeoutError:
            raise InputError(
                f"the broker refuses a --session-timeout of {settings.session_seconds:g} s. It must lie between its "
                "group.min.session.timeout.ms and group.max.session.timeout.ms, which are 6 s and 30 min by default"
            ) from None
        except (KafkaError, KafkaException) as error:
            raise ConnectionError(f"can't work with the broker at {connection.broker}: {error}") from error
        finally:
            # The interpreter would wait for the thread of a step that hangs.
            last_resort = threading.Timer(EXIT_SECONDS, os._exit, [1])
            last_resort.daemon = True
            last_resort.start()


async def _work(models: Sequence[Monitored], connection: Connection, settings: WorkerSettings) -> None:
    member, stop = Member(models, connection, settings), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    gc.freeze()  # or each full collection would hold all networks up while it walks the libraries
    probes = partial(why_not_alive, member), partial(why_not_ready, member)
    async with serving(settings.host, settings.port, member.metrics.registry, *probes) as port:
        networks = [model.site.name for model in models]
        log.info("worker started", group=member.group, host=settings.host, port=port, networks=networks)
        jobs = member.run(), member.keep_in_touch(), member.keep_reporting(), member.keep_topics(), stop.wait()
        tasks = [asyncio.create_task(job) for job in jobs]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        try:
            await member.drain()
        finally:
            for task in tasks:
                task.cancel()
            await member.leave()
    for task in ended:
        task.result()
    log.info("worker stopped")
