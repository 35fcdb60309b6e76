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
# These are shares of the network's demand: a flow meter's zero, the small steady leaks' scatter from node to node,
# their sum, and one leak.
FLOW_OFFSET_SHARE = 0.003
LOSS_SHARE = 0.06
BACKGROUND_SHARE = 0.1
LEAK_SHARE = 0.08
# No error is fitted beyond this many deviations.
FARTHEST = 8.0


class Priors:
    """For one vector of link errors, demand factors, losses, offsets and gains.

    Its covariance is diag(spreads²) + shared·sharedᵀ, where each column of `shared` is an error that many have at once.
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
        alone, together = sensitivities * self.spreads, (sensitivities @ self._shared).astype(float)
        return np.asarray(alone @ alone.T + together @ together.T)

    def times_covariance(self, vector: Floats) -> Floats:
        return np.asarray(self.spreads**2 * vector + self._shared @ (vector @ self._shared))

    def bounded(self, values: Floats) -> Floats:
        """Keep what goes into EPANET within reason. An offset may be any size."""
        limits = FARTHEST * self.spreads
        limits[self.losses.start : self.gains.start] = np.inf
        return np.asarray(np.clip(values, -limits, limits))

    def as_noise(self, variances: Floats) -> Floats:
        """Return the variances of noise for a twin that is not calibrated yet."""
        instruments, widened = self._instruments, variances.copy()
        widened[noise.PIPES] = PIPE_RESISTANCE**2 + AGEING**2
        widened[-instruments.channels :][: len(instruments.head_nodes)] = HEAD_OFFSET_M**2
        return widened
