"""A sequence of events that could have caused an episode's transients, written as currents into the grid.

A switching is a known change of admittance, a *gain*. All that is uncertain is a sum of *terms*, Σ aₖ·wₖ(t)·dₖ, each
with a waveform w, a complex direction d in pu of current, and a Gaussian amplitude a. Times are in s.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.waveforms.transients import Transient
from monitor.power.physics.grid import Complexes


class BranchState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    OPEN_AT_START = "open_at_first_bus"
    OPEN_AT_END = "open_at_second_bus"
    ONE_POLE = "one_pole_open"


STAYS = 0.1  # the chance that a transient is noise, or another element's
STAGGERED = 0.1  # s from a fault to its second breaker, at least, if one end is cleared before the other
TIMING = 0.02  # s by which the time of a step may be wrong
FAULT_TURN = 0.25  # rad by which a fault's resistance may turn its current
FAULT_DEPTHS = (0.02, 1.0)  # the least and the most of its voltage that the place of a fault loses
SIZE_SPREAD = 0.6  # of a size, about the one that fits, whose prior is uniform in the logarithm
SIZE_CHANCE = 0.4  # the share of that prior which lies within the spread


@dataclass(frozen=True, eq=False)
class Term:
    """A current of uncertain size: a waveform over the cells, times a direction (cases, 2) at the two ports."""

    waveform: Floats
    direction: Complexes
    spread: Floats | float
    mean: float = 0.0


@dataclass(frozen=True, eq=False)
class Sized:
    """Terms whose means and spreads are multiples of one unknown size, which is that of the first."""

    terms: tuple[Term, ...]
    least: Floats | float
    most: Floats | float
    signed: bool = False


@dataclass(frozen=True, eq=False)
class Sequences:
    """One sequence of events, at each of many places."""

    cause: Cause
    elements: list[tuple[int, ...]]
    ports: Ints
    log_priors: Floats
    gains: tuple[tuple[Floats, Complexes], ...] = ()
    """Waveforms, and the gains (cases, 2, 2) of `Dynamics.simulate` that they switch in."""
    terms: tuple[Term, ...] = ()
    sized: tuple[Sized, ...] = ()
    states: tuple[BranchState, ...] = ()
    """Of a branch, after each transient."""
    faulted: bool = False
    explains: tuple[bool, ...] = ()
    """Whether it has a cause for each transient."""
    largest: Floats | None = None
    """The size that a step of load or generation seldom passes."""

    @property
    def ends_on_one_pole(self) -> bool:
        return self.states[-1:] == (BranchState.ONE_POLE,)


class Timeline:
    """The waveforms of an episode's transients, over cells of time."""

    def __init__(self, cells: Floats, transients: list[Transient]) -> None:
        self.cells, self.transients, self._width = cells, transients, cells[1] - cells[0]

    def with_earlier_fault(self) -> list["Timeline"]:
        """If the first transient is too short for a fault and two breakers, the edges found may be the breakers'."""
        first, *others = self.transients
        earlier = replace(first, start=first.end - STAGGERED)
        return [Timeline(self.cells, [earlier, *others])] if earlier.start < first.start - TIMING else []

    def step(self, time: float) -> Floats:
        return np.asarray(np.clip((self.cells - time) / self._width + 0.5, 0, 1))

    def pulse(self, start: float, end: float) -> Floats:
        return self.step(start) - self.step(end)

    def blip(self, time: float) -> Floats:
        """What a step gains by coming TIMING earlier."""
        return self.pulse(time - TIMING, time + TIMING) / 2


def fault_terms(timeline: Timeline, start: float, end: float, current: Complexes) -> list[Term]:
    """Return a pulse of this current (cases, 2), and the errors of its phase and of its two edges' times."""
    pulse = timeline.pulse(start, end)
    edges = (Term(timeline.blip(time), current, 1.0) for time in (start, end))
    return [Term(pulse, current, SIZE_SPREAD, 1.0), Term(pulse, 1j * current, FAULT_TURN), *edges]
