"""Turning the ledger into events."""

from dataclasses import replace

from monitor.core.anomalies import AnomalyBook
from monitor.core.clock import Micros
from monitor.core.events import Candidate, Finding, Kind, rank_candidates
from monitor.water.instruments import Instruments
from monitor.water.ledger import Blockage, Leak, Ledger, Suspect

# A change of a leak's flow is worth an event from this factor on.
NEWSWORTHY = 1.25


class Announcer:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        self._pipe_ids = [instruments.network.link_ids[pipe] for pipe in instruments.network.pipes]

    def announce(self, ledger: Ledger, book: AnomalyBook, time: Micros) -> None:
        for subject, reason in ledger.closed:
            if subject in book.anomalies:
                if subject in ledger.volumes:
                    told = book.anomalies[subject].finding
                    book.revise(
                        subject, replace(told, measures={**told.measures, "volume_m3": ledger.volumes[subject]})
                    )
                book.clear(time, subject, reason)
        ledger.closed.clear()
        ledger.volumes.clear()
        for leak in ledger.leaks:
            if leak.confirmed:
                self._tell(leak, self.leak(leak), leak.flow, book, time)
        for suspect in ledger.suspects:
            if suspect.material:
                self._tell(suspect, self._suspect(suspect), 0.0, book, time)
        for blockage in ledger.blockages:
            if not blockage.quiet and blockage.subject is None:
                blockage.subject = book.open(time, self._blockage(blockage))

    def leak(self, leak: Leak) -> Finding:
        evidence = {
            "start": "abrupt" if leak.abrupt else "gradual",
            "log_odds": leak.log_odds,
            "chance_within_300_m": leak.chance,
        }
        candidates = rank_candidates(self._pipe_ids, leak.probabilities, leak.first)
        measures = {"flow_m3h": leak.flow, "volume_m3": leak.volume}
        return Finding(Kind.LEAK, leak.onset, leak.located, candidates, measures, evidence)

    def _suspect(self, suspect: Suspect) -> Finding:
        sensor = self._instruments.site.sensors[self._instruments.gauge_sensors[suspect.gauge]]
        evidence = {
            "fault": "drift" if suspect.drifting else "offset",
            "error": suspect.error / sensor.scale,
            "unit": sensor.unit,
        }
        return Finding(Kind.SENSOR_FAULT, suspect.onset, True, (Candidate(sensor.name, 1.0),), evidence=evidence)

    @staticmethod
    def _blockage(blockage: Blockage) -> Finding:
        # Pipes in a row look alike, and a crew checks all their valves.
        located = sum(candidate.probability for candidate in blockage.candidates[:5]) > 0.8
        return Finding(
            Kind.BLOCKAGE, blockage.onset, located, blockage.candidates, evidence={"log_odds": blockage.log_odds}
        )

    @staticmethod
    def _tell(entry: Leak | Suspect, finding: Finding, size: float, book: AnomalyBook, time: Micros) -> None:
        if entry.subject is None:
            entry.subject, entry.told_size = book.open(time, finding), size
            return
        told = book.anomalies[entry.subject].finding
        moved = (told.located, told.candidates[0].element) != (finding.located, finding.candidates[0].element)
        if moved or max(size, entry.told_size) > NEWSWORTHY * min(size, entry.told_size):
            book.update(time, entry.subject, finding)
            entry.told_size = size
        else:
            book.revise(entry.subject, finding)
