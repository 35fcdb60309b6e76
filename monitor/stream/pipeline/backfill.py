"""Values that came after their frames had closed, for a detector that can still use them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.core.clock import DAY, Micros
from monitor.core.telemetry.readings import Readings

# Two weeks of frames five seconds apart.
MOST_FRAMES_REMEMBERED = 250_000


@dataclass
class Backfill:
    filled: dict[Micros, bytes] = field(default_factory=dict)
    """For each closed frame, a bit for each sensor that has a value. It tells a repeat from a new value."""
    known_from: Micros = 0
    """Earlier frames have been forgotten."""
    waiting: dict[Micros, dict[int, float]] = field(default_factory=dict)
    count: int = 0
    """Of the values that are waiting."""

    def note_closed(self, readings: Readings, span: Micros) -> None:
        bits = np.packbits(~np.isnan(readings.values), axis=1, bitorder="little")
        self.filled.update(zip(readings.times.tolist(), map(bytes, bits), strict=True))
        if (oldest := int(readings.times[-1]) - span) > self.known_from + DAY:
            self._forget_before(oldest)
        self._bound()

    def add(self, time: Micros, columns: Sequence[int], values: Sequence[float]) -> int:
        """Keep the values that are new, and return how many are not."""
        bits, repeats = int.from_bytes(self.filled.get(time, b""), "little"), 0
        for column, value in zip(columns, values, strict=True):
            if value != value:
                continue
            if bits >> column & 1:
                repeats += 1
            else:
                bits |= 1 << column
                self.waiting.setdefault(time, {})[column] = value
                self.count += 1
        self.filled[time] = _as_bytes(bits)
        self._bound()
        return repeats

    def take(self, sensors: int) -> Readings:
        times = sorted(self.waiting)
        values = np.full((len(times), sensors), np.nan)
        for row, time in zip(values, times, strict=True):
            row[list(self.waiting[time])] = list(self.waiting[time].values())
        self.waiting, self.count = {}, 0
        return Readings(np.array(times, np.int64), values)

    def remapped(self, moves: Mapping[int, int]) -> "Backfill":
        """Carry on under a model with other sensors. `moves` gives the new column of each sensor that stays."""
        moved = {}
        for bits in set(self.filled.values()):
            old_bits = int.from_bytes(bits, "little")
            moved[bits] = _as_bytes(sum(1 << new for old, new in moves.items() if old_bits >> old & 1))
        waiting = {
            time: {moves[column]: value for column, value in values.items() if column in moves}
            for time, values in self.waiting.items()
        }
        filled = {time: moved[bits] for time, bits in self.filled.items()}
        return Backfill(filled, self.known_from, waiting, sum(map(len, waiting.values())))

    def rewind(self, time: Micros) -> None:
        self.filled = {earlier: bits for earlier, bits in self.filled.items() if earlier <= time}
        self.known_from = min(self.known_from, time) if self.filled else time

    def _bound(self) -> None:
        if len(self.filled) > MOST_FRAMES_REMEMBERED:
            self._forget_before(sorted(self.filled)[len(self.filled) // 10])

    def _forget_before(self, time: Micros) -> None:
        self.filled = {later: bits for later, bits in self.filled.items() if later >= time}
        self.known_from = time


def _as_bytes(bits: int) -> bytes:
    return bits.to_bytes(bits.bit_length() // 8 + 1, "little")
