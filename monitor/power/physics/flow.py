"""The AC power flow, and the sparse matrices that it shares with the detector.

Unknowns are each bus's angle and then each bus's log voltage; equations are active and then reactive power.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.physics.grid import Complexes, Grid

TOLERANCE = 1e-7  # pu of power
MOST_ITERATIONS = 25
LONGEST_STEP = 0.5  # rad or log voltage; a longer Newton step tends to leave for another solution
PLAUSIBLE = (0.5, 1.5)  # pu. The equations also have solutions at collapsed voltages, where no grid runs
RIGID = 1e10  # pu: a tie that holds an angle or a voltage still


def real_blocks(terms: Complexes, own: Complexes) -> Floats:
    """Write ΔS = terms·conj(u) + own·u, with u = Δlog V + jΔθ, as (2, 2, ...): [P, Q] by [θ, log V]."""
    return np.array([[terms.imag - own.imag, terms.real + own.real], [own.real - terms.real, terms.imag + own.imag]])


def assemble(grid: Grid, diagonal: Floats) -> csc_array:
    """Add the closed branches' `terms` to a diagonal of real blocks (2, 2, buses)."""
    count, ends = len(grid.buses), grid.ends[grid.closed]
    terms = grid.end_terms()[grid.closed].ravel()
    values = np.concatenate([real_blocks(terms, np.zeros_like(terms)), diagonal], axis=2)
    rows = np.concatenate([ends[:, [0, 0, 1, 1]].ravel(), np.arange(count)])
    columns = np.concatenate([ends[:, [0, 1, 0, 1]].ravel(), np.arange(count)])
    rows = np.concatenate([rows, rows, rows + count, rows + count])
    columns = np.concatenate([columns, columns + count, columns, columns + count])
    return csc_array((values.ravel(), (rows, columns)), shape=(2 * count, 2 * count))


def shunt_power(grid: Grid) -> Complexes:
    return np.asarray(np.abs(grid.voltage) ** 2 * grid.shunt.conj())


def injections(grid: Grid) -> Complexes:
    """Return the power that each bus sends into its branches and its shunt."""
    power = shunt_power(grid)
    np.add.at(power, grid.ends[grid.closed], grid.end_terms()[grid.closed].sum(axis=2))
    return power


def solve(grid: Grid, shares: Floats | None = None, held: Mask | None = None) -> Grid | None:
    """Run Newton's method from the grid's voltages, and return None if it finds no plausible solution.

    Each island's imbalance goes to its generators in proportion to `shares`, by default their ratings.
    Buses that are `held` keep their angles, and each makes up its own imbalance.
    """
    count, islands = len(grid.buses), grid.islands()
    live = islands >= 0
    shares = _island_shares(grid.rating if shares is None else shares, islands)
    references = _largest_of_each(shares, islands)
    # A reference's angle stays, so its column serves for the imbalance of the buses that it owns.
    owners = references[islands]
    if held is not None:
        owners[held], references = np.flatnonzero(held), np.union1d(references, np.flatnonzero(held))
    free_voltage = live & ~grid.regulated
    ties = np.zeros((2, 2, count))
    ties[0, 0], ties[1, 1] = RIGID * ~live, RIGID * ~free_voltage
    kept = np.ones(2 * count)
    kept[references] = 0
    sharing = np.flatnonzero(shares)
    pickup = csc_array((-shares[sharing], (sharing, owners[sharing])), shape=(2 * count, 2 * count))
    generation = grid.generation
    grid = replace(grid, voltage=np.where(live, grid.voltage, 1))
    for _ in range(MOST_ITERATIONS):
        sent = injections(grid)
        mismatch = generation - grid.load - sent
        residual = np.concatenate([mismatch.real * live, mismatch.imag * free_voltage])
        if np.abs(residual).max() < TOLERANCE:
            if not PLAUSIBLE[0] < np.abs(grid.voltage).min() <= np.abs(grid.voltage).max() < PLAUSIBLE[1]:
                return None
            return replace(grid, generation=np.where(grid.regulated & live, sent + grid.load, generation))
        jacobian = assemble(grid, real_blocks(shunt_power(grid), sent) + ties)
        jacobian.data *= np.repeat(kept, np.diff(jacobian.indptr))
        try:
            step = splu(csc_array(jacobian + pickup)).solve(residual)
        except RuntimeError:  # the Jacobian is singular, or not finite
            return None
        step *= LONGEST_STEP / max(LONGEST_STEP, _step_size(grid, step * kept))
        generation = generation + shares * step[owners]
        step *= kept
        grid = replace(grid, voltage=grid.voltage * np.exp(step[count:] * free_voltage + 1j * step[:count] * live))
    return None


def switched(grid: Grid, closed: Mask) -> Grid:
    """Return a solved grid in another topology, with its old voltages if that has no solution."""
    changed = replace(grid, closed=closed.copy())
    return changed if np.array_equal(closed, grid.closed) else solve(changed) or changed


def flat_start(grid: Grid, held: Mask) -> Grid:
    """Guess voltages for a case with no solved state: those that undo its transformers' phase shifts.

    Buses that are `held` keep their angles.
    """
    count, ends, admittance = len(grid.buses), grid.ends[grid.closed], grid.admittance[grid.closed]
    weights = np.abs(admittance[:, 0, 1])
    shifts = np.angle(-admittance[:, 0, 1] / admittance[:, 1, 1])
    rows = np.tile(np.arange(len(ends)), 2)
    incidence = csc_array((np.repeat([1.0, -1.0], len(ends)), (rows, ends.T.ravel())), shape=(len(ends), count))
    ties = np.where(held, RIGID, 1e-9)
    grounding = csc_array((ties, (np.arange(count), np.arange(count))))
    laplacian = csc_array(incidence.T @ (incidence * weights[:, None]) + grounding)
    angles = splu(laplacian).solve(incidence.T @ (weights * shifts) + ties * held * np.angle(grid.voltage))
    return replace(grid, voltage=np.where(grid.regulated, np.abs(grid.voltage), 1) * np.exp(1j * angles))


def _step_size(grid: Grid, step: Floats) -> float:
    """The most that a step changes any voltage, or the angle across any branch."""
    ends = grid.ends[grid.closed]
    across = np.abs(step[ends[:, 0]] - step[ends[:, 1]]).max(initial=0)
    return float(max(across, np.abs(step[len(grid.buses) :]).max()))


def _island_shares(weights: Floats, islands: Ints) -> Floats:
    weights = weights * (islands >= 0)
    return np.asarray(weights / np.maximum(np.bincount(islands + 1, weights), 1e-300)[islands + 1])


def _largest_of_each(values: Floats, islands: Ints) -> Ints:
    order = np.argsort(-values, kind="stable")
    labels, first = np.unique(islands[order], return_index=True)
    return np.asarray(order[first][labels >= 0])
