"""A record of what went into a detector and what came out, from which plots are cut."""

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
from monitor.core.detector import PIECE_VALUES, Detector, Monitored, Status
from monitor.core.events import Event, Stage
from monitor.core.readings import Readings


class Tape:
    """Stands in for a model. Readings go to a temporary file, so memory doesn't grow with their values."""

    def __init__(self, model: Monitored) -> None:
        self.site, self.fingerprint, self.slow = model.site, model.fingerprint, model.slow
        self.events: list[Event] = []
        self.planned_works: dict[Micros, PlannedWork] = {}
        """Those that blinded the whole network, by their start."""
        self.period: tuple[Micros, Micros] | None = None
        """From the first frame to the last, whether they have values or not."""
        self.counts = np.zeros(len(model.site.sensors), np.int64)
        """Of each sensor's values."""
        self._model = model
        self._frame = np.dtype([("time", np.int64), ("values", np.float64, (len(model.site.sensors),))])
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the tape

    def close(self) -> None:
        self._file.close()

    def detector(self) -> Detector[Any]:
        self._detector = self._model.detector()
        self._detector.watch(self._note, PIECE_VALUES)
        return self._detector

    def keep(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            self.events.append(event)
            yield event

    def status(self) -> Status:
        return self._detector.status()

    def still_open(self) -> list[Event]:
        """Say how each open anomaly stands after the last frame. With a stored state, it may have had no event."""
        journal = self._detector.journal
        return [replace(event, stage=Stage.UPDATED, time=journal.time or 0) for event in journal.book.last_events()]

    def times(self) -> Ints:
        """Give the times at which any sensor had a value, once the replay is over."""
        return np.unique(self._index[0])

    def between(self, start: Micros, end: Micros) -> Readings:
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
        first, last = self.period or (int(readings.times[0]), 0)
        self.period = min(first, int(readings.times[0])), max(last, int(readings.times[-1]))
        begun = (work for work in self._detector.journal.planned_works if work.start <= readings.times[-1])
        self.planned_works |= {work.start: work for work in begun if not work.elements}
        values = readings.scaled(np.ones(len(self.counts))).values
        known = np.isfinite(values)
        self.counts += known.sum(axis=0)
        heard = known.any(axis=1)
        frames = np.empty(heard.sum(), self._frame)
        frames["time"], frames["values"] = readings.times[heard], values[heard]
        self._file.write(frames.tobytes())
