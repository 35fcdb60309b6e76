"""The faults that are believed, and the regression that weighs anything else with all of them refitted."""

from dataclasses import dataclass, field, replace
from math import exp
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from monitor.core.arrays import Floats
from monitor.core.clock import Micros
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import BASE_ERROR, Course
from monitor.water.estimation.evidence import Evidence, Explanation
from monitor.water.estimation.kalman import Kalman, Step


@dataclass(frozen=True, eq=False)
class Trace:
    """What a fault adds to the effects: course(t) · (signature + spread · u), with white u."""

    course: Course
    signature: Floats
    spread: Floats

    @classmethod
    def exact(cls, course: Course, effects: int) -> "Trace":
        """Of a fault that the twin holds whole, and that so adds nothing."""
        return cls(course, np.zeros(effects), np.zeros((effects, 0)))


@dataclass(eq=False)
class Fault:
    trace: Trace
    cause: Cause
    """The likeliest, which the trace is of."""
    explanations: dict[Cause, Explanation]
    """With their log odds against no fault. Once the onset has left the window, only the likeliest is weighed again."""
    onset: Micros
    gradual: bool
    running: float = 1.0
    """The probability that it has not ended."""
    due: Micros = 0
    """For its next review."""
    split_due: Micros = 0
    weights: Floats = field(default_factory=lambda: np.zeros(0))
    """Of its columns in the regression, as last fitted."""
    log_prior: Floats | None = None
    """Of its cause's elements, from the readings that have left the window."""
    volume: float = 0.0
    """The integral of its size before the window, in hours."""
    number: int = 0
    """Lasts through reviews, and ties it to its events."""
    owner: int | None = None
    """The number of the fault that it is a change of."""
    excused: bool = False
    """Whether an operator has said that it is no anomaly."""
    switched: int | None = None
    """The link that the twin holds in its other state, once exact solves have borne that out."""
    tried: list[int] = field(default_factory=list)
    """The links tried for that, and afterwards the numbers of the faults tried as its end."""

    def chance(self, cause: Cause) -> float:
        """Return the probability that it is real and has this cause."""
        if cause not in self.explanations:
            return 0.0
        log_odds = [0.0, *(found.log_odds for found in self.explanations.values())]
        largest = max(log_odds)
        return exp(self.explanations[cause].log_odds - largest) / sum(exp(each - largest) for each in log_odds)


@dataclass(frozen=True)
class Testimony:
    """What people have said about the faults that began within a time, or about one of them."""

    cause: Cause
    weights: Floats
    """The factor on the probability of each of the cause's elements."""
    least: float
    """The least factor on the odds of the cause as a whole."""
    since: Micros
    until: Micros
    number: int | None = None
    excuses: bool = False
    """Whether a fault on an element with more weight than 1 is no anomaly."""

    def concerns(self, fault: Fault) -> bool:
        return self.since <= fault.onset <= self.until and self.number in (None, fault.number)

    def applied(self, explanations: dict[Cause, Explanation]) -> dict[Cause, Explanation]:
        found = explanations[self.cause]
        weighted = (found.probabilities + 1e-200) * self.weights + 1e-290
        log_odds = found.log_odds + float(np.log(max(weighted.sum(), self.least)))
        return explanations | {self.cause: replace(found, log_odds=log_odds, probabilities=weighted / weighted.sum())}


@dataclass
class _Filtered:
    """A trace's columns as they have been passed through the filter's steps, from its first block on."""

    first: int
    steps: list[Step] = field(default_factory=list)
    innovations: list[Floats] = field(default_factory=list)
    errors: list[Floats] = field(default_factory=list)


@dataclass(frozen=True)
class _Stacked:
    """The same in one matrix, kept until the filter changes, with its products with those of other traces."""

    columns: Floats
    corrections: Floats
    products: dict[Trace, Floats] = field(default_factory=dict)


class Regression:
    """A trace's first column is the trace as fitted. The others correct it, and have weights of unit variance."""

    def __init__(self, kalman: Kalman) -> None:
        self.kalman = kalman
        self._filtered: WeakKeyDictionary[Trace, _Filtered] = WeakKeyDictionary()
        self._stacked: dict[Trace, _Stacked] = {}
        self._version, self._innovations = -1, np.zeros(0)

    def given(self, traces: list[Trace]) -> "Conditional":
        kalman = self.kalman
        if self._version != kalman.version:
            self._version, self._innovations = kalman.version, np.concatenate(kalman.innovations)
            self._stacked.clear()
        for trace in traces:
            if trace not in self._stacked:
                rows = self.filtered(trace).innovations
                columns = np.concatenate(rows, dtype=float) if rows else np.zeros((0, 1 + _width(trace)))
                self._stacked[trace] = _Stacked(columns, np.ascontiguousarray(columns[:, 1:]))
        stacked = [self._stacked[trace] for trace in traces]
        innovations, edges = self._innovations.copy(), np.cumsum([0, *map(_width, traces)])
        gram = np.zeros((edges[-1], edges[-1]))
        for row, own in enumerate(stacked):
            innovations[len(innovations) - len(own.columns) :] -= own.columns[:, 0]
            for column, trace in enumerate(traces[: row + 1]):
                if trace not in own.products:
                    own.products[trace] = _product(own.corrections, stacked[column].corrections)
                gram[edges[row] : edges[row + 1], edges[column] : edges[column + 1]] = own.products[trace]
        return Conditional(innovations, [each.corrections for each in stacked], gram)

    def refit(self, faults: list[Fault]) -> None:
        weights = self.given([fault.trace for fault in faults]).weights()
        for fault in faults:
            own, weights = np.split(weights, [_width(fault.trace)])
            fault.weights = np.r_[1.0, own]

    def residuals(self, faults: list[Fault], count: int) -> Floats:
        """Return what the faults leave of the last blocks' innovations, as (blocks, channels)."""
        residuals = np.array(self.kalman.innovations[-count:])
        for fault in faults:
            if rows := self.filtered(fault.trace).innovations[-count:]:
                residuals[-len(rows) :] -= np.array(rows) @ fault.weights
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
                    # The changes of a ramp that are yet to come repeat what its beginning has told.
                    fault.log_prior = np.log(found.probabilities + 1e-30) / (2 if trace.course.ramps.any() else 1)
                fault.trace = replace(trace, course=trace.course.since(cut))
        kalman.drop(count, shift)
        self._filtered.clear()
        self.refit(faults)

    def _shift(self, fault: Fault, count: int) -> Floats:
        """Return what the filter's state lacks of the fault after this many blocks."""
        filtered = self.filtered(fault.trace)
        if count <= filtered.first:
            return np.zeros(self.kalman.ordinary.size)
        return np.asarray(filtered.errors[count - 1 - filtered.first] @ fault.weights)

    def filtered(self, trace: Trace) -> _Filtered:
        steps, course = self.kalman.steps, trace.course
        if (filtered := self._filtered.get(trace)) is None or not filtered.steps:
            times = [*course.times.tolist(), *([] if course.end is None else [course.end])]
            first = int(self.kalman.spans[1].searchsorted(min(times), "right")) if times else len(steps)
            filtered = self._filtered[trace] = _Filtered(first)
        while filtered.steps and filtered.steps[-1:] != steps[filtered.first + len(filtered.steps) - 1 :][:1]:
            del filtered.steps[-1], filtered.innovations[-1], filtered.errors[-1]
        if (first := filtered.first + len(filtered.steps)) < len(steps):
            before = filtered.errors[-1] if filtered.errors else None
            for innovations, errors in self.kalman.propagate(*self._columns(trace, first), first, before):
                filtered.innovations.append(innovations)
                filtered.errors.append(errors)
            filtered.steps += steps[first:]
        return filtered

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
        self._innovations, self._matrices = innovations, matrices
        self._root = np.linalg.cholesky(gram + np.eye(len(gram)))
        self._correlation = self._crossed(innovations[:, None])

    def weights(self) -> Floats:
        return cho_solve((self._root, True), self._correlation[:, 0]) if self._matrices else np.zeros(0)

    def evidence(self, columns: Floats) -> Evidence:
        """Return the likelihood of more columns, with the weights integrated out."""
        correlation, information = self._innovations[-len(columns) :] @ columns, columns.T @ columns
        if self._matrices:
            crossed = np.hstack([self._correlation, self._crossed(columns)])
            taken = solve_triangular(self._root, crossed, lower=True, check_finite=False)
            correlation, information = (
                correlation - taken[:, 0] @ taken[:, 1:],
                information - taken[:, 1:].T @ taken[:, 1:],
            )
        return Evidence(correlation, information)

    def _crossed(self, columns: Floats) -> Floats:
        return np.vstack([columns[:0], *(_product(matrix, columns) for matrix in self._matrices)])


def _product(left: Floats, right: Floats) -> Floats:
    shared = min(len(left), len(right))
    return np.asarray(left[len(left) - shared :].T @ right[len(right) - shared :])


def _width(trace: Trace) -> int:
    return 1 + len(trace.course.times) + int(trace.spread.shape[1])
