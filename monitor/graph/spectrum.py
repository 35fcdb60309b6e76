"""A graph's frequencies, and the two variances that a signal's energy at each of them implies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar

from monitor.core.arrays import Floats
from monitor.graph.topology import Graph

NOISE_RATIOS = np.log(10) * np.linspace(-10, 6, 65)
"""Logs of the ratios of noise to peak signal power that are tried first: from rounding error to no signal at all."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    frequencies: Floats
    """The Laplacian's eigenvalues, rising, with an exact zero for each island."""
    basis: Floats

    @classmethod
    def of(cls, graph: Graph) -> Self:
        frequencies, basis = np.linalg.eigh(graph.laplacian.toarray())
        frequencies = frequencies.clip(min=np.finfo(float).eps * frequencies[-1])
        frequencies[: len(graph.roots)] = 0
        return cls(frequencies, basis)

    def energies(self, covariance: Floats) -> Floats:
        """Return the signal's mean energy at each frequency: the paper's ψ."""
        return np.asarray(np.einsum("ij,ij->j", self.basis, covariance @ self.basis))


def spectral_fit(variances: Floats, energies: Floats) -> Floats:
    """Return -tr(Σ⁻¹S) - log|Σ| from Σ's variances (..., frequencies) and S's energies."""
    return np.asarray(-np.sum(energies / variances + np.log(variances), axis=-1))


def likeliest_variances(
    gains: Floats, energies: Floats, signal_var: float | None, noise_var: float | None
) -> tuple[float, float]:
    """Fill in what is None so that signal_var·gains + noise_var best explains the energies.

    Given the ratio of the two, the rest has a closed form, so the search is in one dimension.
    """
    peak = float(gains.max(initial=0)) or 1.0
    # An energy of zero would be likeliest with less noise than any ratio tried, and would drag the signal down.
    least = 10 * np.exp(NOISE_RATIOS[0]) * energies.max()
    energies = energies.clip(min=least)

    def variances(log_ratio: Floats | float) -> tuple[Floats, Floats]:
        ratio = peak * np.exp(np.asarray(log_ratio))[..., None]
        if signal_var is not None:
            signal = np.full_like(ratio, signal_var)
        elif noise_var:
            signal = noise_var / ratio
        else:
            signal = np.mean(energies / (gains + ratio), axis=-1, keepdims=True)
        return signal, signal * ratio

    def misfit(log_ratio: Floats | float) -> Floats:
        signal, noise = variances(log_ratio)
        return -spectral_fit(signal * gains + noise, energies)

    # So small a noise would need a ratio below all that are tried, so the signal is estimated without it.
    if signal_var is None and noise_var is not None and noise_var < least:
        return likeliest_variances(gains, energies, None, None)[0], noise_var
    best = NOISE_RATIOS[np.argmin(misfit(NOISE_RATIOS))]
    step = NOISE_RATIOS[1] - NOISE_RATIOS[0]
    refined = minimize_scalar(lambda at: float(misfit(at)), bounds=(best - step, best + step), method="bounded")
    signal, noise = variances(refined.x)
    return signal.item(), noise.item() if noise_var is None else noise_var
