"""Water networks as a domain."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monitor.core.arrays import Mask
from monitor.core.assets import Assets, Link, Node
from monitor.core.clock import HOUR
from monitor.core.detector import Detector
from monitor.core.domain import Domain, Placement
from monitor.core.health import Patience
from monitor.core.readings import Readings
from monitor.core.sensors import Catalogue, Sensor, SensorKind, Site
from monitor.water.calibration import as_given
from monitor.water.detector import Fitted, WaterDetector, fit_history
from monitor.water.hydraulics import Hydraulics
from monitor.water.instruments import Instruments
from monitor.water.learning.paper import PaperDetector, PaperParameters, fit_paper
from monitor.water.learning.ranking import Ranker, Ranking, train_ranking
from monitor.water.network import LinkKind, Network, NodeKind, read_network
from monitor.water.plausibility import check_history
from monitor.water.practice import Practice
from monitor.water.rehearsal import rehearse
from monitor.water.report import describe_fit

# Loggers often send a few times a day, and pressure may hold to the centimetre through a night.
SHORTEST_SILENCE = SHORTEST_REPETITION = 6 * HOUR
# A sensor that moves less than this in the file's own run, in m or m³/h, is held by a valve or a reservoir.
STEADY_RANGE = 0.05


@dataclass(frozen=True)
class TwinParameters:
    patience: Patience
    steady: Mask
    fitted: Fitted | None
    """Nothing without a history."""
    ranking: Ranking | None


@dataclass(frozen=True)
class Parameters:
    twin: TwinParameters | None = None
    paper: PaperParameters | None = None


class Water(Domain[Network, Parameters]):
    name = "water"
    methods = ("full", "likelihood", "paper")
    slow = True
    network_type = Network
    parameter_type = Parameters

    def read_network(self, path: Path) -> Network:
        return read_network(path)

    def catalogue(self, network: Network) -> Catalogue:
        elements = {
            SensorKind.PRESSURE: network.node_ids,
            SensorKind.LEVEL: [network.node_ids[node] for node in np.flatnonzero(network.node_kinds == NodeKind.TANK)],
            SensorKind.FLOW: network.link_ids,
            SensorKind.DEMAND: network.node_ids[: network.junctions],
        }
        units = (network.pressure_unit, network.length_unit, network.flow_unit, network.flow_unit)
        return Catalogue(elements, dict(zip(elements, units, strict=True)), SensorKind.PRESSURE)

    def assets(self, network: Network) -> Assets:
        demands, storage = network.mean_demands().tolist(), np.zeros(len(network.node_ids))
        for store in Hydraulics(network).stores:
            storage[store.node] = np.ptp(np.interp([store.lowest, store.initial], *store.volumes))
        nodes = []
        for node, (name, kind) in enumerate(zip(network.node_ids, map(NodeKind, network.node_kinds), strict=True)):
            x, y = network.coordinates[node].tolist()
            feeds = kind == NodeKind.RESERVOIR or demands[node] < 0
            nodes.append(Node(name, kind.name.lower(), x, y, feeds, max(demands[node], 0.0), float(storage[node])))
        links = []
        for link, (name, sort) in enumerate(zip(network.link_ids, map(LinkKind, network.link_kinds), strict=True)):
            label = "pipe" if sort <= LinkKind.PIPE else "pump" if sort == LinkKind.PUMP else "valve"
            start, end = network.node_ids[network.starts[link]], network.node_ids[network.ends[link]]
            one_way = sort in (LinkKind.CHECKED_PIPE, LinkKind.PUMP, LinkKind.PRV, LinkKind.PSV)
            closed = bool(network.closed[link]) and sort != LinkKind.PUMP
            links.append(Link(name, label, start, end, float(network.lengths[link]), one_way, closed))
        return Assets(tuple(nodes), tuple(links))

    def fit(self, network: Network, site: Site, history: Readings) -> Parameters:
        instruments = Instruments(Hydraulics(network), site)
        rehearsal = rehearse(instruments)
        check_history(instruments, history, rehearsal)
        if site.method == "paper":
            return Parameters(paper=fit_paper(network, site, history))
        patience = Patience.learn(history, SHORTEST_SILENCE, SHORTEST_REPETITION)
        steady = np.ptp(rehearsal.slots.values, axis=0) < STEADY_RANGE
        if not any(map(np.ptp, network.patterns)):  # the file's run has no day and night, so it tells nothing
            steady &= np.isin(instruments.elements, network.ends[instruments.devices])
        fitted = fit_history(instruments, history, rehearsal) if len(history) else None
        ranking = None
        if site.method == "full":
            calibration = fitted.calibration if fitted else as_given(instruments, rehearsal)
            ranking = train_ranking(network, Practice(instruments, calibration))
        return Parameters(TwinParameters(patience, steady, fitted, ranking))

    def expected(self, network: Network, site: Site) -> Readings:
        slots = rehearse(Instruments(Hydraulics(network), site)).slots
        return Readings(slots.times, slots.values)

    def report(self, network: Network, site: Site, parameters: Parameters) -> dict[str, Any]:
        if parameters.twin is None:
            return {"method": site.method}
        return {"method": site.method} | describe_fit(Instruments(Hydraulics(network), site), parameters.twin.fitted)

    def detector(self, network: Network, site: Site, parameters: Parameters) -> Detector[Any]:
        if parameters.paper is not None:
            return PaperDetector(network, site, parameters.paper)
        assert parameters.twin is not None
        twin = parameters.twin
        rank = None if twin.ranking is None else Ranker(network, twin.ranking).probabilities
        return WaterDetector(Instruments(Hydraulics(network), site), twin.patience, twin.steady, twin.fitted, rank)

    def place(self, network: Network, existing: tuple[Sensor, ...], count: int) -> Placement:
        from monitor.water.placement import place

        return place(network, existing, count)


DOMAIN = Water()
