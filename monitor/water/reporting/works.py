"""Planned work on some elements, which excuses what happens around them and nothing else."""

from collections.abc import Mapping, Sequence

import numpy as np

from monitor.core.arrays import Mask
from monitor.core.clock import HOUR, Micros
from monitor.core.commands import PlannedWork
from monitor.core.maps.distances import CREW_RADIUS_M
from monitor.water.twin.instruments import Instruments

# An onset is known to about this, and the end of work shows in the readings after about as long.
LEEWAY = 4 * HOUR
# A fault is taken for the work if it is within a crew's reach of it with this probability.
NEAR_SHARE = 0.25


def excused_by(
    work: PlannedWork, onset: Micros, shares: Mapping[str, float], instruments: Instruments, time: Micros
) -> bool:
    """`shares` are the probabilities of a fault's links or sensors. What outlasts the work is excused no longer."""
    if not work.start - LEEWAY <= onset < work.until or time >= work.until + 2 * LEEWAY:
        return False
    near = {*work.elements, *np.array(instruments.network.link_ids)[_links_near(work.elements, instruments)].tolist()}
    return sum(share for name, share in shares.items() if name in near) >= NEAR_SHARE


def _links_near(elements: Sequence[str], instruments: Instruments) -> Mask:
    network = instruments.network
    links = np.isin(network.link_ids, elements)
    nodes = np.r_[np.flatnonzero(np.isin(network.node_ids, elements)), network.starts[links], network.ends[links]]
    metres = instruments.paths.from_nodes(nodes, CREW_RADIUS_M)
    return np.asarray(np.minimum(metres[network.starts], metres[network.ends]) <= CREW_RADIUS_M)
