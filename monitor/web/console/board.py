"""All that the console knows: the networks, their anomalies, and what their workers last said."""

import time
from collections import Counter
from collections.abc import Iterable
from threading import RLock

from monitor.core.clock import DAY, SECOND, Micros, to_micros
from monitor.core.reporting.events import Event, Kind
from monitor.stream.wire.status import NetworkStatus
from monitor.web.console.coverage import Coverage, coverage_of
from monitor.web.console.history import History, Selection
from monitor.web.view.anomaly import AnomalyView, network_name
from monitor.web.view.network import NetworkView

# A network whose model the console wasn't given is taken to be retired once its worker has been silent for this long.
RETIRED_AFTER = 7 * DAY
# Events and statuses travel on two topics, so for a moment they may disagree.
SETTLING = 5 * SECOND


def wall_clock() -> Micros:
    return time.time_ns() // 1000


class Board:
    """Hold `lock` while using it, as one thread follows the topics and another serves the page."""

    def __init__(self, networks: Iterable[NetworkView]) -> None:
        self.lock = RLock()
        self.networks = {network.name: network for network in networks}
        self.problem: str | None = "Waiting for the broker."
        """Why the page may be out of date, so that no news is not taken for good news."""
        self._history = History()
        self._statuses: dict[str, NetworkStatus] = {}
        self._changed: dict[str, Micros] = {}

    def take_event(self, event: Event, now: Micros) -> bool:
        """Return whether the event is new."""
        if not self._history.add(event):
            return False
        self._changed[name := event.network] = now
        if name not in self.networks and event.finding.kind != Kind.INCIDENT:
            self.networks[name] = NetworkView.without_model(event.source)
        return True

    def take_status(self, status: NetworkStatus, now: Micros) -> None:
        earlier, self._statuses[status.name] = self._statuses.get(status.name), status
        if not earlier or earlier.open_anomalies != status.open_anomalies:
            self._changed[status.name] = now
        known = self.networks.get(status.name)
        if known is None or (known.model is None and known.site.timezone != status.timezone):
            self.networks[status.name] = NetworkView.without_model(status.source, status.timezone)

    def replace_network(self, network: NetworkView) -> None:
        with self.lock:
            self.networks[network.name] = network

    def forget_events(self) -> None:
        self._history.close()
        self._history = History()

    def network_of(self, event: Event) -> NetworkView:
        return self.networks.get(network_name(event)) or NetworkView.without_model(event.source)

    def clock(self, network: NetworkView, now: Micros) -> Micros:
        """Give a network's present time, which in a simulation may be ahead of the wall clock."""
        status = self._statuses.get(network.name)
        return max(now, to_micros(status.last_reading)) if status and status.last_reading else now

    def coverages(self, now: Micros) -> list[Coverage]:
        """Say how well each network is watched, the worst first."""
        shown, listed = Counter(events[0].network for events in self._history.open.values()), []
        for name, network in self.networks.items():
            status = self._statuses.get(name)
            if network.model or shown[name] or (status and now - to_micros(status.sent) < RETIRED_AFTER):
                settled = status and now - self._changed[name] > SETTLING
                unseen = max(0, status.open_anomalies - shown[name]) if status and settled else 0
                listed.append(coverage_of(network, status, now, unseen, is_current=not self.problem))
        return sorted(listed, key=lambda coverage: coverage.rank)

    def open_anomalies(self) -> list[AnomalyView]:
        return [*map(self._view, self._history.open.values())]

    def anomaly(self, subject: str) -> AnomalyView | None:
        events = self.events_of(subject)
        return self._view(events) if events else None

    def events_of(self, subject: str) -> list[Event]:
        return self._history.events_of(subject).copy()

    def select(self, selection: Selection, kinds: Iterable[str], most: int, skip: int = 0) -> list[AnomalyView]:
        return [*map(self._view, self._history.select(selection, kinds, most, skip))]

    def count(self, selection: Selection) -> dict[str, int]:
        return self._history.count(selection)

    def _view(self, events: list[Event]) -> AnomalyView:
        return AnomalyView.of(events, self.network_of(events[-1]))
