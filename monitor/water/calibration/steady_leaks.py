"""The test for a leak that ran throughout the history, against ordinary errors of the model."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from monitor.core.arrays import Floats
from monitor.core.signatures import Match, log_total, match_positive, posterior
from monitor.water.calibration.gauss_newton import GaussNewton, Iterate, LinearProblem

# The prior size of such a leak, as a share of the demand. Much smaller ones can't be told from errors of the model.
STEADY_LEAK_SHARE = 0.2
# What the refit adds to the losses at nodes that are at least this likely is the least that the leak loses.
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
    """Weigh a leak on each pipe."""
    signatures = problem.sensitivities[:, fit.priors.losses] @ _halves(fit).T
    evidence = LinearProblem(problem.residuals, signatures).evidence(slice(None))
    return match_positive(*evidence, STEADY_LEAK_SHARE * fit.instruments.usual_demand)


def _halves(fit: GaussNewton) -> sparse.csr_array:
    """Return (pipes, nodes): half of a pipe's leak is drawn at each of its ends.

    The pipes of reservoirs and tanks get none. A steady loss there lowers no pressure, so it can't be told from night
    use or from a bias in the tank's balance.
    """
    network = fit.instruments.network
    inner = np.maximum(network.starts, network.ends)[network.pipes] < network.junctions
    return sparse.csr_array(sparse.diags_array(inner / 2) @ abs(fit.instruments.wiring.incidence[network.pipes]))


def try_leak(fit: GaussNewton, iterate: Iterate, leaks: Match, needed: float) -> tuple[Iterate, SteadyLeak] | None:
    """Fit again with room for a leak, and keep that room if the leak then has the `needed` log odds.

    The first weighing is not enough, because the errors fitted so far have made up for much of the leak.
    """
    priors, halves, usual = fit.priors, _halves(fit), fit.priors.spreads.copy()

    def widen_prior(leaks: Match) -> Floats:
        shares = posterior(leaks.log_odds)
        room = 2 * np.sqrt(shares * leaks.amplitude**2 @ halves)
        priors.spreads[priors.losses] = np.hypot(usual[priors.losses], room)
        return shares

    widen_prior(leaks)
    refitted = fit.step(fit.step(iterate))
    priors.spreads[:] = usual
    leaks = weigh_leaks(fit, fit.linearise(refitted))
    if (log_odds := log_total(leaks.log_odds) - np.log(len(leaks.log_odds))) < needed:
        return None
    shares = widen_prior(leaks)
    added = (refitted.errors - iterate.errors)[priors.losses][shares @ halves > LIKELY_NODE].sum()
    return refitted, SteadyLeak(float(max(added, shares @ leaks.amplitude)), shares, log_odds)
