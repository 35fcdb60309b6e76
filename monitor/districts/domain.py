"""Districts as a domain. They are water to the stream, so they share its topic, metrics and dashboard."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from monitor.core.clock import HOUR, MINUTE, Micros, to_rfc3339
from monitor.core.domain import Domain
from monitor.core.errors import InputError
from monitor.core.maps.assets import Assets, Link, Node
from monitor.core.reporting.events import Kind
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.districts.accounts import figures
from monitor.districts.detector import DistrictDetector
from monitor.districts.leaks import Pattern
from monitor.districts.memory import Memory
from monitor.districts.metering import District, Metering, ends
from monitor.districts.robust import median
from monitor.districts.steps import smallest_step

# Loggers often send a few times a day, and a pulse counter may repeat itself through a night.
SHORTEST_SILENCE = SHORTEST_REPETITION = 6 * HOUR
# Bills are for other months than the history, so they may exceed its inflow by this factor before they can't be right.
BILLING_TOLERANCE = 1.25
# As a share of the mean inflow. A district that shows only larger bursts is called noisy.
NOISY = 0.25
NAMES_SHOWN = 5


@dataclass(frozen=True)
class Network:
    districts: tuple[District, ...]
    transfers: tuple[tuple[str, str, str], ...]
    """The element of each meter between two districts, and the two."""

    @classmethod
    def of(cls, districts: tuple[District, ...], sensors: Sequence[Sensor]) -> "Network":
        meters = {sensor.element: ends(sensor) for sensor in sensors if sensor.kind == SensorKind.FLOW}
        return cls(districts, tuple((name, a, b) for name, (a, b) in meters.items() if a and b))


@dataclass(frozen=True)
class Parameters:
    patience: Patience
    interval: Micros
    memory: Memory
    """After the history."""
    lasting: tuple[tuple[str, Micros, float], ...] = ()
    """The district, onset and flow of each rise in the history that had not ended."""


class DistrictsDomain(Domain[Network, Parameters]):
    name = "water"
    methods = ("districts",)
    slow = False
    network_type = Network
    parameter_type = Parameters

    def assets(self, network: Network) -> Assets:
        nodes = tuple(Node(district.name, "district", np.nan, np.nan) for district in network.districts)
        return Assets(nodes, tuple(Link(name, "meter", start, end) for name, start, end in network.transfers))

    def fit(self, network: Network, site: Site, history: Readings) -> Parameters:
        """Run the detector through the history, since it learns as it goes."""
        interval = int(np.median(np.diff(history.times))) if len(history) > 1 else MINUTE
        if interval > 1.1 * HOUR:
            raise InputError(f"the history has a reading every {interval / HOUR:.3g} hours; districts need one an hour")
        _check_balance(Metering.of(network.districts, site.sensors), site, history)
        patience = Patience.learn(history, SHORTEST_SILENCE, SHORTEST_REPETITION)
        start = Parameters(patience, interval, Memory.starting(len(network.districts), len(site.sensors)))
        detector = self.detector(network, site, start)
        detector.update(Readings(history.times, history.values / site.scales()))
        leaks = [anomaly.finding for anomaly in detector.book.listed() if anomaly.finding.kind == Kind.LEAK]
        memory = detector.memory
        memory.from_history = [leak for leak in memory.leaks.values() if leak.pattern != Pattern.STEP]
        memory.leaks.clear()
        memory.smallest[:], memory.ends.evidence[:] = np.nan, 0
        lasting = tuple((leak.candidates[0].element, leak.onset, leak.measures["flow_m3h"]) for leak in leaks)
        return Parameters(patience, interval, memory, lasting)

    def report(self, network: Network, site: Site, parameters: Parameters) -> dict[str, Any]:
        metering, forecast = Metering.of(network.districts, site.sensors), parameters.memory.forecast
        flows = np.where(
            forecast.ready(),
            smallest_step(forecast.residual_spread, forecast.correlated_hours, forecast.mean_inflow),
            np.nan,
        )
        shares = flows / forecast.mean_inflow
        return {
            "method": site.method,
            "days_of_history": forecast.days_seen,
            "smallest_burst_m3h": {
                name: None if np.isnan(flow) else float(f"{flow:.2g}")
                for name, flow in zip(metering.names, flows, strict=True)
            },
            "rises_in_the_history": [
                {"district": name, "onset": to_rfc3339(onset), "flow_m3h": flow}
                for name, onset, flow in parameters.lasting
            ],
            "districts": [asdict(row) for row in figures(metering, parameters.memory.hours)],
            "verdict": _verdict(network.districts, shares.tolist()),
        }

    def detector(self, network: Network, site: Site, parameters: Parameters) -> DistrictDetector:
        metering, memory = Metering.of(network.districts, site.sensors), deepcopy(parameters.memory)
        return DistrictDetector(site, metering, parameters.patience, parameters.interval, memory)


def _check_balance(metering: Metering, site: Site, history: Readings) -> None:
    known = np.isfinite(history.values).sum(axis=0)
    means = np.nansum(history.values, axis=0) / np.where(known, known, np.nan)
    faults = []
    for place, (district, inflow) in enumerate(zip(metering.districts, metering.net_inflow(means), strict=True)):
        if inflow < 0:
            meters = ", ".join(f"{site.sensors[c].name} {means[c]:.3g}" for c in metering.meters_of(place))
            faults.append(
                f"{-inflow:.3g} m³/h more leaves {district.name} than enters it. A meter is missing, or has the wrong "
                f"direction or unit. Their means in m³/h: {meters}"
            )
        elif (district.billed_m3d or 0) > BILLING_TOLERANCE * 24 * inflow:
            faults.append(f"{district.name} bills {district.billed_m3d:g} m³ a day, and gets only {24 * inflow:.4g}")
        elif (district.night_use_m3h or 0) > inflow:
            faults.append(
                f"{district.name} uses {district.night_use_m3h:g} m³/h at night, and gets only {inflow:.3g} on average"
            )
    if faults:
        raise InputError("the districts don't add up", faults)


def _verdict(districts: Sequence[District], shares: list[float]) -> list[str]:
    def named(chosen: list[str]) -> str:
        return ", ".join(chosen[:NAMES_SHOWN]) + f" and {len(chosen) - NAMES_SHOWN} more" * (len(chosen) > NAMES_SHOWN)

    waiting = [district.name for district, share in zip(districts, shares, strict=True) if np.isnan(share)]
    noisy = [district.name for district, share in zip(districts, shares, strict=True) if share > NOISY]
    sentences = [f"{len(districts) - len(waiting)} of {len(districts)} districts are watched from the first reading."]
    if len(waiting) < len(districts):
        usual = float(median(np.array(shares)))
        sentences.append(f"A burst of about {usual:.0%} of a district's mean inflow shows within a day or two.")
    if waiting:
        sentences.append(
            f"The rest need about ten days of readings first: {named(waiting)}. A history would help most."
        )
    if noisy:
        sentences.append(f"Only large bursts will show in {named(noisy)}. Logging their largest customers would help.")
    if all(district.night_use_m3h is None for district in districts):
        sentences.append(
            "Leakage rests on a guess of the night use. A table of the districts' properties would firm it."
        )
    return sentences


DOMAIN = DistrictsDomain()
