"""Running the twin with the believed faults in it, so that the linear estimate only carries what is still in doubt."""

from dataclasses import dataclass, field, replace

import numpy as np

from monitor.core.arrays import Floats
from monitor.water.calibration.fitting import Calibration
from monitor.water.estimation.blocks import Block, Pooling
from monitor.water.estimation.effects import Assumption, Departure, Effects
from monitor.water.hydraulics.engine import SolverError
from monitor.water.twin.cache import LinearisationCache, OperatingPoints
from monitor.water.twin.comparison import Recent, Residuals, Twin
from monitor.water.twin.linearisation import Amendment, Baseline, boundary_at
from monitor.water.twin.slots import Slots, mostly_missing

# The network is solved again when what is not linear in the faults gives this χ² in a slot. The twin's second-order
# step leaves about a tenth of it.
STALE_STRAIN = 6.0
POINTS_CHECKED = 3
# No loss lowers a pressure by this many times its usual value.
MOST_RELIEF = 3.0
# While most sensors are yet to report, and most of those that give the twin its boundary, the twin runs on guesses.
# The rest then count as this many times as noisy.
GUESSED_NOISE = 8.0


@dataclass
class Solved:
    """What the twin's linearisations hold, and where they are. They follow from this alone."""

    departure: Departure
    points: OperatingPoints = field(default_factory=OperatingPoints)


class Feedback:
    def __init__(self, effects: Effects, calibration: Calibration, solved: Solved) -> None:
        self._effects, self._calibration, self.solved = effects, calibration, solved
        self.slot = calibration.slot
        instruments = effects.instruments
        boundary = np.r_[instruments.level_sensors, instruments.switch_sensors, instruments.meter_sensors]
        self._boundary = boundary[boundary >= 0]
        self._pooling = Pooling(effects, calibration)
        self._amended: tuple[Departure, Amendment]
        self._solve()

    def compare(self, slots: Slots, assumption: Assumption, recent: Recent) -> tuple[Block | None, Recent]:
        """Return no block if EPANET can solve none of the slots."""
        solved, departure = self.solved, assumption.departure
        self._cache.thin()
        if self._is_stale(departure):
            solved.departure, solved.points = departure, OperatingPoints()
            self._solve()
        residuals, recent = self._twin.compare(slots, self._amendment(departure), recent)
        return self._pool(slots, residuals, assumption), recent

    def preview(self, parts: list[Slots], assumption: Assumption, recent: Recent) -> list[Block]:
        """As `compare` for each part in turn, where the twin holds nothing new. Many parts at a time are quicker."""
        blocks, amendment = list[Block | None](), self._amendment(assumption.departure)
        for residuals in self._twin.compare_all(sum(parts[1:], parts[0]), amendment, recent) if parts else ():
            pieces = residuals.times.searchsorted([part.times[0] for part in parts]).tolist()
            blocks += [
                self._pool(part, residuals[start:end], assumption)
                for part, start, end in zip(parts, pieces, [*pieces[1:], None], strict=True)
            ]
        return [block for block in blocks if block]

    def _pool(self, slots: Slots, residuals: Residuals, assumption: Assumption) -> Block | None:
        if not len(residuals):
            return None
        guessed = mostly_missing(slots.values) and mostly_missing(slots.values[:, self._boundary])
        linearisations, noise = self._cache.linearisations, GUESSED_NOISE if guessed else 1.0
        return self._pooling.pool(residuals, linearisations, assumption, noise)

    def strain(self, departure: Departure, other: Departure) -> float:
        """Return the χ² in one slot of what is not linear in the difference."""
        return self._strain(self._effects.amendment(departure, other))

    def _is_stale(self, departure: Departure) -> bool:
        """Say whether the linearisations were solved for a network too far from this one."""
        held = self.solved.departure
        if departure.switched != held.switched:
            return True
        return not departure.same_sizes(held) and self._strain(self._amendment(departure)) > STALE_STRAIN

    def _strain(self, amendment: Amendment) -> float:
        busiest = self.solved.points.ranking()[:POINTS_CHECKED]
        linearisations = [self._cache.linearisations[number] for number in busiest]
        return max((linear.strain(amendment) for linear in linearisations), default=np.inf)

    def _amendment(self, departure: Departure) -> Amendment:
        """Return the same object while the departure is the same, so that linearisations keep their answers to it."""
        if not departure.same_sizes(self._amended[0]):
            self._amended = departure, self._effects.amendment(departure, self.solved.departure)
        return self._amended[1]

    def _solve(self) -> None:
        calibration, solved = self._calibration, self.solved
        self._amended = solved.departure, self._effects.amendment(solved.departure, solved.departure)
        fitted, added = calibration.baseline, self._effects.amendment(solved.departure, self._effects.none)
        switched = sorted({*fitted.switched} ^ {*solved.departure.switched})
        link_errors, losses = fitted.link_errors + added.link_errors, fitted.losses + added.losses
        baseline = replace(fitted, link_errors=link_errors, losses=losses, switched=switched)
        baseline = replace(baseline, reliefs=self._reliefs(baseline))
        self._cache = LinearisationCache(self._effects.instruments, baseline, solved.points)
        self._twin = Twin(self._cache, calibration.profile, calibration.modes, calibration.balance_lag)

    def _reliefs(self, baseline: Baseline) -> Floats:
        calibration, instruments = self._calibration, self._effects.instruments
        instruments.hydraulics.adjust(baseline.link_errors, baseline.switched)
        place = calibration.typical_inputs, calibration.typical_mode
        before, after = (
            boundary_at(instruments, replace(baseline, losses=losses), *place)[0]
            for losses in (calibration.baseline.losses, baseline.losses)
        )
        try:
            drops = instruments.hydraulics.solve(before).heads - instruments.hydraulics.solve(after).heads
        except SolverError:
            return baseline.reliefs
        # Heads behind closed links mean nothing, and move by kilometres.
        return np.where(np.abs(drops) < MOST_RELIEF * baseline.usual_pressures, drops, 0)
