"""A small real detector, and `mainsight` with it in place of fitted models: python -m tests.stream.toy run ..."""

import json
import sys
import time
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np

from monitor.core.clock import DAY, HOUR, SECOND, from_rfc3339
from monitor.core.detector import Detector
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.core.screening.health import Patience
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, SensorKind, Site

START = from_rfc3339("2025-03-01T00:00:00Z")
# Values that make the detector fail, and hang.
POISON, TREACLE = -666.0, -777.0


@dataclass
class Memory:
    frames: int = 0
    total: float = 0.0
    subjects: dict[int, str] = field(default_factory=dict)


class ThresholdDetector(Detector[Memory]):
    """A sensor above the limit is a leak. Its evidence sums all values so far, so one lost or repeated frame shows."""

    def __init__(self, site, limit):
        forever = np.full(len(site.sensors), 1 << 60)
        super().__init__(site, Patience(forever, forever), Memory())
        self._limit = limit

    def _observe(self, readings):
        memory = self.memory
        for moment, row in zip(readings.times.tolist(), readings.values.tolist(), strict=True):
            if POISON in row:
                raise ZeroDivisionError("poison")
            if TREACLE in row:
                time.sleep(600)
            memory.frames += 1
            memory.total += sum(value for value in row if value == value)
            for column, value in enumerate(row):
                if value > self._limit and column not in memory.subjects:
                    evidence = {"frames": memory.frames, "total": repr(memory.total)}
                    candidates = (Candidate(f"s{column}", 1.0),)
                    finding = Finding(Kind.LEAK, moment, True, candidates, {"flow_m3h": 36.0}, evidence)
                    memory.subjects[column] = self.book.open(moment, finding)
                elif value <= self._limit and column in memory.subjects:
                    self.book.clear(moment, memory.subjects.pop(column), "recovery")

    def _forget(self, subject):
        self.memory.subjects = {column: ours for column, ours in self.memory.subjects.items() if ours != subject}

    def _statistics(self):
        return {"frames": float(self.memory.frames)}


@dataclass
class Tally:
    values: int = 0


class SpikeDetector(Detector[Tally]):
    """Each value above the limit is a leak of its own, whenever it comes, so the onsets show which were used."""

    backfill_span = 14 * DAY

    def __init__(self, site, limit):
        super().__init__(site, Patience.learn(Readings.empty(len(site.sensors)), 6 * HOUR, 2 * DAY), Tally())
        self._limit = limit

    def _observe(self, readings, now=0):
        self.memory.values += int(np.isfinite(readings.values).sum())
        for frame, column in np.argwhere(readings.values > self._limit).tolist():
            onset = int(readings.times[frame])
            finding = Finding(Kind.LEAK, onset, True, (Candidate(f"s{column}@{onset}", 1.0),))
            self.book.clear(max(onset, now), self.book.open(max(onset, now), finding), "ended")

    def _backfill(self, readings):
        self._observe(readings, self.journal.time)

    def _forget(self, subject):
        pass

    def _statistics(self):
        return {"values": float(self.memory.values)}


@dataclass(frozen=True)
class Toy:
    name: str = "town"
    domain: str = "power"
    sensors: int = 4
    limit: float = 5.0
    timezone: str = "UTC"
    late: bool = field(default=False, repr=False)
    """Whether it uses late values, and expects pressures that are a little below its limit."""

    @property
    def site(self):
        sensors = tuple(Sensor(f"s{n}", SensorKind.PRESSURE, f"n{n}", "m", 1.0) for n in range(self.sensors))
        return Site(self.domain, self.name, self.timezone, "toy", sensors, (self.limit,) * len(sensors) * self.late)

    def with_format(self, _):
        return self

    @property
    def slow(self):
        return self.domain == "water"

    @property
    def fingerprint(self):
        return repr(self)

    def detector(self):
        return (SpikeDetector if self.late else ThresholdDetector)(self.site, self.limit)

    def save(self, folder):
        path = Path(folder) / f"{self.domain}-{self.name}-{self.limit}.json"
        path.write_text(json.dumps(asdict(self)))
        return path

    def readings(self, frames, seed=0, step=SECOND, leaks=0.01):
        """Noise, with a leak starting in about `leaks` of the frames."""
        random = np.random.default_rng(seed)
        values = random.uniform(0, 1, (frames, self.sensors))
        for start in np.flatnonzero(random.random(frames) < leaks):
            values[start : start + random.integers(1, 300), random.integers(self.sensors)] += 10
        return Readings(START + step * np.arange(frames), values)


def load(path):
    if Path(path).is_dir():
        return import_module("monitor.model").load(path)
    return Toy(**json.loads(Path(path).read_text()))


def read_site(path):
    return load(path).site


if __name__ == "__main__":
    import monitor.cli

    sys.modules["monitor"].load = load
    import_module("monitor.model.store").read_site = read_site
    monitor.cli.main()
