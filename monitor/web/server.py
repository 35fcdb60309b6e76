"""The live page's web server, which only ever reads."""

import gzip
import ipaddress
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from monitor.web.board import Board

STATIC = Path(__file__).with_name("static")

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def console_app(board: Board, drawings: Sequence[dict[str, Any]], local_only: bool) -> web.Application:
    networks = gzip.compress(msgspec.json.encode(drawings), compresslevel=3)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A web site could point a name of its own at 127.0.0.1, and so read the page through a visitor's browser.
        if local_only and request.path != "/healthz" and not is_loopback(request.url.host or ""):
            raise web.HTTPMisdirectedRequest(text="This page answers only to localhost. See --local-only.")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def page(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(STATIC / "console.html")

    async def list_networks(_: web.Request) -> web.StreamResponse:
        return web.Response(body=networks, content_type="application/json", headers={"Content-Encoding": "gzip"})

    async def state(request: web.Request) -> web.StreamResponse:
        if request.query.get("seen") == board.version:
            return web.Response(status=204)
        return web.Response(body=msgspec.json.encode(board.state()), content_type="application/json")

    async def health(_: web.Request) -> web.StreamResponse:
        return web.Response(text="ok\n")

    app = web.Application(middlewares=[guard])
    routes = {"/": page, "/api/networks": list_networks, "/api/state": state, "/healthz": health}
    app.add_routes([*(web.get(path, handler) for path, handler in routes.items()), web.static("/static", STATIC)])
    return app


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
