"""A quick look for any change that the believed faults leave unexplained. It only proposes; the search decides."""

from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY
from monitor.water.estimation.causes import Cause, Causes
from monitor.water.estimation.course import Course, shapes
from monitor.water.estimation.faults import Trace
from monitor.water.estimation.kalman import Kalman

# Ages in blocks. The youngest steps are matched exactly, and the others with energies that were worked out earlier.
FRESH_AGES = (1, 2)
STEP_AGES = np.array([3, 4, 6, 9, 13, 19, 27, 39, 57, 84, 120])
RAMP_AGES = np.array([12, 24, 42, 66, 96, 138, 198, 270])
# So many pipes stand for all.
MOST_PIPES = 80
# The χ² from which a change is worth a search.
FRESH_LIMIT = 18.0
OLDER_LIMIT = 13.0


@dataclass(frozen=True)
class Energies:
    """(ages, probes): the energy of a step, and of a ramp, after each number of blocks."""

    steps: Floats
    ramps: Floats


@dataclass(frozen=True)
class _Trial:
    age: int
    ramp: bool
    probe: int
    correlation: float
    energy: float

    @classmethod
    def best(cls, age: int, ramp: bool, correlations: Floats, energies: Floats) -> "_Trial":
        energies = energies + 1e-9 * energies.max() + 1e-30
        probe = int((correlations**2 / energies).argmax())
        return cls(age, ramp, probe, float(correlations[probe]), float(energies[probe]))

    @property
    def standing(self) -> float:
        """Its χ², as a multiple of what is worth a search."""
        return self.correlation**2 / self.energy / (FRESH_LIMIT if self.age in FRESH_AGES else OLDER_LIMIT)


class Scan:
    def __init__(self, causes: Causes) -> None:
        pipes = causes.signatures.pipes
        others = (causes.elements[cause].columns for cause in (Cause.SETTING, Cause.OFFSET, Cause.GAIN, Cause.OPENING))
        self.probes = np.hstack([pipes[:, _unlike(pipes, MOST_PIPES)], *others])

    def energies(self, kalman: Kalman) -> Energies:
        """Measure them on the newest blocks. They hardly depend on when a change begins."""
        starts, ends = kalman.spans
        found = []
        for ramp, ages in (False, STEP_AGES), (True, RAMP_AGES):
            first = max(len(kalman) - int(ages[-1]), min(len(kalman) // 4, 12))
            changes = np.diff(
                shapes(starts[[first]], np.array([ramp]), starts[first:], ends[first:]), axis=0, prepend=0
            )
            squares = np.cumsum(
                [(rows**2).sum(axis=0) for rows, _ in kalman.propagate(self.probes, changes, first)], axis=0
            )
            # Beyond the blocks at hand, a step's energy grows no faster than its age, and a ramp's than its square.
            known = np.minimum(ages, len(squares))
            energies = squares[known - 1] * (ages / known)[:, None] ** (0.5 + ramp)
            # Nor does it grow faster before that, on average over the hours at which a step may begin.
            found.append(energies if ramp else np.maximum(energies, ages[:, None] / ages[-1] * energies[-1]))
        return Energies(*found)

    def propose(self, kalman: Kalman, residuals: Floats, energies: Energies | None) -> tuple[float, Trace | None]:
        """Take what the faults leave of the last blocks, and return the plainest change, after how plain it is."""
        size, count = len(self.probes), len(kalman)
        steps = np.array([scores[:size, 0] for scores, _ in kalman.scores(residuals[..., None])]) @ self.probes
        trials = []
        for age in FRESH_AGES[: len(steps)]:
            energy = (kalman.whiten(self.probes, np.eye(age, 1), count - age) ** 2).sum(axis=0)
            trials.append(_Trial.best(age, False, steps[age - 1], energy))
        if energies is not None:
            days = np.array([step.elapsed for step in kalman.steps[::-1][: len(steps)]]) / DAY
            ramps = np.cumsum(steps * days[:, None], axis=0)
            kinds = (False, STEP_AGES, steps, energies.steps), (True, RAMP_AGES, ramps, energies.ramps)
            older = [
                _Trial.best(age, ramp, sums[age - 1], known[row])
                for ramp, ages, sums, known in kinds
                for row, age in enumerate(ages[ages <= len(steps)].tolist())
            ]
            trials += self._checked(kalman, [trial for trial in older if trial.standing > 1])
        if (best := max(trials, key=lambda trial: trial.standing)).standing <= 1:
            return best.standing, None
        course = Course(kalman.spans[0][[-best.age]], np.array([best.ramp]), np.ones(1))
        signature = self.probes[:, best.probe] * best.correlation / best.energy
        return best.standing, Trace(course, signature, np.zeros((size, 0)))

    def _checked(self, kalman: Kalman, trials: list[_Trial]) -> list[_Trial]:
        """Give trials their exact energies. What shows only while a pump runs may have had none when measured."""
        if not trials:
            return []
        ages, ramps, probes = (np.array(part) for part in zip(*((t.age, t.ramp, t.probe) for t in trials), strict=True))
        (starts, ends), first = kalman.spans, len(kalman) - int(ages.max())
        changes = np.diff(shapes(starts[-ages], ramps, starts[first:], ends[first:]), axis=0, prepend=0)
        energies = (kalman.whiten(self.probes[:, probes], changes, first) ** 2).sum(axis=0)
        return [replace(trial, energy=energy + 1e-30) for trial, energy in zip(trials, energies.tolist(), strict=True)]


def _unlike(columns: Floats, count: int) -> list[int]:
    """Choose columns one by one, each as unlike those before it as any that shows at all."""
    sizes = np.linalg.norm(columns, axis=0)
    directions = columns / np.maximum(sizes, 1e-30)
    likeness, chosen = np.where(sizes > 0.02 * np.median(sizes), -1 - sizes / sizes.max(), 2.0), list[int]()
    while len(chosen) < count and likeness.min() < 0.999:
        chosen.append(int(likeness.argmin()))
        likeness = np.maximum(likeness, directions[:, chosen[-1]] @ directions)
    return chosen
