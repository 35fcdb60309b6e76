"""A record of what went into a detector and what came out, from which plots are cut."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from monitor.core.arrays import Ints
from monitor.core.clock import Micros
from monitor.core.commands import PlannedWork
from monitor.core.detector import Detector, Monitored, Status
from monitor.core.reporting.events import Event, Stage
from monitor.core.telemetry.readings import Readings


class ReplayLog:
    """Stands in for a model. Readings go to a temporary file, so memory doesn't grow with their values."""

    def __init__(self, model: Monitored) -> None:
        self.site, self.fingerprint, self.slow = model.site, model.fingerprint, model.slow
        self.events: list[Event] = []
        self.planned_works: dict[Micros, PlannedWork] = {}
        """Those that blinded the whole network, by their start."""
        self.counts = np.zeros(len(model.site.sensors), np.int64)
        """Of each sensor's values."""
        self._model, self._first = model, math.inf
        self._detectors: list[Detector[Any]] = []
        self._frame = np.dtype([("time", np.int64), ("values", np.float64, (len(model.site.sensors),))])
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the log

    def close(self) -> None:
        self._file.close()

    def detector(self) -> Detector[Any]:
        self._detectors.append(detector := self._model.detector())
        detector.watch(self._note)
        return detector

    def keep(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            self.events.append(event)
            yield event

    @property
    def _detector(self) -> Detector[Any]:
        """The one that replays. A pipeline asks for another only to copy its fresh state."""
        return self._detectors[0]

    def period(self) -> tuple[Micros, Micros]:
        """From the first frame to the detector's last, which is not the latest if a wrong clock was taken back."""
        last = self._detector.journal.time or 0
        return int(min(self._first, last)), last

    def status(self) -> Status:
        return self._detector.status()

    def still_open(self) -> list[Event]:
        """Say how each open anomaly stands after the last frame. With a stored state, it may have had no event."""
        journal = self._detector.journal
        return [replace(event, stage=Stage.UPDATED, time=journal.time or 0) for event in journal.book.last_events()]

    def times(self) -> Ints:
        """Give the times at which any sensor had a value, once the replay is over."""
        times = self._index[0]
        return np.unique(times[times <= self.period()[1]])

    def between(self, start: Micros, end: Micros) -> Readings:
        if not self.counts.any():
            return Readings.empty(len(self.counts))
        times, rows, frames = self._index
        chosen = slice(*times.searchsorted([start, end + 1]))
        # Values that came late are in frames of their own, and join those of their time here.
        merged = pd.DataFrame(frames["values"][rows[chosen]]).groupby(times[chosen]).last()
        return Readings(merged.index.to_numpy(np.int64), merged.to_numpy())

    @cached_property
    def _index(self) -> tuple[Ints, Ints, np.ndarray[Any, Any]]:
        """The frames' times in order, the row of each, and the frames."""
        self._file.flush()
        frames = np.memmap(self._file, self._frame, "r")
        rows = np.argsort(frames["time"], kind="stable")
        return np.asarray(frames["time"][rows]), rows, frames

    def _note(self, readings: Readings) -> None:
        self._first = min(self._first, int(readings.times[0]))
        begun = (work for work in self._detector.journal.planned_works if work.start <= readings.times[-1])
        self.planned_works |= {work.start: work for work in begun if not work.elements}
        values = readings.scaled(np.ones(len(self.counts))).values
        known = np.isfinite(values)
        self.counts += known.sum(axis=0)
        heard = known.any(axis=1)
        frames = np.empty(heard.sum(), self._frame)
        frames["time"], frames["values"] = readings.times[heard], values[heard]
        self._file.write(frames.tobytes())
