"""The live page's web server."""

import asyncio
import gzip
import hashlib
import ipaddress
from functools import lru_cache

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from monitor.core.errors import InputError
from monitor.web.console.board import Board, wall_clock
from monitor.web.console.commands import Commands, read_form
from monitor.web.console.pages import Address, PlotSource, render
from monitor.web.view.network import NetworkView
from monitor.web.view.rendering import STATIC

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
# Another site could show the page in a frame, unseen, and lead a visitor to click its buttons.
_NO_FRAMING = {"X-Frame-Options": "DENY"}


def console_app(board: Board, plots: PlotSource, local_only: bool, commands: Commands | None = None) -> web.Application:
    """Without `commands` the page has no buttons, and the server only reads."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A web site could point a name of its own at 127.0.0.1, and so read the page through a visitor's browser.
        if local_only and request.path != "/healthz" and not is_loopback(request.url.host or ""):
            raise web.HTTPMisdirectedRequest(text="This page answers only to localhost. See --local-only.")
        response = await handler(request)
        response.headers.update(_HEADERS | (_NO_FRAMING if commands else {}))
        return response

    handlers, app = _Handlers(board, plots, commands), web.Application(middlewares=[guard])
    app.add_routes(
        [
            web.get("/", handlers.page),
            web.get("/drawing", handlers.drawing),
            web.get("/api/state", handlers.state),
            web.get("/healthz", handlers.health),
            web.post("/commands", handlers.command),
            web.static("/static", STATIC),
        ]
    )
    return app


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _Handlers:
    def __init__(self, board: Board, plots: PlotSource, commands: Commands | None) -> None:
        self._board, self._plots, self._commands = board, plots, commands
        # A page that stays open through an upgrade loads itself again when this changes.
        self._version = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()

    async def page(self, request: web.Request) -> web.Response:
        try:
            address = msgspec.convert(
                {name: text for name, text in request.query.items() if text}, Address, strict=False
            )
        except msgspec.ValidationError as error:
            raise web.HTTPBadRequest(text=f"This address can't be shown: {error}") from None
        with self._board.lock:
            html = render(self._board, address, self._plots, version=self._version, has_commands=bool(self._commands))
        response = web.Response(text=html, content_type="text/html")
        response.enable_compression()
        return response

    async def drawing(self, request: web.Request) -> web.Response:
        network = self._board.networks.get(request.query.get("network", ""))
        if network is None or not network.has_map:
            raise web.HTTPNotFound(text="The console has no map of that network.")
        return web.Response(
            body=_packed(network), content_type="application/json", headers={"Content-Encoding": "gzip"}
        )

    async def state(self, _: web.Request) -> web.Response:
        with self._board.lock:
            state = {
                "problem": self._board.problem,
                "monitored": {each.network.name: each.is_monitored for each in self._board.coverages(wall_clock())},
                "open": [anomaly.event.to_dict() for anomaly in self._board.open_anomalies()],
            }
        return web.Response(body=msgspec.json.encode(state), content_type="application/json")

    async def health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def command(self, request: web.Request) -> web.Response:
        if not (self._commands and self._commands.accepts(request.headers.get("Origin"), request.host)):
            raise web.HTTPForbidden(text="This console takes no commands from this address. See --commands-from.")
        form = {name: str(value) for name, value in (await request.post()).items()}
        with self._board.lock:
            anomaly = self._board.anomaly(form.get("subject", ""))
        if anomaly is None or not anomaly.is_open:
            raise web.HTTPConflict(text="That anomaly is no longer open.")
        try:
            await asyncio.to_thread(self._commands.send, anomaly.network.site, read_form(form, anomaly))
        except InputError as error:
            raise web.HTTPUnprocessableEntity(text=f"Not done: {error}") from None
        except TimeoutError as error:
            raise web.HTTPGatewayTimeout(text=f"Not done yet: {error}") from None
        return web.Response(text=f"Done: {anomaly.title}")


@lru_cache(maxsize=16)
def _packed(network: NetworkView) -> bytes:
    return gzip.compress(msgspec.json.encode(network.drawing()), compresslevel=3)
