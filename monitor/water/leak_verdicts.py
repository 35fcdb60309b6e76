"""Explanations by leaks: a new one, a change or repair of an open one, and the repair of one that was never listed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, HOUR
from monitor.core.signatures import match, match_positive, posterior
from monitor.water.case import Case, Verdict
from monitor.water.evidence import MOST_BENT
from monitor.water.ledger import Leak
from monitor.water.priors import LEAK_SHARE

# The logs of how often these happen, against a new leak anywhere. The last four are for one open leak.
UNLISTED_REPAIR = -7.0
REPAIR = -1.0
BEND_WHILE_YOUNG = 0.0
JUMP_WHILE_YOUNG = -2.0
CHANGE_WHEN_SETTLED = -5.0
# A free choice of pipe always fits a repair a little better than the listed leak does, so only this share counts.
UNLISTED_SHARE = 0.8
# An explanation is not worked out if its signature as it stands has less than this share of the best one's χ².
HOPELESS_SHARE = 0.4
# A new leak's signature may be on any pipe that is likely when the log likelihood is divided by this.
CAUTION = 3.0
# However strong the evidence, a pipe that explains none of it is taken to be this far behind in log odds.
ROUGH_FIT = 40.0
# The shape was only the best of a few, so a new leak's flow may be off by this share, and grow by this in a day.
SHAPE_ERROR = 0.2
HIDDEN_GROWTH = 0.03
# Head loss is not linear, so a repair may seem to leave this share of the flow: as a deviation, and at the most.
REPAIR_ERROR = 0.25
REPAIRED_SHARE = 0.4
# Each leak adds to the filter's time. A network with more than this open is not described by its model.
MOST_LEAKS = 60


@dataclass(frozen=True)
class _Sighting:
    """A change of `amplitude` on one of the likely pipes, whose signature is off by `doubt`·v for a white v."""

    shares: Floats
    amplitude: float
    doubt: Floats
    log_odds: float

    def effects(self, centre: Floats, spread: Floats) -> Floats:
        return self.amplitude * np.column_stack([centre, spread, self.doubt])


def leak_verdicts(case: Case) -> Iterator[Verdict]:
    correlation, energy = case.field.along(case.signatures.rough)
    if (gained := _sight(case, 1, correlation, energy)) and len(case.ledger.leaks) < MOST_LEAKS:
        yield Verdict("leak", 0.0, gained.log_odds, partial(_open, case, gained))
    if lost := _sight(case, -1, correlation, energy):
        yield Verdict("unlisted repair", UNLISTED_REPAIR, UNLISTED_SHARE * lost.log_odds, partial(_forget, case, lost))
    for leak in case.ledger.leaks:
        yield from _known(case, leak)


def _usual_size(case: Case) -> float:
    return LEAK_SHARE * case.kalman.instruments.usual_demand * case.pace


def _sight(case: Case, sign: int, correlation: Floats, energy: Floats) -> _Sighting | None:
    signatures = case.signatures
    if np.max(np.maximum(sign * correlation, 0) ** 2 / (energy + 1e-12)) / 2 < HOPELESS_SHARE * case.strength:
        return None
    found = match_positive(sign * correlation, energy, _usual_size(case))
    shares = posterior(found.log_odds / CAUTION + signatures.log_prior)
    amplitude = float(shares @ found.amplitude)
    doubt = signatures.doubt(shares, amplitude * case.so_far)
    # That doubt belongs to the pipes that roughly fit, and must not excuse the others.
    roughly = (found.log_odds - found.log_odds.max()) * min(ROUGH_FIT / max(case.strength, 1e-9), 1 / CAUTION)
    roughly *= case.strength > ROUGH_FIT
    blurred, by_doubt = case.field.blurred(amplitude * doubt)
    correlation, energy = blurred.along(signatures.rough)
    found = match_positive(sign * correlation, energy, _usual_size(case))
    shares = posterior(found.log_odds / CAUTION + roughly + signatures.log_prior)
    amplitude = sign * max(float(shares @ found.amplitude), amplitude / (1 + MOST_BENT), 1e-6 * _usual_size(case))
    log_odds = by_doubt + float(logsumexp(found.log_odds + roughly + signatures.log_prior))
    return _Sighting(shares, amplitude, doubt, log_odds)


def _forget(case: Case, sighting: _Sighting) -> None:
    case.shift(sighting.effects(*case.signatures.prior(sighting.shares)))


def _open(case: Case, sighting: _Sighting) -> None:
    centre, spread = case.signatures.prior(sighting.shares)
    belief, hypothesis, count = case.state.belief, case.hypothesis, len(centre)
    state = belief.extend(2 + count)
    targets = np.zeros((len(belief.mean), 1 + 2 * count))
    targets[state : state + 2, 0] = sighting.amplitude * case.so_far, sighting.amplitude * hypothesis.ramp
    targets[state + 2 :, 1 : 1 + count] = np.eye(count)
    hypothesis.absorb(belief, sighting.effects(centre, spread), np.eye(1 + 2 * count)[0], targets)
    flow, growth = np.abs(belief.mean[state : state + 2])
    days = max((case.now - hypothesis.onset) / DAY, 1.0)
    belief.widen(state, (SHAPE_ERROR * flow) ** 2)
    belief.widen(state + 1, max(HIDDEN_GROWTH * flow, growth, flow * (days - 1) / days**2) ** 2)
    leak = Leak.found_at(case.now, state, centre, spread, sighting.doubt, sighting.shares)
    leak.onset, leak.abrupt, leak.log_odds = hypothesis.onset, not hypothesis.ramp, sighting.log_odds
    leak.volume = flow * (case.now - hypothesis.onset) / HOUR / (1 + hypothesis.ramp)
    case.ledger.leaks.append(leak)
    # A leak beside a gauge shows there first, and then that gauge places it best.
    for suspect in case.ledger.suspects:
        if suspect.zero is None and not suspect.material and abs(suspect.onset - leak.onset) < DAY:
            case.ledger.close(suspect, "recovery")


def _known(case: Case, leak: Leak) -> Iterator[Verdict]:
    belief, hypothesis = case.state.belief, case.hypothesis
    signature, (flow, growth) = leak.signature(belief), belief.mean[leak.state : leak.state + 2]
    correlation, energy = case.field.along(signature[:, None])
    if correlation[0] ** 2 / 2 <= HOPELESS_SHARE * case.strength * energy[0] or energy[0] <= 0:
        return
    amplitude = float(correlation[0] / energy[0])
    doubt = case.signatures.doubt(leak.likelihoods, amplitude * case.so_far)
    unsure = amplitude * np.linalg.cholesky(leak.uncertainty(belief) + doubt @ doubt.T)
    blurred, by_doubt = case.field.blurred(unsure)
    sums = blurred.along(signature[:, None])
    spread = max(abs(flow) / 2 * case.pace, abs(growth), 1e-3 * _usual_size(case))
    young = BEND_WHILE_YOUNG if hypothesis.ramp else JUMP_WHILE_YOUNG
    options = [(young if leak.young else CHANGE_WHEN_SETTLED, 0.0, spread)]
    if not hypothesis.ramp and flow > 0:
        options.append((REPAIR, -flow, float(np.hypot(REPAIR_ERROR * flow, belief.deviation(leak.state)))))
    for log_prior, expected, spread in options:
        log_odds = by_doubt + float(match(*sums, expected, spread).log_odds[0])
        change = partial(_change, case, leak, np.column_stack([spread * signature, unsure]), expected, spread)
        yield Verdict(f"leak {leak.state}", log_prior, log_odds, change)


def _change(case: Case, leak: Leak, effects: Floats, expected: float, spread: float) -> None:
    belief, states = case.state.belief, np.array([leak.state, leak.state + 1])
    targets = np.zeros((len(belief.mean), effects.shape[1]))
    targets[states, 0] = spread * case.so_far, spread * case.hypothesis.ramp
    before = belief.mean[states]
    case.hypothesis.absorb(belief, effects, np.eye(effects.shape[1])[0] * expected / spread, targets)
    leak.changed = case.now
    if expected or belief.mean[leak.state] < REPAIRED_SHARE * before[0]:
        leak.volume = max(leak.volume + leak.flow * (case.hypothesis.onset - leak.counted) / HOUR, 0)
        case.kalman.remove(case.state, case.ledger, leak, "repair", before[0])
    else:
        flow, growth = np.abs(belief.mean[states] - before)
        belief.widen(states, np.square([flow / 2, max(growth / 2, flow / 10)]))
