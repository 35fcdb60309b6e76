"""From the estimator's odds, which trust its model of the noise, to probabilities that hold in the field."""

import numpy as np
from scipy.special import softmax

from monitor.core.arrays import Floats
from monitor.core.signatures import log_total
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.faults import Fault

# Real noise has heavier tails than the filter's. So log odds are divided by this, and then lowered by `NO_FAULT`.
TEMPERATURE = 2.0
NO_FAULT = 3.0
# Causes that fit alike differ by about this much in their priors, which need no tempering.
PRIOR_LAG = 5.0
# The log likelihoods of a leak's pipes are divided by these, for a step and for a ramp.
PLACE_TEMPERATURES = (2.0, 1.5)
SAME_PLACE = 0.25


def credence(fault: Fault, cause: Cause) -> float:
    """Return the probability that a fault is real and has this cause."""
    if cause not in fault.explanations:
        return 0.0
    best = max(found.log_odds for found in fault.explanations.values())
    lags = {rival: _lag(rival, best - found.log_odds) for rival, found in fault.explanations.items()}
    return float(
        np.exp(-lags[cause] - log_total(np.array([NO_FAULT - best / TEMPERATURE, *(-lag for lag in lags.values())])))
    )


def untempered(log_odds: float) -> float:
    """Return the estimator's log odds that are worth these, for a fault that was weighed elsewhere."""
    return TEMPERATURE * (NO_FAULT + log_odds)


def _lag(cause: Cause, behind: float) -> float:
    trusted = 0.0 if cause in (Cause.DEMAND, Cause.CHANGE, Cause.UNKNOWN) else min(behind, PRIOR_LAG)
    return trusted + (behind - trusted) / TEMPERATURE


def tempered(fault: Fault, cause: Cause, log_prior: Floats) -> Floats:
    """Return the probability of each of a cause's elements, if that is the fault's cause."""
    likelihoods = np.log(fault.explanations[cause].probabilities + 1e-300) - log_prior
    return np.asarray(softmax(log_prior + likelihoods / PLACE_TEMPERATURES[fault.gradual]))


def overlapping(shares: Floats, others: Floats) -> bool:
    """Say whether two distributions are of the same place, by their Bhattacharyya coefficient."""
    return bool(np.sqrt(shares * others).sum() > SAME_PLACE)
