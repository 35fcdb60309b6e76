"""Keeping one disturbance open for as long as the grid is off frequency, out of step or oscillating."""

import numpy as np

from monitor.core.clock import SECOND, Micros
from monitor.core.reporting.events import Finding, Kind, rank_candidates
from monitor.core.telemetry.readings import Readings
from monitor.power.detection import trend
from monitor.power.detection.watch import Watch
from monitor.power.diagnosis import stability
from monitor.power.diagnosis.levels import Level
from monitor.power.diagnosis.stability import Instability

SPAN = 5 * SECOND // 2  # of the latest frames, in which frequency and slip are measured
LEAST_FRAMES = 16
SWINGING_SHOWN = 5


def follow(watch: Watch, level: Level, now: Micros) -> None:
    """Raise, revise or clear the disturbance, when a window closes with this level."""
    memory, channels, book, ledger = watch.memory, watch.channels, watch.book, watch.memory.ledger
    earlier = book.anomalies[ledger.instability].finding if ledger.instability else None
    share, islands = stability.HYSTERESIS if earlier else 1.0, watch.believed
    frames = memory.recorder.since(watch.now - SPAN, channels.width)
    angles = Readings(frames.times, channels.angles_of(frames.values))
    frequency = stability.measured_off_frequency(frames.values[:, channels.frequencies], share)
    swing, too_short = None, watch.records and len(frames) < LEAST_FRAMES
    if earlier or _turning(angles[-LEAST_FRAMES:]):
        frequency = frequency or stability.off_frequency(angles, islands, share)
        swing = stability.out_of_step(angles, islands)
    if not swing and (earlier or level.deviations.std(axis=0).max() > stability.LEAST_SWING / 2):
        samples = memory.trend.table_of(channels, watch.now)[:, : len(islands)]
        swing = stability.oscillation(samples, trend.RATE, islands, share)
        if earlier and earlier.evidence["cause"] == stability.OSCILLATION:
            too_short |= len(samples) < stability.LEAST_SECONDS * trend.RATE
    if frequency or swing:
        onset = earlier.onset if earlier else memory.post_event.onset if memory.post_event else int(frames.times[0])
        finding = _finding(watch, min(onset, now), frequency, swing)
        if ledger.instability is None:
            ledger.instability = book.open(now, finding)
        elif earlier and earlier.evidence["cause"] != finding.evidence["cause"]:
            book.update(now, ledger.instability, finding)
        else:
            book.revise(ledger.instability, finding)
    elif ledger.instability and not too_short:  # just after a gap, nothing is known to have ended
        book.clear(now, ledger.instability, "settling")
        ledger.instability = None


def _turning(angles: Readings) -> bool:
    return bool((trend.fastest(np.diff(angles.values, axis=0)) * SECOND > trend.FAST * np.diff(angles.times)).any())


def _finding(watch: Watch, onset: Micros, frequency: Instability | None, swing: Instability | None) -> Finding:
    """The cause is the gravest. The candidates are the PMUs' buses, each with its share of the swing's energy."""
    found = [each for each in (frequency, swing) if each]
    cause = swing.cause if swing and swing.cause == stability.OUT_OF_STEP else found[0].cause
    measures = {"chance": 1.0} | {name: size for each in found for name, size in each.measures.items()}
    evidence: dict[str, object] = {"test": "stability", "cause": cause}
    shares = np.zeros(len(watch.case.buses))
    if swing and swing.swings is not None:
        most = np.argsort(-swing.swings, kind="stable")[:SWINGING_SHOWN]
        evidence["swinging_deg"] = {watch.names[channel]: np.degrees(swing.swings[channel]) for channel in most}
        np.maximum.at(shares, watch.buses, swing.swings**2)
    candidates = rank_candidates(watch.case.buses, shares / shares.sum()) if shares.any() else ()
    return Finding(Kind.DISTURBANCE, onset, False, candidates, measures, evidence)
