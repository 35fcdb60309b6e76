"""Node classification as published: embed the pressures, and let a forest say of each node whether it leaks."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.water.learning.design import Design
from monitor.water.learning.encoder import Autoencoder
from monitor.water.learning.forest import Forest
from monitor.water.learning.graph import Adjacency

# Kipf and Welling's sizes. From the pressure alone, their encoder gives embeddings that all lie on one line, and
# their decoder joins every pair. They tell nodes apart by an identity matrix, for which the positions stand.
PUBLISHED = Design(by_distance=False, positions=16, hidden=32, dimensions=16, steps=200, batch=2)
TREES = 30
# The forest sees all leaking nodes, and about this many sound ones.
SOUND_ROWS = 20_000
# Frames are embedded in parts of about this many nodes, which bounds memory.
NODES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class NodeClassifier:
    centre: float
    scale: float
    """One shift and one scale for all pressures, in m."""
    autoencoder: Autoencoder
    forest: Forest

    @classmethod
    def train(cls, graph: Adjacency, pressures: Floats, leaking: Mask, random: np.random.Generator) -> "NodeClassifier":
        """Learn from pressures and labels (frames, nodes)."""
        from monitor.water.learning.training import train_autoencoder  # loads torch

        centre, scale = float(pressures.mean()), float(pressures.std()) or 1.0
        attributes = (pressures.T[:, :, None] - centre) / scale
        autoencoder = train_autoencoder(graph, attributes, PUBLISHED, random)
        kept = leaking | (random.random(leaking.shape) * leaking.size < SOUND_ROWS)
        parts = np.array_split(np.arange(len(pressures)), min(len(pressures), pressures.size // NODES_AT_ONCE + 1))
        rows = np.vstack([autoencoder.embed(graph, attributes[:, part]).swapaxes(0, 1)[kept[part]] for part in parts])
        labels = leaking[kept]
        balance = 1 / np.bincount(labels)[labels.astype(int)]
        leaf = 1 + len(rows) // 2000  # at most a few thousand nodes a tree
        forest = Forest.train(rows, labels, TREES, leaf, int(random.integers(2**31)), balance)
        return cls(centre, scale, autoencoder, forest)

    def votes(self, graph: Adjacency, pressures: Floats) -> Floats:
        """Return the share of the forest that takes each node for leaking, from one frame's pressures."""
        attributes = (pressures[:, None, None] - self.centre) / self.scale
        return self.forest.predict(self.autoencoder.embed(graph, attributes)[:, 0])
