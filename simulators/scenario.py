"""What a simulation is asked for."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from monitor.core.clock import Micros


class FaultKind(StrEnum):
    LEAK = "leak"
    """On a pipe. Size: m³/h at the pipe's usual pressure. Its end is the repair."""
    SHUT = "shut"
    """A pipe or valve is closed."""
    OPENING = "opening"
    """A pipe or valve that the file has closed is opened."""
    SETTING_CHANGE = "setting_change"
    """On a pressure valve. Size: the m that are added to its setting."""
    INFLOW = "inflow"
    """Water comes in unmetered at the start of a pipe. Size: m³/h."""
    DRAW = "draw"
    """Water is drawn at the start of a pipe, as from a hydrant, by default for two hours. Size: m³/h."""
    RECURRING_USE = "recurring_use"
    """The same for four hours of every day, from the hour of its start."""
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
    GAIN = "gain"
    """Size: the share by which a sensor reads too high."""


class Filters(StrEnum):
    """The PMUs' performance class under IEEE C37.118.1."""

    NONE = "none"
    P = "p"
    M = "m"
    MIXED = "mixed"


SENSOR_FAULTS = frozenset({FaultKind.STUCK, FaultKind.SILENT, FaultKind.OFFSET, FaultKind.DRIFT, FaultKind.GAIN})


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
    roughness: float = 1.0
    """Of a water network: how far its districts, pipes and sensors stray, as a multiple of a usual town's."""
    demand_series: Path | None = None
    """Real inflows of districts, whose swings a water network's districts then follow."""
