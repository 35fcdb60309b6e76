"""What a domain's simulator supplies: a real network, and what perfect sensors would read on it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import Micros
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from simulators.scenario import Fault, FaultKind, Scenario


@dataclass(frozen=True)
class Stretch:
    """Consecutive frames, and the true size of each fault at each of them (such as a leak's m³/h), by element."""

    readings: Readings
    sizes: dict[str, Floats] = field(default_factory=dict)


class Plant(ABC):
    """It sees no sensor faults, and adds no measurement noise."""

    usual_step: ClassVar[float]
    usual_duration: ClassVar[Micros]
    fault_kinds: ClassVar[frozenset[FaultKind]]

    @abstractmethod
    def __init__(self, network: Any, site: Site, scenario: Scenario) -> None: ...

    @abstractmethod
    def elements(self, kind: FaultKind) -> Sequence[str]:
        """List where a fault of this kind can be put."""

    @abstractmethod
    def complete(self, fault: Fault, others: Sequence[Fault], random: np.random.Generator) -> Fault:
        """Choose a plausible element and size where they are left out, given the faults chosen so far."""

    @abstractmethod
    def run(self, times: Iterator[Ints], faults: Sequence[Fault], random: np.random.Generator) -> Iterator[Stretch]:
        """Yield one stretch, in inside units, for each array of times. Angles need not be wrapped."""
