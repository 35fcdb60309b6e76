"""Matching whitened residuals against signatures, which is the test of both domains.

A fault of amplitude a adds a·s to a white residual z. All that z says about it is in two numbers, the
correlation sᵀz and the energy sᵀs, and both add up over independent samples.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, softmax

from monitor.core.arrays import Floats


@dataclass(frozen=True)
class Match:
    """For each signature: the log of the odds against no fault, and the posterior of its amplitude."""

    log_odds: Floats
    amplitude: Floats
    variance: Floats


def match(correlation: Floats, energy: Floats, expected: float | Floats, spread: float | Floats) -> Match:
    """Weigh each signature, with its amplitude integrated out under the prior N(m, σ²) = N(expected, spread²).

    With c the correlation and e the energy, arrays of one shape with an entry for each signature:

        variance  v = σ² / (1 + e σ²)
        amplitude   = m + v (c − m e)
        log odds    = m c − m² e / 2 + v (c − m e)² / 2 − log(1 + e σ²) / 2

    The amplitude is in the unit that the signatures are given per, such as m³/h.
    """
    gain = 1 + energy * spread**2
    innovation = correlation - expected * energy
    variance = spread**2 / gain
    log_odds = expected * correlation - expected**2 * energy / 2 + innovation**2 * variance / 2 - np.log(gain) / 2
    return Match(log_odds, expected + innovation * variance, variance)


def match_positive(correlation: Floats, energy: Floats, spread: float | Floats) -> Match:
    """As `match`, for a fault whose amplitude can't be negative: the prior is half a normal.

    That doubles the odds, and multiplies them by the posterior's share above zero, Φ(amplitude / √variance).
    """
    free = match(correlation, energy, 0.0, spread)
    log_odds = free.log_odds + np.log(2) + log_ndtr(free.amplitude / np.sqrt(free.variance))
    return Match(log_odds, free.amplitude, free.variance)


def log_total(log_odds: Floats) -> float:
    """Return log Σ exp(log_odds). `scipy.special.logsumexp` takes twenty times as long on short arrays."""
    largest = float(log_odds.max())
    return largest + float(np.log(np.exp(log_odds - largest).sum())) if np.isfinite(largest) else largest


def posterior(log_odds: Floats) -> Floats:
    """Turn the log odds of rival hypotheses into probabilities."""
    return np.asarray(softmax(log_odds))
