"""How the angles move when nothing happens: a rolling sample covariance, shrunk towards a physical prior."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import chdtri

from monitor.core.arrays import Floats, Ints
from monitor.core.covariance import RollingCovariance, completed, whitener
from monitor.power.physics.angles import FREE, membership, together

LEAST_NOISE = np.radians(0.001)  # on any channel, so that copied or noiseless ones leave the covariance regular
FALSE_ALARMS = 1e-8  # the chance that a Gaussian sample passes the limit; that costs time, but raises no event
OUTLIER = 25  # a sample with this many times the median energy is left out of the first estimate
PRIOR_SAMPLES = 10  # the prior counts as one sample for each channel, and so many more


@dataclass(frozen=True, eq=False)
class LoadShape:
    """The covariance of the angles if each load, generator and branch varies alone, by its eigenvectors."""

    variances: Floats
    vectors: Floats
    scalings: Floats
    """(shapes, channels): how the angles may move when all loads and generators grow or shrink together."""

    @cached_property
    def scaling_covariance(self) -> Floats:
        return self.scalings.T @ self.scalings

    @cached_property
    def covariance(self) -> Floats:
        return np.asarray((self.vectors * self.variances) @ self.vectors.T)


@dataclass
class AmbientCovariance:
    """The prior is `floor`·I + `slope`·shape: white noise in the PMUs, and loads that wander."""

    rolling: RollingCovariance
    floor: float = 0.0
    slope: float = 0.0

    @property
    def mature(self) -> bool:
        return self.rolling.weight >= min(self.rolling.memory / 2, len(self.rolling.scatter) + 10 * PRIOR_SAMPLES)

    def learn_robustly(self, samples: Floats, shape: LoadShape, islands: Ints) -> None:
        """As `learn`, when nothing is known yet by which to tell events and wild values from noise."""
        energies = np.nansum(samples**2, axis=1)
        rough = AmbientCovariance(RollingCovariance.empty(len(islands), self.rolling.memory))
        rough.learn(samples[energies <= OUTLIER * np.median(energies)], shape)
        self.learn(Metric(rough.covariance(shape), islands).clipped(samples), shape)

    def learn(self, samples: Floats, shape: LoadShape) -> None:
        """Take changes (samples, channels) without their common angle, NaN where missing."""
        if not self.mature:
            self._fit_prior(samples, shape)
        self.rolling.add(samples, self._prior(shape) + FREE)

    def covariance(self, shape: LoadShape) -> Floats:
        """Return (channels, channels), in rad²."""
        channels = len(shape.variances)
        covariance = self.rolling.estimate(self._prior(shape), channels + PRIOR_SAMPLES)
        # A new sample lies further out than those that the estimate was made from.
        covariance *= 1 + (channels + PRIOR_SAMPLES) / (self.rolling.weight + channels)
        covariance.flat[:: channels + 1] += LEAST_NOISE**2
        return covariance

    def _prior(self, shape: LoadShape) -> Floats:
        prior = self.slope * shape.covariance
        prior.flat[:: len(prior) + 1] += self.floor + LEAST_NOISE**2
        return prior

    def _fit_prior(self, samples: Floats, shape: LoadShape) -> None:
        """Fit `floor` and `slope` by maximum likelihood, to the mean energy along each eigenvector of the shape."""
        present = ~np.isnan(samples)
        seen = ((np.where(present, samples, 0) @ shape.vectors) ** 2).sum(axis=0) / max(present.mean(), 0.01)
        learned = ((self.rolling.scatter @ shape.vectors) * shape.vectors).sum(axis=0)
        # The first eigenvector is the common angle.
        energies = (seen + learned)[1:] / (len(samples) + self.rolling.weight) + LEAST_NOISE**2
        variances = shape.variances[1:]
        if not variances.any():
            self.floor = float(energies.mean())
            return
        ratios = np.logspace(-3, 9, 49)[:, None] / variances.max()
        profiles = 1 + ratios * variances
        floors = (energies / profiles).mean(axis=1)
        best = np.argmin(np.log(floors) + np.log(profiles).mean(axis=1))
        self.floor, self.slope = float(floors[best]), float(floors[best] * ratios[best, 0])


def quantiles(values: Floats, share: float) -> Floats:
    """Return a quantile along the first axis without the NaNs, many times faster than `np.nanquantile`."""
    if not values.size:
        return np.full(values.shape[1:], np.nan)
    ordered = np.sort(values.reshape(len(values), -1).T, axis=1)
    places = (share * np.isfinite(ordered).sum(axis=1)).astype(np.int64)
    return np.asarray(ordered[np.arange(len(ordered)), places].reshape(values.shape[1:]))


def medians(values: Floats) -> Floats:
    return quantiles(values, 0.5)


@cache
def energy_limit(freedom: int) -> float:
    return float(chdtri(max(freedom, 1), FALSE_ALARMS))


def normalised_energy(change: Floats, covariance: Floats, islands: Ints) -> float:
    """Return one change's energy over the limit. Channels in island -1 don't count."""
    watched = islands >= 0
    change, covariance, islands = change[watched], covariance[watched][:, watched], islands[watched]
    energy = change @ dposv((covariance + FREE * together(islands)).T, change, lower=True, overwrite_a=True)[1]
    return float(energy / energy_limit(len(change) - membership(islands).shape[1]))


class Metric:
    """Whitens changes of the watched channels, blind to each island's common angle.

    A change x in rad has the energy |x·matrix|², which for noise is χ² with `freedom` degrees of freedom.
    """

    def __init__(self, covariance: Floats, islands: Ints) -> None:
        self.covariance, self.islands = covariance, islands
        self.watched = np.flatnonzero(islands >= 0)
        members = membership(islands[self.watched])
        self.freedom = len(self.watched) - members.shape[1]
        self._everyone = len(self.watched) == len(islands)
        own = covariance if self._everyone else covariance[np.ix_(self.watched, self.watched)]
        white = whitener(own + FREE * together(islands[self.watched]))
        self.matrix = np.zeros((len(islands), len(self.watched)))
        self.matrix[self.watched] = white.T - members / members.sum(axis=0) @ (white @ members).T
        self.screen = self.matrix.astype(np.float32)
        self.limit = energy_limit(self.freedom)

    @cached_property
    def _precision(self) -> Floats:
        rows = self.matrix[self.watched]
        return np.asarray(rows @ rows.T + np.eye(len(rows)) / FREE)

    def whiten(self, changes: Floats) -> Floats:
        """Take (frames, channels). A missing value counts as what the others imply."""
        own = changes if self._everyone else changes[:, self.watched]
        if np.isnan(own).any():
            own = completed(own, self._precision)
        return np.asarray(own @ (self.matrix if self._everyone else self.matrix[self.watched]))

    def energy(self, changes: Floats) -> Floats:
        white = self.whiten(changes)
        return np.asarray(np.vecdot(white, white))

    def clipped(self, changes: Floats) -> Floats:
        """Scale outliers down to the limit, so that one event hardly widens the covariance, and lasting noise does."""
        return np.asarray(changes * np.sqrt(self.limit / np.maximum(self.energy(changes), self.limit))[:, None])
