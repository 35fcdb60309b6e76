"""What operators can tell a detector."""

from dataclasses import dataclass
from typing import TypeAlias

from monitor.core.clock import DAY, Micros
from monitor.core.errors import InputError

# A network is not watched during planned work, so a mistyped year must not blind it for good.
LONGEST_WORK = 31 * DAY


@dataclass(frozen=True)
class Acknowledge:
    subject: str


@dataclass(frozen=True)
class Repaired:
    subject: str


@dataclass(frozen=True)
class PlannedWork:
    """Readings from `start` until just before `until` raise nothing and teach nothing."""

    start: Micros
    until: Micros
    note: str = ""

    def __post_init__(self) -> None:
        if not 0 < self.until - self.start <= LONGEST_WORK:
            raise InputError(f"planned work must end after it starts, and within {LONGEST_WORK // DAY} days")


@dataclass(frozen=True)
class Resume:
    """End the planned work that is under way, and call off any that is announced."""


@dataclass(frozen=True)
class Switch:
    """An element is opened or closed on purpose, so the change is no anomaly and the rest is still watched."""

    element: str
    closed: bool
    start: Micros | None = None
    """None is now."""
    until: Micros | None = None
    """When the element returns to its earlier state."""

    def __post_init__(self) -> None:
        if self.start is not None and self.until is not None and self.until <= self.start:
            raise InputError("a switching must end after it starts")


Command: TypeAlias = Acknowledge | Repaired | PlannedWork | Resume | Switch
