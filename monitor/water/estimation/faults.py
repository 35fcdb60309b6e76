"""The faults that are believed, and what people have said about them."""

from dataclasses import dataclass, field, replace
from math import exp

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import Micros
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.evidence import Explanation


@dataclass(frozen=True, eq=False)
class Trace:
    """What a fault adds to the effects: course(t) · (signature + spread · u), with white u."""

    course: Course
    signature: Floats
    spread: Floats

    @property
    def width(self) -> int:
        """The number of its corrections: to its base, to each term of its course, and along each of its `spread`."""
        return 1 + len(self.course.times) + int(self.spread.shape[1])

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
    """What is known about the faults that began within a time, or about one of them."""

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
    passing: bool = False
    """Whether it only foretells a spell of a recurring draw."""

    def concerns(self, fault: Fault) -> bool:
        return self.since <= fault.onset <= self.until and self.number in (None, fault.number)

    def applied(self, explanations: dict[Cause, Explanation]) -> dict[Cause, Explanation]:
        found = explanations[self.cause]
        weighted = (found.probabilities + 1e-200) * self.weights + 1e-290
        log_odds = found.log_odds + float(np.log(max(weighted.sum(), self.least)))
        return explanations | {self.cause: replace(found, log_odds=log_odds, probabilities=weighted / weighted.sum())}
