"""From a network and its sensors to the sensors to add, and the smallest leak that each pipe would then show."""

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.covariance import whitener
from monitor.core.domain import Placement
from monitor.core.errors import InputError
from monitor.core.maps.distances import CREW_RADIUS_M
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import Sensor, SensorKind
from monitor.core.telemetry.units import make_sensor
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import leakable_pipes
from monitor.water.hydraulics.network import Network
from monitor.water.hydraulics.paths import Paths
from monitor.water.hydraulics.solver import Boundary, Hydraulics
from monitor.water.hydraulics.usual_day import usual_day
from monitor.water.placement.moments import usual_boundaries, views
from monitor.water.placement.search import Search

# A leak shows when it stands this many standard deviations out of a day's noise.
SHOWING_DEVIATIONS = 5.0
# A larger network is represented by random samples of this many junctions and leaks, which keeps the work linear.
MOST_SITES = 1000
MOST_LEAKS = 500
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
    hydraulics = Hydraulics(network)
    try:
        boundaries = usual_boundaries(hydraulics)
        added = _named(network, _choose(hydraulics, boundaries, existing, free, count), existing) if count else ()
        before, after = (_smallest_leaks(hydraulics, boundaries, existing + more) for more in ((), added))
    except SolverError as error:
        raise InputError(f"EPANET can't solve the network's first day ({error})") from error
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
    return Placement(added, coverage, summary)


def _choose(
    hydraulics: Hydraulics, boundaries: list[Boundary], existing: tuple[Sensor, ...], free: Ints, count: int
) -> Ints:
    network, random = hydraulics.network, np.random.default_rng(0)
    sites = np.sort(random.permutation(free)[: max(MOST_SITES, count)])
    leaks = np.sort(random.permutation(leakable_pipes(network))[:MOST_LEAKS])
    signatures, covariances = views(hydraulics, boundaries, _named(network, sites, existing) + existing, leaks)
    sizes = usual_day(network).largest_leaks[leaks]
    paths, places = Paths(network), network.pipes.searchsorted(leaks)
    far_apart = np.array([paths.from_pipe(leak, CREW_RADIUS_M)[places] > CREW_RADIUS_M for leak in places.tolist()])
    search = Search(signatures * sizes, covariances, far_apart)
    for channel in range(len(sites), search.signatures.shape[1]):
        search.add(channel)
    waiting, chosen = np.arange(len(sites)), []
    for _ in progress(range(count), "placing sensors"):
        chosen.append(int(waiting[search.costs(waiting).round(9).argmin()]))
        search.add(chosen[-1])
        waiting = waiting[waiting != chosen[-1]]
    return sites[chosen]


def _smallest_leaks(hydraulics: Hydraulics, boundaries: list[Boundary], sensors: tuple[Sensor, ...]) -> Floats:
    """Return (pipes,) in m³/h, infinite where no leak would show."""
    network, energies = hydraulics.network, np.zeros(len(hydraulics.network.pipes))
    if sensors:
        for signatures, covariance in zip(*views(hydraulics, boundaries, sensors, network.pipes), strict=True):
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
    return _shown(np.quantile(flows, share, method="higher"))


def _shown(flow: float) -> float | None:
    return float(f"{flow:.3g}") if np.isfinite(flow) else None
