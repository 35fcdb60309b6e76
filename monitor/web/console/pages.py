"""What the page shows for each address. It always has the networks' coverage and the open anomalies."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

import msgspec

from monitor.core.clock import DAY, Micros, to_micros
from monitor.core.reporting.events import Event, Kind
from monitor.web.console.board import Board, wall_clock
from monitor.web.console.history import Selection
from monitor.web.console.queue import Queue
from monitor.web.console.readings import Plotted
from monitor.web.view.anomaly import URGENCY, AnomalyView
from monitor.web.view.axes import TimeAxis
from monitor.web.view.detail import Detail
from monitor.web.view.network import Element, NetworkView
from monitor.web.view.plots import timeline
from monitor.web.view.rendering import TEMPLATES

PAGE_LENGTH = 50
RECENT, MOST_RECENT = DAY, 20
MOST_FOUND = 30
MOST_MARKS = 500

_GRAVER_KINDS = [kind for kind in URGENCY if kind != Kind.SENSOR_FAULT]

PlotSource = Callable[[Sequence[Event], NetworkView], Plotted]


class Address(msgspec.Struct, frozen=True, omit_defaults=True):
    """The query of the page's URL."""

    view: Literal["", "history"] = ""
    anomaly: str = ""
    network: str = ""
    find: str = ""
    kind: Kind | None = None
    state: Literal["", "open", "cleared"] = ""
    element: str = ""
    since: date | None = None
    until: date | None = None
    page: Annotated[int, msgspec.Meta(ge=1, le=1 << 30)] = 1
    pick: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Which of the elements that `find` matches to show."""

    def link(self, **changes: Any) -> str:
        return "?" + urlencode(msgspec.to_builtins(msgspec.structs.replace(self, **changes)))


@dataclass(frozen=True)
class Pane:
    """The part of the page that the address chooses, and what the map shows beside it."""

    template: str
    values: dict[str, Any]
    network: NetworkView | None = None
    anomalies: list[AnomalyView] = field(default_factory=list)
    """To draw besides the open ones."""
    found: Element | None = None


def render(board: Board, address: Address, plots: PlotSource, version: str, has_commands: bool) -> str:
    now = wall_clock()
    coverages, queue = board.coverages(now), Queue.of(board.open_anomalies())
    if address.anomaly:
        pane = _anomaly(board, address, plots)
    elif address.find:
        pane = _find(board, address)
    elif address.view == "history":
        pane = _history(board, address)
    else:
        pane = _overview(board, [c.network for c in coverages if address.network in ("", c.network.name)], now)
    anomalies = [*pane.anomalies, *queue.anomalies]
    # The map is of the network that was asked for, or else of the first anomaly listed, or else of the worst covered.
    preferred = [pane.network, board.networks.get(address.network), *(each.network for each in anomalies)]
    network = next(filter(None, [*preferred, *(coverage.network for coverage in coverages)]), None)
    drawn = {anomaly.subject: anomaly for anomaly in anomalies if anomaly.network is network}.values()
    marks = [anomaly.mark() for anomaly in sorted(drawn, key=lambda anomaly: anomaly.urgency)[:MOST_MARKS]]
    return TEMPLATES.get_template("console/page.html").render(
        pane.values,
        pane=pane.template,
        address=address,
        link=Address().link,
        problem=board.problem,
        coverages=coverages,
        clock=lambda network: board.clock(network, now),
        queue=queue,
        network=network,
        overlay={"marks": marks, "chosen": address.anomaly, "found": pane.found},
        version=version,
        has_commands=has_commands,
    )


def _overview(board: Board, networks: list[NetworkView], now: Micros) -> Pane:
    """The last day of each network. Sensor faults are only counted, since they may be hundreds."""
    timelines, ended, totals = {}, list[AnomalyView](), Counter[str]()
    for network in networks:
        axis = TimeAxis((present := board.clock(network, now)) - RECENT, present, network.zone)
        selection = Selection(network.name, since=axis.first)
        anomalies = [a for kind in _GRAVER_KINDS for a in board.select(selection, [kind], PAGE_LENGTH)]
        timelines[network.name] = timeline(anomalies, axis), axis
        ended += [anomaly for anomaly in anomalies if not anomaly.is_open]
        totals.update(board.count(replace(selection, state="cleared")))
    ended.sort(key=lambda anomaly: (URGENCY.index(anomaly.kind), -anomaly.event.time))
    counts = {kind: totals[kind] for kind in URGENCY if totals[kind]}
    return Pane("overview", {"timelines": timelines, "ended": ended[:MOST_RECENT], "totals": counts})


def _anomaly(board: Board, address: Address, plots: PlotSource) -> Pane:
    if not (events := board.events_of(address.anomaly)):
        return Pane("unknown", {})
    network = board.network_of(events[-1])
    plotted = Plotted() if events[-1].finding.kind == Kind.INCIDENT else plots(events, network)
    detail = Detail.of(events, network, plotted.plots)
    causes = [cause for subject in detail.anomaly.causes if (cause := board.anomaly(subject))]
    return Pane("anomaly", {"detail": detail, "remark": plotted.remark, "causes": causes}, network, [detail.anomaly])


def _history(board: Board, address: Address) -> Pane:
    network = board.networks.get(address.network) or next(iter(board.networks.values()), None)
    zone = network.zone if network else UTC
    since, until = (
        to_micros(datetime.combine(day, time(), zone)) + days * DAY if day else None
        for day, days in ((address.since, 0), (address.until, 1))
    )
    selection = Selection(address.network, address.state, address.element.strip(), since, until)
    counts, kinds = board.count(selection), [address.kind] if address.kind else URGENCY
    skipped = (address.page - 1) * PAGE_LENGTH
    listed = board.select(selection, kinds, PAGE_LENGTH, skipped)
    total = sum(counts.get(kind, 0) for kind in kinds)
    values = {"listed": listed, "counts": counts, "kinds": URGENCY, "skipped": skipped, "total": total, "zone": zone}
    return Pane("history", values, anomalies=listed)


def _find(board: Board, address: Address) -> Pane:
    text = address.find.strip()
    found = [(network, element) for network in board.networks.values() for element in network.search(text)]
    found.sort(key=lambda pair: (len(pair[1].id), pair[0].name != address.network))
    values = {"found": found[:MOST_FOUND], "total": len(found), "listed": []}
    if address.pick >= len(found):
        return Pane("find", values)
    network, element = found[address.pick]
    listed = board.select(Selection(network.name, element=element.id), Kind, MOST_RECENT)
    return Pane("find", values | {"listed": listed}, network, listed, element)
