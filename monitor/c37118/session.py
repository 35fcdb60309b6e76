"""The client's side of one stream: frames in; measurements, complaints and commands out."""

from collections import deque
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple, TypeAlias

from monitor.c37118.configuration import Configuration, ConfigurationReader
from monitor.c37118.data import DataFormat, Measurements
from monitor.c37118.frames import Frame, FrameType, PmuCommand, ProtocolError
from monitor.c37118.quality import CONFIGURATION_CHANGE

TICK_SECONDS = 2.0
"""How long a PMU gets to answer, and to be silent, before it is asked again."""
HELD_FRAMES = 256
"""Data frames kept while the configuration is asked for: two seconds at the highest rate, and at most 16 MiB."""
REQUESTS_A_TICK = 4
"""Keeps a PMU whose data never fits its configuration from being asked again at every frame."""

_REQUESTS = {
    FrameType.CONFIGURATION_2: PmuCommand.SEND_CONFIGURATION_2,
    FrameType.CONFIGURATION_3: PmuCommand.SEND_CONFIGURATION_3,
}


class Complaint(NamedTuple):
    text: str


SessionOutput: TypeAlias = Configuration | Measurements | Complaint | PmuCommand


class Session:
    """Data is decoded only under a configuration that is known to be current.

    When a PMU's change flag rises or falls, or a frame's size doesn't fit, data is held and the configuration is
    asked for again. Both edges count, because the 2005 standard raises the flag after a change and 2011's before.
    """

    def __init__(self, idcode: int, preferred: FrameType = FrameType.CONFIGURATION_2) -> None:
        self.silent_ticks = 0
        """Calls of `tick` in a row that found no new measurements."""
        self.tick_seconds = TICK_SECONDS
        """How long to wait between calls of `tick`. A slow stream gets the time of three frames."""
        self._idcode = idcode
        self._kinds = sorted(_REQUESTS, key=lambda kind: kind is not preferred)
        self._reader = ConfigurationReader()
        self._layout: DataFormat | None = None
        self._current = self._flowing = False
        self._change_flags: bytes | None = None
        self._held: deque[Frame] = deque(maxlen=HELD_FRAMES)
        self._requests = 0

    def start(self) -> list[SessionOutput]:
        return [PmuCommand.STOP, *self._ask()]

    def tick(self) -> list[SessionOutput]:
        """Start the exchange again if no data came since the last call, because commands get lost and PMUs restart."""
        self.silent_ticks = 0 if self._flowing else self.silent_ticks + 1
        self._flowing, self._requests = False, 0
        if not self.silent_ticks:
            return []
        unanswered = not self._current
        self._held.clear()
        return [Complaint("no configuration has come" if unanswered else "no data has come"), *self._ask(unanswered)]

    def receive(self, frames: Iterable[Frame]) -> list[SessionOutput]:
        outputs: list[SessionOutput] = []
        for (idcode, kind), run in groupby(frames, lambda frame: (frame.idcode, frame.kind)):
            if idcode != self._idcode:
                if not self._current:
                    outputs.append(Complaint("frames come with another IDCODE than the one in the address"))
            elif kind is FrameType.DATA:
                outputs += self._data(list(run))
            elif kind in _REQUESTS:
                outputs += (output for frame in run for output in self._configuration(frame))
        return outputs

    def _ask(self, unanswered: bool = False) -> list[SessionOutput]:
        self._current, self._requests = False, self._requests + 1
        kind = self._layout.configuration.kind if self._layout else self._kinds[0]
        if unanswered:
            kind = self._kinds[self.silent_ticks % 2]
        return [_REQUESTS[kind]] if self._requests <= REQUESTS_A_TICK else []

    def _configuration(self, frame: Frame) -> list[SessionOutput]:
        known = self._layout.configuration if self._layout else None
        # Names and scales may differ between the two kinds, so a PMU that sends both mustn't make them alternate.
        if known and self._current and frame.kind not in (known.kind, self._kinds[0]):
            return []
        try:
            configuration = self._reader.read(frame)
        except ProtocolError as error:
            self._current = False
            return [Complaint(str(error))]
        if configuration is None or (self._current and configuration == known):
            return []
        outputs: list[SessionOutput] = [PmuCommand.START]
        before = self._layout
        if self._layout is None or configuration != known:
            self._layout = DataFormat(configuration)
            self.tick_seconds = max(TICK_SECONDS, 3 / (configuration.rate or 1))
            outputs.append(configuration)
        # After a change, only a new size shows that a held frame is not from before it.
        certain = before is not None and (before is self._layout or before.size != self._layout.size)
        held = [frame for frame in self._held if certain and len(frame.body) == self._layout.size]
        self._current, self._change_flags = True, None
        self._held.clear()
        return outputs + self._data(held)

    def _data(self, frames: list[Frame]) -> list[SessionOutput]:
        outputs: list[SessionOutput] = []
        if (layout := self._layout) and self._current:
            fitting = next((n for n, frame in enumerate(frames) if len(frame.body) != layout.size), len(frames))
            measurements = layout.decode(frames[:fitting])
            flags = [row.tobytes() for row in measurements.status & CONFIGURATION_CHANGE]
            if flags and self._change_flags is None:
                self._change_flags = flags[0]
            steady = next((n for n, row in enumerate(flags) if row != self._change_flags), fitting)
            timely = [frame for frame in frames[:steady] if frame.fraction <= layout.configuration.time_base]
            if timely:
                self._flowing = True
                outputs.append(measurements if len(timely) == fitting else layout.decode(timely))
            if len(timely) < steady:
                outputs.append(Complaint("a time stamp's fraction is more than a second"))
            if steady == fitting < len(frames):
                outputs.append(Complaint("a data frame doesn't fit the configuration"))
            if frames := frames[steady:]:
                outputs += self._ask()
        self._held += frames
        return outputs
