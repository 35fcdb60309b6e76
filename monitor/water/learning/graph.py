"""A network's topology, in the forms that a graph autoencoder needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, eye_array

from monitor.core.arrays import Ints, Mask


@dataclass(frozen=True)
class Adjacency:
    """A simple undirected graph. `edges` is (count, 2), each pair once, the lower node first."""

    nodes: int
    edges: Ints

    @classmethod
    def from_links(cls, nodes: int, starts: Ints, ends: Ints) -> "Adjacency":
        return cls(nodes, distinct_pairs(np.column_stack([starts, ends])))

    @cached_property
    def adjacency(self) -> "csr_array[np.float64]":
        """A, with self-connections."""
        upper = coo_array((np.ones(len(self.edges)), tuple(self.edges.T)), shape=(self.nodes, self.nodes))
        return csr_array(upper + upper.T + eye_array(self.nodes))

    @cached_property
    def convolution(self) -> "csr_array[np.float32]":
        """Ã = D^-½ A D^-½."""
        scale = diags_array(self.adjacency.sum(axis=1) ** -0.5)
        return csr_array(scale @ self.adjacency @ scale).astype(np.float32)

    def joins(self, pairs: Ints) -> Mask:
        """Mark the pairs (count, 2) that are an edge, or one node twice."""
        return np.asarray(self.adjacency[pairs[:, 0], pairs[:, 1]] > 0)


def distinct_pairs(pairs: Ints) -> Ints:
    """Keep each unordered pair of two different nodes once."""
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
