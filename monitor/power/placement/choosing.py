"""Where to put PMUs.

Buses are added one at a time, each the one that most raises the expected number of trips that are both seen and
told apart from their nearest rivals: other branches, and a step of load at either end.
"""

from itertools import count as counting

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.domain import Placement
from monitor.core.errors import InputError
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site
from monitor.core.telemetry.units import make_sensor
from monitor.power.physics.ambient import energy_limit
from monitor.power.physics.channels import UNITS, Channels, terminal_names
from monitor.power.physics.grid import Grid
from monitor.power.physics.response import Response
from monitor.power.placement.visibility import (
    AMPLITUDE_ERROR,
    BRANCHES_AT_ONCE,
    SOLVED_AT_ONCE,
    TYPICAL_NOISE,
    chance_seen,
    separation,
    trip_signatures,
    visibility,
)

RIVALS = 10  # branches, for each branch
ANY_AMPLITUDE = 100.0  # pu, for a step of load
NEARBY = 250  # branches over which a bus's gain is counted
RECHECKED = 24  # so many of the best buses have their gain updated at each pick, and all at each power of two
SKETCH = 512  # random directions, on which two signatures keep the angle between them to within about 5 %
MOST_BUSES = 10_000  # placing then takes about 2 GB


def place(grid: Grid, existing: tuple[Sensor, ...], count: int) -> Placement:
    channels = Channels(grid, Site("power", "", "UTC", "", existing))
    taken, with_currents = channels.buses, len(channels.terminals) > 0
    free = np.setdiff1d(np.flatnonzero(grid.islands() >= 0), taken)
    if len(grid.buses) > MOST_BUSES:
        raise InputError(f"placing is limited to {MOST_BUSES} buses, and this grid has {len(grid.buses)}")
    if count > len(free):
        raise InputError(f"{count} PMUs were asked for, and only {len(free)} energised buses have none")
    at_bus = [np.empty(0, np.int64)] * len(grid.buses)
    if with_currents:  # then new PMUs are taken to send them too
        order = np.argsort(grid.ends.ravel(), kind="stable")
        at_bus = np.split(order, np.bincount(grid.ends.ravel(), minlength=len(grid.buses)).cumsum()[:-1])
    chosen = _choose(_Coverage(grid, channels.terminals, at_bus), np.unique(taken), free, count) if count else []
    names, ends, added = {sensor.name for sensor in existing}, terminal_names(grid), []
    for bus in chosen:
        wanted = [(SensorKind.ANGLE, grid.buses[bus])]
        wanted += [(kind, grid.buses[bus]) for kind in (SensorKind.VOLTAGE, SensorKind.FREQUENCY) if with_currents]
        wanted += [(kind, ends[end]) for end in at_bus[bus] for kind in (SensorKind.CURRENT, SensorKind.CURRENT_ANGLE)]
        for kind, element in wanted:
            options = (f"{kind}_{element}" + f"_{twin}" * (twin > 1) for twin in counting(1))
            added.append(make_sensor(next(name for name in options if name not in names), kind, element, UNITS[kind]))
            names.add(added[-1].name)

    terminals = np.concatenate([channels.terminals, *(at_bus[bus] for bus in chosen)])
    view = visibility(grid, np.array([*taken, *chosen], dtype=np.int64), None, terminals)
    alike = {int(branch): group for group in view.groups() for branch in group}
    coverage: list[dict[str, str | float | None]] = [
        {
            "element": grid.branches[branch],
            "step_deg": round(float(np.degrees(view.step[branch])), 3),
            "seen_as": "outage" if view.recognised[branch] else "disturbance" if view.seen[branch] else "nothing",
            "looks_like": " ".join(grid.branches[other] for other in alike.get(branch, ()) if other != branch),
        }
        for branch in np.flatnonzero(view.in_service).tolist()
    ]
    return Placement(tuple(added), coverage, {"sensors": len(existing) + len(added), **view.summary()})


class _Coverage:
    """Sums over the chosen buses, from which the worth of one more follows without the others."""

    def __init__(self, grid: Grid, terminals: Ints, at_bus: list[Ints]) -> None:
        """The currents at `terminals` are measured, and a new PMU measures those `at_bus`."""
        self._far_buses, self._at_bus = grid.ends[:, ::-1].ravel(), at_bus
        self._seen, self._measured = np.zeros(len(grid.buses), dtype=bool), np.zeros(len(grid.branches), dtype=bool)
        buses = np.arange(len(grid.buses))
        trips = trip_signatures(grid, buses)
        response = Response(grid, buses, settled=False)
        self._signatures = np.empty((len(buses), trips.shape[1] + len(buses)), np.float32)
        self._signatures[:, : trips.shape[1]] = trips
        for part in np.array_split(buses, len(buses) // SOLVED_AT_ONCE + 1):
            self._signatures[:, trips.shape[1] + part] = response.columns(part)[buses]
        self._signatures /= np.float32(TYPICAL_NOISE)
        branches = _nearest(trips, min(RIVALS, trips.shape[1] - 1))
        self._rivals = np.hstack([branches, trips.shape[1] + grid.ends])
        self._spreads = np.array([AMPLITUDE_ERROR] * branches.shape[1] + [ANY_AMPLITUDE] * 2)
        # A bus far away that nothing moves stands in until there are two PMUs to compare.
        self._count, self._sums = 1, np.zeros(self._signatures.shape[1])
        self._squares, self._products = np.zeros_like(self._sums), np.zeros(self._rivals.shape)
        # A bus tells most about the branches whose signatures it holds the largest share of.
        peaks, kept = np.maximum(np.maximum(trips.max(axis=0), -trips.min(axis=0)), 1e-30), min(NEARBY, trips.shape[1])
        self._nearby = np.array([np.sort(np.argpartition(-np.abs(row) / peaks, kept - 1)[:kept]) for row in trips])

        self._measure(terminals)

    def install(self, bus: int) -> None:
        self.add(bus)
        self._measure(self._at_bus[bus])

    def _measure(self, terminals: Ints) -> None:
        self._measured[terminals // 2] = True
        for bus in self._far_buses[terminals].tolist():
            self.add(bus)

    def add(self, bus: int) -> None:
        if self._seen[bus]:
            return
        self._seen[bus] = True
        row = self._signatures[bus].astype(float)
        self._sums += row
        self._squares += row**2
        self._products += row[: len(self._rivals), None] * row[self._rivals]
        self._count += 1

    def gain(self, bus: int) -> float:
        """Return how many more trips would be named with a PMU here, than with one more that shows nothing."""
        buses = np.unique(np.append(self._far_buses[self._at_bus[bus]], bus))
        buses, branches = buses[~self._seen[buses]], self._nearby[bus]
        columns, count = np.column_stack([branches, self._rivals[branches]]), self._count + len(buses)
        rows = self._signatures[buses[:, None, None], columns] * np.array([1.0, 0.0])[:, None, None, None]
        sums = self._sums[columns] + rows.sum(axis=1)
        energy = self._squares[columns] + (rows**2).sum(axis=1) - sums**2 / count
        cross = self._products[branches] + (rows[..., :1] * rows[..., 1:]).sum(axis=1)
        cross -= sums[..., :1] * sums[..., 1:] / count
        apart = separation(energy[..., :1], cross, energy[..., 1:], self._spreads)
        # Heavy tails, as in the detector, keep rewarding a margin that a Gaussian would call enough.
        confusion = (1 / (1 + apart / 4) ** 2).sum(axis=-1)
        named = chance_seen(energy[..., 0], energy_limit(count - 1), count - 1) / (1 + confusion)
        named[:, self._measured[branches]] = 1
        named[0, np.isin(branches, self._at_bus[bus] // 2)] = 1
        return round(float(named[0].sum() - named[1].sum()), 6)


def _choose(coverage: _Coverage, taken: Ints, free: Ints, count: int) -> list[int]:
    for bus in taken.tolist():
        coverage.add(bus)
    chosen: list[int] = []
    gains = np.zeros(len(free))
    for pick in progress(range(1, count + 1), "placing PMUs"):
        checked = np.argsort(-gains, kind="stable")[: len(free) if pick & (pick - 1) == 0 else RECHECKED]
        gains[checked] = [coverage.gain(bus) for bus in free[checked].tolist()]
        best = checked[gains[checked].argmax()]
        chosen.append(int(free[best]))
        coverage.install(chosen[-1])
        free, gains = np.delete(free, best), np.delete(gains, best)
    return chosen


def _nearest(signatures: Floats, count: int) -> Ints:
    """For each signature, find the others that point most nearly the same way when every bus is seen."""
    if len(signatures) > SKETCH:  # a random projection keeps the angles between them, with less time and memory
        signatures = np.random.default_rng(0).standard_normal((SKETCH, len(signatures)), np.float32) @ signatures
    directions = signatures / np.maximum(np.linalg.norm(signatures, axis=0), 1e-30)
    nearest = []
    for start in range(0, directions.shape[1], BRANCHES_AT_ONCE):
        likeness = directions[:, start : start + BRANCHES_AT_ONCE].T @ directions
        np.fill_diagonal(likeness[:, start:], -np.inf)
        nearest.append(np.argpartition(-likeness, count, axis=1)[:, :count].copy())
    return np.vstack(nearest)
