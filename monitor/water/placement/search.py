"""The greedy choice of channels that keep leaks apart.

With whitened signatures sᵢ, a leak of flow a on pipe i is mistaken for none, or for one of any size on pipe k, unless
a²·d²ᵢₖ is large, where d²ᵢₖ = sᵢᵀsᵢ - (sᵢᵀsₖ)²/sₖᵀsₖ. A leak's *confusion* sums the chances of such mistakes, over no
leak and over the pipes too far from i for a crew. Channels are added one by one to lower the mean of its logarithm.
"""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask

# The chance of a mistake, exp(-a²d²/8), falls like (1 + d²/this)⁻² once it is averaged over the sizes of leaks.
TELLING_DISTANCE = 10.0
# A calibrated model's signatures are off by about this share, so a difference below it tells nothing.
SIGNATURE_ERROR = 0.03
# Missing a leak counts as much as taking it for this share of all pipes.
MISS_WEIGHT = 0.1
# A channel is rated on a sample of this many of the pipes that each leak may be taken for.
RIVALS = 16


@dataclass
class Search:
    """Signatures (moments, channels, leaks) and covariances (moments, channels, channels), given the added channels.

    Signatures are those of the largest plausible leak, so that d² = 1 means that not even that one is told apart.
    """

    signatures: Floats
    covariances: Floats
    far_apart: Mask
    """(leaks, leaks)"""

    def __post_init__(self) -> None:
        self.products = np.zeros(self.far_apart.shape)
        """(leaks, leaks): sᵢᵀsₖ over the added channels."""

    def add(self, channel: int) -> None:
        """Take from all channels what this one tells of their noise, which is a step of a Cholesky factorisation."""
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
    distances = energy - np.maximum(product, 0) ** 2 / (1 + rival_energy)
    return np.asarray((1 + distances / (1 + SIGNATURE_ERROR**2 * energy) / TELLING_DISTANCE) ** -2)
