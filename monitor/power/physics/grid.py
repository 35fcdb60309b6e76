"""A grid as plain arrays, in per unit on `base_mva`."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from monitor.core.arrays import Floats, Ints, Mask
from monitor.graph import Graph

Complexes: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[np.complex128]]

SAME_POWER = 0.05  # of what two branches in series carry, that their common bus may take


@dataclass(frozen=True, eq=False)
class Grid:
    """One state of a grid. All generators on a bus count as one."""

    base_mva: float
    buses: tuple[str, ...]
    positions: Floats
    """(buses, 2), NaN where the file has none."""
    voltage: Complexes
    """1 on a bus that no generator feeds."""
    load: Complexes
    generation: Complexes
    shunt: Complexes
    rating: Floats
    """The size of the machines on each bus, 0 where there are none."""
    regulated: Mask
    """Buses whose generators hold the voltage."""
    branches: tuple[str, ...]
    ends: Ints
    """(branches, 2): the from bus and the to bus."""
    admittance: Complexes
    """(branches, 2, 2): the currents into a branch at its ends are this matrix times their voltages."""
    closed: Mask
    transformer: Mask
    base_kv: Floats | None = None
    """Each bus's nominal voltage between phases; 0, or None for all, where the file has none."""
    dc_links: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """(links, 2): the buses of their converters, whose power is in `load` or `generation`."""
    phase_shifters: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """The branches whose shift can be moved."""

    def bus_indices(self, names: list[str]) -> Ints:
        index = {name: position for position, name in enumerate(self.buses)}
        return np.array([index[name] for name in names], dtype=np.int64)

    def islands(self) -> Ints:
        """Label each bus with its island, from 0 up, or with -1 where no generator feeds it."""
        labels = components(len(self.buses), self.ends[self.closed])
        fed = np.bincount(labels, self.rating) > 0
        return np.where(fed, fed.cumsum() - 1, -1)[labels]

    def graph(self) -> Graph:
        """Weigh each branch by the power that one more radian across it would carry."""
        terms = self.end_terms()
        return Graph.of(
            len(self.buses), self.ends[:, 0], self.ends[:, 1], -(terms[:, 0, 1] + terms[:, 1, 0]).imag / 2, ~self.closed
        )

    def cuts_off_unwatched(self, buses: Ints) -> Mask:
        """Mark the branches whose loss would split an island with all of these buses on one side."""
        bridges, islands = self.graph().bridges, self.islands()
        watched = np.bincount(buses, minlength=len(islands)).astype(float)
        beyond = bridges.side_sums(watched[:, None])[:, 0]
        whole = np.bincount(islands + 1, watched)[islands[self.ends[bridges.edges, 0]] + 1]
        return np.isin(np.arange(len(self.ends)), bridges.edges[(beyond == 0) | (beyond == whole)])

    def in_series(self, watched: Ints) -> Ints:
        """Return the pairs of branches that alone meet at a bus with no PMU, and carry much the same power."""
        ends, flows = np.flatnonzero(self.closed.repeat(2)), self.flows().real.ravel()
        buses = self.ends.ravel()[ends]
        through = (np.bincount(buses, minlength=len(self.buses))[buses] == 2) & ~np.isin(buses, watched)
        pairs = ends[through][np.argsort(buses[through], kind="stable")].reshape(-1, 2)
        return np.asarray(pairs[np.abs(flows[pairs].sum(axis=1)) < SAME_POWER * np.abs(flows[pairs[:, 0]])] // 2)

    def end_terms(self) -> Complexes:
        """Return Vᵢ·conj(Yᵢⱼ·Vⱼ) for each branch as if closed, (branches, 2, 2). Rows sum to the power entering."""
        at_ends = self.voltage[self.ends]
        return np.asarray(at_ends[:, :, None] * np.conj(self.admittance * at_ends[:, None, :]))

    def flows(self) -> Complexes:
        """Return the power that enters each branch at its two ends."""
        live = self.closed & (self.islands()[self.ends[:, 0]] >= 0)
        return np.asarray(self.end_terms().sum(axis=2) * live[:, None])


def components(nodes: int, edges: Ints) -> Ints:
    """Label each node with its connected component."""
    return _components(nodes, np.ascontiguousarray(edges, np.int64).tobytes()).copy()


@lru_cache(maxsize=64)  # one decision asks about the same topology many times
def _components(nodes: int, edges: bytes) -> Ints:
    tails, heads = np.frombuffer(edges, np.int64).reshape(-1, 2).T
    starts = np.concatenate([[0], np.bincount(tails, minlength=nodes).cumsum()])
    links = csr_array((np.ones(len(tails)), heads[np.argsort(tails)], starts), shape=(nodes, nodes))
    return connected_components(links, connection="weak")[1].astype(np.int64)


def hops(grid: Grid, sources: Ints) -> Floats:
    """Return how many branches lie between each bus and the nearest of the sources."""
    links = csr_array((np.ones(len(grid.ends)), tuple(grid.ends.T)), shape=(len(grid.buses),) * 2)
    return np.asarray(dijkstra(links, directed=False, indices=sources, unweighted=True, min_only=True))
