"""The readings behind an anomaly, fetched from the broker when someone looks at it."""

import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from threading import Lock, Thread
from typing import Any

from monitor.core.clock import DAY
from monitor.core.detector import Detector
from monitor.core.errors import InputError
from monitor.core.reporting.events import Event
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.logs import log
from monitor.stream.pipeline.stamps import CLOCK_TOLERANCE
from monitor.stream.tools.replay import replay_broker
from monitor.web.console.board import wall_clock
from monitor.web.view.detail import plot_readings
from monitor.web.view.expectation import PlotWindow, window_of
from monitor.web.view.network import NetworkView
from monitor.web.view.plots import Plot
from monitor.web.view.replay_log import ReplayLog

ANOMALIES_KEPT = 50
# Plots whose window is not yet full are drawn again this often.
REFRESH_SECONDS = 20


@dataclass(frozen=True)
class Plotted:
    plots: list[Plot] = field(default_factory=list)
    remark: str = ""
    window: PlotWindow | None = None
    good_until: float = 0.0


class ReadingPlots:
    """Answers at once with what it has, and fetches in the background, for one anomaly at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._kept: OrderedDict[str, Plotted] = OrderedDict()
        self._fetching = Lock()

    def of(self, events: Sequence[Event], network: NetworkView) -> Plotted:
        if network.model is None:
            return Plotted(remark=f"To see the readings, start the console with the model of {network.name}.")
        kept = self._kept.get(events[0].subject, Plotted(remark="Fetching the readings…"))
        is_stale = kept.window != window_of(events, network) or kept.good_until < time.monotonic()
        if is_stale and self._fetching.acquire(blocking=False):
            Thread(target=self._refresh, args=(events, network), name="readings", daemon=True).start()
        return kept

    def _refresh(self, events: Sequence[Event], network: NetworkView) -> None:
        window, plots, is_final = window_of(events, network), [], False
        try:
            readings = self._fetch(network.site, window, events[-1])
            plots = plot_readings(events, network, readings)
            remark = "" if plots else "The broker has no readings that show it."
            is_final = bool(len(readings) and readings.times[-1] > window.end)
        except InputError as error:
            remark = f"The readings can't be shown: {error}."
        except Exception:
            # A plot that fails must not take the alarms down with it.
            log.exception("plotting failed", subject=events[0].subject)
            remark = "The readings can't be shown; the console's log says why."
        good_until = math.inf if is_final else time.monotonic() + REFRESH_SECONDS
        self._kept[events[0].subject] = Plotted(plots, remark, window, good_until)
        while len(self._kept) > ANOMALIES_KEPT:
            self._kept.popitem(last=False)
        self._fetching.release()

    def _fetch(self, site: Site, window: PlotWindow, latest: Event) -> Readings:
        """Read the window and a little more, so that a later reading shows that it is full."""
        end = window.end + (window.end - window.start) // 20
        # The broker finds messages by when it got them, which says nothing of a simulation that is ahead of the clock.
        since = None if latest.time > wall_clock() + CLOCK_TOLERANCE else window.start
        with closing(ReplayLog(_NullModel(site))) as replay_log:
            list(replay_broker(replay_log, self._connection, since, end))
            return replay_log.between(window.start, end)


@dataclass(frozen=True)
class _NullModel:
    """A model that detects nothing, so that a replay only puts the messages in order, as a worker did."""

    site: Site
    fingerprint: str = ""
    slow: bool = False

    def detector(self) -> Detector[Any]:
        return _NullDetector(self.site, Patience.learn(Readings.empty(len(self.site.sensors)), DAY, DAY), None)


class _NullDetector(Detector[None]):
    backfill_span = 7 * DAY

    def _observe(self, readings: Readings) -> None: ...

    def _forget(self, subject: str) -> None: ...

    def _statistics(self) -> dict[str, float]:
        return {}
