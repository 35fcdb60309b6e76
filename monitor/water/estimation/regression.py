"""The linear regression of the filter's innovations on the believed faults, given which anything else is weighed."""

from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from monitor.core.arrays import Floats
from monitor.water.estimation.course import BASE_ERROR
from monitor.water.estimation.evidence import Evidence
from monitor.water.estimation.faults import Fault, Trace
from monitor.water.estimation.kalman import Kalman, Step
from monitor.water.twin.precision import single

# The products of two faults' columns are summed over this many blocks at a time, and the sums are kept. Rounding is
# then the same whether they were kept or, as after a restart, worked out at once.
RUN_BLOCKS = 24
# Products in single precision are off by less than this share. It is added to each column's energy, or effects that
# cancel could be left with no energy and some correlation, and so with endless odds.
ROUNDING = 1e-5


@dataclass(eq=False)
class _Filtered:
    """A trace's columns as they have been passed through the filter's steps, from its first block on."""

    first: int
    room: Floats
    """(blocks or more, channels, columns), for the innovations."""
    steps: list[Step] = field(default_factory=list)
    errors: list[Floats] = field(default_factory=list)
    products: "WeakKeyDictionary[_Filtered, list[tuple[Step, Floats]]]" = field(default_factory=WeakKeyDictionary)
    """With another trace's columns: the last step of each run of blocks, and the sum up to it."""

    @property
    def innovations(self) -> Floats:
        return self.room[: len(self.steps)]

    def rows(self, first: int, stop: int) -> Floats:
        """Return (rows, columns) for these blocks of the window."""
        return self.room[first - self.first : stop - self.first].reshape(-1, self.room.shape[2])


class Regression:
    """A trace's first column is the trace as fitted. The others correct it, and have weights of unit variance."""

    def __init__(self, kalman: Kalman) -> None:
        self.kalman = kalman
        self._filtered: WeakKeyDictionary[Trace, _Filtered] = WeakKeyDictionary()
        self._version, self._innovations = -1, np.zeros(0)

    def given(self, traces: list[Trace]) -> "Conditional":
        kalman = self.kalman
        if self._version != kalman.version:
            self._version, self._innovations = kalman.version, np.concatenate(kalman.innovations)
        filtered, edges = [self._filter(trace) for trace in traces], np.cumsum([0, *(each.width for each in traces)])
        matrices = [each.rows(each.first, len(kalman)) for each in filtered]
        innovations, gram = self._innovations.copy(), np.zeros((edges[-1], edges[-1]))
        for row, (own, matrix) in enumerate(zip(filtered, matrices, strict=True)):
            innovations[len(innovations) - len(matrix) :] -= matrix[:, 0]
            for column, other in enumerate(filtered[: row + 1]):
                gram[edges[row] : edges[row + 1], edges[column] : edges[column + 1]] = self._product(own, other)[1:, 1:]
        return Conditional(innovations, [matrix[:, 1:] for matrix in matrices], gram)

    def refit(self, faults: list[Fault]) -> None:
        weights = self.given([fault.trace for fault in faults]).weights()
        for fault in faults:
            own, weights = np.split(weights, [fault.trace.width])
            fault.weights = np.r_[1.0, own]

    def residuals(self, faults: list[Fault], count: int) -> Floats:
        """Return what the faults leave of the last blocks' innovations, as (blocks, channels)."""
        residuals = np.array(self.kalman.innovations[-count:])
        for fault in faults:
            if len(rows := self._filter(fault.trace).innovations[-count:]):
                residuals[-len(rows) :] -= rows @ single(fault.weights)
        return residuals

    def effects(self, fault: Fault) -> tuple[Floats, Floats]:
        """Return the fault's effects as fitted: before the window, and (blocks, effects) in it."""
        trace = fault.trace
        directions, changes = self._columns(trace, 0)
        since = changes.cumsum(axis=0) * fault.weights @ directions.T
        before = trace.course.base * trace.signature if trace.course.end is None else -since[-1]
        return before * bool(trace.course.base), before * bool(trace.course.base) + since

    def slide(self, faults: list[Fault], count: int) -> None:
        """Fold the first blocks into the filter's state, and into the base of each fault that began among them."""
        kalman, (starts, ends) = self.kalman, self.kalman.spans
        shift = sum((self._shift(fault, count) for fault in faults), np.zeros(kalman.ordinary.size))
        for fault in faults:
            trace, found, cut = fault.trace, fault.explanations[fault.cause], int(ends[count - 1])
            if trace.course.base or fault.onset < cut:
                fault.volume += found.size * trace.course.hours(int(starts[0]), cut)
                if fault.log_prior is None:
                    # A ramp's later growth repeats the evidence of its beginning, so that counts only half here.
                    fault.log_prior = np.log(found.probabilities + 1e-30) / (2 if trace.course.ramps.any() else 1)
                fault.trace = replace(trace, course=trace.course.since(cut))
        kalman.drop(count, shift)
        self._filtered.clear()
        self.refit(faults)

    def _shift(self, fault: Fault, count: int) -> Floats:
        """Return what the filter's state lacks of the fault after this many blocks."""
        filtered = self._filter(fault.trace)
        if count <= filtered.first:
            return np.zeros(self.kalman.ordinary.size)
        errors = filtered.errors[count - 1 - filtered.first]
        return np.asarray(errors @ fault.weights)

    def _filter(self, trace: Trace) -> _Filtered:
        """Pass the trace through the steps that are new, or have changed, since it was last asked for."""
        steps, course = self.kalman.steps, trace.course
        times = [*course.times.tolist(), *([] if course.end is None else [course.end])]
        # Its first block moves when late values add blocks before it, or EPANET can no longer solve some.
        first = int(self.kalman.spans[1].searchsorted(min(times), "right")) if times else len(steps)
        if (filtered := self._filtered.get(trace)) is None or filtered.first != first:
            room = single(np.zeros((0, self.kalman.channels, 1 + trace.width)))
            filtered = self._filtered[trace] = _Filtered(first, room)
        while filtered.steps and filtered.steps[-1:] != steps[filtered.first + len(filtered.steps) - 1 :][:1]:
            del filtered.steps[-1], filtered.errors[-1]
        if (first := filtered.first + len(filtered.steps)) < len(steps):
            if (lacking := len(steps) - filtered.first - len(filtered.room)) > 0:
                filtered.room = np.pad(filtered.room, ((0, lacking + RUN_BLOCKS), (0, 0), (0, 0)))
            before = filtered.errors[-1] if filtered.errors else np.zeros((self.kalman.ordinary.size, 1 + trace.width))
            for innovations, errors in self.kalman.propagate(*self._columns(trace, first), first, single(before)):
                filtered.room[len(filtered.errors)] = innovations
                filtered.errors.append(errors)
            filtered.steps += steps[first:]
        return filtered

    def _product(self, left: _Filtered, right: _Filtered) -> Floats:
        """Return leftᵀ · right, in double precision so that the regression's matrix stays positive definite."""
        steps, first, sums = self.kalman.steps, max(left.first, right.first), left.products.setdefault(right, [])
        stops = [*range(first + RUN_BLOCKS, len(steps), RUN_BLOCKS), len(steps)]
        while len(sums) > len(stops) or (sums and sums[-1][0] is not steps[stops[len(sums) - 1] - 1]):
            sums.pop()
        total = sums[-1][1] if sums else np.zeros((left.room.shape[2], right.room.shape[2]))
        for start, stop in [*zip([first, *stops], stops, strict=False)][len(sums) :]:
            total = total + left.rows(start, stop).T.astype(float) @ right.rows(start, stop).astype(float)
            sums.append((steps[stop - 1], total))
        return total

    def _columns(self, trace: Trace, first: int) -> tuple[Floats, Floats]:
        """Return the columns' directions, and their changes at each block from `first` on."""
        course = trace.course
        terms = course.terms(*(edges[max(first - 1, 0) :] for edges in self.kalman.spans))
        changes = (
            np.diff(terms, axis=0) if first else np.diff(terms, axis=0, prepend=course.base * np.eye(1, terms.shape[1]))
        )
        whole = changes.sum(axis=1, keepdims=True)
        changes[:, 0] *= BASE_ERROR
        directions = np.hstack([trace.signature[:, None].repeat(1 + terms.shape[1], axis=1), trace.spread])
        return directions, np.hstack([whole, changes, whole.repeat(trace.spread.shape[1], axis=1)])


class Conditional:
    """innovations = matrices · weights + white noise, where all end with the newest row and the weights are white."""

    def __init__(self, innovations: Floats, matrices: list[Floats], gram: Floats) -> None:
        self._innovations, self._matrices = single(innovations), matrices
        self._root = np.linalg.cholesky(gram + np.eye(len(gram)))
        self._correlation = self._crossed(self._innovations[:, None])

    def weights(self) -> Floats:
        return cho_solve((self._root, True), self._correlation[:, 0]) if self._matrices else np.zeros(0)

    def evidence(self, columns: Floats) -> Evidence:
        """Return the likelihood of more columns, with the weights integrated out."""
        correlation = (self._innovations[-len(columns) :] @ columns).astype(float)
        information = (columns.T @ columns).astype(float)
        information[np.diag_indices_from(information)] *= 1 + ROUNDING
        if self._matrices:
            crossed = np.hstack([self._correlation, self._crossed(columns)])
            taken = solve_triangular(self._root, crossed, lower=True, check_finite=False)
            correlation -= taken[:, 0] @ taken[:, 1:]
            information -= taken[:, 1:].T @ taken[:, 1:]
        return Evidence(correlation, information)

    def _crossed(self, columns: Floats) -> Floats:
        shared = (min(len(matrix), len(columns)) for matrix in self._matrices)
        products = (
            matrix[len(matrix) - rows :].T @ columns[len(columns) - rows :]
            for matrix, rows in zip(self._matrices, shared, strict=True)
        )
        return np.vstack([columns[:0], *products], dtype=float)
