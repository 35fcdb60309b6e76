"""A fault's size over time: a few steps and ramps, and perhaps an end."""

from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, HOUR, Micros
from monitor.core.signatures import log_total, match

# How often in a day a step or a ramp begins in a network.
ONSET_RATES = np.array([0.06, 0.012])
# How often a fault shrinks by a step, and how often the slope changes of one that began as a step, or as a ramp.
SHRINK_RATE = 0.003
BEND_RATES = np.array([0.0005, 0.05])
# A ramp is expected to reach a usual size in `GROWING_DAYS`, and seldom shows before `QUICKEST_DAYS`.
GROWING_DAYS = 25.0
QUICKEST_DAYS = 8.0
# Most steps are short draws. These are the shares of all steps, and the usual lengths, of two kinds: a hydrant,
# and a district's watering or a factory's shift. Other faults last about `FAULT_DAYS`.
DRAW_SHARES = np.array([0.65, 0.1])
DRAW_DAYS = np.array([2.5, 10.0]) / 24
FAULT_DAYS = 40.0
# The size that a fault had before the window is known to this share.
BASE_ERROR = 0.2
# A course may fall this share of its peak below zero, which is noise about a fault that has stopped.
OVERSHOOT = 0.2
# A signature holds only so well from hour to hour. So a sudden fault takes another term only if that gains this share
# of its χ² too. Otherwise a very plain one would gather terms that follow the error, and then fit no cause.
MISFIT_SHARE = 0.005
# Terms are tried this many blocks to either side of each time of interest.
REACHES = np.array([0, 1, 2, 4, 7, 12, 20, 33, 54, 90, 150])


@dataclass(frozen=True, eq=False)
class Course:
    """base + Σ amplitude · (1 for a step, or the days since its time for a ramp), and 0 from `end` on."""

    times: Ints
    ramps: Mask
    amplitudes: Floats
    base: float = 0.0
    end: Micros | None = None

    @classmethod
    def step(cls, time: Micros) -> "Course":
        return cls(np.array([time]), np.zeros(1, bool), np.ones(1))

    @classmethod
    def steady(cls) -> "Course":
        return cls(np.zeros(0, np.int64), np.zeros(0, bool), np.zeros(0), 1.0)

    @property
    def growing(self) -> bool:
        """Whether its slope is still worth a tenth of its peak in the time that a ramp takes."""
        return bool(self.amplitudes @ self.ramps * GROWING_DAYS > 0.1)

    def split(self, term: int) -> tuple["Course", "Course"]:
        """Return the course before this term, and the terms from it on."""
        earlier = replace(self, times=self.times[:term], ramps=self.ramps[:term], amplitudes=self.amplitudes[:term])
        return earlier, Course(self.times[term:], self.ramps[term:], self.amplitudes[term:])

    def scaled(self, factor: float) -> "Course":
        return replace(self, amplitudes=self.amplitudes * factor, base=self.base * factor)

    def at(self, time: Micros) -> float:
        if self.end is not None and time >= self.end:
            return 0.0
        terms = zip(self.times.tolist(), self.ramps.tolist(), self.amplitudes.tolist(), strict=True)
        return self.base + sum(size * ((time - t) / DAY if ramp else 1) for t, ramp, size in terms if t <= time)

    def hours(self, start: Micros, end: Micros) -> float:
        """Return its integral between these times."""
        return float(self.terms(np.array([start]), np.array([max(end, start + 1)])).sum()) * (end - start) / HOUR

    def peak(self, now: Micros) -> float:
        last = now if self.end is None else min(now, self.end - 1)
        return max(abs(self.at(time)) for time in [*self.times[self.times < last].tolist(), last])

    def terms(self, starts: Ints, ends: Ints) -> Floats:
        """Return (spans, 1 + terms): the mean of the base and of each term between these times."""
        stops = ends if self.end is None else np.clip(self.end, starts, ends)
        shares = ((stops - starts) / (ends - starts))[:, None]
        means = shapes(self.times, self.ramps, starts, np.maximum(stops, starts + 1)) * self.amplitudes
        return np.asarray(np.column_stack([np.full(len(starts), self.base), means]) * shares)

    def since(self, time: Micros) -> "Course":
        """Move all that came before `time` into the base, and one ramp from then on."""
        past = self.times < time
        base = replace(self, end=None).at(time - 1)
        slope = self.amplitudes[past & self.ramps].sum()
        kept = np.r_[abs(slope) > 0, ~past]
        times, ramps, amplitudes = np.r_[time, self.times], np.r_[True, self.ramps], np.r_[slope, self.amplitudes]
        return Course(times[kept], ramps[kept], amplitudes[kept], max(base, 1e-3), self.end)


def shapes(times: Ints, ramps: Mask, starts: Ints, ends: Ints) -> Floats:
    """Return (spans, times): the mean of a unit step, or of a ramp in days, from each time."""
    first, last = (np.maximum(edge[:, None] - times, 0) / DAY for edge in (starts, ends))
    return np.asarray((last - first) / ((ends - starts) / DAY)[:, None] * np.where(ramps, (first + last) / 2, 1))


def survival(days: Floats, ramps: Mask | bool) -> Floats:
    """Return the prior probability that a fault which began as a step, or as a ramp, lasts this long."""
    faults = np.exp(-days / FAULT_DAYS)
    return np.where(ramps, faults, _drawing(days) + (1 - DRAW_SHARES.sum()) * faults)


def _drawing(days: Floats | float) -> Floats:
    """Return the prior probability that a step is a draw, and lasts this long."""
    return np.asarray(np.exp(-np.divide.outer(days, DRAW_DAYS)) @ DRAW_SHARES)


def shown_by(days: Floats | float) -> Floats:
    """Return the share of the ramps that grow fast enough to show at this age."""
    return np.asarray(np.clip(days / QUICKEST_DAYS, 0.01, 1) ** 2)


def lasting(days: float, ramp: bool) -> float:
    """Return the probability that a fault which has run this long is no mere draw."""
    return 1.0 if ramp else float(1 / (1 + _drawing(days) / (1 - DRAW_SHARES.sum())))


def trial_times(course: Course, hint: Micros | None, starts: Ints, now: Micros) -> Ints:
    """List where terms are tried: closely near the present ones, the hint and now, and ever more thinly away."""
    sudden = [*course.times[~course.ramps].tolist(), *(time for time in (course.end, hint) if time is not None)]
    own = np.array([*course.times.tolist(), *sudden], np.int64)
    centres = np.unique(starts.searchsorted(np.r_[own, starts[-1]]))
    # A fault is sought as far before its onset as it has lasted.
    earliest = max(2 * int(centres[0]) - len(starts) - 3, 0)
    blocks = np.unique((centres[:, None] + np.r_[REACHES, -REACHES]).clip(earliest, len(starts) - 1))
    gaps = np.abs(blocks[:, None] - centres).min(axis=1)
    blocks = blocks[np.isin(gaps, REACHES)]
    hourly = (np.array(sudden, np.int64)[:, None] + HOUR * np.arange(-2, 3)).ravel()
    return np.unique(np.r_[starts[blocks], own, hourly[(hourly >= starts[0]) & (hourly < now - HOUR // 2)]])


@dataclass(frozen=True)
class CourseFit:
    course: Course
    log_odds: float
    """Against no change in the window, summed over the onsets that would do."""
    timing: float
    """The part of that which is not due to the course's size, and so holds for any cause."""
    running: float
    """The probability that it has not ended."""


class CourseSearch:
    """Adds, drops and moves terms and the end, one at a time, by their marginal likelihood and prior.

    Column j of the evidence is a unit step at times[j], and column len(times) + j a ramp from then. A set of terms is
    a row of column numbers, where the last number stands for no term; an end is a place in `times`, or len(times).
    """

    def __init__(
        self, times: Ints, correlation: Floats, information: Floats, now: Micros, size: float, *, gradual: bool
    ) -> None:
        self._times, self._now, self._count, self._size = times, now, len(times), size
        self._gradual = gradual
        self._correlation, self._information = np.pad(correlation, (0, 1)), np.pad(information, (0, 1))
        self._edges = (np.r_[times[0], (times[1:] + times[:-1]) / 2, now] - now) / DAY
        self._days = np.r_[np.tile((times - now) / DAY, 2), np.inf]
        self._ramps = np.r_[np.arange(2 * self._count) >= self._count, False]
        self._widths = np.r_[np.tile(np.maximum(np.diff(self._edges), 1e-3), 2), 1]

    def fit(self, course: Course, most_terms: int, newest: Micros) -> CourseFit:
        """`newest` is the start of the newest block."""
        count = self._count
        terms = (self._times.searchsorted(course.times) + count * course.ramps).tolist()
        end = count if course.end is None else int(self._times.searchsorted(course.end))
        climbs = [self._climb(terms, end, course.base, most_terms)]
        if len(terms := climbs[0][1]) > (not course.base):
            # Several terms can mimic one, and a step down can mimic an end, so that no single move leads there.
            climbs.append(self._climb([], climbs[0][2], course.base, most_terms))
            climbs += [self._climb(terms[:-1], terms[-1], course.base, most_terms)] if terms[-1] < count else []
        log_odds, terms, end, running = max(climbs, key=lambda climb: climb[0])
        chosen = np.array(terms, np.int64)
        if len(terms) == 1 and not course.base and terms[0] < end == count:
            # One block's mean can't tell a late, large step from an early, small one, so the least size is taken.
            chosen = np.minimum(chosen, self._times.searchsorted(newest))
        _, (amplitudes,), ((correlation, energy),) = self._score(chosen[None], np.array([end]), course.base)
        stop = None if end == count else int(self._times[end])
        fitted = Course(self._times[chosen % count], self._ramps[chosen], amplitudes[1:], amplitudes[0], stop)
        peak = max(fitted.peak(self._now), 1e-9)
        sized = match(correlation / peak, energy / peak**2, 0.0, self._size)
        return CourseFit(fitted, float(log_odds), float(log_odds - sized.log_odds), running)

    def _climb(self, terms: list[int], end: int, base: float, most_terms: int) -> tuple[float, list[int], int, float]:
        """Return the log odds, the terms, the end, and the probability that there is none."""
        count, none, running = self._count, 2 * self._count, float(end == self._count)
        for _ in range(3):
            before = sorted(terms), end
            scores = self._score(np.tile(terms, (count + 1, 1)), np.arange(count + 1), base)[0]
            if np.isfinite(log_odds := log_total(scores)):
                end, running = int(scores.argmax()), float(np.exp(scores[-1] - log_odds))
            terms = [*terms, none][:most_terms]
            for place in range(len(terms))[::-1]:
                trials = np.tile(terms, (none + 1, 1))
                trials[:, place] = np.arange(none + 1)
                scores = self._score(trials, np.full(none + 1, end), base)[0]
                if np.isfinite(log_odds := log_total(scores)):
                    terms[place] = int(scores.argmax())
            terms = sorted((term for term in terms if term != none), key=lambda term: self._days[term])
            if (sorted(terms), end) == before:
                break
        return log_odds, terms, end, running

    def _score(self, terms: Ints, ends: Ints, base: float) -> tuple[Floats, Floats, Floats]:
        """For each row of terms with its end: the log odds, the amplitudes (base first), and their sum's evidence."""
        count, none, cases = self._count, 2 * self._count, np.arange(len(terms))
        terms = np.column_stack([np.full(len(terms), none), terms]).astype(np.int64)
        ended, used, ramps = ends < count, terms != none, self._ramps[terms]
        days, last = self._days[terms], np.where(ended, self._days[ends], 0)
        # An end takes back what each term has reached, and stops a ramp's growth.
        reached = np.where(ramps, last[:, None] - np.where(used, days, 0), used)
        reached[:, 0] = 1
        weights = np.stack([used, -reached * ended[:, None], -1.0 * (ramps & ended[:, None])], axis=2)
        columns = np.stack(np.broadcast_arrays(terms, ends[:, None], ends[:, None] + count), axis=2)
        age = np.where(used.any(axis=1) & (not base), last - days.min(axis=1, initial=0), GROWING_DAYS)
        spreads = self._size / np.where(ramps, age.clip(QUICKEST_DAYS / 10, GROWING_DAYS)[:, None], 1)
        spreads[:, 0] = BASE_ERROR * base
        correlation = (self._correlation[columns] * weights).sum(axis=2)
        crossed = self._information[columns[:, :, :, None, None], columns[:, None, None]]
        information = np.einsum("cia,ciajb,cjb->cij", weights, crossed, weights)
        scores = base * correlation[:, 0] - base**2 * information[:, 0, 0] / 2
        scaled = (correlation - base * information[:, 0]) * spreads
        precision = information * spreads[:, :, None] * spreads[:, None]
        precision += np.eye(terms.shape[1])
        solved = np.linalg.solve(precision, scaled[..., None])[..., 0]
        scores += (np.vecdot(solved, scaled) - np.linalg.slogdet(precision)[1]) / 2
        amplitudes = solved * spreads
        amplitudes[:, 0] += base

        rates, first = np.where(ramps, BEND_RATES[1 * self._gradual], SHRINK_RATE), days.argmin(axis=1)
        valid = ~(used & (days >= last[:, None])).any(axis=1)
        if base:
            onset, gradual = np.full(len(terms), self._edges[0]), np.ones(len(terms), bool)
        else:
            onset, gradual = np.where(used.any(axis=1), days[cases, first], 0), ramps[cases, first]
            rates[cases, first] = ONSET_RATES[1 * gradual] * np.where(gradual, shown_by(age), 1)
            valid &= used.any(axis=1) & (amplitudes[cases, first] > 0)
        valid &= (terms[:, :, None] == terms[:, None]).sum(axis=2).max(axis=1, where=used, initial=0) <= 1
        # A second step up is another fault, which may well be elsewhere.
        valid &= ~(used & ~ramps & (amplitudes > 0) & (days > onset[:, None] if not base else True)).any(axis=1)
        # One that turned negative would be another fault, and a pair of opposite ramps can grow without bound.
        valid &= np.vecdot(amplitudes, reached) > -OVERSHOOT * self._size
        scores += np.log(np.where(used, rates * self._widths[terms], 1)).sum(axis=1)
        since, until = (np.maximum(self._edges[np.minimum(ends + side, count)] - onset, 0) for side in (0, 1))
        scores += np.log(np.maximum(survival(since, gradual) - ended * survival(until, gradual), 1e-9))
        energy = np.maximum(np.einsum("ci,cij,cj->c", amplitudes, information, amplitudes), 0)
        scores -= MISFIT_SHARE * energy * ~gradual * (used.sum(axis=1) - 1)
        return (
            np.where(valid, scores, -np.inf),
            amplitudes,
            np.column_stack([np.vecdot(amplitudes, correlation), energy]),
        )
