"""Which sensors' clocks are known to be wrong, and undoing the errors that have been learned."""

from collections.abc import Iterable, Sequence

from monitor.core.clock import Micros
from monitor.stream.pipeline.clocks import Clocks
from monitor.stream.pipeline.framing import Framer
from monitor.stream.pipeline.output import ClockFaults
from monitor.stream.wire.frames import Frames


class ClockCorrections:
    def __init__(self, framer: Framer, clocks: Clocks) -> None:
        self._framer, self._framing, self._clocks = framer, framer.state, clocks

    def corrected(self, frames: Frames, received: Micros) -> Frames:
        """Undo the sender's error, unless its stamps as they are fit the network better, or fit the broker."""
        watermark, error = self._framing.watermark, self._clocks.errors[frames.columns[0]]
        lead, usual = frames.times[-1] - received, watermark.lead
        fits_broker = abs(lead) <= watermark.usual_wait < abs(lead - error)
        if fits_broker or abs(lead - usual) <= abs(lead - error - usual):
            self._clocks.corrected.difference_update(frames.columns)
            return frames
        return Frames([time - error for time in frames.times], frames.values, frames.columns)

    def trust(self, columns: Sequence[int]) -> None:
        """Clear the faults of sensors whose own stamps are in line again."""
        clocks = self._clocks
        if clocks.errors and (mended := (clocks.errors.keys() & columns) - clocks.corrected):
            self.set_errors({}, mended)

    def set_errors(self, errors: dict[int, Micros], mended: Iterable[int] = ()) -> None:
        """Record new errors, drop those of the `mended` sensors, and tell the detector."""
        clocks, framing = self._clocks, self._framing
        clocks.errors |= errors
        for column in mended:
            del clocks.errors[column]
        framing.faulty = clocks.errors.keys() - clocks.corrected
        self._framing.watermark.expected = (self._framing.watermark.expected | {*mended}) - framing.faulty
        self._framer.output.mark(ClockFaults(dict(clocks.errors)), self._framing.watermark.front)
