"""What a simulation is asked for."""

from dataclasses import dataclass
from enum import StrEnum

from monitor.core.clock import Micros


class FaultKind(StrEnum):
    LEAK = "leak"
    """On a pipe. Size: m³/h at the pipe's usual pressure. Its end is the repair."""
    SHUT = "shut"
    """A pipe or valve is closed."""
    TRIP = "trip"
    """A branch opens. Its end is the reclosing. Growth: how much later its second breaker opens."""
    OPEN_END = "open_end"
    """A branch opens at its first bus alone."""
    LINE_FAULT = "line_fault"
    """A short circuit on a branch, which its breakers clear. Its end is a reclosing that holds."""
    FAILED_RECLOSING = "failed_reclosing"
    """The same, and half a second later a reclosing onto the fault, which opens the branch again."""
    SINGLE_POLE = "single_pole"
    """A short circuit that one phase's breakers clear. Its end, by default a second later, is their reclosing."""
    LOAD_STEP = "load_step"
    """On a bus. Size: MW."""
    GENERATOR_TRIP = "generator_trip"
    """On a bus."""
    SHORT_CIRCUIT = "short_circuit"
    """On a bus. Its end is the clearing."""
    STUCK = "stuck"
    SILENT = "silent"
    OFFSET = "offset"
    """Size: in the sensor's unit. On a PMU this is a clock jump."""
    DRIFT = "drift"
    """An offset that reaches its size over `growth`."""


class Filters(StrEnum):
    """The PMUs' performance class under IEEE C37.118.1."""

    NONE = "none"
    P = "p"
    M = "m"
    MIXED = "mixed"


SENSOR_FAULTS = frozenset({FaultKind.STUCK, FaultKind.SILENT, FaultKind.OFFSET, FaultKind.DRIFT})


@dataclass(frozen=True)
class Fault:
    """The simulator chooses an `element` or `size` that is left out."""

    kind: FaultKind
    start: Micros
    element: str | None = None
    end: Micros | None = None
    size: float | None = None
    growth: Micros = 0
    """How long it takes to reach its size."""


@dataclass(frozen=True)
class Scenario:
    start: Micros
    duration: Micros
    step: float
    """µs between frames. Frame k is at `start + round(k * step)`."""
    faults: tuple[Fault, ...] = ()
    seed: int = 0
    """Alone fixes how the real network differs from its model; with `start`, fixes all else."""
    noise: float = 1.0
    """Measurement noise, as a multiple of what good sensors have."""
    model_error: float = 0.1
    """The largest relative error of the network file's parameters."""
    missing: float = 0.0
    """The share of values that are lost at random."""
    load_scale: float = 1.0
    """Demand or load at the start, as a multiple of the network file's..."""
    load_ramp: float = 0.0
    """...and what is added to that multiple by the end."""
    filters: Filters = Filters.NONE
