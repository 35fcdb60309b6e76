"""Leaks in perturbed copies of the calibrated twin, weighed as live ones are, for the ranking stage to learn from."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.signatures import posterior
from monitor.water.anchor import Anchor
from monitor.water.calibration import Calibration
from monitor.water.engine import SolverError
from monitor.water.evidence import LASTING_DOUBT, Evidence, Gaussian, Signatures
from monitor.water.instruments import Instruments
from monitor.water.leak_verdicts import CAUTION
from monitor.water.priors import PIPE_RESISTANCE
from monitor.water.review import OVERCONFIDENCE

CASES_A_COPY = 50
# The copies have their demands at these multiples of the typical ones.
DEMAND_SCALES = (0.5, 1.0)
# The square root of the χ² that a leak has shown when it is weighed: from just found to plain.
CLARITIES = (5.0, 80.0)
# In this share of the cases another leak, up to as loud, is misplaced by up to a crew's reach.
CROWDED = 0.1
# In this share of the rest a smaller leak that looks alike has gone unnoticed, and is taken for a part of this one.
MERGED = 0.25
# The filter learns most of the errors that bend a signature: a copy's are this share of their prior deviation.
UNLEARNED = (0.1, 0.6)
# The real noise as a multiple of what the filter believes, because demand also drifts.
NOISE = (1.0, 1.4)
# Coordinates that the copies show less than this, as χ² against the best, are left unperturbed.
RIDGE = 1e-3


class Practice:
    def __init__(self, instruments: Instruments, calibration: Calibration) -> None:
        self._instruments, self._calibration = instruments, calibration
        self._weigher = Signatures(calibration.typical_anchor(instruments), calibration.basis)
        self.signatures = self._weigher.pipes
        """(coordinates, pipes), whitened."""
        self.log_prior = self._weigher.log_prior
        self._anchors = self._solve(np.zeros(len(instruments.network.link_ids)))
        self._answers = self._to_loss(self._anchors)
        design = self._answers @ calibration.basis.lift.astype(float)
        normal = design.T @ design
        self._to_coordinates = np.linalg.solve(
            normal + RIDGE * normal.diagonal().mean() * np.eye(len(normal)), design.T
        )

    def cases(self, count: int, random: np.random.Generator) -> Iterator[tuple[int, Evidence]]:
        """Yield the leaking pipe's place in `network.pipes`, and the evidence that it would leave."""
        shares = np.exp(self.log_prior) * self.signatures.any(axis=0)
        real = self.signatures
        for case in range(count):
            if case % CASES_A_COPY == 0:
                real = self._copy(random)
            pipe = int(random.choice(len(shares), p=shares / shares.sum()))
            signature = real[:, pipe]
            if random.random() < CROWDED:
                other = int(random.integers(len(shares)))
                taken_for = random.choice(self._weigher.neighbours(other))
                size = min(1.0, float(np.linalg.norm(signature) / (np.linalg.norm(real[:, other]) + 1e-9)))
                signature = signature + size * random.random() ** 2 * (real[:, other] - real[:, taken_for])
            elif random.random() < MERGED:
                loudness = np.linalg.norm(real, axis=0) + 1e-9
                alike = shares * np.maximum(signature @ real / loudness / loudness[pipe], 1e-3) ** 2
                other = int(random.choice(len(shares), p=alike / alike.sum()))
                signature = signature + random.random() * min(1, loudness[pipe] / loudness[other]) * real[:, other]
            yield pipe, self._weigh(signature, random)

    def _weigh(self, signature: Floats, random: np.random.Generator) -> Evidence:
        clarity = CLARITIES[0] * (CLARITIES[1] / CLARITIES[0]) ** random.random()
        deviation = float(np.linalg.norm(signature)) / clarity
        seen = signature + random.uniform(*NOISE) * deviation * random.standard_normal(len(signature))
        likelihood = Gaussian(seen / deviation**2, np.eye(len(seen)) / deviation**2)
        correlation, energy = likelihood.along(self._weigher.rough)
        shares = posterior(np.maximum(correlation, 0) ** 2 / (energy + 1e-12) / 2 / CAUTION + self.log_prior)
        doubt = self._weigher.doubt(shares)
        # Live, the filter's states for the model's errors blur the likelihood in this way.
        blurred = likelihood.blurred(doubt)[0]
        # It also holds the signature near those of the likely pipes.
        centre, spread = self._weigher.prior(shares, doubt)
        pull = spread.T @ blurred.information
        size = float(np.clip(blurred.correlation @ centre / (centre @ blurred.information @ centre + 1e-12), 0.1, 10))
        surprise = spread.T @ blurred.correlation / size - pull @ centre
        held = size * (centre + spread @ np.linalg.solve(pull @ spread + np.eye(len(seen)) / size**2, surprise))
        return self._weigher.placing(blurred, held, LASTING_DOUBT * doubt).evidence(1.0, OVERCONFIDENCE)

    def _copy(self, random: np.random.Generator) -> Floats:
        network = self._instruments.network
        errors = np.zeros(len(network.link_ids))
        errors[network.pipes] = random.normal(0, random.uniform(*UNLEARNED) * PIPE_RESISTANCE, len(network.pipes))
        try:
            changes = self._to_coordinates @ (self._to_loss(self._solve(errors)) - self._answers)
        except SolverError:
            return self.signatures
        return self.signatures + self._weigher.on_pipes(changes)

    def _solve(self, errors: Floats) -> list[Anchor]:
        instruments, calibration = self._instruments, self._calibration
        baseline = replace(calibration.baseline, link_errors=calibration.baseline.link_errors + errors)
        instruments.hydraulics.adjust(baseline.link_errors, baseline.shut)
        is_demand = np.arange(len(calibration.typical_inputs)) < instruments.patterns
        inputs = [calibration.typical_inputs * np.where(is_demand, scale, 1) for scale in DEMAND_SCALES]
        anchors = [Anchor(instruments, baseline, inputs[-1], calibration.typical_mode)]
        try:
            return [*anchors, Anchor(instruments, baseline, inputs[0], calibration.typical_mode)]
        except SolverError:
            return anchors * 2

    def _to_loss(self, anchors: list[Anchor]) -> Floats:
        return np.vstack(
            [usual.whitener @ anchor.to_loss() for usual, anchor in zip(self._anchors, anchors, strict=True)]
        )
