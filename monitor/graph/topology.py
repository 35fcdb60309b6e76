"""A weighted graph whose edges can be out, with its Laplacian, islands and bridges."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components, depth_first_order

from monitor.core.arrays import Floats, Ints, Mask

GATHERED_VALUES = 2**15
"""How many values are gathered at a time when differencing across edges: few enough to stay in the cache."""


@dataclass(frozen=True, eq=False)
class Bridges:
    """The edges whose loss splits an island. Bridge k cuts off the nodes `order[start[k]:stop[k]]`, its side."""

    edges: Ints
    order: Ints
    start: Ints
    stop: Ints

    def side_sums(self, values: Floats) -> Floats:
        """Sum values (nodes, ...) over each bridge's side."""
        running = np.cumsum(values[self.order], axis=0)
        return np.asarray(running[self.stop - 1] - running[self.start - 1])

    def sides(self) -> Mask:
        """Return (nodes, bridges), true on each bridge's side."""
        position = np.argsort(self.order)[:, None]
        return (self.start <= position) & (position < self.stop)


@dataclass(frozen=True, eq=False)
class Graph:
    """Edge k joins `tails[k]` to `heads[k]`, unless `out[k]`. Edges may be parallel, and weights negative."""

    nodes: int
    tails: Ints
    heads: Ints
    weights: Floats
    out: Mask

    @classmethod
    def of(
        cls, nodes: int, tails: ArrayLike, heads: ArrayLike, weights: ArrayLike, out: ArrayLike | None = None
    ) -> Self:
        strengths = np.asarray(weights, dtype=np.float64)
        absent = np.zeros(len(strengths), dtype=bool) if out is None else np.asarray(out, dtype=bool)
        return cls(nodes, np.asarray(tails, dtype=np.int64), np.asarray(heads, dtype=np.int64), strengths, absent)

    def toggled(self, *edges: int) -> Self:
        """Take out those of the edges that are in, and put back those that are out."""
        out = self.out.copy()
        out[list(edges)] ^= True
        return replace(self, out=out)

    @cached_property
    def live(self) -> Mask:
        return np.asarray(~self.out & (self.weights != 0))

    @cached_property
    def losses(self) -> Floats:
        """The weight that each edge's toggle takes from the Laplacian, which becomes L - loss·b·bᵀ."""
        return np.where(self.out, -self.weights, self.weights)

    @cached_property
    def laplacian(self) -> sparse.csc_array:
        tails, heads, weights = self.tails[self.live], self.heads[self.live], self.weights[self.live]
        rows, columns = np.concatenate([tails, heads, tails, heads]), np.concatenate([tails, heads, heads, tails])
        entries = np.concatenate([weights, weights, -weights, -weights])
        return sparse.csc_array((entries, (rows, columns)), shape=(self.nodes, self.nodes))

    @cached_property
    def islands(self) -> Ints:
        """The number of each node's connected component."""
        links = _links(self.nodes, self.tails[self.live], self.heads[self.live])
        return connected_components(links, directed=False)[1].astype(np.int64)

    @cached_property
    def roots(self) -> Ints:
        """The first node of each island."""
        return np.unique(self.islands, return_index=True)[1].astype(np.int64)

    @cached_property
    def null_space(self) -> sparse.csr_array:
        """(islands, nodes): orthonormal rows, each constant on its island."""
        entries = np.bincount(self.islands)[self.islands] ** -0.5
        return sparse.csr_array((entries, (self.islands, np.arange(self.nodes))))

    @cached_property
    def joins(self) -> Ints:
        """The edges that are out and whose return would join two islands."""
        return np.flatnonzero((self.islands[self.tails] != self.islands[self.heads]) & (self.weights != 0))

    @cached_property
    def bridges(self) -> Bridges:
        live = np.flatnonzero(self.live)
        tails, heads = self.tails[live], self.heads[live]
        # Chaining the islands' roots lets one depth-first walk cover them all, and puts no edge on a new cycle.
        links = _links(self.nodes, np.append(tails, self.roots[:-1]), np.append(heads, self.roots[1:]))
        walk, parents = depth_first_order(links, 0, directed=False)
        order = walk[np.argsort(self.islands[walk], kind="stable")].astype(np.int64)
        position = np.argsort(order)
        lower = np.where(position[tails] > position[heads], tails, heads)
        upper = tails + heads - lower
        # Every edge joins a node to an ancestor, so these counts summed over a subtree give the edges that leave it.
        leaving = (np.bincount(lower, minlength=self.nodes) - np.bincount(upper, minlength=self.nodes)).tolist()
        sizes = [1] * self.nodes
        children = order[~np.isin(order, self.roots)][::-1]
        for child, parent in zip(children.tolist(), parents[children].tolist(), strict=True):
            leaving[parent] += leaving[child]
            sizes[parent] += sizes[child]
        alone = (parents[lower] == upper) & (np.array(leaving)[lower] == 1)
        start = position[lower[alone]]
        return Bridges(live[alone], order, start, start + np.array(sizes)[lower[alone]])

    def centred(self, values: Floats) -> Floats:
        """Take from values (nodes, ...) their mean over each island."""
        if len(self.roots) == 1:  # several times faster than the sparse products
            return np.asarray(values - values.mean(axis=0))
        return np.asarray(values - self.null_space.T @ (self.null_space @ values))

    def across(self, values: Floats, edges: Ints | slice | int = slice(None)) -> Floats:
        """Return bᵀ·values for each edge: values (nodes, ...) at its tail less those at its head."""
        return np.asarray(values[self.tails[edges]] - values[self.heads[edges]])

    def quadratic(self, matrix: Floats) -> Floats:
        """Return bᵀ·matrix·b for each edge, given a symmetric matrix (nodes, nodes)."""
        diagonal = matrix.diagonal()
        return np.asarray(diagonal[self.tails] + diagonal[self.heads] - 2 * matrix[self.tails, self.heads])

    def products(self, left: Floats, right: Floats) -> Floats:
        """Return (bᵀ·left)·(bᵀ·right)ᵀ for each edge, given two arrays (nodes, rank, channels)."""
        products = np.empty((len(self.out), left.shape[1], left.shape[1]))
        step = max(1, GATHERED_VALUES // left[0].size)
        for start in range(0, len(products), step):
            part = slice(start, start + step)
            products[part] = np.vecdot(self.across(left, part)[:, :, None], self.across(right, part)[:, None])
        return products


def _links(nodes: int, tails: Ints, heads: Ints) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(nodes, nodes))
