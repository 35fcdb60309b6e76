"""Where more pressure sensors would best show leaks, and tell them from leaks elsewhere.

With whitened signatures sᵢ, a leak of flow a on pipe i is mistaken for none, or for one of any size on pipe k, unless
a²·d²ᵢₖ is large, where d²ᵢₖ = sᵢᵀsᵢ - (sᵢᵀsₖ)²/sₖᵀsₖ. A leak's confusion sums the chances of such mistakes, over no
leak and the pipes too far from i for a crew. Sensors are added one by one to lower the mean of its logarithm. Each
adds one whitened channel at each moment of the day, by a step of a Cholesky factorisation.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.covariance import whitener
from monitor.core.domain import Placement
from monitor.core.errors import InputError
from monitor.core.maps.distances import CREW_RADIUS_M
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import Sensor, SensorKind
from monitor.core.telemetry.units import make_sensor
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import leakable_pipes
from monitor.water.hydraulics.laplacian import Laplacian, Wiring
from monitor.water.hydraulics.network import Network
from monitor.water.hydraulics.paths import Paths
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.hydraulics.usual_day import usual_day
from monitor.water.learning.moments import Channels, usual_boundaries, view

# A leak shows when it stands this many standard deviations out of a day's noise.
SHOWING_DEVIATIONS = 5.0
# A larger network is represented by random samples of this many junctions and leaks, which keeps the work linear.
MOST_SITES = 1000
MOST_LEAKS = 500
# The chance of a mistake, exp(-a²d²/8), falls like (1 + d²/this)⁻² once it is averaged over the sizes of leaks.
TELLING_DISTANCE = 10.0
# A calibrated model's signatures are off by about this share, so a difference below it tells nothing.
SIGNATURE_ERROR = 0.03
# Missing a leak counts as much as taking it for this share of all pipes.
MISS_WEIGHT = 0.1
# Sites are compared on this many of each leak's rivals.
RIVALS = 16
# Time and memory grow with the square of the sensors.
MOST_SENSORS = 2000
# A pipe that would not show this many times the network's whole demand is not seen at all.
UNSEEN_DEMANDS = 10.0


def place(network: Network, existing: tuple[Sensor, ...], count: int) -> Placement:
    """Add `count` pressure sensors to those that exist."""
    measured = {sensor.element for sensor in existing if sensor.kind == SensorKind.PRESSURE}
    free = np.array([node for node in range(network.junctions) if network.node_ids[node] not in measured], np.int64)
    if count > len(free):
        raise InputError(f"{count} sensors can't be added: only {len(free)} junctions have no pressure sensor")
    if count + len(existing) > MOST_SENSORS:
        raise InputError(f"placement works with at most {MOST_SENSORS} sensors, those that exist included")
    hydraulics, wiring = Hydraulics(network), Wiring(network)
    try:
        moments = [Laplacian(hydraulics, wiring, hydraulics.solve(bounds)) for bounds in usual_boundaries(hydraulics)]
    except SolverError as error:
        raise InputError(f"EPANET can't solve the network's first day ({error})") from error
    nodes = _choose(network, moments, existing, free, count) if count else free[:0]
    before, after = (
        _smallest_leaks(network, moments, Channels.of(network, existing, more)) for more in (nodes[:0], nodes)
    )
    coverage: list[dict[str, str | float | None]] = [
        {"element": network.link_ids[pipe], "smallest_leak_m3h": _shown(new), "smallest_leak_before_m3h": _shown(old)}
        for pipe, old, new in zip(network.pipes, before, after, strict=True)
    ]
    summary = {
        "pipes": len(after),
        "unseen_pipes": int(np.isinf(after).sum()),
        "median_smallest_leak_before_m3h": _quantile(before, 0.5),
        "median_smallest_leak_m3h": _quantile(after, 0.5),
        "leak_shown_on_nine_pipes_in_ten_m3h": _quantile(after, 0.9),
    }
    return Placement(_named(network, nodes, existing), coverage, summary)


def _choose(network: Network, moments: list[Laplacian], existing: tuple[Sensor, ...], free: Ints, count: int) -> Ints:
    random = np.random.default_rng(0)
    sites = np.sort(random.permutation(free)[: max(MOST_SITES, count)])
    leaks = np.sort(random.permutation(leakable_pipes(network))[:MOST_LEAKS])
    channels = Channels.of(network, existing, sites)
    signatures, covariances = zip(*(view(network, moment, channels, leaks) for moment in moments), strict=True)
    sizes = usual_day(network).largest_leaks[leaks]
    paths, places = Paths(network), network.pipes.searchsorted(leaks)
    far_apart = np.array([paths.from_pipe(leak, CREW_RADIUS_M)[places] > CREW_RADIUS_M for leak in places.tolist()])
    search = _Search(np.array(signatures) * sizes, np.array(covariances), far_apart)
    for channel in range(len(sites), search.signatures.shape[1]):
        search.add(channel)
    waiting, chosen = np.arange(len(sites)), []
    for _ in progress(range(count), "placing sensors"):
        chosen.append(int(waiting[search.costs(waiting).round(9).argmin()]))
        search.add(chosen[-1])
        waiting = waiting[waiting != chosen[-1]]
    return sites[chosen]


@dataclass
class _Search:
    """Signatures (moments, channels, leaks) and covariances (moments, channels, channels), given the added channels.

    Signatures are those of the largest plausible leak, so that d² = 1 means that not even that one is told apart.
    """

    signatures: Floats
    covariances: Floats
    far_apart: Mask

    def __post_init__(self) -> None:
        self.products = np.zeros(self.far_apart.shape)

    def add(self, channel: int) -> None:
        for signatures, covariance in zip(self.signatures, self.covariances, strict=True):
            deviation = np.sqrt(covariance[channel, channel])
            whitened, shared = signatures[channel] / deviation, covariance[channel] / deviation
            self.products += np.outer(whitened, whitened)
            signatures -= np.outer(shared, whitened)
            covariance -= np.outer(shared, shared)

    def costs(self, channels: Ints) -> Floats:
        """Return the mean logarithm of the leaks' confusion if each of these channels were added."""
        energies = self.products.diagonal()
        confusions = self.far_apart * _confusion(energies[:, None], self.products, energies)
        # Rivals are drawn evenly along each leak's summed confusion, and each stands for an equal part of it.
        summed = confusions.cumsum(axis=1)
        marks = summed[:, -1:] * (np.arange(RIVALS) + 0.5) / RIVALS
        drawn = np.array([row.searchsorted(mark) for row, mark in zip(summed, marks, strict=True)])

        deviations = np.sqrt(self.covariances[:, channels, channels])
        whitened = (self.signatures[:, channels] / deviations[:, :, None]).transpose(2, 0, 1).copy()
        after = energies[:, None] + (whitened**2).sum(axis=1)
        leaks, totals = np.arange(len(energies)), MISS_WEIGHT * len(energies) * _confusion(after, 0.0, 0.0)
        for rivals in drawn.T:
            products = self.products[leaks, rivals, None] + np.einsum("lmc,lmc->lc", whitened, whitened[rivals])
            weights = summed[:, -1] / RIVALS / _confusion(energies, self.products[leaks, rivals], energies[rivals])
            totals += weights[:, None] * _confusion(after, products, after[rivals])
        return np.asarray(np.log(totals).mean(axis=0))


def _confusion(energy: Floats, product: Floats | float, rival_energy: Floats | float) -> Floats:
    """Return about how likely a leak is to be taken for a rival, whose flow is positive and no more than plausible."""
    distances = np.maximum(energy - np.maximum(product, 0) ** 2 / (1 + rival_energy), 0)
    return np.asarray((1 + distances / (1 + SIGNATURE_ERROR**2 * energy) / TELLING_DISTANCE) ** -2)


def _smallest_leaks(network: Network, moments: list[Laplacian], channels: Channels) -> Floats:
    energies = np.zeros(len(network.pipes))
    if len(channels.nodes) or len(channels.flow_weights):
        for moment in moments:
            signatures, covariance = view(network, moment, channels, network.pipes)
            energies += ((whitener(covariance) @ signatures) ** 2).sum(axis=0)
    flows = SHOWING_DEVIATIONS / np.sqrt(energies.clip(1e-100))
    return np.where(flows < UNSEEN_DEMANDS * max(1.0, network.mean_demands().clip(0).sum()), flows, np.inf)


def _named(network: Network, nodes: Ints, existing: tuple[Sensor, ...]) -> tuple[Sensor, ...]:
    taken, added = {sensor.name for sensor in existing}, []
    for node in nodes:
        name = f"P_{network.node_ids[node]}"
        while name in taken:
            name += "_new"
        taken.add(name)
        added.append(make_sensor(name, SensorKind.PRESSURE, network.node_ids[node], network.pressure_unit))
    return tuple(added)


def _quantile(flows: Floats, share: float) -> float | None:
    return _shown(np.quantile(flows, share, method="higher")) if len(flows) else None


def _shown(flow: float) -> float | None:
    return float(f"{flow:.3g}") if np.isfinite(flow) else None
