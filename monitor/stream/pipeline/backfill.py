"""Values that came after their frames had closed, for a detector that can still use them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.core.clock import DAY, Micros
from monitor.core.readings import Readings

# Two weeks of frames five seconds apart.
MOST_FRAMES_REMEMBERED = 250_000


@dataclass
class Backfill:
    filled: dict[Micros, bytes] = field(default_factory=dict)
    """For each closed frame, a bit for each sensor that has a value. It tells a repeat from news."""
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
        """Keep the values that are news, and return how many are not."""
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
        self.filled[time] = bits.to_bytes(bits.bit_length() // 8 + 1, "little")
        self._bound()
        return repeats

    def take(self, sensors: int) -> Readings:
        times = sorted(self.waiting)
        values = np.full((len(times), sensors), np.nan)
        for row, time in zip(values, times, strict=True):
            row[list(self.waiting[time])] = list(self.waiting[time].values())
        self.waiting, self.count = {}, 0
        return Readings(np.array(times, np.int64), values)

    def rewind(self, time: Micros) -> None:
        self.filled = {earlier: bits for earlier, bits in self.filled.items() if earlier <= time}
        self.known_from = min(self.known_from, time) if self.filled else time

    def _bound(self) -> None:
        if len(self.filled) > MOST_FRAMES_REMEMBERED:
            self._forget_before(sorted(self.filled)[len(self.filled) // 10])

    def _forget_before(self, time: Micros) -> None:
        self.filled = {later: bits for later, bits in self.filled.items() if later >= time}
        self.known_from = time
