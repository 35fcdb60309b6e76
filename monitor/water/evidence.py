"""From evidence about a leak's coordinates to the pipes that it may be on."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.signatures import posterior
from monitor.water.anchor import Anchor
from monitor.water.basis import LeakBasis
from monitor.water.precision import single

# A pipe's conductance is this uncertain after calibration, relatively, and bends the signatures of leaks beyond it.
CONDUCTANCE_ERROR = 0.2
# Each coordinate is also off by this share of the signature's length, for all that the basis leaves out.
SIGNATURE_ERROR = 0.004
# Once a leak is in the twin the filter learns those errors, and this share of them is left.
LASTING_DOUBT = 0.33
MOST_BENT = 4.0
# A leak may be anywhere along its pipe: the deviation of the share of its flow that each end stands for.
POSITION_ERROR = 12**-0.5
SAMPLED_PIPES = 6
# A crew that listens along this much pipe, in m, finds the leak. It is also BattLeDIM's limit for a hit.
CREW_RADIUS_M = 300.0


@dataclass(frozen=True)
class Evidence:
    """What is known about one leak, for each of `network.pipes`."""

    log_likelihood: Floats
    """At most 0. It allows for errors in the signatures."""
    sharp_log_likelihood: Floats
    """At most 0. It takes the twin as exact."""
    flows: Floats
    """The m³/h that the leak would have if it were there."""
    misfit: float = 0.0
    """How far the best pipe's log likelihood is below that of the signature itself, as when there are two leaks."""


@dataclass(frozen=True)
class Gaussian:
    """The log likelihood xᵀ·correlation - xᵀ·information·x / 2."""

    correlation: Floats
    information: Floats

    def blurred(self, spread: Floats) -> tuple["Gaussian", float]:
        """Allow for x being off by spread·u with white u. Also return the log likelihood that this gives to x = 0."""
        seen = self.information @ spread
        strengths, axes = np.linalg.eigh(spread.T @ seen)
        gains = 1 + np.maximum(strengths, 0)
        axes /= np.sqrt(gains)
        explained, directions = self.correlation @ spread @ axes, (seen @ axes).T
        blurred = Gaussian(self.correlation - explained @ directions, self.information - directions.T @ directions)
        return blurred, float(explained @ explained / 2 - np.log(gains).sum() / 2)

    def along(self, signatures: Floats) -> tuple[Floats, Floats]:
        """Return the correlation and the energy of each column."""
        energy = np.einsum("ij,ij->j", self.information.astype(signatures.dtype) @ signatures, signatures)
        return (self.correlation.astype(signatures.dtype) @ signatures).astype(float), np.maximum(energy, 0).astype(
            float
        )


@dataclass(frozen=True)
class Placing:
    """Only directions count when the flow is free, so each pipe's signature is stretched to the leak's length."""

    offsets: Floats
    """(coordinates, pipes): the stretched signatures less the leak's."""
    stretches: Floats
    sharp: Gaussian
    blurred: Gaussian

    def log_likelihood(self, gaussian: Gaussian) -> Floats:
        correlation, energy = gaussian.along(self.offsets)
        return correlation - energy / 2

    def evidence(self, flow: float, temper: float = 1.0) -> Evidence:
        blurred, sharp = self.log_likelihood(self.blurred) / temper, self.log_likelihood(self.sharp)
        return Evidence(
            blurred - blurred.max(), sharp - sharp.max(), flow * self.stretches, max(-float(blurred.max()), 0)
        )


class Signatures:
    """Each pipe's leak in the basis's coordinates, and how far to trust it."""

    def __init__(self, typical: Anchor, basis: LeakBasis) -> None:
        self.typical, self._instruments = typical, typical.instruments
        network, nodes = typical.instruments.network, basis.nodes
        self._starts, self._ends = network.starts[network.pipes], network.ends[network.pipes]
        self.nodes = nodes
        # A leak is half at either end, but not at a tank or reservoir, and a flow meter is taken to be at the start.
        metered = np.isin(network.pipes, typical.instruments.flow_links)
        self._upstream = np.where(
            self._ends >= network.junctions, 1, 0.5 * ~(metered | (self._starts >= network.junctions))
        )
        self.pipes = self.on_pipes(nodes)
        """(coordinates, pipes)"""
        self.rough = single(self.pipes)
        # Long pipes leak more often, but joints and service connections, which short ones have too, more so.
        weights = np.sqrt(network.lengths[network.pipes])
        self.log_prior = np.log(weights / weights.sum())
        # Where the flow is itself a channel, a pipe's error does not act as water moved from one end to the other.
        unmetered = ~typical.instruments.flow_weights[:, network.pipes].any(axis=0)
        self._dipoles = (nodes[:, self._starts] - nodes[:, self._ends]) * unmetered
        self._neighbours: dict[int, Ints] = {}

    def on_pipes(self, on_nodes: Floats) -> Floats:
        """Turn columns for nodes into columns for pipes."""
        return np.asarray(on_nodes[:, self._starts] * self._upstream + on_nodes[:, self._ends] * (1 - self._upstream))

    def on_nodes(self, flows: Floats) -> Floats:
        """Put the pipes' leaks on their ends."""
        nodes, at_start = self.nodes.shape[1], flows * self._upstream
        return np.asarray(np.bincount(self._starts, at_start, nodes) + np.bincount(self._ends, flows - at_start, nodes))

    def doubt(self, probabilities: Floats, unforeseen: float = 0.0) -> Floats:
        """Return a square root of the covariance of the error in the signature of a leak of 1 m³/h on the likely pipes.

        `unforeseen` is the flow that the twin does not have, which bends head losses as errors do.

        A pipe whose conductance is off by a share δ carries δ·Δq more of the leak's flow Δq, which looks like that
        much water drawn at its start and given back at its end.
        """
        laplacian, rows = self.typical.laplacian, np.arange(SAMPLED_PIPES)
        sampled = np.cumsum(probabilities).searchsorted((rows + 0.5) / SAMPLED_PIPES * probabilities.sum())
        demands = np.zeros((SAMPLED_PIPES, len(laplacian.cut_off)))
        demands[rows, self._starts[sampled]] = demands[rows, self._ends[sampled]] = 0.5
        flows = laplacian.flow_changes(laplacian.head_changes(demands))[:, self._instruments.network.pipes]
        carried = np.sqrt(np.mean(flows**2, axis=0))
        used = carried > 0.02
        added = abs(unforeseen) * carried[used]
        bent = np.minimum(added / (2 * laplacian.moving[self._instruments.network.pipes[used]]), MOST_BENT)
        errors = self._dipoles[:, used] * (np.hypot(CONDUCTANCE_ERROR, bent) * carried[used])
        floor = SIGNATURE_ERROR**2 * np.mean(np.sum(self.pipes[:, sampled] ** 2, axis=0)) + 1e-12
        return np.asarray(np.linalg.cholesky(errors @ errors.T + floor * np.eye(len(errors))))

    def prior(self, probabilities: Floats, doubt: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the mean and a square root of the covariance of the signature of a leak on the likely pipes."""
        mean, likely = self.pipes @ probabilities, probabilities > 1e-7
        deviations = (self.pipes[:, likely] - mean[:, None]) * np.sqrt(probabilities[likely])
        along = self._dipoles[:, likely] * (POSITION_ERROR * np.sqrt(probabilities[likely]))
        lasting = LASTING_DOUBT * (self.doubt(probabilities) if doubt is None else doubt)
        spreads = np.hstack([deviations, along, lasting])
        return mean, np.asarray(np.linalg.cholesky(spreads @ spreads.T))

    def placing(self, likelihood: Gaussian, signature: Floats, doubt: Floats) -> Placing:
        """Set the pipes against a likelihood for the signature of a leak whose flow is fitted freely."""
        stretches = 1 / np.maximum(signature @ self.pipes / (signature @ signature + 1e-18), 0.02)
        offsets = self.rough * stretches.astype(np.float32) - signature.astype(np.float32)[:, None]
        centred = Gaussian(likelihood.correlation - likelihood.information @ signature, likelihood.information)
        return Placing(offsets, stretches, centred, centred.blurred(doubt)[0])

    def probabilities(self, evidence: Evidence) -> Floats:
        return posterior(evidence.log_likelihood + self.log_prior)

    def neighbours(self, pipe: int) -> Ints:
        """List the pipes within a crew's reach of this one."""
        if pipe not in self._neighbours:
            self._neighbours[pipe] = np.flatnonzero(
                self._instruments.paths.from_pipe(pipe, CREW_RADIUS_M) <= CREW_RADIUS_M
            )
        return self._neighbours[pipe]
