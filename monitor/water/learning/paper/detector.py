"""The published recipe as a live detector. As in the paper, it follows one leak at a time."""

from dataclasses import dataclass

from monitor.core.clock import HOUR, Micros
from monitor.core.detector import Detector
from monitor.core.reporting.events import Finding, Kind, rank_candidates
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.water.hydraulics.network import Network
from monitor.water.learning.paper.cells import Cells
from monitor.water.learning.paper.parameters import MEMORY_FRAMES, PaperParameters, Tally

# A leak is cleared when all votes have fallen this far of the way from their alarm level back to the usual.
RELEASE = 0.5


@dataclass
class Memory:
    tally: Tally
    subject: str | None = None
    cell: int = 0
    onset: Micros = 0


class PaperDetector(Detector[Memory]):
    def __init__(self, network: Network, site: Site, parameters: PaperParameters) -> None:
        usual = parameters.usual_pressures
        super().__init__(site, parameters.patience, Memory(Tally(usual, usual, parameters.usual_votes)))
        self._network, self._parameters = network, parameters
        self._cells = Cells.around_sensors(network, site)
        self._release_votes = parameters.alarm_votes + RELEASE * (parameters.usual_votes - parameters.alarm_votes)
        self._pipe_ids = [network.link_ids[pipe] for pipe in network.pipes]

    def _observe(self, readings: Readings) -> None:
        for time, pressures in self.memory.tally.due(readings, self._cells.columns):
            self.memory.tally.count(self._parameters.classifier, self._cells.graph, pressures)
            self._decide(time)

    def _decide(self, time: Micros) -> None:
        memory, parameters = self.memory, self._parameters
        excess = memory.tally.mean_votes - parameters.alarm_votes
        held = memory.tally.mean_votes > self._release_votes
        best = int(excess.argmax())
        if memory.subject is None:
            if excess[best] > 0:
                memory.cell, memory.onset = best, time - MEMORY_FRAMES * HOUR
                memory.subject = self.book.open(time, self._finding())
        elif not held.any():
            self.book.clear(time, memory.subject, "recovery")
            memory.subject = None
        elif excess[best] > 0 and not held[memory.cell]:
            memory.cell = best
            self.book.update(time, memory.subject, self._finding())
        elif held[memory.cell]:
            self.book.revise(memory.subject, self._finding())

    def _finding(self) -> Finding:
        tally, parameters, cell = self.memory.tally, self._parameters, self.memory.cell
        probabilities = self._cells.spread(self._network, (tally.mean_votes - self._release_votes).clip(0))
        flow = max(0.0, parameters.usual_pressures[cell] - tally.mean_pressures[cell]) / parameters.drops[cell]
        evidence = {"sensor": self.site.sensors[self._cells.columns[cell]].name, "votes": tally.mean_votes[cell]}
        candidates = rank_candidates(self._pipe_ids, probabilities)
        return Finding(Kind.LEAK, self.memory.onset, True, candidates, {"flow_m3h": flow}, evidence)

    def _forget(self, subject: str) -> None:
        self.memory.subject = None
        self.memory.tally.mean_votes = self._parameters.usual_votes
        self.memory.tally.mean_pressures = self._parameters.usual_pressures

    def _statistics(self) -> dict[str, float]:
        return {"leak_votes": float(self.memory.tally.mean_votes.max())}
