"""What the detector remembers, and what is derived from that. All three tests share it."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import SECOND, Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.telemetry.sensors import Site
from monitor.power.detection.fitting import LEVEL_SPAN, SLOWEST_RECORDED, Learned
from monitor.power.detection.frame_buffer import FrameBuffer
from monitor.power.detection.ledger import EventEmitter, Ledger
from monitor.power.detection.recorder import Recorder
from monitor.power.detection.trend import Trend
from monitor.power.diagnosis.classifier import Classifier, prepare
from monitor.power.diagnosis.likelihood import Cause, Change
from monitor.power.diagnosis.pre_event import PreEventCache
from monitor.power.diagnosis.priors import hints_of
from monitor.power.diagnosis.stability import OUT_OF_STEP
from monitor.power.diagnosis.verdict import Verdict
from monitor.power.physics.ambient import LoadShape, Metric
from monitor.power.physics.angles import wrap
from monitor.power.physics.channels import Channels
from monitor.power.physics.currents import Currents
from monitor.power.physics.grid import Grid

WINDOW = 20 * SECOND
SHORT_WINDOW = LEVEL_SPAN + SECOND // 2  # after a start or a gap, and while something is waiting to clear
SWINGS_FADE = 2 * SECOND  # after an event, before the frames that make the next level
LEAST_CLOCK_JUMP = np.radians(0.25)  # about half of the phase error that IEEE C37.118 allows a PMU
LEAST_SAMPLES = 10  # that a covariance must have learned before its test starts
# What snapshots call these fields of `Memory`.
_STORED_NAMES = {"buffer": "tape", "post_event": "aftermath", "next_learning": "lesson"}


@dataclass
class Jump:
    """A jump that has yet to be decided."""

    frame: int
    verdict: Verdict | None = None
    """On its first `weighed_frames`, while we wait to see whether a second jump follows."""
    weighed_frames: int = 0


@dataclass
class Episode:
    """Transients that are being recorded, to be judged together."""

    trigger: Micros
    due: Micros
    closed: Mask
    """The topology before it."""
    earliest: Micros
    """Frames before this hold the previous event."""
    onset: Micros = 0
    reviewed: Micros | None = None
    """When it was last reviewed."""
    verdict: Verdict | None = None
    switched: tuple[int, ...] = ()
    settled: bool = False
    """Whether only another transient would call for another review."""


@dataclass
class PostEventWindow:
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


class Memory(msgspec.Struct, rename=_STORED_NAMES):
    learned: Learned
    ledger: Ledger
    buffer: FrameBuffer
    window_start: int = 0
    """As an index into the buffer."""
    due: Micros = 0
    """When the window closes."""
    next_learning: Micros = 0
    """When the covariance of the increments is next updated."""
    jump: Jump | None = None
    post_event: PostEventWindow | None = None
    level_ratio: float = 0.0
    """The latest change of level's energy, over the limit."""
    episode: Episode | None = None
    contradicted: tuple[int, ...] = ()
    """The branches whose current did not fit their state at the last window, and that have been weighed for it."""
    look: Micros | None = None
    """When enough frames will have come to examine a faint step."""
    recorder: Recorder = msgspec.field(default_factory=Recorder)
    """All sensors' latest frames; the `buffer` has only the angles."""
    trend: Trend = msgspec.field(default_factory=Trend)


class Watch:
    """The memory together with the model, and the islands and whitening that follow from them."""

    def __init__(self, case: Grid, site: Site, shape: LoadShape, memory: Memory, book: AnomalyBook) -> None:
        self.case, self.shape, self.memory, self.book = case, shape, memory, book
        self.channels = Channels(case, site)
        self.names, self.buses = self.channels.names, self.channels.buses
        self.case_angles = np.angle(case.voltage[self.buses])
        self.pre_events = PreEventCache(case, self.buses)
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
        self.believed = np.where(learned.delays, -1, self.islands)
        self.believed[list(ledger.clocks)] = -1
        ready = learned.steps.rolling.weight >= LEAST_SAMPLES and not self.slow and self.believed.max() >= 0
        self.metric = Metric(learned.steps.covariance(self.shape), self.believed) if ready else None

    @property
    def slow(self) -> bool:
        """Whether each frame is a window by itself."""
        return self.memory.learned.interval >= SHORT_WINDOW

    @property
    def records(self) -> bool:
        """Whether frames come fast enough for episodes."""
        return 0 < self.memory.learned.interval <= SLOWEST_RECORDED

    @property
    def out_of_step(self) -> bool:
        """Whether the grid has lost synchronism, when no model of it holds."""
        subject = self.memory.ledger.instability
        return subject is not None and self.book.anomalies[subject].finding.evidence["cause"] == OUT_OF_STEP

    @property
    def now(self) -> Micros:
        """The time of the latest frame."""
        parts = self.memory.recorder.parts  # a snapshot of the first release has none
        return int((parts[-1] if parts else self.memory.buffer).times[-1])

    def currents(self, span: Micros = SECOND) -> Currents:
        """Return the medians over the latest frames. For less than a second, PMUs with bad clocks are left out."""
        recorder, channels = self.memory.recorder, self.channels
        measured = bool(recorder.parts) and len(channels.terminals) > 0
        frames = recorder.since(self.now - span, channels.width).values if measured else np.empty((0, channels.width))
        currents = Currents.of(channels, frames)
        if span < SECOND:
            currents.magnitudes[np.append(self.believed, 0)[currents.signals.clock] < 0] = np.nan
        return currents

    def hints(self, closed: Mask, currents: Currents | None = None) -> Floats:
        """Return the log odds that orders and currents add to each branch's switching from this topology."""
        states = currents.states(self.case) if currents else np.zeros(len(closed), np.int64)
        orders = self.memory.ledger.orders
        return hints_of(closed, states, [branch for branch in orders if orders[branch].closed != closed[branch]])

    def close_after(self, now: Micros, span: Micros) -> None:
        self.memory.due = now + (0 if self.slow else span)

    def expect_level(self, onset: Micros, now: Micros) -> PostEventWindow:
        """Note an event, and close the window once its swings have faded."""
        memory = self.memory
        memory.post_event = memory.post_event or PostEventWindow(onset, memory.ledger.closed.copy())
        memory.due = min(now + SWINGS_FADE + LEVEL_SPAN, memory.post_event.onset + WINDOW)
        return memory.post_event

    def classifier(self, closed: Mask, before: Floats, change: Change, currents: Currents | None) -> Classifier | None:
        return Classifier.of(self.pre_events, closed, self._believable(before), change, self.hints(closed, currents))

    def prepare_classifier(self, closed: Mask, before: Floats, regimes: tuple[bool, ...]) -> None:
        prepare(self.pre_events, closed, self._believable(before), self.memory.buffer.angles[-1], regimes)

    def emitter(self, grid: Grid, now: Micros, onset: Micros, evidence: dict[str, Any]) -> EventEmitter:
        signals = self.channels.signals
        watched = signals.far_buses(grid)[(signals.terminal < 0) | grid.closed[signals.terminal // 2]]
        return EventEmitter(self.memory.ledger, self.book, grid, now, onset, evidence, watched)

    def blame_clocks(self, emitter: EventEmitter, classifier: Classifier, verdict: Verdict) -> dict[int, float]:
        """Raise a fault for each channel of the likeliest clock, and return how far each jumped."""
        blamed, angles = (
            np.isin(classifier.pre_event.channels, verdict.of(Cause.CLOCK)[0].elements),
            classifier.change.angles,
        )
        jumps = wrap(angles - np.median(angles[~blamed] if not blamed.all() else angles))
        blamed &= np.abs(jumps) >= LEAST_CLOCK_JUMP
        faulty = dict(zip(classifier.pre_event.channels[blamed].tolist(), jumps[blamed].tolist(), strict=True))
        for channel, jump in faulty.items():
            emitter.clock(channel, self.names[channel], jump, verdict.probability(Cause.CLOCK))
        return faulty

    def _believable(self, angles: Floats) -> Floats:
        return np.where(self.believed >= 0, angles, np.nan)
