"""The power flow that best fits the measured angles.

The case file is only the prior: its load may be scaled as a whole, each bus may differ from it, and each branch's
admittance may be somewhat wrong. The estimate is the Gaussian posterior, carried through the AC power flow.
"""

from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.covariance import whitener
from monitor.power.physics import flow
from monitor.power.physics.angles import centred, relative, together
from monitor.power.physics.grid import Grid
from monitor.power.physics.response import Response

SCALE_SPREAD = 0.3  # of all loads and generators together
LOAD_SPREAD = 0.15  # of each load
DISPATCH_SPREAD = 0.15  # of each generator's rating
BRANCH_SPREAD = 0.06  # of each branch's admittance
PHASE_ERROR = np.radians(0.1)  # of a good voltage transformer
# How far a grid is from its case file isn't known, so the spreads of single elements are tried at these multiples.
MULTIPLES = (0.1, 0.3, 1.0, 2.0)
MISWIRED = 6.0  # standard deviations: a channel this far from what the others imply is left out
CLOSE_ENOUGH = np.radians(0.05)  # the passes end when the next would move no angle further
MOST_PASSES = 4


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    grid: Grid
    load_scale: float
    trusted: Mask
    """The channels that were used."""
    misfit: Floats
    """Each channel's angle less the estimate's, in rad."""
    response: Response
    """That of the case, about which the estimate was made."""
    _variances: Floats
    _scaling: Floats
    _evidence: Floats
    """The prior variances of the injections, their common scaling, and the whitened gain from the angles to both."""

    def flow_spread(self, branches: Ints) -> Floats:
        """Return the standard deviation of the active power that each branch carries, or would if closed."""
        response = self.response
        gradients = np.zeros((2 * response.count, len(branches)), order="F")
        gradients[response.terminals(branches), np.arange(len(branches))[:, None]] = response.gradients(branches)[:, 0]
        factors = response.effects(gradients)
        scaled, active = self._scaling @ factors, factors[: response.count]
        explained = self._evidence[:, :-1] @ active + np.outer(self._evidence[:, -1], scaled)
        variances = self._variances @ active**2 + scaled**2 - (explained**2).sum(axis=0)
        return np.asarray(np.sqrt(variances))


def estimate(case: Grid, buses: Ints, angles: Floats) -> OperatingPoint:
    """Fit the solved `case` to the angles of channels on live buses."""
    response = Response(case, buses, settled=True)
    islands, count = response.islands[buses], response.count
    active = response.sensitivity[:, :count]
    scaling = SCALE_SPREAD * scaling_injections(case)
    scaled = response.sensitivity @ scaling
    variances = injection_variances(case)
    uncertain = case_uncertainty(response) + PHASE_ERROR**2 * np.eye(len(buses))
    certain = np.outer(scaled, scaled) + together(islands)

    def misfit(grid: Grid) -> Floats:
        return relative(angles - np.angle(grid.voltage[buses]), islands)

    trusted = _trusted(misfit(case), certain + MULTIPLES[-1] ** 2 * uncertain)
    grid, inputs, left = case, np.zeros(count + 1), misfit(case)
    reach = np.column_stack([active, scaled])[trusted]
    choices = [whitener((certain + multiple**2 * uncertain)[np.ix_(trusted, trusted)]) for multiple in MULTIPLES]
    for _ in range(MOST_PASSES):
        residual = left[trusted] + reach @ inputs
        best = np.argmax([np.log(np.diag(each)).sum() - np.sum((each @ residual) ** 2) / 2 for each in choices])
        prior = np.append(MULTIPLES[best] ** 2 * variances, 1)
        evidence = choices[best] @ reach * prior
        proposal = evidence.T @ (choices[best] @ residual)
        if np.abs(centred(reach @ (proposal - inputs), islands[trusted])).max() < CLOSE_ENOUGH:
            break
        if (solved := _moved(case, grid, proposal)) is None:
            proposal = (proposal + inputs) / 2
            if (solved := _moved(case, grid, proposal)) is None:
                break
        grid, inputs, left = solved, proposal, misfit(solved)
    # Islands are turned to where they were measured, which sets the angle across a branch that would join them.
    turns = np.exp(1j * (angles - np.angle(grid.voltage[buses]))) * trusted
    headings = np.angle(turns @ (islands[:, None] == np.arange(response.islands.max() + 1)))
    grid = replace(grid, voltage=grid.voltage * np.exp(1j * headings[response.islands]))
    return OperatingPoint(grid, 1 + SCALE_SPREAD * inputs[-1], trusted, left, response, prior[:-1], scaling, evidence)


def case_uncertainty(response: Response) -> Floats:
    """Return the covariance of the angles if each load, generator and branch differs from the case by itself."""
    active = response.sensitivity[:, : response.count]
    branches = response.transfers[0] * (BRANCH_SPREAD * response.grid.flows()[:, 0].real)
    return np.asarray((active * injection_variances(response.grid)) @ active.T + branches @ branches.T)


def injection_variances(grid: Grid) -> Floats:
    return np.asarray((LOAD_SPREAD * grid.load.real) ** 2 + (DISPATCH_SPREAD * grid.rating) ** 2)


def scaling_injections(grid: Grid) -> Floats:
    """Return the P and then the Q that each bus gains if all loads and generators double."""
    return np.concatenate([(grid.generation - grid.load).real, -grid.load.imag])


def _moved(case: Grid, start: Grid, inputs: Floats) -> Grid | None:
    scale, change = 1 + SCALE_SPREAD * inputs[-1], inputs[:-1]
    generating = case.rating > 0
    load, generation = case.load * scale - change * ~generating, case.generation * scale + change * generating
    return flow.solve(replace(start, load=load, generation=generation))


def _trusted(residual: Floats, covariance: Floats) -> Mask:
    """Leave out, worst first, the channels that the others contradict, such as one wired to another phase."""
    precision, trusted = np.linalg.inv(covariance), np.ones(len(residual), dtype=bool)
    for _ in range(len(residual) // 3):
        normalised_residual = np.abs(precision @ residual) / np.sqrt(np.where(trusted, np.diag(precision), np.inf))
        if normalised_residual[worst := int(normalised_residual.argmax())] < MISWIRED:
            break
        precision -= np.outer(precision[worst], precision[worst]) / precision[worst, worst]
        trusted[worst] = False
    return trusted
