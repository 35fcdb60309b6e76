"""The last seconds of a stream, as a fault recorder keeps them."""

from dataclasses import dataclass, field

from monitor.core.clock import Micros
from monitor.core.telemetry.readings import Readings

MOST_PARTS = 16


@dataclass
class Recorder:
    """Frames are kept as they came, so that recording copies nothing."""

    parts: list[Readings] = field(default_factory=list)

    def add(self, frames: Readings, oldest: Micros) -> None:
        """Record these frames, and drop those before `oldest`."""
        while self.parts and self.parts[0].times[-1] < oldest:
            del self.parts[0]
        self.parts.append(_since(frames, oldest))
        if len(self.parts) > MOST_PARTS:
            self.parts = [Readings.join(_since(part, oldest) for part in self.parts)]

    def since(self, time: Micros, columns: int) -> Readings:
        parts = [_since(part, time) for part in self.parts if part.times[-1] >= time]
        return Readings.join(parts) if parts else Readings.empty(columns)


def _since(frames: Readings, time: Micros) -> Readings:
    return frames if frames.times[0] >= time else frames[int(frames.times.searchsorted(time)) :]
