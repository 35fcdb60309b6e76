"""Sensors that fall silent or stick, which shows without any physics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import DAY, SECOND, Micros
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.core.telemetry.readings import Readings

# A spell is a fault when it lasts this many times the longest one in the history...
TIMES_LONGEST_SPELL = 3
# ...and this many of the sensor's usual intervals.
TIMES_USUAL_INTERVAL = 10
# A sensor that has hardly ever moved may well be measuring something constant.
CHANGES_BEFORE_STICKING = 20
# Most battery loggers upload once a day, so a sensor that has never been heard is given that long.
FIRST_UPLOAD = DAY

_HEALTHY, _SILENT, _STUCK = range(3)
_FAULT_NAMES = {_SILENT: "silent", _STUCK: "stuck"}


@dataclass(frozen=True)
class Patience:
    """How long each sensor may say nothing, and how long it may say the same, in µs."""

    silence: Ints
    repetition: Ints

    @classmethod
    def learn(cls, history: Readings, silence: Micros, repetition: Micros) -> "Patience":
        """Lengthen the domain's shortest limits for sensors whose history, which may be empty, calls for it."""
        present = ~np.isnan(history.values)
        silences = _tolerated_spells(history.times, present, silence)
        changed, _ = _changes(history.values, np.full(present.shape[1], np.nan))
        return cls(silences, np.maximum(silences, _tolerated_spells(history.times, changed, repetition)))


@dataclass
class _Grace:
    """Longer limits for sensors that upload late. Each holds for spells that begin no later than `until`."""

    length: Ints
    until: Ints
    start: Micros = 0
    """Of the monitoring."""

    @classmethod
    def none(cls, sensors: int) -> "_Grace":
        return cls(np.zeros(sensors, np.int64), np.zeros(sensors, np.int64))

    def added(self, limits: Ints, sensors: Ints, latest_news: Ints) -> Ints:
        return np.asarray(limits[sensors] + self.length[sensors] * (latest_news <= self.until[sensors]))

    def grant(self, sensors: Ints | Mask, delays: Ints | Micros, now: Micros) -> None:
        """A longer grace that is still running stays, since one upload can come in several parts."""
        # One more upload may fail.
        length = delays + np.minimum(delays, FIRST_UPLOAD)
        if now < self.start + FIRST_UPLOAD:  # a first upload is short, and doesn't show the logger's period
            length = np.maximum(length, FIRST_UPLOAD)
        longer = now + length >= self.until[sensors]
        self.length[sensors] = np.where(longer, length, self.length[sensors])
        self.until[sensors] = np.maximum(self.until[sensors], now + length)

    def longest(self, now: Micros) -> Micros:
        """Of those that an upload has earned."""
        return int(self.length[self.until > max(now, self.start)].max(initial=0))


@dataclass
class _Spells:
    """How long each sensor has gone without news, on a clock that stops while most sensors have none."""

    latest_news: Ints
    length: Ints
    time: Micros

    @classmethod
    def starting(cls, sensors: int, time: Micros) -> "_Spells":
        return cls(np.full(sensors, time), np.zeros(sensors, np.int64), int(time))

    def advance(self, times: Ints, news: Mask, limits: Ints, grace: _Grace, sensors: Ints) -> tuple[Ints, Ints]:
        """Return each spell's length and the time of the news before it, both (frames, sensors).

        Only the given sensors are followed. The others have news often, and in the last frame.
        """
        earlier = self.latest_news[sensors]
        frame = np.maximum.accumulate(np.where(news, np.arange(1, len(times) + 1)[:, None], 0), axis=0)
        had_news = frame > 0
        latest_news = np.where(had_news, times[frame - 1], earlier)
        news_before = np.vstack([earlier, latest_news[:-1]])
        lapsed = times[:, None] - news_before > grace.added(limits // 2, sensors, news_before)
        clock = np.cumsum(np.diff(times, prepend=self.time) * (2 * lapsed.sum(axis=1) <= len(self.length)))
        length = clock[:, None] - np.where(had_news, clock[frame - 1], -self.length[sensors])
        self.restart(times[-1])
        self.latest_news[sensors], self.length[sensors] = latest_news[-1], length[-1]
        return length, latest_news

    def hear(self, sensors: Ints, times: Ints, now: Micros) -> None:
        """Take news that came late."""
        self.latest_news[sensors] = times
        self.length[sensors] = np.minimum(self.length[sensors], now - times)

    def restart(self, time: Micros) -> None:
        self.latest_news.fill(time)
        self.length.fill(0)
        self.time = int(time)


@dataclass
class SensorHealth:
    """Raises and clears a `sensor_fault` for each sensor that is silent or stuck, or stamps wrongly."""

    last_values: Floats
    repeating: Mask
    """Whether each sensor's latest value was the same as the one before it."""
    changes_seen: Ints
    conditions: Ints
    silences: _Spells
    repeats: _Spells
    subjects: dict[int, str] = field(default_factory=dict)
    grace: _Grace = field(default_factory=lambda: _Grace.none(0))
    clock_faults: dict[int, str] = field(default_factory=dict)
    """The subject for each sensor whose stamps are wrong."""

    def __post_init__(self) -> None:
        if not len(self.grace.length):
            self.grace = _Grace.none(len(self.conditions))

    @classmethod
    def starting(cls, sensors: int, time: Micros, longest_delay: Micros = 0) -> "SensorHealth":
        changes, conditions = np.zeros(sensors, np.int64), np.zeros(sensors, np.int64)
        spells = _Spells.starting(sensors, time), _Spells.starting(sensors, time)
        grace = _Grace(np.full(sensors, min(longest_delay, FIRST_UPLOAD)), np.full(sensors, time), int(time))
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
        changed, self.last_values[sensors] = _changes(own, last_values)
        repeating = held(~changed, present, repeating)
        self.repeating[sensors] = repeating[-1]
        # A sensor whose values are dropped for their stamps has its fault already.
        heard_of = present | np.isin(sensors, list(self.clock_faults)) if self.clock_faults else present
        silence, heard = self.silences.advance(times, heard_of, patience.silence, self.grace, sensors)
        silent = silence > self.grace.added(patience.silence, sensors, heard)
        changes = self.changes_seen[sensors] + changed.cumsum(axis=0)
        self.changes_seen[sensors] = np.minimum(changes[-1], CHANGES_BEFORE_STICKING)
        excused = ~repeating | silent | (changes < CHANGES_BEFORE_STICKING) | (heard_of & ~present)
        if resting is not None:
            excused |= resting[:, sensors]
        repetition, moved = self.repeats.advance(times, excused, patience.repetition, self.grace, sensors)
        stuck = repetition > self.grace.added(patience.repetition, sensors, moved)
        stuck &= heard - moved > patience.repetition[sensors]  # only values show it, and not a gap after them

        conditions = silent * _SILENT + stuck * _STUCK
        for frame, place in np.argwhere(conditions != np.vstack([self.conditions[sensors], conditions[:-1]])).tolist():
            sensor, condition = int(sensors[place]), int(conditions[frame, place])
            if (subject := self.subjects.pop(sensor, None)) in book.anomalies:
                book.clear(times[frame], str(subject), "recovery" if condition == _HEALTHY else "silence")
            if condition != _HEALTHY:
                onset = (heard if condition == _SILENT else moved)[frame, place]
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
        self.silences.hear(sensors, latest, now)

        changed, self.last_values[sensors] = _changes(
            np.where(news, values[:, sensors], np.nan), self.last_values[sensors]
        )
        changes = self.changes_seen[sensors] + changed.cumsum(axis=0)
        self.changes_seen[sensors] = np.minimum(changes[-1], CHANGES_BEFORE_STICKING)
        excused = changed | (changes < CHANGES_BEFORE_STICKING)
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
        """What has held one logger back for longer than any before may be holding others too."""
        if delay > self.grace.longest(now):
            self.grace.grant(self.conditions == _HEALTHY, delay, now)

    def report_clocks(self, errors: Mapping[int, Micros], time: Micros, names: list[str], book: AnomalyBook) -> None:
        for sensor in sorted(self.clock_faults.keys() - errors.keys()):
            book.clear(time, self.clock_faults.pop(sensor), "recovery")
        for sensor in sorted(errors.keys() - self.clock_faults.keys()):
            candidates, size = (Candidate(names[sensor], 1.0),), {"clock_error_s": errors[sensor] / SECOND}
            finding = Finding(Kind.SENSOR_FAULT, time, True, candidates, size, {"fault": "clock"})
            self.clock_faults[sensor] = book.open(time, finding)

    def _lively(self, times: Ints, values: Floats, patience: Patience) -> Mask:
        """Mark the healthy sensors that change so often, and in the last frame, that their spells need no following."""
        brief = np.minimum(patience.silence, patience.repetition) // 4
        lively = (values[0] < self.last_values) | (values[0] > self.last_values)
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

    def forgive(self, subject: str) -> bool:
        """Give a repaired sensor a new start. Return whether the anomaly was one of ours."""
        if subject in self.clock_faults.values():
            self.clock_faults = {sensor: ours for sensor, ours in self.clock_faults.items() if ours != subject}
            return True
        for sensor, ours in list(self.subjects.items()):
            if ours == subject:
                del self.subjects[sensor]
                self.conditions[sensor] = self.silences.length[sensor] = self.repeats.length[sensor] = 0
                return True
        return False


def _changes(values: Floats, last_values: Floats) -> tuple[Mask, Floats]:
    """Mark the values that differ from their sensor's previous one, and return the last value of each sensor."""
    present = ~np.isnan(values)
    latest = held(values, present, last_values)
    return (values != np.vstack([last_values, latest[:-1]])) & present, latest[-1].copy()


def held(values: "np.ndarray[Any, Any]", present: Mask, before: "np.ndarray[Any, Any]") -> "np.ndarray[Any, Any]":
    """Carry each sensor's latest value over the frames in which it has none."""
    if present.all():
        return values if len(values) else before[None]
    frame = np.maximum.accumulate(np.where(present, np.arange(1, len(values) + 1)[:, None], 0), axis=0)
    return np.take_along_axis(np.vstack([before, values]), frame, axis=0)


def _tolerated_spells(times: Ints, news: Mask, shortest: Micros) -> Ints:
    limits = np.full(news.shape[1], shortest)
    if len(times) < 2:
        return limits
    for sensor, column in enumerate(news.T):
        if column.sum() > 1:
            limits[sensor] = max(shortest, TIMES_USUAL_INTERVAL * np.median(np.diff(times[column])))
    spells, longest = _Spells.starting(len(limits), times[0]), np.zeros_like(limits)
    for frames in np.array_split(np.arange(len(times)), len(times) // 4096 + 1):
        lengths, _ = spells.advance(
            times[frames], news[frames], limits, _Grace.none(len(limits)), np.arange(len(limits))
        )
        longest = np.maximum(longest, lengths.max(axis=0))
    return np.asarray(np.maximum(limits, TIMES_LONGEST_SPELL * longest))
