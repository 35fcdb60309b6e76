"""The sockets: keeping a session with each source alive over TCP or UDP."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeAlias

from monitor.c37118.configuration import Configuration
from monitor.c37118.data import Measurements
from monitor.c37118.frames import FrameParser, PmuCommand, encode_command
from monitor.c37118.session import TICK_SECONDS, Complaint, Session, SessionOutput
from monitor.c37118.sources import Source

SILENT_TICKS = 3
"""After so many the connection is made afresh, since TCP alone doesn't notice a cut cable."""
FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 5.0
UDP_BUFFER = 4 << 20
"""In bytes, as far as the system allows. All PMUs report at the same instant."""

News: TypeAlias = Configuration | Measurements | Complaint
Listener: TypeAlias = Callable[[Source, News], None]
_Inbox: TypeAlias = asyncio.Queue[tuple[FrameParser, bytes] | Exception]


async def follow(sources: Sequence[Source], listener: Listener, *endings: Coroutine[Any, Any, object]) -> None:
    """Tell the listener what the sources send, reconnecting as needed, until an ending returns or something raises."""
    ports = _Ports()
    tasks = [asyncio.create_task(work) for work in (*endings, *(_keep(source, ports, listener) for source in sources))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _keep(source: Source, ports: "_Ports", listener: Listener) -> None:
    delay = FIRST_RETRY_SECONDS
    while True:
        began = time.monotonic()
        try:
            await _converse(source, ports, listener)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or "no answer"
            listener(source, Complaint(f"connecting again: {cause}"))
        await asyncio.sleep(delay := retry_delay(delay, lasted=time.monotonic() - began))


def retry_delay(previous: float, lasted: float) -> float:
    """Back off exponentially while attempts fail at once, and start over after one that lasted. All are in s."""
    return FIRST_RETRY_SECONDS if lasted > LAST_RETRY_SECONDS else min(2 * previous, LAST_RETRY_SECONDS)


async def _converse(source: Source, ports: "_Ports", listener: Listener) -> None:
    inbox: _Inbox = asyncio.Queue()
    session = Session(source.idcode, source.configuration)
    async with _connected(source, ports, inbox) as send:

        def act(outputs: Sequence[SessionOutput]) -> None:
            for output in outputs:
                if isinstance(output, PmuCommand):
                    send(encode_command(output, source.idcode, int(time.time())))
                else:
                    listener(source, output)

        async def until_tick() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(session.tick_seconds):
                    while isinstance(arrival := await inbox.get(), tuple):
                        parser, skipped = arrival[0], arrival[0].skipped
                        act(session.receive(parser.feed(arrival[1])))
                        if parser.skipped > skipped:
                            act([Complaint("bytes were dropped: a bad checksum, or not C37.118")])
                    raise ConnectionError(str(arrival))

        act(session.start())
        try:
            # A spontaneous source sends its configuration when it likes, so there is nothing to start afresh.
            while session.silent_ticks < SILENT_TICKS or source.scheme == "spontaneous":
                await until_tick()
                act(session.tick())
        finally:
            act([PmuCommand.STOP])
    raise TimeoutError


@asynccontextmanager
async def _connected(source: Source, ports: "_Ports", inbox: _Inbox) -> AsyncIterator[Callable[[bytes], None]]:
    """Open what the source needs, and give the way to send it commands."""
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        async with asyncio.timeout(SILENT_TICKS * TICK_SECONDS):
            if source.scheme == "tcp":
                route: asyncio.BaseTransport
                route = stream = (await loop.create_connection(lambda: _Stream(inbox), source.host, source.port))[0]
            else:
                # Connecting a UDP socket sends nothing. It finds the peer, and the one interface to listen on.
                remote = source.host, source.port
                route, _ = await loop.create_datagram_endpoint(asyncio.DatagramProtocol, remote_addr=remote)
            stack.callback(route.close)
            local, peer = route.get_extra_info("sockname"), route.get_extra_info("peername")
            if source.listen is not None and peer:
                port = await stack.enter_async_context(ports.listening((local[0], source.listen), peer[0], inbox))

        def send(command: bytes) -> None:
            if source.scheme == "udp":
                port.sendto(command, peer)
            elif source.scheme == "tcp" and not stream.is_closing():
                stream.write(command)

        yield send


class _Stream(asyncio.Protocol):
    def __init__(self, inbox: _Inbox) -> None:
        self._inbox, self._parser = inbox, FrameParser()

    def data_received(self, data: bytes) -> None:
        self._inbox.put_nowait((self._parser, data))

    def connection_lost(self, exc: Exception | None) -> None:
        self._inbox.put_nowait(exc or ConnectionError("the other end closed the connection"))


class _Port(asyncio.DatagramProtocol):
    """A local UDP port. It hears only the hosts that were asked for."""

    def __init__(self) -> None:
        self.inboxes: dict[str, dict[_Inbox, FrameParser]] = {}

    def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
        for inbox, parser in self.inboxes.get(addr[0], {}).items():
            inbox.put_nowait((parser, data))


class _Ports:
    """The local UDP ports that are open. Many PMUs may send to the same one."""

    def __init__(self) -> None:
        self._open: dict[object, tuple[asyncio.DatagramTransport, _Port]] = {}
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def listening(
        self, local: tuple[str, int], peer: str, inbox: _Inbox
    ) -> AsyncIterator[asyncio.DatagramTransport]:
        key = local if local[1] else inbox
        async with self._opening:
            if key not in self._open:
                self._open[key] = await asyncio.get_running_loop().create_datagram_endpoint(_Port, local_addr=local)
                self._open[key][0].get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER)
        transport, port = self._open[key]
        port.inboxes.setdefault(peer, {})[inbox] = FrameParser()
        try:
            yield transport
        finally:
            del port.inboxes[peer][inbox]
            if not any(port.inboxes.values()):
                self._open.pop(key)[0].close()
