"""Choosing among rival explanations for what the bank has seen."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, Micros
from monitor.water.bank import Hypothesis
from monitor.water.case import Case, Verdict
from monitor.water.evidence import Signatures
from monitor.water.fault_verdicts import fault_verdicts
from monitor.water.kalman import Filter, FilterState
from monitor.water.leak_verdicts import leak_verdicts
from monitor.water.ledger import Ledger
from monitor.water.screen import LEAST_SLOTS

# The log odds at which a change is believed. Noise passes x with a chance of at most exp(-x) for each onset.
BELIEVED = 9.0
BELIEVED_OF_SENSOR = 25.0
# An explanation must also have this share of the odds of all, unless half the χ² is so large that waiting is idle.
CLEAR_SHARE = 0.95
CLEAR_SHARE_OF_SENSOR = 0.999
OVERWHELMING = 200.0
# Within hours a leak beside a sensor looks like its offset. If one has this share of the log odds, the verdict on the
# sensor waits this long, for other demands and other states of the pumps to tell them apart.
LEAK_RIVAL_SHARE = 0.85
DELIBERATION = 2 * DAY
# This share will do while a leak is younger than that.
FRESH_LEAK_SHARE = 0.4
# Beyond this half χ² it can't wait, because the filter would take up more of the error than can be undone.
UNBEARABLE = 1000.0
# No signature is exact, so stronger evidence than this tells explanations apart no better.
SHARPEST = 4000.0
# What a signature leaves beyond this many times the noise is its own error, which the explanations allow for.
MOST_NOISE = 3.0
# Explanations are worked out for the strongest step and the strongest ramp, if they reach this share of the best.
RIVAL_SHARE = 0.7
# The χ² of a ramp grows with the cube of its age. One that grows this many times faster has met a later change,
# and is dropped.
FASTEST_GROWTH = 3.0


class Judge:
    def __init__(self, kalman: Filter, signatures: Signatures, typical_pipes: Floats) -> None:
        self._filter, self._signatures, self._typical_pipes = kalman, signatures, typical_pipes

    def decide(self, state: FilterState, ledger: Ledger, now: Micros, frozen: Mask) -> tuple[Verdict | None, float]:
        """Return the explanation to act on, if there is one yet, and the log odds that anything has changed."""
        cases = [Case(self._filter, self._signatures, state, ledger, h, now, frozen) for h in state.bank.hypotheses]
        signatures = np.column_stack([self._typical_pipes, *(leak.signature(state.belief) for leak in ledger.leaks)])
        cases = [case for case in cases if _weigh(case, signatures)]
        overtaken, state.bank.hypotheses = len(cases) < len(state.bank.hypotheses), [c.hypothesis for c in cases]
        cases = sorted((c for c in cases if _ripe(c.hypothesis, now)), key=lambda c: -c.hypothesis.strength)
        if not cases or (top := cases[0].hypothesis).strength < BELIEVED:
            return None, BELIEVED * overtaken
        # What even the best signature leaves is noise that the twin does not know of.
        noise = max(float(np.clip((top.misfit - 2 * top.strength) / top.rows, 1, MOST_NOISE)), top.strength / SHARPEST)
        rivals = [c for c in cases if c.hypothesis.ramp != top.ramp and c.strength > RIVAL_SHARE * top.strength]
        best: dict[str, Verdict] = {}
        for case in (replace(case, noise=noise) for case in [cases[0], *rivals[:1]]):
            for verdict in *leak_verdicts(case), *fault_verdicts(case):
                if verdict.name not in best or verdict.weight > best[verdict.name].weight:
                    best[verdict.name] = verdict
        ranked = sorted(best.values(), key=lambda verdict: -verdict.weight)
        total = float(logsumexp([verdict.weight for verdict in ranked]))
        placing = any(now - leak.found < DELIBERATION for leak in ledger.leaks)
        return _chosen(ranked, total, top.strength, now - top.onset, placing=placing), max(total, 0.0)


def _weigh(case: Case, signatures: Floats) -> bool:
    """Bring a hypothesis's strength up to date, and return whether it has grown as a change at its onset would."""
    hypothesis = case.hypothesis
    sums = [case.field.along(signatures), case.offset_sums, *([case.link_sums] if case.sees_links else [])]
    strength = max(float(np.max(c**2 / (e + 1e-6 * e.max() + 1e-12))) for c, e in sums) / 2
    most = FASTEST_GROWTH * max(hypothesis.strength, BELIEVED) * hypothesis.slots**3
    steady = strength * hypothesis.weighed_slots**3 <= most
    hypothesis.strength, hypothesis.weighed_slots = strength, hypothesis.slots
    return steady


def _ripe(hypothesis: Hypothesis, now: Micros) -> bool:
    """Within one day a ramp differs from a step only between night and day, as any misplaced step does."""
    return hypothesis.slots >= LEAST_SLOTS and not (hypothesis.ramp and now - hypothesis.onset < DAY)


def _chosen(ranked: list[Verdict], total: float, strength: float, age: Micros, *, placing: bool) -> Verdict | None:
    """`placing` tells that a leak is so new that what is wrong with its place can pass for a sensor's error."""
    verdict = _likeliest(ranked, total, strength)
    if verdict is not None and verdict.blames_sensor and age < DELIBERATION and strength < UNBEARABLE:
        leak = max((rival.weight for rival in ranked if rival.name.startswith("leak")), default=0.0)
        if leak > (FRESH_LEAK_SHARE if placing else LEAK_RIVAL_SHARE) * verdict.weight:
            return None
    return verdict


def _likeliest(ranked: list[Verdict], total: float, strength: float) -> Verdict | None:
    winner = ranked[0]
    # A sensor that is left out can no longer show the leak beside it, so that takes more.
    believed, share = (BELIEVED_OF_SENSOR, CLEAR_SHARE_OF_SENSOR) if winner.blames_sensor else (BELIEVED, CLEAR_SHARE)
    if winner.weight < believed:
        return None
    if winner.weight - total > np.log(share):
        return winner
    if strength < OVERWHELMING:
        return None
    # But in doubt it sends no crew, and a leak this plain would go on to show in the others.
    rivals = (verdict for verdict in ranked if verdict.weight - total > np.log(1 - CLEAR_SHARE))
    return next((verdict for verdict in rivals if verdict.blames_sensor), winner)
