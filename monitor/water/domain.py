"""Water networks as a domain."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import HOUR
from monitor.core.detector import Detector
from monitor.core.domain import Domain, Placement
from monitor.core.maps.assets import Assets, Link, Node
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Catalogue, Sensor, SensorKind, Site
from monitor.water.calibration.plausibility import check_history
from monitor.water.detector import WaterDetector
from monitor.water.estimation.estimator import Estimator
from monitor.water.first_release import FirstFitted, upgraded
from monitor.water.fitted import Fitted, fit_history
from monitor.water.hydraulics.network import ONE_WAY, LinkKind, Network, NodeKind, read_network
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.learning.paper import PaperDetector, PaperParameters, fit_paper
from monitor.water.learning.ranking import Ranker, Ranking, TrainingSet, train_ranking
from monitor.water.reporting.fit_report import describe_fit, describe_network, describe_no_history
from monitor.water.twin.cache import LinearisationCache, OperatingPoints
from monitor.water.twin.comparison import Recent, Twin
from monitor.water.twin.expectation import expected_readings
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.nominal import NominalRun, nominal_run

# No sensor is called silent or stuck sooner: loggers may send a few times a day, and a pressure may hold all night.
SHORTEST_SILENCE = SHORTEST_REPETITION = 6 * HOUR
# A sensor that moves less than this in the file's own run, in m or m³/h, is held by a valve or a reservoir.
STEADY_RANGE = 0.05


@dataclass(frozen=True)
class TwinParameters:
    patience: Patience
    steady: Mask
    """(sensors,): those that may read one value for ever without being stuck."""
    ranking: Ranking | None
    learned: Fitted | None = None
    """Nothing without a history."""
    trouble: str | None = None
    """What goes wrong when the file is run under its own controls."""
    fitted: FirstFitted | None = None
    """In place of `learned`, in a model of the first release."""

    def fit(self, instruments: Instruments) -> Fitted | None:
        return self.learned if self.fitted is None else upgraded(instruments, self.fitted)


@dataclass(frozen=True)
class Parameters:
    twin: TwinParameters | None = None
    paper: PaperParameters | None = None


class Water(Domain[Network, Parameters]):
    name = "water"
    methods = ("likelihood", "full", "paper")
    learned_methods = ("full", "paper")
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
            closed = bool(network.closed[link]) and sort != LinkKind.PUMP
            links.append(Link(name, label, start, end, float(network.lengths[link]), sort in ONE_WAY, closed))
        return Assets(tuple(nodes), tuple(links))

    def fit(self, network: Network, site: Site, history: Readings) -> Parameters:
        instruments = Instruments(Hydraulics(network), site)
        nominal = nominal_run(instruments)
        check_history(instruments, history, nominal)
        if site.method == "paper":
            return Parameters(paper=fit_paper(network, site, history))
        patience = Patience.learn(history, SHORTEST_SILENCE, SHORTEST_REPETITION)
        steady = np.ptp(nominal.slots.values, axis=0) < STEADY_RANGE
        # Without patterns nothing moves in the file's run, so only the outlets of pumps and valves count as held.
        if not network.has_patterns:
            steady &= np.isin(instruments.elements, network.ends[instruments.devices])
        fitted = fit_history(instruments, history, nominal) if len(history) else None
        ranking = None
        if site.method == "full":
            learned = fitted or fit_history(instruments, _own_run(nominal), nominal)
            ranking = train_ranking(network, TrainingSet(_estimator(instruments, learned)))
        return Parameters(TwinParameters(patience, steady, ranking, fitted, nominal.trouble))

    def expected(self, network: Network, site: Site) -> Readings:
        return _own_run(nominal_run(Instruments(Hydraulics(network), site)))

    def predict(self, network: Network, site: Site, parameters: Parameters, readings: Readings) -> Floats:
        instruments = Instruments(Hydraulics(network), site)
        if parameters.twin is None or (fitted := parameters.twin.fit(instruments)) is None:
            return super().predict(network, site, parameters, readings)
        calibration = fitted.calibration
        cache = LinearisationCache(instruments, calibration.baseline, OperatingPoints())
        twin = Twin(cache, calibration.profile, calibration.modes, calibration.balance_lag)
        return expected_readings(twin, Recent.starting(instruments, calibration.modes[0]), readings)

    def report(self, network: Network, site: Site, parameters: Parameters) -> dict[str, Any]:
        if parameters.twin is None:
            return {"method": site.method}
        instruments = Instruments(Hydraulics(network), site)
        report = {"method": site.method} | describe_network(instruments, parameters.twin.trouble)
        if (fitted := parameters.twin.fit(instruments)) is None:
            return report | describe_no_history(instruments)
        return report | describe_fit(_estimator(instruments, fitted), fitted.diagnosis)

    def detector(self, network: Network, site: Site, parameters: Parameters) -> Detector[Any]:
        if parameters.paper is not None:
            return PaperDetector(network, site, parameters.paper)
        assert parameters.twin is not None
        twin, instruments = parameters.twin, Instruments(Hydraulics(network), site)
        ranking = None if twin.ranking is None else Ranker(network, twin.ranking).improved
        return WaterDetector(instruments, twin.patience, twin.steady, twin.fit(instruments), ranking)

    def place(self, network: Network, existing: tuple[Sensor, ...], count: int) -> Placement:
        from monitor.water.placement import place

        return place(network, existing, count)


def _estimator(instruments: Instruments, fitted: Fitted) -> Estimator:
    return Estimator(instruments, fitted.calibration, deepcopy(fitted.estimate))


def _own_run(nominal: NominalRun) -> Readings:
    return Readings(nominal.slots.times, nominal.slots.values)


DOMAIN = Water()
