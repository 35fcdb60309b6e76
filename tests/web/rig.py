"""A small town and grid with their events, and the means to look at a page."""

import http.client
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

import numpy as np

from monitor.core.clock import HOUR, from_rfc3339, to_datetime
from monitor.core.maps.assets import Assets, Node, SensorMark
from monitor.core.reporting.events import Candidate, Event, Finding, Kind, Stage
from monitor.core.runtime.serving import serving
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.stream.wire.status import NetworkState, NetworkStatus
from monitor.web.console.board import Board, wall_clock
from monitor.web.console.readings import Plotted
from monitor.web.console.server import console_app
from monitor.web.view.network import NetworkView
from tests.core.test_detector import SITE, LowPressure
from tests.incidents.town import GRID, TOWN

MARKUP = '"><img src=x onerror=alert(1)></script><script>alert(1)</script>'
NOON = from_rfc3339("2025-07-01T12:00:00Z")
PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}

_REDDISH = """canvas => {
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    let count = 0;
    for (let at = 0; at < pixels.length; at += 4) count += pixels[at + 3] * (pixels[at] > 180 && pixels[at + 1] < 90);
    return count / 255;
}"""


@dataclass(frozen=True)
class Model:
    """Raises a leak on `p1` while sensor `a` is low."""

    site: Site = SITE
    layout: Assets = TOWN
    fingerprint: str = "fitted"
    slow: bool = False
    prediction: object = field(default=lambda readings: np.full(readings.values.shape, np.nan))

    def assets(self):
        return self.layout

    def predict(self, readings):
        return self.prediction(readings)

    def detector(self):
        return LowPressure()


def town(assets=TOWN):
    return NetworkView.of(Model(replace(SITE, timezone="Europe/Rome"), assets))


def grid():
    return NetworkView.of(Model(Site("power", "grid", "UTC", "", ()), GRID))


def districts():
    meters = {"a": "North", "b": "North>South", "c": "South", "d": "East"}
    sensors = tuple(Sensor(name, SensorKind.FLOW, element, "m3/h", 1) for name, element in meters.items())
    nodes = tuple(Node(name, "district", x, 0) for x, name in enumerate(("North", "South", "East")))
    marks = tuple(SensorMark(name, "flow", element, 0, 0) for name, element in meters.items())
    return NetworkView.of(Model(replace(SITE, sensors=sensors), Assets(nodes, (), marks, laid_out=True)))


def raised(kind, candidates, time=NOON, source=None, located=True, evidence=None, area=None, **measures):
    """Make the first event of an anomaly that began an hour before `time`."""
    source = source or {"outage": "/power/grid", "incident": "/incidents/city"}.get(kind, "/water/town")
    ranked = tuple(Candidate(*pair) for pair in candidates.items())
    finding = Finding(Kind(kind), time - HOUR, located, ranked, measures, evidence or {}, area)
    subject = f"{source.rpartition('/')[2]}/{kind}/{uuid.uuid4().hex[:12]}"
    return Event(str(uuid.uuid4()), source, subject, Stage.RAISED, time, finding, False)


def updated(event, after=HOUR, **changes):
    return replace(event, id=str(uuid.uuid4()), time=event.time + after, **({"stage": Stage.UPDATED} | changes))


def cleared(event, reason="repair", after=HOUR):
    finding = replace(event.finding, evidence=event.finding.evidence | {"cleared_by": reason})
    return updated(event, after, stage=Stage.CLEARED, finding=finding)


def status(network, now=None, **changes):
    """Make the status of a network that is being watched."""
    site, moment = network.site, to_datetime(now or wall_clock())
    usual = {"state": NetworkState.WATCHING, "reason": "", "heartbeat_s": 600, "sensors": 4, "sensors_in_use": 4}
    usual |= {"fingerprint": "fitted", "since": moment, "sent": moment, "last_reading": moment}
    return NetworkStatus(source=site.source, name=site.name, timezone=site.timezone, **(usual | changes))


class Console(Board):
    """A board that is up to date without a broker, and whose networks are all watched."""

    def __init__(self, *networks):
        super().__init__(networks or (town(), grid()))
        self.problem = None
        self.hear(*map(status, self.networks.values()))

    def hear(self, *news):
        with self.lock:
            for item in news:
                (self.take_event if isinstance(item, Event) else self.take_status)(item, wall_clock())

    @contextmanager
    def served(self, commands=None, port=0):
        with serving(console_app(self, lambda *_: Plotted(), True, commands), "127.0.0.1", port) as self.port:
            yield f"http://127.0.0.1:{self.port}/"


def ask(console, path, form=None, **headers):
    client = http.client.HTTPConnection("127.0.0.1", console.port, timeout=30)
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    client.request("POST" if form else "GET", path, form and urlencode(form), headers)
    return client.getresponse()


def red_ink(page):
    """Return how many pixels' worth of an open leak's or outage's colour the map shows, once it has been drawn."""
    page.wait_for_function("() => map?.drawing")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.locator("#map canvas").evaluate(_REDDISH)
