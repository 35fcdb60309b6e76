"""The demo's parts, started together and stopped together."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event as Signal

import aiohttp
import typer
from aiohttp import web

from monitor.cli.demo.preparing import prepare_city
from monitor.cli.output import clock_face, event_line
from monitor.cli.times import parse_time
from monitor.core.runtime.serving import serving
from monitor.core.telemetry.readings import Readings
from monitor.incidents.agent import run_agent
from monitor.incidents.inputs import build_correlator
from monitor.stream.connection import Connection
from monitor.stream.kafka.embedded import embedded_broker
from monitor.stream.publisher import Publisher
from monitor.stream.tools.control import send_command
from monitor.web.console.board import Board
from monitor.web.console.commands import Commands
from monitor.web.console.following import following
from monitor.web.console.readings import ReadingPlots
from monitor.web.console.server import console_app
from monitor.web.view.network import NetworkView
from simulators.demo_city import GRID, TOWN
from simulators.output import describe
from simulators.simulation import Simulation

HOST = "127.0.0.1"
WORKER_START_SECONDS = 120
WORKER_STOP_SECONDS = 10


def run_demo(seconds: float, port: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as parts:
        folder = Path(parts.enter_context(tempfile.TemporaryDirectory(prefix="mainsight-demo-")))
        models = prepare_city(folder)
        connection = parts.enter_context(embedded_broker())
        board, worker_port = Board(map(NetworkView.of, models)), _free_port()
        commands = Commands(partial(send_command, connection), from_own_address=True)
        app = console_app(board, ReadingPlots(connection).of, local_only=True, commands=commands)
        app.router.add_get("/metrics", partial(_relay_metrics, worker_port))
        page = f"http://{HOST}:{parts.enter_context(serving(app, HOST, port))}/"
        typer.echo(f"Starting a worker on the embedded broker at {connection.broker}")
        worker = parts.enter_context(_worker([folder / model.name for model in models], connection, worker_port))
        typer.echo(f"Live page: {page}   Metrics: {page}metrics   Ctrl-C stops everything.")
        typer.echo(f"The grid runs in real time, and the town at {TOWN.speed / 3600:g} hours a second.\n")

        stop, now = Signal(), parse_time("now")
        parts.enter_context(following(board, connection, lambda event: typer.echo(event_line(event))))
        publisher = parts.enter_context(Publisher(connection))
        networks = {model.name: model.assets() for model in models}
        correlator = build_correlator(networks, folder / "dependencies.csv", folder / "valves.csv", [])
        tasks: list[Callable[[], object]] = [
            partial(run_agent, correlator, connection, stop),
            partial(_watch_worker, worker, stop),
        ]
        for stage, model in zip((TOWN, GRID), models, strict=True):
            readings = _narrated(Simulation(model, stage.future(now, seconds)))
            tasks.append(partial(publisher.play, model.site, readings, stage.speed, stop))
        threads = parts.enter_context(ThreadPoolExecutor(len(tasks)))
        parts.callback(stop.set)
        for finished in wait(map(threads.submit, tasks), seconds, FIRST_EXCEPTION).done:
            finished.result()
    typer.echo("The demo has stopped.")


def _narrated(simulation: Simulation) -> Iterator[Readings]:
    """Yield the readings, and say what is injected just before the first frame that shows it."""
    site = simulation.site
    starts = [(fault.start, "injected", describe(fault, site)) for fault in simulation.faults]
    ends = [(fault.end, "ended", describe(fault, site)) for fault in simulation.faults if fault.end]
    cues = sorted(starts + ends, reverse=True)
    for readings in simulation.readings():
        while cues and cues[-1][0] <= readings.times[-1]:
            moment, verb, words = cues.pop()
            split = int(readings.times.searchsorted(moment))
            yield readings[:split]
            readings = readings[split:]
            typer.secho(f"{clock_face(moment)}  {verb:<20}  {site.name}: {words}", bold=True)
        yield readings


@contextmanager
def _worker(models: list[Path], connection: Connection, port: int) -> Iterator[subprocess.Popen[bytes]]:
    options = {"broker": connection.broker, "state": models[0].parent / "state", "port": port, "log-level": "warning"}
    command = [sys.executable, "-m", "monitor.cli", "run", *map(str, models)]
    command += [f"--{option}={value}" for option, value in options.items()]
    # Settings meant for a real cluster must not reach the demo's worker.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAINSIGHT_")}
    with subprocess.Popen(command, env=environment) as worker:
        try:
            _await_ready(worker, port)
            yield worker
        finally:
            worker.terminate()
            try:
                worker.wait(WORKER_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                worker.kill()


def _await_ready(worker: subprocess.Popen[bytes], port: int) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + WORKER_START_SECONDS
    while worker.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"http://{HOST}:{port}/readyz", timeout=1):
            return
        time.sleep(0.1)
    raise ChildProcessError("the demo's worker did not start; its log is above")


def _watch_worker(worker: subprocess.Popen[bytes], stop: Signal) -> None:
    while not stop.wait(0.5):
        if worker.poll():
            raise ChildProcessError("the demo's worker failed; its log is above")


async def _relay_metrics(port: int, _request: web.Request) -> web.Response:
    try:
        async with aiohttp.request("GET", f"http://{HOST}:{port}/metrics") as answer:
            return web.Response(body=await answer.read(), headers={"Content-Type": answer.headers["Content-Type"]})
    except aiohttp.ClientError:
        return web.Response(status=503, text="the worker is starting or stopping\n")


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])
