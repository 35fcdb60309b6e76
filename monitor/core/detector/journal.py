"""The part of a detector's state that means the same under any model: its anomalies, and what operators announced."""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter

from monitor.core.clock import DAY, SECOND, Micros
from monitor.core.commands import PlannedWork, Switch
from monitor.core.errors import InputError
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.telemetry.readings import Readings

MOST_SCHEDULED = 1000
# A detector may go over its readings again for this long, and must still know what was done when.
LOCAL_WORK_KEPT = 60 * DAY


@dataclass(frozen=True)
class Switching:
    """A `Switch` that has yet to start, or to end."""

    command: Switch
    due: Micros
    earlier: bool | None = None
    """Once it has started: whether the element was closed before."""


@dataclass
class Journal:
    book: AnomalyBook
    time: Micros | None = None
    """Of the latest frame."""
    planned_works: list[PlannedWork] = field(default_factory=list)
    switchings: list[Switching] = field(default_factory=list)
    """The earliest first."""
    local_works: list[PlannedWork] = field(default_factory=list)
    """Those on some elements. `planned_works` are those on the whole network."""

    def outside_work(self, readings: Readings) -> Readings:
        for work in self.planned_works:
            readings = readings[(readings.times < work.start) | (readings.times >= work.until)]
        return readings

    def works_ahead(self) -> list[PlannedWork]:
        """List the planned work of both kinds that is under way or announced."""
        return [work for work in (*self.planned_works, *self.local_works) if work.until > (self.time or 0) + 1]

    def plan(self, work: PlannedWork) -> None:
        works = self.local_works if work.elements else self.planned_works
        # Announcing the same work again moves its end. Starts are compared to the second, as people type them.
        identity = work.start // SECOND, set(work.elements)
        others = [other for other in works if (other.start // SECOND, set(other.elements)) != identity]
        # Local work can be reported afterwards, since it explains what was seen.
        earliest = (self.time or 0) - (LOCAL_WORK_KEPT if work.elements else 0)
        if len(others) == len(works) and work.until <= earliest:
            raise InputError("the planned work ends before the latest reading")
        if len(others) >= MOST_SCHEDULED:
            raise InputError(f"{MOST_SCHEDULED} planned works are already waiting")
        works[:] = [*others, work]

    def resume(self) -> None:
        if not self.works_ahead():
            raise InputError("no planned work is under way or announced")
        after = (self.time or 0) + 1
        for works in (self.planned_works, self.local_works):
            works[:] = [replace(work, until=min(work.until, after)) for work in works if work.start < after]

    def forget_works(self, backfill_span: Micros) -> None:
        """Drop the work that ended too long ago for any late or revisited reading to fall into it."""
        now = self.time or 0
        self.planned_works = [work for work in self.planned_works if work.until > now - backfill_span]
        self.local_works = [work for work in self.local_works if work.until > now - LOCAL_WORK_KEPT]

    def schedule(self, command: Switch) -> None:
        now = self.time or 0
        if command.until is not None and command.until <= now:
            raise InputError("the switching ends before the latest reading")
        if len(self.switchings) >= MOST_SCHEDULED:
            raise InputError(f"{MOST_SCHEDULED} switchings are already waiting")
        insort(self.switchings, Switching(command, max(command.start or 0, now)), key=attrgetter("due"))

    def switch_due(self, time: Micros, switch: Callable[[str, bool, Micros], bool | None]) -> None:
        """Start and end the switchings that are due by a time. `switch` is the detector's `_switch`."""
        while self.switchings and self.switchings[0].due <= time:
            switching = self.switchings.pop(0)
            command = switching.command
            if switching.earlier is not None:
                switch(command.element, switching.earlier, switching.due)
                continue
            # This overrules a switching of the element that is under way, but returns to the state from before both.
            under_way = [s for s in self.switchings if s.earlier is not None and s.command.element == command.element]
            self.switchings = [other for other in self.switchings if other not in under_way]
            earlier = switch(command.element, command.closed, switching.due or time)
            if under_way:
                earlier = under_way[0].earlier
            if command.until is not None:
                ending = Switching(command, command.until, not command.closed if earlier is None else bool(earlier))
                insort(self.switchings, ending, key=attrgetter("due"))
