"""What protection and breakers do to a branch, step by step."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from monitor.core.clock import SECOND, Micros
from monitor.power.physics.grid import Complexes
from simulators.scenario import Fault, FaultKind

CLEARING_TIME = 70_000  # µs: about four cycles
DEAD_TIME = SECOND // 2  # before a line is reclosed...
SINGLE_POLE_DEAD_TIME = SECOND  # ...or one of its phases
ONE_POLE_IMPEDANCE = 2.5  # times a line's own, with one phase open: typical of a meshed grid
BRANCH_FAULTS = frozenset(
    {FaultKind.TRIP, FaultKind.OPEN_END, FaultKind.LINE_FAULT, FaultKind.FAILED_RECLOSING, FaultKind.SINGLE_POLE}
)


class State(Enum):
    CLOSED = auto()
    FAULTED = auto()
    """Closed, with a short circuit just inside its first end."""
    OPEN_AT_FIRST_END = auto()
    ONE_POLE_OPEN = auto()
    OPEN = auto()


@dataclass(frozen=True)
class Operation:
    time: Micros
    state: State


def operations(fault: Fault) -> list[Operation]:
    """List the states that a fault of a branch takes it through."""
    cleared = [(0, State.FAULTED), (CLEARING_TIME, State.OPEN)]
    steps = {
        FaultKind.TRIP: [(0, State.OPEN_AT_FIRST_END)] * bool(fault.growth) + [(fault.growth, State.OPEN)],
        FaultKind.OPEN_END: [(0, State.OPEN_AT_FIRST_END)],
        FaultKind.LINE_FAULT: cleared,
        FaultKind.FAILED_RECLOSING: cleared + [(CLEARING_TIME + DEAD_TIME + after, state) for after, state in cleared],
        FaultKind.SINGLE_POLE: [(0, State.FAULTED), (CLEARING_TIME, State.ONE_POLE_OPEN)],
    }[fault.kind]
    found = [Operation(fault.start + after, state) for after, state in steps]
    if fault.end is None:
        return found
    return [*(each for each in found if each.time < fault.end), Operation(fault.end, State.CLOSED)]


def state_at(fault: Fault, time: Micros | None) -> State:
    """With no time, return the state that the branch is left in until the fault ends."""
    passed = [each for each in operations(fault) if (each.time != fault.end if time is None else each.time <= time)]
    return passed[-1].state if passed else State.CLOSED


def admittance_in(state: State, closed: Complexes) -> Complexes:
    """Return a branch's 2 × 2 admittance, in a state in which some current still flows."""
    if state == State.OPEN_AT_FIRST_END:
        return np.diag([0, closed[1, 1] - closed[0, 1] * closed[1, 0] / closed[0, 0]])
    return closed / ONE_POLE_IMPEDANCE if state == State.ONE_POLE_OPEN else closed
