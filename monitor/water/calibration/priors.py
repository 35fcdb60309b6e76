"""How wrong a utility's model is expected to be, as standard deviations."""

import numpy as np
from scipy import sparse

from monitor.core.arrays import Floats
from monitor.water.hydraulics.network import LinkKind
from monitor.water.twin import noise
from monitor.water.twin.instruments import Instruments

# Of the log of a pipe's resistance: its own diameter and roughness, and the ageing that pipes of one size share.
PIPE_RESISTANCE = 0.22
AGEING = 0.2
SIZE_CLASSES = 3
PUMP_SPEED = 0.03
PRESSURE_SETTING_M = 0.5
OTHER_SETTING = 0.3
# Shares of the base demand: at one node, and at all that follow one pattern or lie in one district.
NODE_DEMAND = 0.1
PATTERN_DEMAND = 0.1
DISTRICT_DEMAND = 0.15
# Elevations and sensors' zeros.
HEAD_OFFSET_M = 0.5
METER_GAIN = 0.015
# The next four are shares of the network's demand. This is a flow meter's zero.
FLOW_OFFSET_SHARE = 0.003
# The loss at one node is this over junctions^0.75, and the even background loss of all nodes together is the second.
LOSS_SHARE = 0.06
BACKGROUND_SHARE = 0.1
# The size of a new leak.
LEAK_SHARE = 0.08
# No error is fitted beyond this many deviations.
FARTHEST = 8.0


class Priors:
    """The prior of the vector of errors, whose `parts` are these:

    links    as `Hydraulics.adjust` takes them
    demands  the factor on each entry of unmetered demand, less 1
    losses   m³/h at each node
    offsets  m or m³/h for each gauge
    gains    the share that each flow meter reads too high

    Its covariance is P = diag(spreads²) + shared·sharedᵀ, where a column of `shared` is an error that many have
    at once.
    """

    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        network = instruments.network
        kinds, junctions = network.link_kinds, np.arange(len(network.node_ids)) < network.junctions
        links = np.select(
            [kinds <= LinkKind.PIPE, kinds == LinkKind.PUMP, kinds <= LinkKind.PBV],
            [PIPE_RESISTANCE, PUMP_SPEED, PRESSURE_SETTING_M],
            OTHER_SETTING,
        )
        demands = np.full(len(instruments.entry_nodes), NODE_DEMAND)
        losses = junctions * LOSS_SHARE * instruments.usual_demand / network.junctions**0.75
        offsets = np.full(len(instruments.gauge_sensors), HEAD_OFFSET_M)
        offsets[len(instruments.head_nodes) : instruments.metered] = FLOW_OFFSET_SHARE * instruments.usual_demand
        parts = links, demands, losses, offsets, np.full(len(instruments.flow_links), METER_GAIN)
        self.spreads = np.concatenate(parts)
        ends = np.cumsum([0, *map(len, parts)]).tolist()
        self.parts = [slice(*ends[part : part + 2]) for part in range(len(parts))]
        self.links, self.demands, self.losses, self.offsets, self.gains = self.parts

        limits = np.quantile(network.diameters[network.pipes], np.arange(1, SIZE_CLASSES) / SIZE_CLASSES)
        sizes = np.where(kinds <= LinkKind.PIPE, limits.searchsorted(network.diameters), -1)
        districts = instruments.patches[0].T[instruments.entry_nodes] @ noise.first_loadings(instruments)
        by_pattern = instruments.entry_patterns[:, None] == np.arange(instruments.patterns)
        self._shared = sparse.block_diag(
            [
                AGEING * (sizes[:, None] == np.arange(SIZE_CLASSES)),
                np.hstack([PATTERN_DEMAND * by_pattern, DISTRICT_DEMAND / noise.DISTRICT_DEMAND * districts]),
                BACKGROUND_SHARE * instruments.usual_demand / network.junctions * junctions[:, None],
                np.zeros((ends[-1] - self.losses.stop, 1)),
            ],
            dtype=np.float32,
        ).toarray()

    def covariance_through(self, sensitivities: Floats) -> Floats:
        """Return S·P·Sᵀ for S (rows, errors)."""
        alone, together = sensitivities * self.spreads, (sensitivities @ self._shared).astype(float)
        return np.asarray(alone @ alone.T + together @ together.T)

    def times_covariance(self, vector: Floats) -> Floats:
        """Return P·vector."""
        return np.asarray(self.spreads**2 * vector + self._shared @ (vector @ self._shared))

    def bounded(self, values: Floats) -> Floats:
        """Clip the errors, so that a wrong reading can't make an absurd network. Losses and offsets may be any size."""
        limits = FARTHEST * self.spreads
        limits[self.losses.start : self.gains.start] = np.inf
        return np.asarray(np.clip(values, -limits, limits))

    def as_noise(self, variances: Floats) -> Floats:
        """Widen the variances of noise by the errors of pipes and gauges, for a twin that is not calibrated yet."""
        instruments, widened = self._instruments, variances.copy()
        widened[noise.PIPES] = PIPE_RESISTANCE**2 + AGEING**2
        widened[-instruments.channels :][: len(instruments.head_nodes)] = HEAD_OFFSET_M**2
        return widened
