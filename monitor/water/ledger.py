"""The open leaks, blockages and suspect sensors. The twin holds them, so the next is sought in a clean residual."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import Micros
from monitor.core.events import Candidate
from monitor.water.belief import Belief


@dataclass
class Leak:
    """In the filter it has its flow, its growth in a day and, while young, a white vector u.

    Its signature is `centre` + `spread`·u, so the filter goes on learning where it is. Once it is settled, u is
    gone, and `spread` tells how uncertain `centre` stayed.
    """

    state: int
    young: bool
    centre: Floats
    spread: Floats
    doubt: Floats
    """The covariance of the error in its signature under flows that the filter has not seen."""
    likelihoods: Floats
    """The probability of each pipe by likelihood alone, which is where the twin puts it."""
    probabilities: Floats
    """As ranked."""
    onset: Micros
    found: Micros
    counted: Micros
    """Until when `volume` is summed."""
    changed: Micros
    """When its flow was last seen to change."""
    weighed: Micros = 0
    abrupt: bool = True
    log_odds: float = 0.0
    chance: float = 0.0
    """That it is within a crew's reach of the likeliest pipe."""
    confirmed: bool = False
    """A leak that was found on weak evidence is no event until later readings bear it out."""
    located: bool = False
    sent_to: int | None = None
    """The pipe that was named when a crew last became worth sending."""
    flow_factor: float = 1.0
    """The m³/h for one unit of its flow state."""
    flow: float = 0.0
    largest_flow: float = 0.0
    volume: float = 0.0
    told_size: float = 0.0
    subject: str | None = None
    first: int | None = None
    """The pipe that leads the candidates."""

    @classmethod
    def found_at(
        cls, now: Micros, state: int, centre: Floats, spread: Floats, doubt: Floats, likelihoods: Floats
    ) -> "Leak":
        return cls(state, True, centre, spread, doubt @ doubt.T, likelihoods, likelihoods, now, now, now, now)

    @property
    def place(self) -> slice:
        """The states of u."""
        return slice(self.state + 2, self.state + 2 + self.young * len(self.centre))

    def signature(self, belief: Belief) -> Floats:
        return np.asarray(self.centre + self.spread @ belief.mean[self.place]) if self.young else self.centre

    def uncertainty(self, belief: Belief) -> Floats:
        """Return the covariance of the signature."""
        inner = belief.covariance[self.place, self.place] if self.young else np.eye(len(self.centre))
        return np.asarray(self.spread @ inner @ self.spread.T)


@dataclass
class Suspect:
    """A gauge that disagrees with all the others, and is left out until it agrees again."""

    gauge: int
    onset: Micros
    found: Micros
    drifting: bool
    zero: float | None = None
    """A level's offset before. The twin can't do without a level, so its offset is followed instead."""
    agrees_since: Micros | None = None
    error: float = 0.0
    material: bool = False
    told_size: float = 0.0
    subject: str | None = None


@dataclass
class Blockage:
    link: int
    onset: Micros
    candidates: tuple[Candidate, ...]
    log_odds: float
    quiet: bool = False
    """Found by the fit, whose report names it, and so no event."""
    subject: str | None = None


@dataclass
class Ledger:
    leaks: list[Leak] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    blockages: list[Blockage] = field(default_factory=list)
    closed: list[tuple[str, str]] = field(default_factory=list)
    """The subjects that are still to be cleared, and why."""
    volumes: dict[str, float] = field(default_factory=dict)
    """The m³ that those which are leaks have lost in all."""
    runaways: dict[int, Micros] = field(default_factory=dict)
    """The pipes on which a leak grew beyond belief, and when."""

    @property
    def entries(self) -> list[Leak | Suspect | Blockage]:
        return [*self.leaks, *self.suspects, *self.blockages]

    @property
    def distrusted(self) -> list[int]:
        return [suspect.gauge for suspect in self.suspects if suspect.zero is None]

    @property
    def shut(self) -> list[int]:
        return [blockage.link for blockage in self.blockages]

    def close(self, entry: Leak | Suspect | Blockage, reason: str) -> None:
        self.leaks = [leak for leak in self.leaks if leak is not entry]
        self.suspects = [suspect for suspect in self.suspects if suspect is not entry]
        self.blockages = [blockage for blockage in self.blockages if blockage is not entry]
        if entry.subject is not None:
            self.closed.append((entry.subject, reason))
            if isinstance(entry, Leak):
                self.volumes[entry.subject] = entry.volume
