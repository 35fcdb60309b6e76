"""Keeping one disturbance open for as long as the grid is off frequency, out of step or oscillating."""

import numpy as np

from monitor.core.clock import SECOND, Micros
from monitor.core.events import Finding, Kind, rank_candidates
from monitor.core.readings import Readings
from monitor.power.detection import trend
from monitor.power.detection.watch import Watch
from monitor.power.diagnosis import stability

SPAN = 5 * SECOND // 2  # of the latest frames, in which frequency and slip are measured
FRAMES_SAMPLED = 16  # pairs of them, which show that all is well at little cost
SWINGING_SHOWN = 5


def follow(watch: Watch, now: Micros) -> bool:
    """Raise, revise or clear the disturbance, and say whether the grid is out of step."""
    memory, channels, book, ledger = watch.memory, watch.channels, watch.book, watch.memory.ledger
    earlier = book.anomalies[ledger.instability].finding if ledger.instability else None
    share = stability.HYSTERESIS if earlier else 1.0
    frames = memory.recorder.since(watch.now - SPAN, channels.width)
    if earlier and len(frames) < FRAMES_SAMPLED and not watch.slow and watch.records:
        return watch.out_of_step  # just after a gap, nothing is known to have ended
    angles, islands = Readings(frames.times, channels.angles_of(frames.values)), watch.believed
    samples = memory.trend.grid_of(channels, watch.now)[:, : len(islands)]
    frequency = stability.off_frequency(angles, islands, frames.values[:, channels.frequencies], share)
    swing = stability.out_of_step(angles, islands) or stability.oscillation(samples, trend.RATE, islands, share)
    leading = swing if swing and swing.cause == stability.OUT_OF_STEP else frequency or swing
    if leading is None:
        too_short = (
            earlier
            and earlier.evidence["cause"] == "oscillation"
            and len(samples) < stability.LEAST_SECONDS * trend.RATE
        )
        if ledger.instability and not too_short:
            book.clear(now, ledger.instability, "settling")
            ledger.instability = None
        return False
    measures = {"chance": 1.0} | (frequency.measures if frequency else {}) | (swing.measures if swing else {})
    evidence: dict[str, object] = {"test": "stability", "cause": leading.cause}
    shares = np.zeros(len(watch.case.buses))
    if swing and swing.swings is not None:
        most = np.argsort(-swing.swings, kind="stable")[:SWINGING_SHOWN]
        evidence["swinging_deg"] = {watch.names[channel]: np.degrees(swing.swings[channel]) for channel in most}
        np.maximum.at(shares, watch.buses, swing.swings**2)
    candidates = rank_candidates(watch.case.buses, shares / shares.sum()) if shares.any() else ()
    onset = earlier.onset if earlier else memory.aftermath.onset if memory.aftermath else int(frames.times[0])
    finding = Finding(Kind.DISTURBANCE, onset, False, candidates, measures, evidence)
    if ledger.instability is None:
        ledger.instability = book.open(now, finding)
    elif earlier and earlier.evidence["cause"] != leading.cause:
        book.update(now, ledger.instability, finding)
    else:
        book.revise(ledger.instability, finding)
    return leading.cause == stability.OUT_OF_STEP
