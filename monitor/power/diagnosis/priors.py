"""How likely each kind of event is, before the angles are seen."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.physics.grid import Grid

# The share of sudden changes that each kind of event causes.
TRIP_SHARE, CLOSING_SHARE = 0.2, 0.2
LOAD_SHARE, GENERATOR_SHARE, FAULT_SHARE = 0.2, 0.1, 0.1
# A branch that cuts off only unwatched buses looks exactly like the loss of their load or generation.
UNWATCHED_CUT_WEIGHT = 0.003
DARKENED_WEIGHT = 30.0  # its weight if the PMUs beyond it fall silent at the same moment
SPLIT_WEIGHT = 0.1  # grids are run so that one trip seldom parts them, and a parting shows by its slip anyway
RULED_OUT = -100.0  # log odds
# Log odds for the switching of a branch whose current says that it has switched, or that an operator has ordered.
SHOWN_BY_CURRENT, ORDERED = 12.0, 9.0


def hints_of(closed: Mask, states: Ints, ordered: Iterable[int]) -> Floats:
    """Return the log odds that each branch gains from `Currents.states` and from orders."""
    hints = np.where(states == 0, 0.0, np.where((states > 0) == closed, RULED_OUT, SHOWN_BY_CURRENT))
    hints[list(ordered)] += ORDERED
    return hints


@dataclass(frozen=True, eq=False)
class Priors:
    """The log probability of each event, before the angles are seen."""

    branches: Floats
    usual_branches: Floats
    """Each branch's share of all switchings, which is also its chance to be the second of a pair."""
    like_injection: Mask
    """The branches whose trip these PMUs would see only as lost load or generation."""
    splits: float = float(np.log(SPLIT_WEIGHT))
    """Added for a switching that splits an island between its PMUs."""
    injections: float = 0.0
    """Added for steps of load or generation."""
    faults: float = 0.0
    known: dict[tuple[Cause, tuple[int, ...]], float] = field(default_factory=dict)
    """The log of what is added to the probability of events for which there is earlier evidence."""

    def hinted(self, hints: Floats) -> "Priors":
        """Add log odds to each branch. As the second of a pair it can only lose, or it would join any other event."""
        usual = self.usual_branches * np.exp(np.minimum(hints, 0))
        return replace(self, branches=self.branches + hints, usual_branches=usual)

    @classmethod
    def usual(cls, grid: Grid, buses: Ints, vanished: Ints) -> "Priors":
        """`buses` have PMUs that saw the change, and the PMUs of `vanished` fell silent with it."""
        islands = grid.islands()
        possible = np.isin(islands[grid.ends], islands[buses]).all(axis=1)
        trips, closings = grid.closed & possible, ~grid.closed & possible
        chance = TRIP_SHARE * trips / max(trips.sum(), 1) + CLOSING_SHARE * closings / max(closings.sum(), 1)
        unwatched = grid.cuts_off_unwatched(buses)
        darkened = unwatched & ~grid.cuts_off_unwatched(np.append(buses, vanished))
        chance *= np.where(darkened, DARKENED_WEIGHT, np.where(unwatched, UNWATCHED_CUT_WEIGHT, 1))
        with np.errstate(divide="ignore"):
            return cls(np.log(chance), chance / max(chance.sum(), 1e-300), unwatched & ~darkened)


def load_sizes(grid: Grid) -> tuple[Floats, float]:
    """Return the step of load that each bus seldom passes, and the median load, which serves where it has none (pu)."""
    usual = np.median(np.abs(grid.load[grid.load != 0])) if grid.load.any() else grid.rating.max()
    return np.where(grid.load != 0, np.abs(grid.load), usual), float(usual)
