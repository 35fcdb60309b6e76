"""What operators can tell a detector."""

from dataclasses import dataclass
from math import isfinite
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
class NothingFound:
    """A crew searched these elements in vain. With none named, it searched around the first candidate."""

    subject: str
    elements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Found:
    """A crew found the fault on this element. It stays open until it is repaired."""

    subject: str
    element: str


@dataclass(frozen=True)
class Legitimate:
    """The anomaly is real, but no fault: a new customer, say."""

    subject: str


@dataclass(frozen=True)
class Swapped:
    """A sensor was replaced or calibrated, so its new zero is right."""

    sensor: str


@dataclass(frozen=True)
class Setting:
    """A valve or pump was given a new setting, in the network file's units."""

    element: str
    value: float

    def __post_init__(self) -> None:
        if not isfinite(self.value):
            raise InputError("a setting must be a finite number")


@dataclass(frozen=True)
class PlannedWork:
    """Readings from `start` until just before `until` raise nothing and teach nothing.

    Work on some `elements` excuses only what happens there, and the rest of the network is still watched.
    """

    start: Micros
    until: Micros
    note: str = ""
    elements: tuple[str, ...] = ()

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


CrewReport: TypeAlias = NothingFound | Found | Legitimate
AboutAnomaly: TypeAlias = Acknowledge | Repaired | CrewReport
FieldNews: TypeAlias = CrewReport | Swapped | Setting
"""The commands that are passed on to the domain's model, by `Detector._hear`."""
Command: TypeAlias = AboutAnomaly | Swapped | Setting | PlannedWork | Resume | Switch
