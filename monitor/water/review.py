"""Keeping the open leaks up to date after each step of the filter."""

from collections.abc import Callable

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, HOUR, Micros
from monitor.water.dispatch import dispatch
from monitor.water.evidence import LASTING_DOUBT, Evidence, Signatures
from monitor.water.kalman import Filter, FilterState
from monitor.water.ledger import Leak, Ledger
from monitor.water.priors import MOST_LEAKAGE
from monitor.water.splitting import split_if_two

# A leak is raised at once from these log odds. Otherwise its flow must be so many deviations: fewer after this long.
PLAIN_LEAK = 25.0
PROBATION = DAY
CONFIRMING = 4.0
CONFIRMING_EARLY = 6.0
# Below this share of the network's demand, a change of habits looks the same for a while.
SMALL_SHARE = 0.01
SMALL_PROBATION = 14 * DAY
# Below this many m³/h as well, it can't be told from one consumer's running tap at all.
SMALLEST_M3H = 0.5
# The errors in the twin's picture of a leak can pass for another near it, of up to this share of its flow.
SHADOW_SHARE = 0.1
# The filter linearises about its own estimates, which makes its log likelihoods this much too sharp.
OVERCONFIDENCE = 1.5
# A leak that is located is weighed again after this share of its age.
REWEIGH_SHARE = 0.3
# A leak is settled when it is located and has been steady this long, or in any case after the second.
STEADY = 10 * DAY
OLDEST_YOUNG = 120 * DAY
MOST_YOUNG = 5
# It is steady while its growth would change it by less than this share in that time, or may be noise.
STEADY_SHARE = 0.1
# A leak has faded when its flow is surely below this share of its largest.
FADED_SHARE = 0.25
# A leak that runs away marks a fault of the twin. For this long no crew is sent to one with this chance of being there.
DISCREDITED = 60 * DAY
DISCREDITING_CHANCE = 0.25


class LeakReview:
    def __init__(self, kalman: Filter, signatures: Signatures, rank: Callable[[Evidence], Floats] | None) -> None:
        self._filter, self._signatures, self._rank = kalman, signatures, rank
        self._small = SMALL_SHARE * kalman.instruments.usual_demand
        self._smallest = min(self._small, SMALLEST_M3H)

    def review(self, state: FilterState, ledger: Ledger, now: Micros) -> None:
        for leak in list(ledger.leaks):
            leak.confirmed = leak.confirmed or self._borne_out(state, ledger, leak, now)
            if leak.young and (not leak.located or now - leak.weighed >= REWEIGH_SHARE * (now - leak.found)):
                self._locate(state, ledger, leak, now)
        for leak in list(ledger.leaks):
            self._follow(state, ledger, leak, now)
        young = sorted((leak for leak in ledger.leaks if leak.young), key=lambda leak: (not leak.located, leak.changed))
        for leak in young[:-MOST_YOUNG]:
            self._filter.settle(state, ledger, leak)

    def _follow(self, state: FilterState, ledger: Ledger, leak: Leak, now: Micros) -> None:
        belief = state.belief
        flow, growth = belief.mean[leak.state : leak.state + 2].tolist()
        deviation, earlier = belief.deviation(leak.state), leak.flow
        leak.flow = max(flow + growth * self._filter.forecast_days(state, now), 0) * leak.flow_factor
        leak.largest_flow = max(leak.largest_flow, flow - deviation)
        leak.volume += (earlier + leak.flow) / 2 * max(now - leak.counted, 0) / HOUR
        leak.counted = now
        if abs(growth) > max(2 * belief.deviation(leak.state + 1), STEADY_SHARE * flow * DAY / STEADY):
            leak.changed = now
        if flow > MOST_LEAKAGE * self._filter.instruments.usual_demand:
            ledger.runaways[int(leak.probabilities.argmax())] = now
            self._filter.remove(state, ledger, leak, "implausibility")
        elif flow + 2 * deviation < FADED_SHARE * leak.largest_flow or flow + deviation < 0:
            self._filter.remove(state, ledger, leak, "fading", leak.largest_flow)
        elif not leak.confirmed and now - leak.changed > 2 * STEADY:
            self._filter.dissolve(state, ledger, leak)
        else:
            steady = leak.confirmed and now - leak.changed > STEADY
            if steady and abs(growth) < 2 * belief.deviation(leak.state + 1):
                self._filter.steady(state, leak)
            if leak.young and (now - leak.found > OLDEST_YOUNG or (leak.located and steady)):
                self._filter.settle(state, ledger, leak)

    def _borne_out(self, state: FilterState, ledger: Ledger, leak: Leak, now: Micros) -> bool:
        belief = state.belief
        flow, signature = belief.mean[leak.state], leak.signature(belief)
        shadow = 0.0
        for other in ledger.leaks:
            theirs = other.signature(belief)
            likeness = max(float(signature @ theirs), 0) ** 2 / float(signature @ signature * (theirs @ theirs) + 1e-18)
            shadow += SHADOW_SHARE * other.flow * likeness**2 * (other is not leak)
        tested = flow > (CONFIRMING if now - leak.found >= PROBATION else CONFIRMING_EARLY) * belief.deviation(
            leak.state
        )
        if flow < self._small:
            tested = now - leak.found >= SMALL_PROBATION and flow > CONFIRMING_EARLY * belief.deviation(leak.state)
        least = max(shadow, belief.deviation(leak.state), self._smallest)
        return bool(flow > least and (tested or leak.log_odds > PLAIN_LEAK))

    def _locate(self, state: FilterState, ledger: Ledger, leak: Leak, now: Micros) -> None:
        signatures, belief = self._signatures, state.belief
        flow, signature = float(belief.mean[leak.state]), leak.signature(belief)
        doubt = signatures.doubt(leak.likelihoods)
        leak.doubt, doubt = (leak.doubt + doubt @ doubt.T) / 2, LASTING_DOUBT * doubt
        placing = signatures.placing(self._filter.place_likelihood(belief, leak), signature, doubt)
        if leak.confirmed and split_if_two(self._filter, signatures, state, ledger, leak, placing, now):
            return
        evidence = placing.evidence(flow, OVERCONFIDENCE)
        leak.likelihoods = signatures.probabilities(evidence)
        leak.flow_factor = float(np.clip(leak.likelihoods @ placing.stretches, 0.5, 2))
        leak.weighed = now
        probabilities = self._rank(evidence) if self._rank and leak.confirmed else leak.likelihoods
        lasting = flow > max(2 * belief.deviation(leak.state), leak.largest_flow / 2, self._smallest)
        lasting &= all(
            now - time > DISCREDITED or probabilities[signatures.neighbours(pipe)].sum() < DISCREDITING_CHANCE
            for pipe, time in ledger.runaways.items()
        )
        dispatch(leak, probabilities, signatures, now, lasting=lasting)
