"""The window of blocks, and the Kalman filter that takes all that is ordinary out of them.

The filter knows of no fault. Its innovations are white if there is none, and a fault adds to them its own effects,
passed through the same filter. So any set of faults is a linear regression on the innovations.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg.blas import sgemm

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import DAY, Micros
from monitor.core.covariance import whitener
from monitor.water.estimation.blocks import Block
from monitor.water.estimation.ordinary import NOISE, Ordinary, relearned
from monitor.water.twin.precision import single

# What the variances let one expect is averaged over this many draws of white noise.
PROBES = 8


@dataclass
class Window:
    """The blocks with the variances that each was filtered under, and the state before the first."""

    mean: Floats
    covariance: Floats
    time: Micros | None = None
    blocks: list[Block] = field(default_factory=list)
    variances: list[Floats] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Step:
    """One block's pass through the filter, whitened so that the innovation is whitening · values - observation · x."""

    elapsed: Micros
    decay: Floats
    whitening: Floats
    observation: Floats
    gain: Floats


class Kalman:
    def __init__(self, ordinary: Ordinary, window: Window) -> None:
        self.ordinary, self.window, self._effects = ordinary, window, ordinary.effects.size
        self.channels, self.version = ordinary.effects.instruments.channels, 0
        """Counts the changes of the innovations."""
        self.steps: list[Step] = []
        self.innovations: list[Floats] = []
        self._means, self._spans = [window.mean], np.zeros((2, 0), np.int64)
        # Those before the first block of each day, and about the last block.
        self._covariances = {0: window.covariance}
        self.refilter(0)

    def __len__(self) -> int:
        return len(self.window.blocks)

    @property
    def spans(self) -> tuple[Ints, Ints]:
        return self._spans[0], self._spans[1]

    def put(self, first: int, blocks: list[Block], variances: Floats) -> None:
        """Replace the blocks from `first` on."""
        self.window.blocks[first:], self.window.variances[first:] = blocks, [variances] * len(blocks)
        self.refilter(first)

    def refilter(self, first: int) -> None:
        window, ordinary = self.window, self.ordinary
        first = max(index for index in self._covariances if index <= first)
        covariance = self._covariances[first]
        self._covariances = {i: kept for i, kept in self._covariances.items() if i <= first and self._opens_day(i)}
        del self.steps[first:]
        for index in range(first, len(self)):
            if self._opens_day(index) or index == len(self) - 1:
                self._covariances[index] = covariance
            block, variances = window.blocks[index], window.variances[index]
            before = window.blocks[index - 1].end if index else window.time
            elapsed = block.end - (block.start if before is None else before)
            covariance = ordinary.predict(covariance, elapsed, block.part, variances)
            observation = ordinary.observation(block)
            shared = observation @ covariance
            # F = Z P Zᵀ + R
            whitening = whitener(shared @ observation.T + variances[NOISE] * np.eye(len(shared)))
            gain = (whitening @ shared).T
            # P ← P - P Zᵀ F⁻¹ Z P
            covariance -= gain @ gain.T
            decay = single(ordinary.decay(elapsed)[:, None])
            self.steps.append(
                Step(elapsed, decay, whitening, single(whitening @ observation), np.ascontiguousarray(single(gain)))
            )
        self._covariances[len(self)] = covariance
        self._innovate(first)

    def subtract(self, before: Floats, effects: Floats) -> None:
        """Take effects out for good: those that were there `before` the window, and those (blocks, effects) in it."""
        window = self.window
        self._means[0] = window.mean = window.mean - np.pad(before, (0, self.ordinary.size - self._effects))
        changed = np.flatnonzero(effects.any(axis=1)).tolist()
        for index in changed:
            block = window.blocks[index]
            window.blocks[index] = replace(
                block, values=block.values - block.design[:, : self._effects] @ effects[index]
            )
        self._innovate(0 if before.any() else min(changed, default=len(self)))

    def older_than(self, time: Micros) -> int:
        """Return how many blocks can be dropped, as whole days, to keep those since `time`."""
        blocks = self.window.blocks
        return max(
            i for i in self._covariances if not i or (i < len(self) and self._opens_day(i) and blocks[i].start <= time)
        )

    def drop(self, count: int, shift: Floats) -> None:
        """Fold the first blocks into the state before the rest, whose mean the faults among them `shift`."""
        window = self.window
        window.mean, window.covariance = self._means[count] + shift, self._covariances[count]
        window.time = window.blocks[count - 1].end
        del window.blocks[:count], window.variances[:count], self.steps[:count]
        self._covariances = {index - count: kept for index, kept in self._covariances.items() if index >= count}
        self._means = [window.mean]
        self._innovate(0)

    def propagate(
        self, directions: Floats, changes: Floats, first: int, errors: Floats | None = None
    ) -> Iterator[tuple[Floats, Floats]]:
        """Pass columns through the filter from block `first` on, and yield their innovations and errors of state.

        At each block the effects of column j change by directions[:, j] · changes[block - first, j]. With no `errors`
        to go on from, the last columns are left out until they begin, so those that begin late cost little.
        """
        directions, changes = single(directions), single(changes)
        count, moving = max(directions.shape[1], changes.shape[1]), changes != 0
        widths = np.full(len(changes), count)
        if errors is None:
            errors = single(np.zeros((self.ordinary.size, 0)))
            if changes.shape[1] == count:
                widths = np.maximum.accumulate((moving * np.arange(count)).max(axis=1)) + 1
        for step, change, moves, width in zip(
            self.steps[first:], changes, moving.any(axis=1).tolist(), widths.tolist(), strict=False
        ):
            errors = errors * step.decay
            if width > errors.shape[1]:
                errors = np.hstack([errors, np.zeros((len(errors), width - errors.shape[1]), errors.dtype)])
            if moves:
                errors[: self._effects] += directions[:, :width] * change[:width]
            innovations = step.observation @ errors
            # errors ← errors - gain · innovations, in place
            sgemm(-1.0, innovations.T, step.gain.T, 1.0, errors.T, overwrite_c=True)
            yield innovations, errors

    def whiten(self, directions: Floats, changes: Floats, first: int) -> Floats:
        """As `propagate`, with all the innovations in one matrix (rows, columns), in single precision."""
        count = max(directions.shape[1], changes.shape[1])
        whitened = single(np.zeros((len(changes), self.channels, count), np.float32))
        for rows, (innovations, _) in zip(whitened, self.propagate(directions, changes, first), strict=True):
            rows[:, : innovations.shape[1]] = innovations
        return whitened.reshape(-1, count)

    def scores(self, residuals: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Go backward through the last blocks' residual innovations (blocks, channels, columns), as a smoother does.

        Yield the correlation with a step of each state at that block, and with that block's own white noise.
        """
        scores = single(np.zeros((self.ordinary.size, residuals.shape[2])))
        for step, residual in zip(self.steps[::-1], single(residuals)[::-1], strict=False):
            left = residual - step.gain.T @ scores
            scores = scores + step.observation.T @ left
            yield scores, left
            scores = scores * step.decay

    def learn(self, residuals: Floats, variances: Floats) -> Floats:
        """Take one step towards the likeliest variances, given the innovations (blocks, channels) that faults leave."""
        probes = np.random.default_rng(0).standard_normal((*residuals.shape, PROBES))
        seen, samples = np.zeros((2, len(variances)))
        walk = self.scores(np.concatenate([residuals[..., None], probes], axis=2))
        for (scores, left), step, block, used in zip(
            walk, self.steps[::-1], self.window.blocks[::-1], self.window.variances[::-1], strict=False
        ):
            spreads = self.ordinary.spreads(scores, step.elapsed, block.part)
            spreads[NOISE] = ((step.whitening.T @ left) ** 2).sum(axis=0)
            seen += used**2 * spreads[:, 0]
            samples += used * spreads[:, 1:].mean(axis=1)
        return relearned(variances, seen, samples)

    def _opens_day(self, index: int) -> bool:
        blocks = self.window.blocks
        return not index or (index < len(blocks) and blocks[index].start // DAY > blocks[index - 1].start // DAY)

    def _innovate(self, first: int) -> None:
        self.version += 1
        spans = np.array([(block.start, block.end) for block in self.window.blocks[first:]], np.int64)
        self._spans = np.hstack([self._spans[:, :first], spans.reshape(-1, 2).T])
        del self.innovations[first:], self._means[first + 1 :]
        for step, block in zip(self.steps[first:], self.window.blocks[first:], strict=True):
            mean = self._means[-1] * step.decay[:, 0]
            self.innovations.append(step.whitening @ block.values - step.observation @ mean)
            self._means.append(mean + step.gain @ self.innovations[-1])
