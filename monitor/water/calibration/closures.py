"""The test for a shut pipe or valve, which is an edge disconnection in the hydraulic Laplacian."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.signatures import Match, match, match_positive
from monitor.water.hydraulics.network import LinkKind
from monitor.water.twin.linearisation import Linearisation

# The log resistance that a closure is worth, before its own is worked out for the likeliest links.
USUAL_EFFECT = 15.0
SHORTLIST = 40
# The other pipes' resistances grow as they take over the flow, so the rank-one size is only this accurate.
EFFECT_ERROR = 0.5
# A link with less of a way round it feeds consumers who would be cut off, and who would say so sooner.
LEAST_BYPASS = 1e-3


def weigh_closures(typical: Linearisation, correlation: Floats, energy: Floats, shut: list[int]) -> Match:
    """Weigh the closing of each link, given the evidence for a change of one in the log of its resistance.

    In the linearised network, closing a link acts as raising that log by exponent / bypass share.
    """
    laplacian, instruments = typical.laplacian, typical.instruments
    kinds = instruments.network.link_kinds
    possible = ((kinds == LinkKind.PIPE) | (kinds == LinkKind.TCV)) & laplacian.passive
    possible[[*shut, *instruments.hydraulics.switches]] = False
    rough = np.where(possible, match_positive(correlation, energy, USUAL_EFFECT).log_odds, -np.inf)
    links = np.argsort(-rough, kind="stable")[: min(SHORTLIST, np.count_nonzero(possible))]
    shares = laplacian.bypass_shares(links)
    links, shares = links[shares > LEAST_BYPASS], shares[shares > LEAST_BYPASS]
    effects = laplacian.exponents[links] / shares
    found = match(correlation[links], energy[links], effects, EFFECT_ERROR * effects)
    log_odds, amplitude, variance = np.full(len(kinds), -np.inf), np.zeros(len(kinds)), np.zeros(len(kinds))
    log_odds[links] = np.where(found.amplitude > 0, found.log_odds, -np.inf)
    amplitude[links], variance[links] = found.amplitude, found.variance
    return Match(log_odds, amplitude, variance)
