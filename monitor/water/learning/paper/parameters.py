"""What a model of the published recipe stores, and the running means that its detector decides on."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import HOUR, Micros
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.water.learning.graph import Adjacency
from monitor.water.learning.paper.classifier import NodeClassifier

# Votes and pressures are averaged over about this many hourly frames, as long as the published leaks last.
MEMORY_FRAMES = 12


@dataclass(frozen=True)
class PaperParameters:
    """Each array has one value for each cell."""

    classifier: NodeClassifier
    patience: Patience
    usual_pressures: Floats
    usual_votes: Floats
    alarm_votes: Floats
    drops: Floats
    """In m for each m³/h that leaks in the cell."""


@dataclass
class Tally:
    """Classifies the first frame of each hour, as the paper has hourly readings, and keeps running means."""

    latest_pressures: Floats
    mean_pressures: Floats
    mean_votes: Floats
    hour: int | None = None

    def due(self, readings: Readings, columns: Ints) -> list[tuple[Micros, Floats]]:
        """Pick the frames to classify. A missing pressure keeps its latest value."""
        frames = []
        for time, values in zip(readings.times.tolist(), readings.values[:, columns], strict=True):
            missing = np.isnan(values)
            self.latest_pressures = np.where(missing, self.latest_pressures, values)
            if time // HOUR != self.hour and not missing.all():
                self.hour = time // HOUR
                frames.append((time, self.latest_pressures))
        return frames

    def count(self, classifier: NodeClassifier, graph: Adjacency, pressures: Floats) -> None:
        self.mean_votes = self.mean_votes + (classifier.votes(graph, pressures) - self.mean_votes) / MEMORY_FRAMES
        self.mean_pressures = self.mean_pressures + (pressures - self.mean_pressures) / MEMORY_FRAMES
