"""The coordinates in which every fault acts on the readings."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats
from monitor.water.calibration.basis import LeakBasis
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Amendment


@dataclass(frozen=True)
class Departure:
    """How the network differs from its calibration. The twin can hold all of it."""

    losses: Floats
    """(nodes,) in m³/h."""
    others: Floats
    """The effects that follow the `field`."""
    switched: tuple[int, ...] = ()
    """The links that are in the other state, in order."""

    def __add__(self, other: "Departure") -> "Departure":
        switched = tuple(sorted({*self.switched} ^ {*other.switched}))
        return Departure(self.losses + other.losses, self.others + other.others, switched)

    def same_sizes(self, other: "Departure") -> bool:
        return np.array_equal(self.losses, other.losses) and np.array_equal(self.others, other.others)

    def __neg__(self) -> "Departure":
        return Departure(-self.losses, -self.others, self.switched)


@dataclass(frozen=True)
class Assumption:
    """What the twin holds, and the effects that are added to its residuals afterwards.

    For a believed fault the two cancel. The twin then carries only what is not linear in the fault, and the search
    can still undo it. What is beyond question adds nothing back.
    """

    departure: Departure
    effects: Floats

    def __add__(self, other: "Assumption") -> "Assumption":
        return Assumption(self.departure + other.departure, self.effects + other.effects)


class Effects:
    """One vector: the losses in a leak basis, each gauge's offset, each flow meter's gain, each device's setting."""

    def __init__(self, instruments: Instruments, basis: LeakBasis) -> None:
        self.instruments, self.basis = instruments, basis
        sizes = len(basis.nodes), len(instruments.gauge_sensors), len(instruments.flow_links), len(instruments.devices)
        ends = np.cumsum([0, *sizes]).tolist()
        self.field, self.offsets, self.gains, self.settings = (slice(*ends[part : part + 2]) for part in range(4))
        self.size: int = ends[-1]
        self.none = Departure(np.zeros(basis.nodes.shape[1]), np.zeros(self.size - self.field.stop))

    def vector(self, departure: Departure) -> Floats:
        return np.concatenate([self.basis.nodes @ departure.losses, departure.others])

    def known(self, departure: Departure) -> Assumption:
        return Assumption(departure, np.zeros(self.size))

    def amendment(self, departure: Departure, solved_for: Departure) -> Amendment:
        """Tell a twin what is new. Its linearisations hold the losses and settings that they were `solved_for`."""
        whole, held = (np.concatenate([np.zeros(self.field.stop), each.others]) for each in (departure, solved_for))
        link_errors = np.zeros(len(self.instruments.network.link_ids))
        link_errors[self.instruments.devices] = (whole - held)[self.settings]
        return Amendment(link_errors, departure.losses - solved_for.losses, whole[self.offsets], whole[self.gains])
