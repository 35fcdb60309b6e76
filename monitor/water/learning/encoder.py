"""The graph autoencoder's encoder and decoders, written once for NumPy arrays and torch tensors.

Kipf and Welling's encoder is Z = Ã ReLU(Ã X W⁰) W¹, and their decoder σ(zᵢ·zⱼ). It averages a node with its
neighbours twice, so nodes with the same neighbours become one, and a node can't be near two nodes that are far
from each other unless the angles allow it. Ours adds a skip connection to each layer and decodes
σ(r - ‖zᵢ - zⱼ‖²).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.water.learning.graph import Adjacency

Array: TypeAlias = Any
"""A NumPy array, or a torch tensor while training."""

# The decoders are applied to this many pairs at a time when all pairs are wanted.
PAIRS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Autoencoder:
    """Trained weights, as 32-bit arrays."""

    positions: Floats
    """(nodes, count) random features that tell nodes apart. They follow the attributes in X."""
    weights: dict[str, Floats]
    """`first` and `second`. Ours also has `first_skip`, `second_skip`, `bias` and the decoder's `radius`."""

    def embed(self, graph: Adjacency, attributes: Floats) -> Floats:
        """Map attributes (nodes, cases, count) to embeddings (nodes, cases, dimensions)."""
        return np.asarray(encode(self.weights, graph.convolution.dot, attributes.astype(np.float32), self.positions))

    def rebuild(self, embeddings: Floats) -> Ints:
        """List the pairs that the decoder takes for edges, from one case's embeddings. Time is quadratic in nodes."""
        nodes = len(embeddings)
        found = []
        for start in range(0, nodes, rows := PAIRS_AT_ONCE // nodes + 1):
            pairs = np.argwhere(decode(self.weights, embeddings[start : start + rows, None], embeddings[None]) > 0)
            pairs[:, 0] += start
            found.append(pairs[pairs[:, 0] < pairs[:, 1]])
        return np.concatenate(found)


def encode(weights: dict[str, Array], convolve: Callable[[Array], Array], attributes: Array, positions: Array) -> Array:
    """`convolve` multiplies a matrix by Ã. The positions are the same in all cases, so they are projected once."""

    def spread(values: Array) -> Array:
        return convolve(values.reshape(len(values), -1)).reshape(values.shape)

    def project(values: Array, matrix: Array) -> Array:
        return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:2], -1)

    count = attributes.shape[2]
    first = weights["first"]
    static = convolve(positions) @ first[count:]
    hidden = project(spread(attributes), first[:count])
    if (skip := weights.get("first_skip")) is not None:
        static = static + positions @ skip[count:] + weights["bias"]
        hidden = hidden + project(attributes, skip[:count])
    hidden = (hidden + static[:, None]).clip(min=0)
    embeddings = spread(project(hidden, weights["second"]))
    return embeddings if skip is None else embeddings + project(hidden, weights["second_skip"])


def decode(weights: dict[str, Array], left: Array, right: Array) -> Array:
    """Return the log odds that an edge joins the nodes with these embeddings."""
    if "radius" in weights:
        return weights["radius"] - ((left - right) ** 2).sum(-1)
    return (left * right).sum(-1)
