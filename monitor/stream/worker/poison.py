"""Finds the message that makes a detector fail, so that one fault in the program can't blind a network for good.

The messages of a step that failed are taken one by one on the next attempt. One that fails again, alone, is rejected
on the attempt after that.
"""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from itertools import groupby

from monitor.stream.wire.messages import Message, in_batches
from monitor.stream.wire.rejections import Reason, Rejection

_NOT_THE_MESSAGE = BrokenExecutor, OSError, MemoryError


class PoisonGuard:
    def __init__(self) -> None:
        self.last = -1
        """The offset of the latest message that was ever suspected."""
        self._suspected: set[int] = set()
        self._poisoned: dict[int, str] = {}

    def steps(self, messages: list[Message], most_bytes: int) -> Iterator[list[Message]]:
        for suspected, run in groupby(messages, lambda message: message.offset in self._suspected):
            yield from in_batches(run, 0 if suspected else most_bytes)

    def note_failure(self, step: list[Message], error: Exception) -> None:
        if isinstance(error, _NOT_THE_MESSAGE):
            return
        if step[0].offset in self._suspected:
            self._poisoned[step[0].offset] = repr(error)
        self._suspected.update(message.offset for message in step)
        self.last = max(self.last, step[-1].offset)

    def rejection_of(self, step: list[Message]) -> Rejection | None:
        cause = self._poisoned.get(step[0].offset)
        return None if cause is None else Rejection.of(step[0], Reason.DETECTOR_FAILED, cause)

    def forget_before(self, offset: int) -> None:
        self._suspected = {suspect for suspect in self._suspected if suspect >= offset}
        self._poisoned = {culprit: cause for culprit, cause in self._poisoned.items() if culprit >= offset}
