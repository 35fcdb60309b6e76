"""Gauges that disagree with all the others: measuring their errors, and letting them back."""

import numpy as np

from monitor.core.clock import DAY, Micros
from monitor.water.anchor import Anchor
from monitor.water.kalman import Filter, FilterState
from monitor.water.ledger import Ledger, Suspect
from monitor.water.missing import Gaps
from monitor.water.twin import Residuals, by_anchor

# An error matters from this many m, or this share of the network's demand, if it lasts this long.
MATERIAL_M = 0.1
MATERIAL_SHARE = 0.02
WATCHED = DAY
# A gauge agrees within these shares of that: before its error has ever mattered, and after.
AGREEING_SHARES = (0.05, 0.5)
# It is trusted again when it has agreed for this long. An error that never matters becomes its new zero.
AGREEING = DAY
TOLERATED = 21 * DAY


class SuspectReview:
    def __init__(self, kalman: Filter) -> None:
        self._offsets, self._instruments = kalman.layout.offsets, kalman.instruments
        instruments = kalman.instruments
        self._material = np.full(len(instruments.gauge_sensors), MATERIAL_M)
        self._material[len(instruments.head_nodes) : instruments.metered] = MATERIAL_SHARE * instruments.usual_demand

    def review(
        self,
        state: FilterState,
        ledger: Ledger,
        read: Residuals,
        trusted: Residuals,
        anchors: list[Anchor],
        now: Micros,
    ) -> None:
        for suspect in list(ledger.suspects):
            error, deviation = self._error(state, suspect, read, trusted, anchors)
            if not np.isfinite(deviation):
                if suspect.subject is None:  # it has fallen silent or stuck, which has an event of its own
                    ledger.close(suspect, "silence")
                continue
            material, age = self._material[suspect.gauge], now - suspect.found
            suspect.drifting |= not suspect.material and age > 3 * WATCHED
            reporting = suspect.zero is not None or not read.missing[-1, suspect.gauge]
            suspect.material |= bool(age >= WATCHED and reporting and abs(error) > material + 3 * deviation)
            suspect.error = error
            agrees = abs(error) < AGREEING_SHARES[suspect.material] * material + 2 * deviation
            suspect.agrees_since = (suspect.agrees_since or now) if agrees else None
            if now - (suspect.agrees_since or now) >= AGREEING or (not suspect.material and age > TOLERATED):
                self.release(state, ledger, suspect, "recovery")

    def release(self, state: FilterState, ledger: Ledger, suspect: Suspect, reason: str) -> None:
        """Trust a gauge again. One that was replaced or set to zero is near its old reading, but not on it."""
        state.belief.widen(
            self._offsets.start + suspect.gauge, min(2 * abs(suspect.error), self._material[suspect.gauge]) ** 2
        )
        ledger.close(suspect, reason)

    def _error(
        self, state: FilterState, suspect: Suspect, read: Residuals, trusted: Residuals, anchors: list[Anchor]
    ) -> tuple[float, float]:
        """Return how much a gauge reads above what the trusted ones say, and the deviation of that."""
        if suspect.zero is not None:
            offset = self._offsets.start + suspect.gauge
            return state.belief.mean[offset] - suspect.zero, min(state.belief.deviation(offset), MATERIAL_M / 3)
        present = np.flatnonzero(~read.missing[:, suspect.gauge])
        correlation = energy = 0.0
        for number, found in by_anchor(read.anchors[present]):
            anchor, rows = anchors[number], present[found]
            missing = trusted.missing[rows]
            missing[:, suspect.gauge] = False
            signature = anchor.whitener @ anchor.to_offset[:, suspect.gauge]
            gaps = Gaps(anchor, missing)
            white, shares = gaps.seen(read.white[rows, None]), gaps.shares(np.ones(len(rows)))
            correlation += float(white.sum(axis=(0, 1)) @ signature)
            energy += float(signature @ shares @ signature)
        return (correlation / energy, energy**-0.5) if energy > 0 else (0.0, np.inf)
