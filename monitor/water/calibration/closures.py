"""The test for a shut pipe or valve, which is an edge disconnection in the hydraulic Laplacian."""

from contextlib import suppress

import numpy as np

from monitor.core.errors import InputError
from monitor.core.signatures import Match, match, match_positive
from monitor.water.calibration.gauss_newton import GaussNewton, Iterate, LinearProblem
from monitor.water.hydraulics.network import LinkKind
from monitor.water.twin.linearisation import Linearisation

# A closure acts like a large rise in the log of a link's resistance. All links are first ranked with this rise, and
# the true one, which costs a solve a link, is worked out for the shortlist.
USUAL_EFFECT = 15.0
SHORTLIST = 40
# The other pipes' resistances grow as they take over the flow, so that rise is off by about this share.
EFFECT_ERROR = 0.5
# A link with a smaller bypass share is the only way to some consumers, who would have reported its closure.
LEAST_BYPASS = 1e-3
TRIED_CLOSURES = 3
# A closure must not fit better by turning slots into outliers, or into ones without a solution. This share must stay.
STILL_EXPLAINED = 0.97


def weigh_closures(fit: GaussNewton, iterate: Iterate, problem: LinearProblem) -> Match:
    """Weigh the closing of each link in the linearised network, at the commonest operating point.

    There it acts as raising the log of the link's resistance by its head-loss exponent over its bypass share.
    """
    instruments, points = fit.instruments, iterate.survey.points
    baseline, kinds = fit.baseline(iterate.errors, iterate.shut), instruments.network.link_kinds
    instruments.hydraulics.adjust(baseline.link_errors, baseline.switched)
    laplacian = Linearisation(instruments, baseline, points.inputs[0], points.modes[0]).laplacian
    correlation, energy = problem.evidence(fit.priors.links)
    possible = ((kinds == LinkKind.PIPE) | (kinds == LinkKind.TCV)) & laplacian.passive
    possible[instruments.hydraulics.switches] = False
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


def try_closures(
    fit: GaussNewton, iterate: Iterate, problem: LinearProblem, closures: Match, needed: float
) -> Iterate | None:
    """Shut in turn the likeliest links that have the `needed` log odds, and solve the network exactly.

    Return the best trial, if its gain in log likelihood pays for the choice among all links.
    """
    least, best = problem.misfit - 2 * problem.overdispersion * np.log(len(closures.log_odds)), None
    for link in np.argsort(-closures.log_odds, kind="stable")[:TRIED_CLOSURES].tolist():
        if closures.log_odds[link] <= needed:
            break
        # The errors fitted so far have made up for the closure, so the trial starts from those that fit without it.
        rest = problem.residuals - closures.amplitude[link] * problem.sensitivities[:, link]
        errors = fit.priors.times_covariance(rest @ problem.sensitivities)
        with suppress(InputError):  # nothing can be solved without that link
            trial = fit.step(fit.evaluate(errors, [*iterate.shut, link]), learn=False)
            explains = trial.survey.explained > STILL_EXPLAINED * iterate.survey.explained
            if explains and (misfit := fit.linearise(trial, iterate).misfit) < least:
                least, best = misfit, trial
    return best
