"""The effects of a leak on each pipe, and how far to trust them."""

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.water.estimation.effects import Departure, Effects
from monitor.water.estimation.evidence import principal
from monitor.water.hydraulics.network import LinkKind
from monitor.water.twin.linearisation import Linearisation

# A pipe's conductance is this uncertain after calibration, relatively, and bends the signatures of leaks beyond it.
CONDUCTANCE_ERROR = 0.2
MOST_BENT = 4.0
# A signature is also off by this share of its length in any direction, for all that the basis leaves out.
SIGNATURE_ERROR = 0.03
SAMPLED_PIPES = 6
# Pipes leak in proportion to their length, and their joints and fittings count as this many m more.
FITTINGS_M = 15.0


class Signatures:
    def __init__(self, effects: Effects, typical: Linearisation) -> None:
        self._effects, self.typical, instruments = effects, typical, effects.instruments
        self._network = network = instruments.network
        self._nodes = np.eye(effects.size, effects.field.stop) @ effects.basis.nodes
        self._starts, self._ends = network.starts[network.pipes], network.ends[network.pipes]
        # A leak acts as half its flow at either end of its pipe, and a meter at the start also reads the second half.
        self._meters = np.zeros((effects.size, len(network.link_ids)))
        meters = effects.offsets.start + np.arange(len(instruments.head_nodes), instruments.metered)
        self._meters[meters, instruments.flow_links] = 1
        self.pipes = (self._nodes[:, self._starts] + self._nodes[:, self._ends] + self._meters[:, network.pipes]) / 2
        """(effects, pipes), for 1 m³/h."""
        weights = network.lengths[network.pipes] + FITTINGS_M
        self.log_prior = np.log(weights / weights.sum())
        self.anywhere = principal(self.pipes * np.exp(self.log_prior / 2))
        """A square root of the second moment of `pipes`."""
        self._dipoles = self.dipoles(network.pipes)

    def dipoles(self, links: Ints) -> Floats:
        """Return the effects of 1 m³/h more through each link than its head loss drives."""
        network = self._network
        effects = self._nodes[:, network.starts[links]] - self._nodes[:, network.ends[links]] + self._meters[:, links]
        return np.asarray(effects)

    def departure(self, flows: Floats) -> Departure:
        """Put the pipes' leaks, in m³/h, into the twin's terms."""
        nodes = self._nodes.shape[1]
        losses = np.bincount(self._starts, flows / 2, nodes) + np.bincount(self._ends, flows / 2, nodes)
        return Departure(losses.astype(float), self.pipes[self._effects.field.stop :] @ flows)

    def closable(self) -> tuple[Ints, Floats]:
        """List the pipes and throttle valves that carry water and that no control operates, with their flows."""
        kinds, laplacian = self._network.link_kinds, self.typical.laplacian
        possible = ((kinds == LinkKind.PIPE) | (kinds == LinkKind.TCV)) & laplacian.passive
        possible[self._effects.instruments.hydraulics.switches] = False
        links = np.flatnonzero(possible)
        return links, np.copysign(laplacian.moving, self.typical.solution.flows)[links]

    def doubt(self, probabilities: Floats, unforeseen: float) -> Floats:
        """Return a square root of the covariance of the error in the signature of a leak of 1 m³/h on the likely pipes.

        A pipe whose conductance is off by a share δ carries δ·Δq more of the leak's flow Δq. `unforeseen` is the flow
        that the twin does not have, which bends head losses as such errors do.
        """
        laplacian, pipes, rows = self.typical.laplacian, self._network.pipes, np.arange(SAMPLED_PIPES)
        sampled = np.cumsum(probabilities).searchsorted((rows + 0.5) / SAMPLED_PIPES * probabilities.sum())
        demands = np.zeros((SAMPLED_PIPES, len(laplacian.cut_off)))
        demands[rows, self._starts[sampled]] = demands[rows, self._ends[sampled]] = 0.5
        flows = laplacian.flow_changes(laplacian.head_changes(demands * ~laplacian.cut_off))[:, pipes]
        carried = np.sqrt(np.mean(flows**2, axis=0))
        used = np.flatnonzero(carried > 0.02)
        bent = np.minimum(abs(unforeseen) * carried[used] / (2 * laplacian.moving[pipes[used]]), MOST_BENT)
        field = self._effects.field
        errors = self._dipoles[field, used] * (np.hypot(CONDUCTANCE_ERROR, bent) * carried[used])
        # Where the flow is itself a channel, a pipe's error does not act as water moved from one end to the other.
        errors *= ~self._effects.instruments.flow_weights[:, pipes[used]].any(axis=0)
        floor = SIGNATURE_ERROR**2 * np.mean(self.pipes[field, sampled] ** 2) + 1e-12
        root = np.linalg.cholesky(errors @ errors.T + floor * np.eye(len(errors)))
        return np.asarray(np.pad(root, ((0, self._effects.size - len(root)), (0, 0))))
