"""Leaks to learn from: each is added to the noise that the estimator really met, with an error in its signature."""

from collections.abc import Iterator

import numpy as np

from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.evidence import DOUBT_SPREAD, Evidence, Explanation

# Leaks begin at so many times in the history, and are seen until its end.
ONSETS = 24
# Their χ² is log-uniform between these, from one that is only just raised to a plain burst.
LOUDNESS = (40.0, 4000.0)


class TrainingSet:
    def __init__(self, estimator: Estimator) -> None:
        search, self._causes = estimator.search, estimator.causes
        self.signatures, self.log_prior = self._causes.signatures.pipes, self._causes.signatures.log_prior
        given = search.regression.given([fault.trace for fault in search.belief.faults])
        starts = estimator.kalman.spans[0]
        ages = np.unique(np.geomspace(1, max(len(starts) // 2, 1), ONSETS).astype(int))
        self._noises = [search.evidence(given, Course.step(int(starts[-age]))) for age in ages]

    def cases(self, count: int, random: np.random.Generator) -> Iterator[tuple[int, Explanation]]:
        """Yield the leaking pipe, and what the estimator makes of it."""
        causes, pipes = self._causes, len(self.log_prior)
        for case, pipe in enumerate(random.choice(pipes, count, p=np.exp(self.log_prior)).tolist()):
            noise, signature = self._noises[case % len(self._noises)], self.signatures[:, pipe]
            loudness = np.exp(random.uniform(*np.log(LOUDNESS)))
            flow = np.sqrt(loudness / (signature @ noise.information @ signature + 1e-9))
            flow = min(flow, 3 * causes.elements[Cause.LEAK].spreads[pipe])
            doubt = causes.signatures.doubt(np.eye(1, pipes, pipe)[0], 0.0)
            error = doubt @ random.standard_normal(doubt.shape[1]) * np.exp(DOUBT_SPREAD * random.standard_normal())
            correlation = random.choice([-1, 1]) * noise.correlation + noise.information @ (flow * (signature + error))
            yield pipe, causes.as_leak(Evidence(correlation, noise.information), flow)
