"""Training the graph autoencoder. This is the one module that imports torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from torch.nn.functional import mse_loss, softplus
from torch.optim.adam import adam

from monitor.core.arrays import Floats, Ints
from monitor.core.runtime.progress import progress
from monitor.water.learning.design import Design
from monitor.water.learning.encoder import Autoencoder, decode, encode
from monitor.water.learning.graph import Adjacency

# Nearly all pairs are far apart and teach nothing, so the distance decoder also meets each node's nearest
# neighbours in the embedding: this many, which is more than a junction has pipes...
NEAREST = 6
# ...found anew after this many steps.
STEPS_BETWEEN_SEARCHES = 20
# Random pairs in each step, which stand for all the others: this many for each node, and at least `FEWEST_PAIRS`.
PAIRS_PER_NODE = 2
FEWEST_PAIRS = 512


def train_autoencoder(graph: Adjacency, attributes: Floats, design: Design, random: np.random.Generator) -> Autoencoder:
    """Learn to rebuild the graph from each case of attributes (nodes, cases, count).

    The loss is the cross-entropy of the adjacency matrix, with edges and other pairs weighing half each. The other
    pairs are sampled, so a step is linear in nodes.
    """
    positions: Any = random.standard_normal((graph.nodes, design.positions), np.float32)
    _, cases, count = attributes.shape
    weights = {name: _parameter(start) for name, start in _starting_weights(design, count, random).items()}
    readout = _parameter(_glorot(design.dimensions, count, random))
    optimiser = _Adam([*weights.values(), *([readout] if design.attribute_weight else [])])
    joined = np.vstack(
        [graph.edges, *([] if design.by_distance else [np.arange(graph.nodes).repeat(2).reshape(-1, 2)])]
    )
    near = np.empty((0, 2), np.int64)
    convolve = _Convolution.of(graph.convolution)

    def log_odds(embeddings: torch.Tensor, pairs: Ints) -> Any:
        return decode(weights, *(embeddings.index_select(0, torch.from_numpy(nodes.copy())) for nodes in pairs.T))

    with _one_thread():
        for step in progress(range(design.steps), "training the autoencoder"):
            batch = torch.from_numpy(attributes[:, random.integers(cases, size=design.batch)].astype(np.float32))
            embeddings = encode(weights, convolve, batch, torch.from_numpy(positions))
            if design.by_distance and step % STEPS_BETWEEN_SEARCHES == 0:
                near = _nearest_pairs(embeddings[:, 0].detach().numpy())
            drawn = random.integers(graph.nodes, size=(max(FEWEST_PAIRS, PAIRS_PER_NODE * graph.nodes), 2))
            apart = np.vstack([near, drawn])
            apart = apart[~graph.joins(apart)]
            loss = softplus(-log_odds(embeddings, joined)).mean()
            if len(apart):
                loss = loss + softplus(log_odds(embeddings, apart)).mean()
            if design.attribute_weight:
                loss = loss + design.attribute_weight * mse_loss(embeddings @ readout, batch)
            loss.backward()
            optimiser.step(design.learning_rate)
    return Autoencoder(positions, {name: weight.detach().numpy() for name, weight in weights.items()})


def _starting_weights(design: Design, attributes: int, random: np.random.Generator) -> dict[str, Floats]:
    shapes = {"first": (attributes + design.positions, design.hidden), "second": (design.hidden, design.dimensions)}
    weights = {name: _glorot(*shape, random) for name, shape in shapes.items()}
    if design.by_distance:
        # Small skips at first: the convolutions alone already put neighbours near each other.
        weights |= {f"{name}_skip": _glorot(*shape, random) / 10 for name, shape in shapes.items()}
        weights |= {"bias": np.zeros(design.hidden), "radius": np.full(1, 4.0)}
    return weights


def _glorot(inputs: int, outputs: int, random: np.random.Generator) -> Floats:
    return random.uniform(-1, 1, (inputs, outputs)) * float(np.sqrt(6 / (inputs + outputs)))


def _parameter(start: Floats) -> torch.Tensor:
    return torch.tensor(start, dtype=torch.float32, requires_grad=True)


def _nearest_pairs(embeddings: Floats) -> Ints:
    ranks = list(range(1, min(NEAREST + 1, len(embeddings)) + 1))
    # An approximate search: an exact one is quadratic in nodes in this many dimensions.
    nearest = np.asarray(KDTree(embeddings).query(embeddings, ranks, eps=2)[1])
    return np.column_stack([np.arange(len(embeddings)).repeat(len(ranks)), nearest.ravel()])


class _Convolution(torch.autograd.Function):
    """Multiplication by a symmetric SciPy matrix, which is its own derivative and faster than torch's sparse one."""

    @classmethod
    def of(cls, matrix: "csr_array[np.float32]") -> Any:
        return lambda values: cls.apply(values, matrix)

    @staticmethod
    def forward(context: Any, values: torch.Tensor, matrix: "csr_array[np.float32]") -> torch.Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ values.detach().numpy())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.from_numpy(context.matrix @ gradients[0].numpy()), None


class _Adam:
    """torch's Adam as a function. Its optimiser class loads the compiler, which takes longer than most trainings."""

    def __init__(self, parameters: list[torch.Tensor]) -> None:
        self.parameters = parameters
        self.means, self.squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
        self.steps = [torch.zeros(()) for _ in parameters]

    def step(self, rate: float) -> None:
        gradients: list[Any] = [parameter.grad for parameter in self.parameters]
        with torch.no_grad():
            adam(
                *(self.parameters, gradients, self.means, self.squares, [], self.steps),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
        for parameter in self.parameters:
            parameter.grad = None


@contextmanager
def _one_thread() -> Iterator[None]:
    """More threads would add in another order, and the same input must give the same model."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
