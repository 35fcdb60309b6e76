"""Sensors that fall silent or stick, which shows without any physics."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, SECOND, Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.core.screening.spells import FIRST_UPLOAD, Grace, Spells, changes_in, forward_filled, tolerated_spells
from monitor.core.telemetry.readings import Readings

# A sensor that has hardly ever moved may well be measuring something constant.
CHANGES_BEFORE_STICKING = 20
FOREVER = 36_500 * DAY

_HEALTHY, _SILENT, _STUCK = range(3)
_FAULT_NAMES = {_SILENT: "silent", _STUCK: "stuck"}


@dataclass(frozen=True)
class Patience:
    """How long each sensor may send no value, and how long it may repeat one: (sensors,), in µs."""

    silence: Ints
    repetition: Ints

    @classmethod
    def learn(cls, history: Readings, silence: Micros, repetition: Micros) -> "Patience":
        """Lengthen the domain's shortest limits for sensors whose history, which may be empty, calls for it."""
        present = ~np.isnan(history.values)
        silences = tolerated_spells(history.times, present, silence)
        changed, _ = changes_in(history.values, np.full(present.shape[1], np.nan))
        repetitions = np.maximum(silences, tolerated_spells(history.times, changed, repetition))
        # A sensor that only flickers between two values swings by less than its resolution, and may rest on either.
        lowest, highest = (ends.reduce(history.values, initial=np.nan) for ends in (np.fmin, np.fmax))
        has_two_values = ~((lowest < history.values) & (history.values < highest)).any(axis=0)
        flickers = has_two_values & (changed.sum(axis=0) >= CHANGES_BEFORE_STICKING)
        return cls(silences, np.where(flickers, FOREVER, repetitions))


@dataclass
class SensorHealth:
    """Raises and clears a `sensor_fault` for each sensor that is silent or stuck, or whose clock is wrong.

    Arrays are (sensors,), and dictionaries are by a sensor's column.
    """

    last_values: Floats
    repeating: Mask
    """Whether each sensor's latest value was the same as the one before it."""
    changes_seen: Ints
    conditions: Ints
    """Healthy, silent or stuck."""
    silences: Spells
    repeats: Spells
    subjects: dict[int, str] = field(default_factory=dict)
    grace: Grace = field(default_factory=lambda: Grace.none(0))
    clock_faults: dict[int, str] = field(default_factory=dict)
    """The subject for each sensor whose stamps are wrong."""

    def __post_init__(self) -> None:
        if not len(self.grace.length):  # a snapshot from before there was a grace
            self.grace = Grace.none(len(self.conditions))

    @classmethod
    def starting(cls, sensors: int, time: Micros, longest_delay: Micros = 0) -> "SensorHealth":
        changes, conditions = np.zeros(sensors, np.int64), np.zeros(sensors, np.int64)
        spells = Spells.starting(sensors, time), Spells.starting(sensors, time)
        grace = Grace(np.full(sensors, min(longest_delay, FIRST_UPLOAD)), np.full(sensors, time), int(time))
        return cls(np.full(sensors, np.nan), np.zeros(sensors, dtype=bool), changes, conditions, *spells, grace=grace)

    def screen(
        self, readings: Readings, resting: Mask | None, patience: Patience, names: list[str], book: AnomalyBook
    ) -> Readings:
        """Return the readings with stuck values blanked. `resting` marks values that may rightly repeat."""
        times, values = readings.times, readings.values
        sensors = np.flatnonzero(~self._lively(times, values, patience))
        last_values, repeating = self.last_values[sensors], self.repeating[sensors]
        self.last_values = values[-1].copy()
        self.repeating.fill(False)
        if not len(sensors):
            self.silences.restart(times[-1])
            self.repeats.restart(times[-1])
            return readings

        present = ~np.isnan(own := values[:, sensors])
        changed, self.last_values[sensors] = changes_in(own, last_values)
        repeating = forward_filled(~changed, present, repeating)
        self.repeating[sensors] = repeating[-1]
        # A sensor whose values are dropped for their stamps has its fault already.
        heard_of = present | np.isin(sensors, list(self.clock_faults)) if self.clock_faults else present
        silence, heard = self.silences.advance(times, heard_of, patience.silence, self.grace, sensors)
        silent = silence > self.grace.added(patience.silence, sensors, heard)
        excused = ~repeating | silent | self._count_changes(sensors, changed) | (heard_of & ~present)
        if resting is not None:
            excused |= resting[:, sensors]
        repetition, moved = self.repeats.advance(times, excused, patience.repetition, self.grace, sensors)
        stuck = repetition > self.grace.added(patience.repetition, sensors, moved)
        stuck &= heard - moved > patience.repetition[sensors]  # a gap after a repeated value doesn't count

        conditions = silent * _SILENT + stuck * _STUCK
        for frame, at in np.argwhere(conditions != np.vstack([self.conditions[sensors], conditions[:-1]])).tolist():
            sensor, condition = int(sensors[at]), int(conditions[frame, at])
            if (subject := self.subjects.pop(sensor, None)) in book.anomalies:
                book.clear(times[frame], str(subject), "recovery" if condition == _HEALTHY else "silence")
            if condition != _HEALTHY:
                onset = (heard if condition == _SILENT else moved)[frame, at]
                candidates, evidence = (Candidate(names[sensor], 1.0),), {"fault": _FAULT_NAMES[condition]}
                finding = Finding(Kind.SENSOR_FAULT, onset, True, candidates, evidence=evidence)
                self.subjects[sensor] = book.open(times[frame], finding)
        self.conditions[sensors] = conditions[-1]
        if stuck.any():
            values = values.copy()
            values[:, sensors] = np.where(stuck, np.nan, own)
        return Readings(times, values)

    def screen_late(self, readings: Readings, resting: Mask | None, patience: Patience, now: Micros) -> Readings:
        """The same for values that came after their frames. The next frame raises or clears what follows from them."""
        times, values = readings.times[:, None], readings.values
        # Values from before a sensor's latest only fill holes, and say nothing of its present state.
        news = ~np.isnan(values) & ((times > self.silences.latest_news) | np.isnan(self.last_values))
        sensors = np.flatnonzero(news.any(axis=0))
        if not len(sensors):
            return readings
        news = news[:, sensors]
        delays = now - readings.times[news.argmax(axis=0)]
        self.expect_delay(int(delays.max()), now)
        self.grace.grant(sensors, delays, now)
        latest = np.where(news, times, 0).max(axis=0)
        self.silences.take_late(sensors, latest, now)

        changed, self.last_values[sensors] = changes_in(
            np.where(news, values[:, sensors], np.nan), self.last_values[sensors]
        )
        excused = changed | self._count_changes(sensors, changed)
        if resting is not None:
            excused |= resting[:, sensors]
        first = np.where(self.repeating[sensors], self.repeats.latest_news[sensors], now - delays)
        moved = np.maximum(np.maximum.accumulate(np.where(excused & news, times, 0)), first)
        self.repeating[sensors] = moved[-1] < latest
        self.repeats.latest_news[sensors], self.repeats.length[sensors] = moved[-1], now - moved[-1]
        values = values.copy()
        values[:, sensors] = np.where(news & (times - moved > patience.repetition[sensors]), np.nan, values[:, sensors])
        return Readings(readings.times, values)

    def expect_delay(self, delay: Micros, now: Micros) -> None:
        """Give all sensors more time when one is later than any before, since its outage may be theirs too."""
        if delay > self.grace.longest(now):
            self.grace.grant(self.conditions == _HEALTHY, delay, now)

    def report_clocks(self, errors: Mapping[int, Micros], time: Micros, names: list[str], book: AnomalyBook) -> None:
        for sensor in sorted(self.clock_faults.keys() - errors.keys()):
            book.clear(time, self.clock_faults.pop(sensor), "recovery")
        for sensor in sorted(errors.keys() - self.clock_faults.keys()):
            candidates, size = (Candidate(names[sensor], 1.0),), {"clock_error_s": errors[sensor] / SECOND}
            finding = Finding(Kind.SENSOR_FAULT, time, True, candidates, size, {"fault": "clock"})
            self.clock_faults[sensor] = book.open(time, finding)

    def _count_changes(self, sensors: Ints, changed: Mask) -> Mask:
        """Add these frames' changes, and mark the frames by which a sensor has moved too seldom to be called stuck."""
        changes = self.changes_seen[sensors] + changed.cumsum(axis=0)
        # The count stops there, so that it is the same whether or not a sensor was skipped as lively.
        self.changes_seen[sensors] = np.minimum(changes[-1], CHANGES_BEFORE_STICKING)
        return np.asarray(changes < CHANGES_BEFORE_STICKING)

    def _lively(self, times: Ints, values: Floats, patience: Patience) -> Mask:
        """Mark the healthy sensors that change all through these frames. Skipping them saves most of the time."""
        brief = patience.silence // 4  # the limit on repetition is no shorter
        lively = (values[0] < self.last_values) | (values[0] > self.last_values)
        # A sensor that ends a long gap or a long repetition still counts as overdue in that frame: see `Spells`.
        lively &= times[0] - np.minimum(self.silences.latest_news, self.repeats.latest_news) <= brief
        lively &= (self.changes_seen >= CHANGES_BEFORE_STICKING) & (self.conditions == _HEALTHY)
        if len(times) > 1:
            changed = (values[1:] < values[:-1]) | (values[1:] > values[:-1])
            block = int(brief.min() // np.diff(times).max())
            if not block:
                return np.zeros(len(lively), dtype=bool)
            blocks = changed[: len(changed) // block * block].reshape(-1, block, len(lively))
            lively &= changed[-1] & blocks.any(axis=1).all(axis=0)
        return np.asarray(lively)

    def open_subjects(self) -> set[str]:
        return {*self.subjects.values(), *self.clock_faults.values()}

    def remapped(self, moves: Mapping[int, int], sensors: int, longest_delay: Micros) -> "SensorHealth":
        """Carry on under a model with other sensors. `moves` gives the new column of each sensor that stays."""
        moved = self.starting(sensors, self.silences.time, longest_delay)
        parts = (self, moved), (self.silences, moved.silences), (self.repeats, moved.repeats), (self.grace, moved.grace)
        for old, new in parts:
            for name, by_sensor in vars(old).items():
                if isinstance(by_sensor, np.ndarray):
                    getattr(new, name)[list(moves.values())] = by_sensor[list(moves)]
        moved.subjects = {moves[old]: subject for old, subject in self.subjects.items() if old in moves}
        moved.clock_faults = {moves[old]: subject for old, subject in self.clock_faults.items() if old in moves}
        return moved

    def forget(self, subject: str) -> bool:
        """Give a repaired sensor a new start. Return whether the anomaly was raised here."""
        if subject in self.clock_faults.values():
            self.clock_faults = {sensor: ours for sensor, ours in self.clock_faults.items() if ours != subject}
            return True
        for sensor, ours in list(self.subjects.items()):
            if ours == subject:
                del self.subjects[sensor]
                self.conditions[sensor] = self.silences.length[sensor] = self.repeats.length[sensor] = 0
                return True
        return False
