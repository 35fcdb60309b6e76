"""Starting and stopping a web application."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from threading import Thread

from aiohttp import web

from monitor.core.errors import InputError


@asynccontextmanager
async def serving_on_this_loop(app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Serve until the block ends, and give the port, which the system chooses if `port` is 0."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise InputError(
                f"can't serve on {host}:{port}: {error.strerror}; choose another --port or --host"
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@contextmanager
def serving(app: web.Application, host: str, port: int) -> Iterator[int]:
    """The same, from a thread of its own."""
    loop, server = asyncio.new_event_loop(), AsyncExitStack()
    thread = Thread(target=loop.run_forever, name="web", daemon=True)
    thread.start()
    try:
        starting = server.enter_async_context(serving_on_this_loop(app, host, port))
        yield asyncio.run_coroutine_threadsafe(starting, loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(server.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
