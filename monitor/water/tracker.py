"""From slots to the ledger: the twin when the tripwire asks, and the filter every few days or when the screen asks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, Micros
from monitor.core.covariance import RollingCovariance
from monitor.water.block import pool
from monitor.water.calibration import Calibration
from monitor.water.evidence import Evidence, Signatures
from monitor.water.instruments import Instruments
from monitor.water.judge import Judge
from monitor.water.kalman import Filter, FilterState
from monitor.water.ledger import Blockage, Leak, Ledger, Suspect
from monitor.water.missing import Gaps
from monitor.water.priors import FARTHEST, LEAK_SHARE, MOST_LEAKAGE
from monitor.water.review import LeakReview
from monitor.water.routine import HOURS, TIERS, hour_of, wall_seconds
from monitor.water.screen import LEAST_SLOTS, Screen
from monitor.water.slots import Slots
from monitor.water.suspects import SuspectReview
from monitor.water.ticks import CONTEXT, Tripwire
from monitor.water.twin import ROOMY_ATLAS, Expectation, Recent, Residuals, by_anchor
from monitor.water.upkeep import Epoch, Lessons, Upkeep

# The rolling covariance and the hourly routine forget in this time.
NOISE_MEMORY = 60 * DAY
ROUTINE_MEMORY_BLOCKS = 20
# The filter steps after this long, and daily while it is new or a sensor is newly in doubt. After a leak is found
# it steps each time that the leak's age has doubled, and half as often once it is located.
LONGEST_BLOCK = 4 * DAY
NEW_STEPS = 20
# A leak may grow by this share of its flow within one block.
FORESEEN_SHARE = 0.35
# Until the filter has had this much, what surprises it is an error of the model and no change.
SETTLING = 2 * DAY // 3
# From these log odds on a change is followed as closely as one that is believed.
WARM = 4.0
# The tripwire is tried on bursts of this share of the network's demand, at so many nodes.
MODEST_BURST = LEAK_SHARE / 2
BURSTS_TRIED = 64


@dataclass
class Pending:
    """The slots since the filter's last step, and what they were compared with."""

    reference: Floats
    """The filter's effects and scales, as foreseen for `middle`."""
    growth: Floats
    """Of the leaks in a day, in leak coordinates."""
    middle: Micros
    due: Micros
    residuals: list[Residuals] = field(default_factory=list)
    seconds: list[Ints] = field(default_factory=list)
    terms: list[Floats] = field(default_factory=list)


@dataclass
class Track:
    """All that a tracker remembers."""

    state: FilterState
    ledger: Ledger
    epoch: Epoch
    pending: Pending
    recent: Recent
    rolling: list[RollingCovariance]
    scales: Floats
    """The routine's, as it has changed."""
    waiting: Slots
    """The day's slots, and a few before them. The twin has `seen` so many."""
    seen: int = 0
    slots: int = 0
    """That the filter has taken."""
    log_odds: float = 0.0
    tripwire: Tripwire | None = None


class Tracker:
    def __init__(
        self,
        instruments: Instruments,
        calibration: Calibration,
        track: Track | None = None,
        rank: Callable[[Evidence], Floats] | None = None,
    ) -> None:
        self._instruments, self._calibration = instruments, calibration
        self._signatures = Signatures(calibration.typical_anchor(instruments), calibration.basis)
        self._filter = Filter(instruments, calibration)
        self._screen = Screen(self._signatures.pipes, self._filter.layout)
        self._judge = Judge(self._filter, self._signatures, self._screen.pipes)
        self._leaks, self._suspects = LeakReview(self._filter, self._signatures, rank), SuspectReview(self._filter)
        self.track = self._starting() if track is None else track
        self._upkeep = Upkeep(instruments, calibration, self._screen, self.track.epoch)
        self._watched = instruments.channel_sensors
        self._tripwire = self.track.tripwire = self.track.tripwire or Tripwire.starting(
            len(self._watched), calibration.slot
        )
        nodes = np.linspace(0, instruments.network.junctions - 1, BURSTS_TRIED).astype(int)
        bursts = self._signatures.typical.to_demand[: instruments.metered, nodes].astype(float)
        self._bursts = MODEST_BURST * instruments.usual_demand * bursts

    def feed(self, slots: Slots) -> Iterator[Micros]:
        """Take slots, and yield the time of each frame after which the ledger may have changed."""
        track = self.track
        while len(slots):
            day = (track.waiting.times[-1] if len(track.waiting) else slots.times[0]) // DAY
            first_of_next = int(slots.times.searchsorted((day + 1) * DAY))
            fresh, track.waiting = len(track.waiting), track.waiting + slots[: first_of_next + 1]
            waiting, values = track.waiting, track.waiting.values[:, self._watched]
            ending, needed = self._tripwire.ticks(waiting.times, values)
            # A whole day at once could call for more anchors than a large network has room for.
            needed |= ending & (self._upkeep.atlas.capacity < ROOMY_ATLAS)
            needed[-1] |= (day_over := first_of_next < len(slots))
            for last in (fresh + np.flatnonzero((ending | needed)[fresh:])).tolist():
                if needed[last] or waiting.times[last] >= track.pending.due:
                    start, track.seen = track.seen, last + 1
                    if self._tick(waiting[start : last + 1], waiting.values[: last + 1][-LEAST_SLOTS:]):
                        yield int(waiting.decided[last])
            if day_over:
                count = len(waiting) - int(waiting.times.searchsorted(day * DAY))
                self._tripwire.learn(values, count, self._bursts, self._calibration.slot)
                track.waiting = waiting[-CONTEXT:]
                track.seen = len(track.waiting)
            slots = slots[first_of_next + 1 :]

    def finish(self) -> None:
        """Learn from what is left of a history, which the next readings need not continue."""
        track = self.track
        if len(track.waiting) > track.seen:
            self._tick(track.waiting[track.seen :], track.waiting.values[:0])
        if track.pending.residuals:
            self._step(None, track.recent.time, np.zeros(len(self._instruments.gauge_sensors), bool))
        self.drop_pending()

    def drop_pending(self) -> None:
        """Forget the slots that the filter has not seen, because what follows will not continue them."""
        track = self.track
        track.waiting, track.seen, track.state.bank.hypotheses = track.waiting[:0], 0, []
        self._next_block(track.recent.time, 0)
        track.pending.due = 0

    def strike(self, entry: Leak | Suspect | Blockage) -> None:
        """Take an entry out on an operator's word. If it is still there, it will be found again."""
        state, ledger = self.track.state, self.track.ledger
        if isinstance(entry, Leak):
            self._filter.remove(state, ledger, entry, "operator", entry.flow)
        elif isinstance(entry, Suspect):
            self._suspects.release(state, ledger, entry, "operator")
        else:
            self._filter.shake(state)
            ledger.close(entry, "operator")
        self.drop_pending()

    @property
    def _settled(self) -> bool:
        return self.track.slots * self._calibration.slot >= SETTLING

    def _starting(self) -> Track:
        instruments, calibration, layout = self._instruments, self._calibration, self._filter.layout
        baseline, memory = calibration.baseline, NOISE_MEMORY / calibration.slot / TIERS
        errors = np.zeros(len(calibration.error_directions))
        nothing = Lessons(errors, np.zeros_like(baseline.losses), np.zeros_like(baseline.offsets), baseline.shut)
        return Track(
            self._filter.starting(),
            Ledger(blockages=[Blockage(link, 0, (), 0.0, quiet=True) for link in baseline.shut]),
            Epoch(nothing, nothing),
            Pending(np.zeros(layout.fixed), np.zeros(layout.field.stop), 0, 0),
            Recent.starting(instruments, calibration.modes[0]),
            [RollingCovariance.empty(instruments.channels, memory) for _ in range(TIERS)],
            calibration.routine.scales.copy(),
            Slots.empty(len(instruments.site.sensors)),
        )

    def _expected_scales(self, seconds: Ints) -> tuple[Floats, Ints]:
        """Return the scale of demand that is foreseen for each slot, and the slots' tiers."""
        layout, reference = self._filter.layout, self.track.pending.reference
        tiers = self._calibration.routine.tiers(self._instruments.network, seconds)
        return self.track.scales[hour_of(seconds)] + reference[layout.scale] + reference[layout.tiers][tiers], tiers

    def _tick(self, slots: Slots, latest: Floats) -> bool:
        """Compare some slots with the twin, and return whether the filter took a step."""
        track, pending, upkeep = self.track, self.track.pending, self._upkeep
        seconds = wall_seconds(slots.times, self._instruments.site.timezone)
        scales = self._expected_scales(seconds)[0]
        clock = seconds + self._calibration.routine.phase
        expected = Expectation(clock, np.maximum(scales, 0.02), upkeep.amendment, track.ledger.distrusted)
        if slots.times[-1] // DAY > track.recent.time // DAY:
            track.epoch.chart.forgive()
        residuals = upkeep.twin.compare(slots, expected, track.recent)
        if not len(residuals):
            return False
        if len(residuals) < len(slots):
            solved = np.isin(slots.times, residuals.times)
            seconds, scales = seconds[solved], scales[solved]
        if not pending.due:
            pending.due, pending.middle = int(slots.times[0]) + DAY, int(slots.times[0])
        residuals.white[:] += residuals.per_scale * (residuals.scales - scales)[:, None]
        pending.residuals.append(residuals)
        pending.seconds.append(seconds)
        pending.terms.append(self._terms(self._trusted(residuals)))

        now, state = int(slots.times[-1]), track.state
        onset = self._screen.onset(pending.terms, 2 * state.unrest.sum(), state.inflation) if self._settled else None
        due = now >= pending.due and sum(map(len, pending.residuals)) >= LEAST_SLOTS
        if onset is None and not (due or upkeep.atlas.full):
            return False
        gauges = self._instruments.pick(latest, self._instruments.gauge_sensors)
        self._step(onset, now, (gauges == gauges[-1:]).all(axis=0) & (len(latest) == LEAST_SLOTS))
        return True

    def _trusted(self, residuals: Residuals) -> Residuals:
        """Mark the distrusted gauges as missing."""
        if not (gauges := self.track.ledger.distrusted):
            return residuals
        missing = residuals.missing.copy()
        missing[:, gauges] = True
        return replace(residuals, missing=missing)

    def _terms(self, residuals: Residuals) -> Floats:
        pending, parts, order = self.track.pending, [], []
        days = np.clip((residuals.times - pending.middle) / DAY, -LONGEST_BLOCK / DAY, LONGEST_BLOCK / DAY)
        for number, rows in by_anchor(residuals.anchors):
            anchor, per_scale = self._upkeep.atlas.anchors[number], residuals.per_scale[rows]
            design = self._upkeep.design(anchor)
            white = residuals.white[rows] - days[rows, None] * (
                design.matrix[:, : len(pending.growth)] @ pending.growth
            )
            if (missing := residuals.missing[rows]).any():
                seen = Gaps(anchor, missing).seen(np.stack([white, per_scale], axis=1))
                white, per_scale = seen[:, 0], seen[:, 1]
            parts.append(self._screen.terms(white, per_scale, design.probes))
            order.append(rows)
        return np.concatenate(parts)[np.concatenate(order).argsort()]

    def _step(self, onset: int | None, now: Micros, frozen: Mask) -> None:
        """Run the filter over the pending slots, in two blocks if a change seems to begin among them, and decide."""
        track, pending, anchors = self.track, self.track.pending, self._upkeep.atlas.anchors
        state, ledger = track.state, track.ledger
        read, seconds = Residuals.join(pending.residuals), np.concatenate(pending.seconds)
        trusted, (scales, tiers) = self._trusted(read), self._expected_scales(seconds)
        settled = self._settled
        track.slots += len(read)
        for rows, sudden in (slice(onset or 0), False), (slice(onset, None), onset is not None):
            if len(part := trusted[rows]):
                self._filter.advance(state, ledger, int(part.times[0] + part.times[-1]) // 2)
                if settled:
                    state.bank.start(int(part.times[0]), len(state.belief.mean), self._filter.layout, sudden=sudden)
                block = pool(part, tiers[rows], anchors, self._upkeep.design, track.rolling)
                self._filter.observe(state, ledger, block, pending.reference)
        if onset is None:
            self._learn_routine(seconds, tiers, read.scales - scales)
        self._suspects.review(state, ledger, read, trusted, anchors, now)

        verdict, track.log_odds = self._judge.decide(state, ledger, now, frozen)
        if verdict is not None:
            verdict.carry_out()
            state.bank.hypotheses = []
        self._leaks.review(state, ledger, now)
        self._next_block(now, self._pause(now))

    def _pause(self, now: Micros) -> Micros:
        state, ledger = self.track.state, self.track.ledger
        watching = any(not s.material and now - s.found < LONGEST_BLOCK for s in ledger.suspects)
        pauses = [LONGEST_BLOCK if state.steps > NEW_STEPS and not watching else DAY]
        for leak in ledger.leaks:
            flow, growth = np.abs(state.belief.mean[leak.state : leak.state + 2])
            pauses.append(max(now - (leak.onset if leak.abrupt else leak.found - DAY), 0) * (1 + 2 * leak.located))
            if growth * LONGEST_BLOCK / DAY > FORESEEN_SHARE * flow and leak.confirmed:
                pauses.append(max(int(DAY * FORESEEN_SHARE * flow / growth), DAY))
        if self.track.log_odds > WARM and state.bank.hypotheses:
            pauses.append(min(now - max(state.bank.hypotheses, key=lambda h: h.strength).onset, DAY))
        return min(pauses)

    def _learn_routine(self, seconds: Ints, tiers: Ints, surprises: Floats) -> None:
        """Follow changes of shape within each tier. Its mean is the filter's business."""
        surprises = np.clip(surprises - np.median(surprises), -0.5, 0.5)
        surprises -= (np.bincount(tiers, surprises) / np.maximum(np.bincount(tiers), 1))[tiers]
        hours = hour_of(seconds)
        means = np.bincount(hours, surprises, HOURS) / np.maximum(np.bincount(hours, minlength=HOURS), 1)
        self.track.scales += means / ROUTINE_MEMORY_BLOCKS

    def _next_block(self, now: Micros, pause: Micros) -> None:
        """Hand the twin all that the filter has learned, so that its linear model only has to carry what is new."""
        track, layout, basis = self.track, self._filter.layout, self._calibration.basis
        state, belief, middle = track.state, track.state.belief, now + pause // 2
        errors = np.clip(
            track.epoch.latest.errors + state.directions @ belief.mean[layout.errors].astype(np.float32),
            -FARTHEST,
            FARTHEST,
        )
        belief.mean[layout.errors] = 0
        effects, days = self._filter.effects(belief, track.ledger), self._filter.forecast_days(state, middle)
        on_pipes, growth = np.zeros(len(self._signatures.log_prior)), np.zeros(layout.field.stop)
        for leak in track.ledger.leaks:
            flow, daily = belief.mean[leak.state : leak.state + 2]
            on_pipes += max(flow + days * daily, 0) * leak.flow_factor * leak.likelihoods
            growth += daily * leak.signature(belief)
        effects[layout.field] += days * growth
        losses = self._signatures.on_nodes(on_pipes)
        losses += basis.lift @ (effects[layout.field] - basis.nodes @ losses)
        losses *= MOST_LEAKAGE / max(np.abs(losses).sum() / self._instruments.usual_demand, MOST_LEAKAGE)
        track.pending = Pending(effects, growth, middle, now + pause)
        self._upkeep.teach(Lessons(errors, losses, effects[layout.offsets], track.ledger.shut))
