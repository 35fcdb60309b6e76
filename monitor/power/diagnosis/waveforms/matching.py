"""Weighing sequences of events against an episode's waveforms.

A linear screen compares all sequences under one covariance. The best few are simulated in full, and weighed
under the errors that the leading ones would cause.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from monitor.core.arrays import Floats, Ints
from monitor.core.covariance import whitener
from monitor.core.signatures import match
from monitor.power.diagnosis.likelihood import Cause, log_student
from monitor.power.diagnosis.transfers import Transfers, match_transfers
from monitor.power.diagnosis.waveforms.bus_sequences import transfer_currents, transfer_sequences
from monitor.power.diagnosis.waveforms.errors import WaveformErrors
from monitor.power.diagnosis.waveforms.sequences import SIZE_CHANCE, STAYS, Sequences, Term
from monitor.power.diagnosis.waveforms.transients import REACH, RINGING, Transient
from monitor.power.physics.dynamics import Trajectory
from monitor.power.physics.grid import Complexes

FINALISTS, VARIANTS = 14, 3  # sequences that are simulated, and the most of them at one place
RIVALS = 2  # sequences that open no line are simulated too, however many that do are ahead of them
ROUGH_ERROR = 0.003  # of the variance of an unknown event, for the first screen
DRIFT = 0.5  # the share by which a switching's currents may change in a second, which the linear screen misses
TAIL_FREEDOM = 30.0  # degrees of freedom of the Student's t that stands in for the Gaussian
CALM, UNKNOWN, ONE_PMU = -1.0, float(np.log(0.003)), float(np.log(0.01))  # log priors
TYPICAL = 3  # the covariance is the mean of those of so many of the best sequences
CLOSE = 10.0  # log odds behind the best, within which a sequence is worth a look for its reclosing
FAINT = 4.0  # log odds by which a reclosing that no transient showed must improve a fit, to be tried


@dataclass(frozen=True, eq=False)
class Fit:
    """One sequence at one place. `means`, `spreads` and `values` are of its terms, the sized ones last."""

    sequences: Sequences
    case: int
    log_odds: float
    log_prior: float
    means: Floats
    spreads: Floats
    values: Floats
    misfit: float = 0.0
    """The mean square of the white residual, which is about 1 or less if the sequence is right."""

    @property
    def elements(self) -> tuple[int, ...]:
        return self.sequences.elements[self.case]

    @property
    def lasting_current(self) -> complex:
        """What the terms put into the first port at the end."""
        terms = zip(_terms(self.sequences), self.values, strict=True)
        return complex(sum(value * term.waveform[-1] * term.direction[self.case, 0] for term, value in terms))


class Matcher:
    def __init__(self, errors: WaveformErrors, candidates: list[Sequences], transfers: list[Transfers]) -> None:
        self._errors, self._dynamics, self._projection = errors, errors.dynamics, errors.projection
        self._candidates, self._observed = candidates, errors.projection.observed.ravel()
        self._responses: dict[bytes, Floats] = {}
        self._covariances: dict[tuple[int, ...], Floats] = {}
        self._unknown = errors.unknown()
        self._transfers = transfers
        ends = [self._dynamics.region.searchsorted(kind.ends) for kind in transfers]
        self._ports = np.unique(np.concatenate([*(each.ports for each in candidates), *ends]))

    def finalists(self) -> list[Fit]:
        """Return the sequences that fit best, the best first."""
        rough = self._screen(whitener(self._errors.ambient + ROUGH_ERROR * self._unknown[1]))
        white = whitener(self._typical(rough))
        fits = self._refined(_shortlist(self._screen(white)), white)
        return self._refined(fits, whitener(self._typical(fits)))

    def without_physics(self) -> list[tuple[Cause, float, float]]:
        """Return the rivals that need no model of the grid, each with its log prior and log density."""
        stays = (len(self._projection.timeline.transients) - 1) * np.log(STAYS)
        rivals: list[tuple[Cause, float, Floats | float]] = [(Cause.NOTHING, CALM + stays, 0.0)]
        rivals += [(Cause.CLOCK, ONE_PMU, each) for each in self._errors.one_pmu()]
        rivals += [(Cause.UNKNOWN, UNKNOWN, each) for each in self._unknown]
        return [(cause, prior, _density(self._observed, self._errors.ambient + own)) for cause, prior, own in rivals]

    def faint_reclosing(self, fits: list[Fit]) -> Transient | None:
        """Look for a time at which a line that these fits leave open closed again, too faintly to show by itself."""
        timeline, dynamics = self._projection.timeline, self._dynamics
        times = np.arange(timeline.transients[-1].end + RINGING, timeline.cells[-1] - REACH, 0.02)
        close = [fit for fit in fits if fit.log_odds > fits[0].log_odds - CLOSE and fit.sequences.faulted]
        fits = _best([fit for fit in close if fit.sequences.cause == Cause.SWITCHING], TYPICAL, 1)
        if not fits or not len(times):
            return None
        steps, odds = np.array([timeline.step(time) for time in times]), []
        for fit, (mean, covariance) in zip(fits, self._simulated(fits), strict=True):
            ports, columns = fit.sequences.ports[fit.case], self._columns(fit)
            white = whitener(covariance + (columns.T * fit.spreads**2) @ columns)
            residual = white @ (self._observed - mean + (fit.values - fit.means) @ columns)
            undone = (
                -sum(gain[fit.case] for _, gain in fit.sequences.gains) @ dynamics.voltage[dynamics.port_buses[ports]]
            )
            weights, inputs = np.column_stack([undone.real, undone.imag]).ravel(), dynamics.port_inputs(ports).ravel()
            closing = sum(weight * dynamics.respond(inputs[[at]], steps) for at, weight in enumerate(weights))
            closing = np.reshape(closing, (len(times), -1)) @ white.T
            odds.append(fit.log_odds + match(closing @ residual, np.vecdot(closing, closing), 1.0, 0.5).log_odds)
        best = np.max(odds, axis=0)
        return Transient.at(float(times[best.argmax()])) if best.max() > fits[0].log_odds + FAINT else None

    def _columns(self, fit: Fit) -> Floats:
        ports, terms = self._ports.searchsorted(fit.sequences.ports[fit.case, None]), _terms(fit.sequences)
        return np.vstack([_combined(self._response(t.waveform), ports, t.direction[fit.case, None]) for t in terms])

    def _response(self, waveform: Floats) -> Floats:
        """Return the waveforms for a real and for an imaginary current into each port in use, (ports, 2, observed)."""
        if (key := waveform.tobytes()) not in self._responses:
            found = self._dynamics.respond(self._dynamics.port_inputs(self._ports).ravel(), waveform[None])
            self._responses[key] = found.reshape(len(self._ports), 2, -1)
        return self._responses[key]

    def _screen(self, white: Floats) -> list[Fit]:
        whitened: dict[bytes, Floats] = {}
        observed, found = white @ self._observed, []

        def responses(waveform: Floats) -> Floats:
            if (key := waveform.tobytes()) not in whitened:
                whitened[key] = (self._response(waveform).reshape(-1, len(white)) @ white.T).reshape(-1, 2, len(white))
            return whitened[key]

        def column(waveform: Floats, ports: Ints, currents: Complexes) -> Floats:
            return _combined(responses(waveform), self._ports.searchsorted(ports), currents)

        timeline, transfers = self._projection.timeline, list[Sequences]()
        for transient in timeline.transients:
            transfers += self._likeliest_transfers(transient, responses(timeline.step(transient.middle)), observed)

        since = timeline.cells - timeline.transients[0].middle
        for each in (*self._candidates, *transfers):
            voltage = self._dynamics.voltage[self._dynamics.port_buses[each.ports]][..., None]
            steps = [(waveform, (gain @ voltage)[..., 0]) for waveform, gain in each.gains]
            residual = observed - sum(column(waveform, each.ports, currents) for waveform, currents in steps)
            drifts = [Term(steps[0][0] * since, steps[0][1], DRIFT)] if steps else []
            columns = np.stack([column(t.waveform, each.ports, t.direction) for t in (*_terms(each), *drifts)], axis=1)
            residual = np.broadcast_to(residual, (len(each.ports), len(observed)))
            found += _fitted(each, columns, residual, len(drifts))
        return found

    def _likeliest_transfers(self, transient: Transient, steps: Floats, observed: Floats) -> Iterator[Sequences]:
        """Pairs of buses are too many to fit, so a few are chosen by the white `steps` of current at each port."""
        steps = steps.reshape(-1, len(observed))
        gram, seen = steps @ steps.T, steps @ observed
        for kind in self._transfers:
            ports, currents = transfer_currents(self._dynamics, kind)
            odds = match_transfers(gram, seen, self._ports.searchsorted(ports), currents, kind.largest).log_odds
            best = kind.at(np.argsort(-odds, kind="stable")[:FINALISTS])
            yield transfer_sequences(self._dynamics, self._projection.timeline, transient, best)

    def _simulate(self, fits: list[Fit]) -> tuple[Floats, Trajectory]:
        cells = len(self._projection.timeline.cells)
        gains, currents = np.zeros((cells, len(fits), 2, 2), complex), np.zeros((cells, len(fits), 2), complex)
        for place, fit in enumerate(fits):
            for waveform, gain in fit.sequences.gains:
                gains[:, place] += waveform[:, None, None] * gain[fit.case]
            for term, value in zip(_terms(fit.sequences), fit.values, strict=True):
                currents[:, place] += value * np.outer(term.waveform, term.direction[fit.case])
        ports = np.array([fit.sequences.ports[fit.case] for fit in fits])
        paths = self._dynamics.simulate(ports, gains, currents)
        means = np.tensordot(self._projection.of_cells, paths.signals, 1).transpose(1, 0, 2).reshape(len(fits), -1)
        return means, paths

    def _simulated(self, fits: list[Fit]) -> list[tuple[Floats, Floats]]:
        """Return each one's waveforms, and the covariance about them."""
        means, paths = self._simulate(fits)
        found = []
        for place, fit in enumerate(fits):
            each = fit.sequences
            if (key := (each.faulted, bool(each.states), *fit.elements)) not in self._covariances:
                switched = np.array(fit.elements if each.states else (), np.int64)
                self._covariances[key] = self._errors.ambient + self._errors.of_event(paths.case(place), switched)
            found.append((means[place], self._covariances[key]))
        return found

    def _typical(self, fits: list[Fit]) -> Floats:
        return np.asarray(np.mean([covariance for _, covariance in self._simulated(_best(fits, TYPICAL, 1))], axis=0))

    def _refined(self, fits: list[Fit], white: Floats) -> list[Fit]:
        """Simulate each fit in full, and improve it by a step of Gauss-Newton."""
        scale, means = float(np.log(np.diag(white)).sum()), self._simulate(fits)[0]
        refined = (self._refitted(fit, mean, white, scale) for fit, mean in zip(fits, means, strict=True))
        return sorted(refined, key=lambda fit: -fit.log_odds)

    def _refitted(self, fit: Fit, mean: Floats, white: Floats, log_scale: float) -> Fit:
        columns = self._columns(fit)
        residual = self._observed - mean + (fit.values - fit.means) @ columns
        columns = columns @ white.T
        gram, white_residual = columns @ columns.T, white @ residual
        values, density, left = _linear(
            gram[None], (columns @ white_residual)[None], white_residual @ white_residual, fit.spreads[None], len(white)
        )
        return replace(
            fit,
            log_odds=fit.log_prior + log_scale + float(density[0]),
            values=fit.means + values[0],
            misfit=float(left[0]) / len(white),
        )


def _terms(each: Sequences) -> list[Term]:
    return [*each.terms, *(term for group in each.sized for term in group.terms)]


def _combined(responses: Floats, ports: Ints, currents: Complexes) -> Floats:
    weights = np.stack([currents.real, currents.imag], axis=-1).reshape(len(ports), 1, 4)
    return np.asarray((weights @ responses[ports].reshape(len(ports), 4, -1))[:, 0])


def _fitted(each: Sequences, columns: Floats, residual: Floats, extra: int) -> list[Fit]:
    """Fit white columns (cases, terms, observed), of which the last `extra` serve the screen alone."""
    terms, cases = _terms(each), len(columns)
    gram, seen = columns @ columns.mT, (columns @ residual[..., None])[..., 0]
    unit_means = np.tile([term.mean for term in terms] + [0.0] * extra, (cases, 1))
    unit_spreads = np.column_stack([np.broadcast_to(s, cases) for s in [t.spread for t in terms] + [DRIFT] * extra])
    starts = len(each.terms) + np.cumsum([0, *(len(group.terms) for group in each.sized)])
    scales, log_priors = np.ones(unit_means.shape), each.log_priors + len(each.sized) * np.log(SIZE_CHANCE)
    for group, start, stop in zip(each.sized, starts, starts[1:], strict=False):
        scales[:, start:stop] = np.reshape(group.most, (-1, 1)) / 3
    means, spreads = 0 * scales, unit_spreads * scales
    # An unknown size sets the scale of its own prior, so it is fitted twice before the pass that gives the density.
    for last in (False, False, True)[0 if each.sized else 2 :]:
        pulled = (gram @ means[..., None])[..., 0]
        energy = np.vecdot(residual, residual) - np.vecdot(means, 2 * seen - pulled)
        values, densities, _ = _linear(gram, seen - pulled, energy, spreads, residual.shape[1])
        values += means
        if not last:
            for group, start, stop in zip(each.sized, starts, starts[1:], strict=False):
                sign = np.where(group.signed & (values[:, start] < 0), -1, 1)
                scales[:, start:stop] = (sign * np.clip(sign * values[:, start], group.least, group.most))[:, None]
            means, spreads = unit_means * scales, unit_spreads * np.abs(scales)
    if each.largest is not None:
        log_priors = log_priors - 3 * np.log1p((scales[:, starts[0]] / each.largest) ** 2)
    odds, own = log_priors + densities, slice(len(terms))
    return [
        Fit(
            each,
            case,
            float(odds[case]),
            float(log_priors[case]),
            means[case, own],
            spreads[case, own],
            values[case, own],
        )
        for case in np.argsort(-odds, kind="stable")[:FINALISTS].tolist()
    ]


def _linear(gram: Floats, seen: Floats, energy: Floats, spreads: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """Integrate out Gaussian amplitudes. Returns their means, and the log density and energy of what is left.

    For white columns X and a white residual r of `count` values, `gram` is XXᵀ (cases, terms, terms), `seen` is Xr
    and `energy` rᵀr. With S = diag(spreads), the means are S·(I + S·XXᵀ·S)⁻¹·S·Xr.
    """
    inner = gram * spreads[:, :, None] * spreads[:, None, :] + np.eye(gram.shape[-1])
    solved = np.linalg.solve(inner, (seen * spreads)[..., None])[..., 0]
    left = energy - np.vecdot(solved, seen * spreads)
    return solved * spreads, log_student(left, count, TAIL_FREEDOM) - np.linalg.slogdet(inner)[1] / 2, left


def _density(residual: Floats, covariance: Floats) -> float:
    root = cholesky(covariance, lower=True, check_finite=False)
    white = solve_triangular(root, residual, lower=True, check_finite=False)
    return float(log_student(white @ white, len(white), TAIL_FREEDOM) - np.log(np.diag(root)).sum())


def _shortlist(fits: list[Fit]) -> list[Fit]:
    """Each line has many sequences, which must not crowd out the best of those that open nothing."""
    chosen = _best(fits, FINALISTS, VARIANTS)
    rivals = _best([fit for fit in fits if not fit.sequences.states], RIVALS, 1)
    return chosen + [fit for fit in rivals if fit not in chosen]


def _best(fits: list[Fit], count: int, variants: int) -> list[Fit]:
    fits, taken, chosen = sorted(fits, key=lambda fit: -fit.log_odds), Counter[object](), []
    for fit in fits:
        taken[place := (bool(fit.sequences.states), fit.elements)] += 1
        if taken[place] <= variants:
            chosen.append(fit)
    return chosen[:count]
