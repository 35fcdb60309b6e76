"""Arithmetic on angles, which wrap and have no absolute zero.

`islands` labels each channel from 0 up. Most grids are one island, for which the functions take a shorter way.
"""

import numpy as np

from monitor.core.arrays import Floats, Ints

TURN = 2 * np.pi
FREE = 1.0  # rad²: the variance of an angle about which nothing is known


def wrap(angles: Floats) -> Floats:
    turns = np.rint(angles * (1 / TURN))
    turns *= TURN
    return np.asarray(np.subtract(angles, turns, out=turns))


def relative(angles: Floats, islands: Ints) -> Floats:
    """Take each island's mean out of frames (..., channels) that lie within half a turn of it. NaN stays NaN."""
    if not islands.any():
        return _against_their_mean(angles)
    result = np.full(angles.shape, np.nan)
    for island in np.unique(islands[islands >= 0]):
        result[..., islands == island] = _against_their_mean(angles[..., islands == island])
    return result


def _against_their_mean(angles: Floats) -> Floats:
    result = wrap(angles - np.fmax.reduce(angles, axis=-1, keepdims=True))
    missing = np.isnan(result)
    result[missing] = 0
    result -= result.sum(axis=-1, keepdims=True) / np.maximum(
        missing.shape[-1] - missing.sum(axis=-1, keepdims=True), 1
    )
    result[missing] = np.nan
    return result


def membership(islands: Ints) -> Floats:
    """Return (channels, islands), with a 1 where a channel is in an island."""
    return np.asarray(islands[:, None] == np.unique(islands), dtype=float)


def together(islands: Ints) -> Floats | float:
    """Return what broadcasts to (channels, channels), with a 1 where two channels are in one island."""
    return np.asarray(islands[:, None] == islands, dtype=float) if islands.any() else 1.0


def centred(values: Floats, islands: Ints) -> Floats:
    """Take each island's mean out of columns (channels, ...)."""
    if not islands.any():
        return np.asarray(values - values.mean(axis=0))
    members = membership(islands)
    return np.asarray(values - (members / members.sum(axis=0)) @ (members.T @ values))
