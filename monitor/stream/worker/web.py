"""The worker's HTTP endpoints. They share its event loop, so a loop that hangs fails its probes."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from monitor.core.runtime.serving import serving_on_this_loop

Probe = Callable[[], list[str]]
"""Lists what is wrong."""


def serving(
    host: str, port: int, registry: CollectorRegistry, live: Probe, ready: Probe
) -> AbstractAsyncContextManager[int]:
    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    app.router.add_get("/healthz", _handler(live))
    app.router.add_get("/readyz", _handler(ready))
    return serving_on_this_loop(app, host, port)


def _handler(probe: Probe) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_request: web.Request) -> web.Response:
        problems = probe()
        return web.json_response({"ok": not problems, "problems": problems}, status=503 if problems else 200)

    return answer
