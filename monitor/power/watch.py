"""What the detector remembers, and what follows from that. Both tests work on it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monitor.core.anomalies import AnomalyBook
from monitor.core.arrays import Floats, Mask
from monitor.core.clock import SECOND, Micros
from monitor.core.sensors import Site
from monitor.power.ambient import LoadShape, Metric
from monitor.power.angles import wrap
from monitor.power.fitting import LEVEL_SPAN, Learned
from monitor.power.grid import Grid
from monitor.power.hearing import Hearing, prepare
from monitor.power.ledger import Ledger, Scribe
from monitor.power.likelihood import Cause, Change
from monitor.power.scene import Scenery
from monitor.power.tape import Tape
from monitor.power.verdict import Verdict

WINDOW = 20 * SECOND
SHORT_WINDOW = LEVEL_SPAN + SECOND // 2  # after a start or a gap, and while something is waiting to clear
SWINGS_FADE = 2 * SECOND  # after an event, before the frames that make the next level
LEAST_CLOCK_JUMP = np.radians(0.25)  # about half of the phase error that IEEE C37.118 allows a PMU
LEAST_SAMPLES = 10  # that a covariance must have learned before its test starts


@dataclass
class Jump:
    """A jump whose episode is under way."""

    frame: int
    verdict: Verdict | None = None
    """On its first `weighed_frames`, while we wait to see whether a second jump follows."""
    weighed_frames: int = 0


@dataclass
class Aftermath:
    """The time from an event until the next level is known."""

    onset: Micros
    closed: Mask
    """The topology that the baseline had."""
    verdict: Verdict | None = None
    fault: Verdict | None = None
    """On the short circuit with which the event began."""
    switched: tuple[int, ...] = ()
    comparable: bool = True
    """Whether one event alone lies between the baseline and the next level."""


@dataclass
class Memory:
    learned: Learned
    ledger: Ledger
    tape: Tape
    window_start: int = 0
    """On the tape."""
    due: Micros = 0
    """When the window closes."""
    lesson: Micros = 0
    """From when the increments' covariance learns again."""
    jump: Jump | None = None
    aftermath: Aftermath | None = None
    level_ratio: float = 0.0


class Watch:
    def __init__(self, case: Grid, site: Site, shape: LoadShape, memory: Memory, book: AnomalyBook) -> None:
        self.case, self.shape, self.memory, self.book = case, shape, memory, book
        self.names = site.names()
        self.buses = case.bus_indices([sensor.element for sensor in site.sensors])
        self.case_angles = np.angle(case.voltage[self.buses])
        self.scenery = Scenery(case, self.buses)
        self._closed = np.empty(0, dtype=bool)
        self.refresh()

    def refresh(self) -> None:
        """Follow a change in the ledger or in what was learned."""
        ledger, learned = self.memory.ledger, self.memory.learned
        if not np.array_equal(self._closed, ledger.closed):
            self._closed = ledger.closed.copy()
            self.bus_islands = replace(self.case, closed=ledger.closed).islands()
        self.islands = self.bus_islands[self.buses]
        # The island of each channel that can be believed, and -1 for the others.
        self.believed = self.islands.copy()
        self.believed[list(ledger.clocks)] = -1
        ready = learned.steps.rolling.weight >= LEAST_SAMPLES and not self.slow and self.believed.max() >= 0
        self.metric = Metric(learned.steps.covariance(self.shape), self.believed) if ready else None

    @property
    def slow(self) -> bool:
        """Whether each frame is a window by itself."""
        return self.memory.learned.interval >= SHORT_WINDOW

    def close_after(self, now: Micros, span: Micros) -> None:
        self.memory.due = now + (0 if self.slow else span)

    def expect_level(self, onset: Micros, now: Micros) -> Aftermath:
        memory = self.memory
        memory.aftermath = memory.aftermath or Aftermath(onset, memory.ledger.closed.copy())
        memory.due = min(now + SWINGS_FADE + LEVEL_SPAN, memory.aftermath.onset + WINDOW)
        return memory.aftermath

    def hear(self, closed: Mask, before: Floats, change: Change) -> Hearing | None:
        return Hearing.of(self.scenery, closed, self._believable(before), change)

    def prepare_to_hear(self, closed: Mask, before: Floats, regimes: tuple[bool, ...]) -> None:
        prepare(self.scenery, closed, self._believable(before), self.memory.tape.angles[-1], regimes)

    def scribe(self, hearing: Hearing, now: Micros, onset: Micros, evidence: dict[str, Any]) -> Scribe:
        return Scribe(self.memory.ledger, self.book, hearing.grid, now, onset, evidence)

    def blame_clocks(self, scribe: Scribe, hearing: Hearing, verdict: Verdict) -> dict[int, float]:
        """Raise a fault for each channel of the likeliest clock, and return how far each jumped."""
        blamed, angles = np.isin(hearing.scene.channels, verdict.of(Cause.CLOCK)[0].elements), hearing.change.angles
        jumps = wrap(angles - np.median(angles[~blamed] if not blamed.all() else angles))
        blamed &= np.abs(jumps) >= LEAST_CLOCK_JUMP
        faulty = dict(zip(hearing.scene.channels[blamed].tolist(), jumps[blamed].tolist(), strict=True))
        for channel, jump in faulty.items():
            scribe.clock(channel, self.names[channel], jump, verdict.probability(Cause.CLOCK))
        return faulty

    def _believable(self, angles: Floats) -> Floats:
        return np.where(self.believed >= 0, angles, np.nan)
