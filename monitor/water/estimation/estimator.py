"""From slots to the believed faults: the twin, the filter and the search, once for each block."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, Micros
from monitor.water.calibration.fitting import Calibration
from monitor.water.estimation.blocks import BLOCK_S
from monitor.water.estimation.causes import Cause, Causes
from monitor.water.estimation.cutting import CONTEXT, WIDTH, Tripwire, regular_end
from monitor.water.estimation.effects import Effects
from monitor.water.estimation.faults import Fault
from monitor.water.estimation.feedback import Feedback, Solved
from monitor.water.estimation.kalman import Kalman, Window
from monitor.water.estimation.late_values import merged
from monitor.water.estimation.ordinary import FIRST_VARIANCES, Ordinary
from monitor.water.estimation.regression import Regression
from monitor.water.estimation.residuals import KeptReadings, ResidualSource
from monitor.water.estimation.search import Belief, Search
from monitor.water.estimation.signatures import Signatures
from monitor.water.estimation.switchings import SwitchingTrials
from monitor.water.hydraulics.clock import wall_seconds
from monitor.water.twin.comparison import Recent
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.slots import Slots, slot_numbers

WINDOW = 50 * DAY
# This often the window moves on, and the variances are learned again.
UPKEEP = 10 * DAY
# A block whose residual has a χ² a channel above this has its noise variance multiplied by that χ².
OUTLYING = 3.0
LEARNING_ROUNDS = 6
# With fewer blocks than this, the variances are still far off, and are learned in several rounds.
YOUNG_BLOCKS = 60
MOST_RELINEARISATIONS = 3
# While variances are learned, a fault counts as noise below these log odds: any cause, and a leak.
PLAIN = 25.0
PLAIN_LEAK = 6.0
# Nothing is sought until the filter has had this many blocks.
SETTLING_BLOCKS = 4
# Slots are searched for the end of a block this many at a time.
LOOKAHEAD = 64
# Late values are used at once when they come to this share of what all sensors send in a day.
URGENT_SHARE = 0.25


@dataclass
class Estimate:
    """All that an estimator remembers."""

    window: Window
    variances: Floats
    solved: Solved
    readings: KeptReadings
    tripwire: Tripwire
    waiting: Slots
    """Those of the block that is not complete yet."""
    belief: Belief = field(default_factory=Belief)
    scanned: Micros = 0
    upkept: Micros = 0
    learned_until: Micros = 0
    """The end of the history from which the first variances came."""
    stale: Micros | None = None
    late_values: int = 0
    """So many have come for blocks since the `stale` time, which are yet to be compared again."""
    misfit: float = 1.0
    """The χ² a channel that the faults left of the newest block, and infinite if EPANET could not solve it."""


class Estimator:
    def __init__(self, instruments: Instruments, calibration: Calibration, estimate: Estimate | None = None) -> None:
        self.instruments, self.calibration = instruments, calibration
        self.effects = effects = Effects(instruments, calibration.basis)
        typical, ordinary = calibration.typical_linearisation(instruments), Ordinary(effects, calibration)
        self.causes = Causes(effects, Signatures(effects, typical))
        self._gauges = np.r_[instruments.channel_sensors, instruments.level_sensors[instruments.balanced]]
        self.estimate = estimate = estimate or Estimate(
            Window(np.zeros(ordinary.size), ordinary.first_covariance(FIRST_VARIANCES)),
            FIRST_VARIANCES,
            Solved(effects.none),
            KeptReadings(Recent.starting(instruments, calibration.modes[0]), effects.known(effects.none)),
            Tripwire.starting(len(self._gauges), calibration.slot),
            Slots.empty(len(instruments.site.sensors)),
        )
        self.kalman = Kalman(ordinary, estimate.window)
        self.search = Search(Regression(self.kalman), self.causes, estimate.belief)
        self.source = ResidualSource(Feedback(effects, calibration, estimate.solved), self.search, estimate.readings)
        self._switchings = SwitchingTrials(self.search, self.source)
        # The level of a tank does not jump with a burst.
        bursts = typical.to_loss()[: instruments.metered] @ effects.basis.lift @ self.search.scan.probes[effects.field]
        self._bursts = np.pad(bursts, ((0, len(instruments.balanced)), (0, 0)))

    def learn(self, history: Slots) -> None:
        """Learn the variances from a history, before it is fed."""
        estimate, ordinary, parts = self.estimate, self.kalman.ordinary, []
        while len(history) and (end := regular_end(self._seconds(history[:LOOKAHEAD]), self.calibration.slot)):
            parts.append(history[: end[0]])
            history = history[end[0] :]
        blocks = self.source.preview(parts)
        variances = estimate.variances
        for _ in range(LEARNING_ROUNDS if blocks else 0):
            covariance = ordinary.first_covariance(variances)
            kalman = Kalman(ordinary, Window(estimate.window.mean, covariance, None, blocks, [variances] * len(blocks)))
            residuals = np.array(kalman.innovations)
            misfits = (residuals**2).mean(axis=1)
            residuals /= np.sqrt(np.maximum(misfits / np.median(misfits) / OUTLYING, 1))[:, None]
            variances = kalman.learn(residuals, variances)
        self.start_with(variances, blocks[-1].end if blocks else 0)

    def learn_without_faults(self) -> None:
        """Learn again after the history has been fed, if a plain fault began in it. `learn` took that for noise."""
        estimate = self.estimate
        if any(_is_plain(fault) and not fault.trace.course.base for fault in estimate.belief.faults):
            self._relearn(thoroughly=True)
            estimate.belief.energies = self.search.scan.energies(self.kalman)
            self.search.doubt(0)
            self._decide(deep=True)

    def start_with(self, variances: Floats, learned_until: Micros) -> None:
        """Take variances that were learned from a history, before anything is fed."""
        self.estimate.variances, self.estimate.learned_until = variances, learned_until
        self.estimate.window.covariance[:] = self.kalman.ordinary.first_covariance(variances)

    @property
    def seen_until(self) -> Micros | None:
        """The time of the newest slot."""
        kept = [block.slots for block in self.estimate.readings.blocks[-1:]]
        return max((int(slots.times[-1]) for slots in (*kept, self.estimate.waiting) if len(slots)), default=None)

    def feed(self, slots: Slots) -> Iterator[Micros]:
        """Take slots, and yield the time of each frame after which the faults may have changed."""
        estimate = self.estimate
        estimate.waiting += slots
        while len(estimate.waiting) and (cut := self._cut(estimate.waiting[:LOOKAHEAD])):
            block, decided = estimate.waiting[: cut[0]], int(estimate.waiting.decided[cut[1]])
            estimate.waiting = estimate.waiting[cut[0] :]
            self._take(block)
            yield decided

    def daily_energy(self) -> float:
        """Return the χ² that 1 m³/h on a typical pipe gives in its first day."""
        pipes, kalman = self.causes.signatures.pipes, self.kalman
        if len(kalman) and (first := int(kalman.spans[0].searchsorted(self.search.now - DAY))):
            pipes = kalman.whiten(np.eye(len(pipes)), np.eye(len(kalman) - first, 1), first) @ pipes
        return max(float(np.median((pipes**2).sum(axis=0))), 1e-18)

    def flush(self) -> None:
        """Make a block of the slots that wait, because the network is about to change."""
        waiting, self.estimate.waiting = self.estimate.waiting, self.estimate.waiting[:0]
        if len(waiting):
            self._take(waiting)

    def backfill(self, late: Slots) -> bool:
        """Take slots of times that have passed, and return whether the faults were weighed again.

        A few values wait for the next block, because loggers upload one after another.
        """
        estimate, length = self.estimate, self.calibration.slot
        blocks = estimate.readings.blocks
        recent = slot_numbers(late.times, length) > (slot_numbers(blocks[-1].slots.times, length)[-1] if blocks else 0)
        estimate.waiting = merged(estimate.waiting, late[recent], length)
        if recent.all():
            return False
        self.source.insert(late := late[~recent], length, lambda slots: self._seconds(slots) // BLOCK_S)
        estimate.stale = min(int(late.times[0]) - length, estimate.stale or int(late.times[0]))
        estimate.late_values += int(np.count_nonzero(~np.isnan(late.values)))
        if estimate.late_values < URGENT_SHARE * late.values.shape[1] * DAY / length:
            return False
        self._catch_up()
        if self._settled:
            self._decide(deep=True)
        return True

    def _catch_up(self) -> None:
        estimate = self.estimate
        if (since := estimate.stale) is not None:
            estimate.stale, estimate.late_values = None, 0
            self.source.compare(since, estimate.variances)
            if len(self.kalman):
                self.search.doubt(since)

    def _cut(self, waiting: Slots) -> tuple[int, int] | None:
        """Return how many of the waiting slots make a block, and which of them decides that."""
        tripwire, end = self.estimate.tripwire, regular_end(self._seconds(waiting), self.calibration.slot)
        before = self.estimate.readings.latest(CONTEXT)
        values = np.vstack([*before, waiting.values[: end[0] if end else None]])[:, self._gauges]
        first = sum(map(len, before))
        if (jump := tripwire.first_jump(values, first)) is None:
            return end
        if jump > first:
            return jump - first, jump - first
        return (WIDTH, WIDTH - 1) if len(waiting) >= WIDTH else None

    def _seconds(self, slots: Slots) -> Ints:
        """Of the slots' ends, which are regular even where the times that their values stand for are not."""
        length = self.calibration.slot
        return wall_seconds(slot_numbers(slots.times, length) * length, self.instruments.site.timezone)

    @property
    def _settled(self) -> bool:
        return len(self.kalman) > SETTLING_BLOCKS or (len(self.kalman) > 0 and self.estimate.window.time is not None)

    def _take(self, slots: Slots) -> None:
        estimate, now, late = self.estimate, int(slots.times[-1]), self.estimate.stale is not None
        self._catch_up()
        count = len(self.kalman)
        if deep := now // DAY > estimate.scanned // DAY:
            estimate.scanned = now
            estimate.solved.points.forgive()
            if day := estimate.readings.latest(DAY // self.calibration.slot + CONTEXT):
                estimate.tripwire.learn(np.vstack(day)[:, self._gauges], self._bursts)
        self.source.add(slots, estimate.variances)
        if len(self.kalman) == count:
            estimate.misfit = np.inf
        elif self._settled:
            self._decide(deep=deep or late)
            if deep:
                self.source.retire(now)
                if now - estimate.upkept >= min(UPKEEP, (now - estimate.window.blocks[0].start) // 2):
                    self._upkeep(now)

    def _decide(self, *, deep: bool) -> None:
        estimate, search, source = self.estimate, self.search, self.source
        weighed = search.improve(deep=deep)
        for _ in range(MOST_RELINEARISATIONS * weighed):
            if not self._switchings.settle(estimate.variances) | source.relinearise(estimate.variances):
                break
            search.improve(deep=False)
        if self._reweigh(len(estimate.readings.blocks) if weighed else 1):
            search.improve(deep=False)

    def _reweigh(self, count: int) -> bool:
        """Give the noise of the last blocks heavy tails, by weakening those that the faults leave far off."""
        estimate, blocks, search = self.estimate, self.estimate.window.blocks, self.search
        misfits = (search.regression.residuals(estimate.belief.faults, count) ** 2).mean(axis=1)
        first = len(blocks) - len(misfits)
        held = np.array([block.weakening for block in blocks[first:]])
        misfits *= held
        estimate.misfit = float(misfits[-1]) / blocks[-1].weight
        wanted = np.where(misfits > OUTLYING, misfits, 1)
        if not len(changed := np.flatnonzero(np.maximum(wanted / held, held / wanted) > OUTLYING - 1)):
            return False
        for row in changed.tolist():
            blocks[first + row] = blocks[first + row].weakened(wanted[row])
        self.kalman.refilter(first + changed[0])
        search.doubt(blocks[first + changed[0]].start)
        return True

    def _relearn(self, *, thoroughly: bool) -> None:
        """Where the variances may change much, that takes several rounds, and the blocks so far are filtered again."""
        estimate, kalman, regression = self.estimate, self.kalman, self.search.regression
        for _ in range(LEARNING_ROUNDS if thoroughly else 1):
            # Faint faults are counted as noise, or they would keep the variances from growing to what explains them.
            plain = [fault for fault in estimate.belief.faults if _is_plain(fault)]
            estimate.variances = kalman.learn(regression.residuals(plain, len(kalman)), estimate.variances)
            if thoroughly:
                kalman.put(0, estimate.window.blocks.copy(), estimate.variances)
                regression.refit(estimate.belief.faults)

    def _upkeep(self, now: Micros) -> None:
        estimate, kalman, search = self.estimate, self.kalman, self.search
        estimate.upkept = now
        if len(kalman) > 2 * SETTLING_BLOCKS:
            if now > estimate.learned_until:
                self._relearn(thoroughly=estimate.window.time is None and len(kalman) < YOUNG_BLOCKS)
            estimate.belief.energies = search.scan.energies(kalman)
        if count := kalman.older_than(now - WINDOW):
            search.regression.slide(estimate.belief.faults, count)
            estimate.belief.testimonies = [
                each for each in estimate.belief.testimonies if each.until > now - 2 * WINDOW
            ]


def _is_plain(fault: Fault) -> bool:
    return fault.explanations[fault.cause].log_odds > (PLAIN_LEAK if fault.cause == Cause.LEAK else PLAIN)
