"""Keeping the twin up to date with the filter, by amending its anchors or, now and then, by solving new ones."""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY
from monitor.water.anchor import Amendment, Anchor, Baseline, boundary_at
from monitor.water.atlas import Atlas, Chart
from monitor.water.block import Design
from monitor.water.calibration import Calibration
from monitor.water.engine import SolverError
from monitor.water.instruments import Instruments
from monitor.water.priors import Priors
from monitor.water.screen import Screen
from monitor.water.twin import Twin

# New anchors are solved when what has been learned since the last ones bends the readings by this χ² a day, of
# which the second-order step leaves about a tenth.
STALE_STRAIN = 100.0
ANCHORS_CHECKED = 3
# No loss lowers a pressure by this many times its usual value.
MOST_RELIEF = 3.0


@dataclass(frozen=True)
class Lessons:
    """What has been learned beyond the calibration."""

    errors: Floats
    """Of unit variance."""
    losses: Floats
    offsets: Floats
    shut: list[int]


@dataclass
class Epoch:
    solved_for: Lessons
    latest: Lessons
    chart: Chart = field(default_factory=Chart)


class Upkeep:
    def __init__(self, instruments: Instruments, calibration: Calibration, screen: Screen, epoch: Epoch) -> None:
        self._instruments, self._calibration, self._screen, self._epoch = instruments, calibration, screen, epoch
        self._priors = Priors(instruments)
        self._designs: WeakKeyDictionary[Anchor, Design] = WeakKeyDictionary()
        self._solve()

    def teach(self, lessons: Lessons) -> None:
        """This may change the anchors' numbers."""
        epoch = self._epoch
        epoch.latest = lessons
        self.atlas.thin()
        self._amend()
        limit = STALE_STRAIN * self._calibration.slot / DAY
        checked = (self.atlas.anchors[number] for number in epoch.chart.busiest(ANCHORS_CHECKED))
        if lessons.shut != epoch.solved_for.shut or any(anchor.strain(self.amendment) > limit for anchor in checked):
            epoch.solved_for, epoch.chart = lessons, Chart()
            self._solve()

    def design(self, anchor: Anchor) -> Design:
        if anchor not in self._designs:
            matrix = anchor.whitener @ np.hstack([anchor.to_loss() @ self._calibration.basis.lift, anchor.to_offset])
            to_causes = anchor.whitener.astype(np.float32) @ np.hstack([anchor.to_push, anchor.to_demand_factor()])
            self._designs[anchor] = Design(matrix, to_causes, self._screen.probes(matrix))
        return self._designs[anchor]

    def _solve(self) -> None:
        calibration, lessons = self._calibration, self._epoch.solved_for
        fitted, errors = calibration.baseline, self._priors.from_white(lessons.errors)
        baseline = replace(
            fitted,
            link_errors=fitted.link_errors + errors[self._priors.links],
            demand_factors=fitted.demand_factors + errors[self._priors.demands],
            losses=fitted.losses + lessons.losses,
            shut=lessons.shut,
        )
        baseline = replace(baseline, reliefs=self._reliefs(baseline))
        self.atlas = Atlas(self._instruments, baseline, self._epoch.chart)
        self.twin = Twin(self.atlas, calibration.modes, calibration.balance_lag)
        self._amend()

    def _reliefs(self, baseline: Baseline) -> Floats:
        calibration, instruments = self._calibration, self._instruments
        instruments.hydraulics.adjust(baseline.link_errors, baseline.shut)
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

    def _amend(self) -> None:
        priors, latest, solved_for = self._priors, self._epoch.latest, self._epoch.solved_for
        errors, losses = priors.from_white(latest.errors - solved_for.errors), latest.losses - solved_for.losses
        self.amendment = Amendment(errors[priors.links], errors[priors.demands], losses, latest.offsets)
