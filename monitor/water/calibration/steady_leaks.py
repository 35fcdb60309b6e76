"""The test for a leak that ran throughout the history, against ordinary errors of the model."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.signatures import Match, log_total, match_positive, posterior
from monitor.water.calibration.gauss_newton import GaussNewton, Iterate, LinearProblem

# The prior size of such a leak, as a share of the demand. Much smaller ones can't be told from errors of the model.
STEADY_LEAK_SHARE = 0.2
# The losses at nodes that are at least this likely are summed into the leak's flow.
LIKELY_NODE = 1e-3


@dataclass(frozen=True)
class SteadyLeak:
    """The calibration's losses already hold it."""

    flow: float
    """In m³/h."""
    shares: Floats
    """(pipes,): the probability of each."""
    log_odds: float
    """Against errors of the model."""


def weigh_leaks(fit: GaussNewton, problem: LinearProblem) -> Match:
    """Weigh a leak at each node."""
    return match_positive(*problem.evidence(fit.priors.losses), STEADY_LEAK_SHARE * fit.instruments.usual_demand)


def try_leak(fit: GaussNewton, iterate: Iterate, leaks: Match, needed: float) -> tuple[Iterate, SteadyLeak] | None:
    """Fit again with room for a leak, and keep that room if the leak then has the `needed` log odds.

    The first weighing is not enough, because the errors fitted so far have made up for much of the leak.
    """
    priors, network, usual = fit.priors, fit.instruments.network, fit.priors.spreads.copy()

    def widen_prior(leaks: Match) -> Floats:
        shares = posterior(leaks.log_odds)
        priors.spreads[priors.losses] = np.hypot(usual[priors.losses], 2 * leaks.amplitude * np.sqrt(shares))
        return shares

    widen_prior(leaks)
    iterate = fit.step(fit.step(iterate))
    priors.spreads[:] = usual
    leaks = weigh_leaks(fit, fit.linearise(iterate))
    if (log_odds := log_total(leaks.log_odds) - np.log(len(leaks.log_odds))) < needed:
        return None
    shares = widen_prior(leaks)
    on_pipes = shares[network.starts[network.pipes]] + shares[network.ends[network.pipes]]
    flow = max(iterate.errors[priors.losses][shares > LIKELY_NODE].sum(), shares @ leaks.amplitude)
    return iterate, SteadyLeak(float(flow), on_pipes / on_pipes.sum(), log_odds)
