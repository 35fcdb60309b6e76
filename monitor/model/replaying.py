"""Files and DataFrames through a detector, with operators' commands at their times."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias
from zoneinfo import ZoneInfo

import numpy as np

from monitor.core.clock import DAY, Micros, to_micros, to_rfc3339
from monitor.core.commands import Command
from monitor.core.detector import Monitored, Status
from monitor.core.errors import InputError
from monitor.core.files.readings_table import ReadingsSource, ReadingsTable, each_source
from monitor.core.files.tables import TableSource
from monitor.core.reporting.events import Event
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.readings import Readings, column_moves
from monitor.model.replay_state import ReplayState
from monitor.model.sources import tables_of
from monitor.stream.tools.command_table import read_commands
from monitor.stream.wire.commands import encode_command, read_command
from monitor.stream.wire.recordings import recording_among
from monitor.stream.wire.rejections import Reason
from monitor.stream.wire.times import local_micros

CommandsSource: TypeAlias = "TableSource | Sequence[tuple[datetime, Command]]"

# Few enough that events appear and the progress bar moves while a long file is replayed.
REPLAY_STEPS = 100
SMALLEST_BATCH = 1024


def replay(
    model: Monitored,
    readings: ReadingsSource,
    wait: Micros | None = None,
    rejected: Counter[Reason] | None = None,
    commands: "CommandsSource | None" = None,
    state: str | os.PathLike[str] | None = None,
) -> Iterator[Event]:
    """Yield the events of tables or of a recording. What `Replay` has to remark comes as warnings.

    `wait` and `rejected` are for recordings, whose messages are put in order as a worker would.
    """
    if recording := recording_among(each_source(readings)):
        from monitor.stream.tools.replay import replay_recording

        if commands is not None or state is not None:
            raise InputError("a recording holds its own commands, and is replayed whole, without a state")
        return replay_recording(model, recording, wait, rejected)
    run = Replay(model, commands, state)
    return _with_warnings(run.events(readings), run.remarks)


def _with_warnings(events: Iterator[Event], remarks: list[str]) -> Iterator[Event]:
    yield from events
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)


class Replay:
    """One run over tables of readings. A command is obeyed just before the first frame at or after its time.

    With a `state` file it goes on from the last run, and writes the file once its last event has been taken.
    """

    def __init__(
        self, model: Monitored, commands: "CommandsSource | None" = None, state: str | os.PathLike[str] | None = None
    ) -> None:
        site = model.site
        self._model, self._detector, self._zone = model, model.detector(), ZoneInfo(site.timezone)
        self._path = None if state is None else Path(state)
        stored = self._path and ReplayState.read(self._path)
        self._state = stored or ReplayState(site.source, model.fingerprint, site.names())
        if self._state.source != site.source:
            raise InputError(f"{state} is the state of {self._state.source}, and the model is of {site.source}")
        if commands is not None:
            self._queue(commands)
        self.remarks: list[str] = []
        """What the user should know, such as a command that was refused."""

    def events(self, readings: ReadingsSource) -> Iterator[Event]:
        table = ReadingsTable(tables_of(readings, self._model.site), self._model.site)
        if table.frames and not any(np.isfinite(block.values).any() for block in table):
            raise InputError(f"the readings have no value for any sensor of {self._model.site.name}")
        return self._run(table)

    def status(self) -> Status:
        return self._detector.status()

    def _queue(self, commands: "CommandsSource") -> None:
        """Add the commands that earlier runs have not seen, so that one table can grow from day to day."""
        if isinstance(commands, Sequence) and not isinstance(commands, str):
            timed = [(local_micros(moment, self._zone), command) for moment, command in commands]
        else:
            timed = read_commands(commands, self._model.site.timezone)
        state = self._state
        known = {*state.obeyed, *state.waiting}
        entries = dict.fromkeys((time, encode_command(command)) for time, command in timed)
        state.waiting = sorted([*state.waiting, *(new for new in entries if new not in known)], key=lambda e: e[0])

    def _run(self, table: ReadingsTable) -> Iterator[Event]:
        yield from self._resume()
        journal, state = self._detector.journal, self._state
        resumed_at, frames = journal.time, max(SMALLEST_BATCH, table.frames // REPLAY_STEPS)
        batches = (batch for block in table for batch in block.batches(frames))
        for batch in progress(batches, "replaying", table.frames, size=len):
            seen = 0 if resumed_at is None else int(batch.times.searchsorted(resumed_at, "right"))
            self._note_late(batch[:seen])
            if seen < len(batch):
                yield from self._backfill()
                yield from self._take(batch[seen:])
        yield from self._backfill()
        yield from self._obey_until(journal.time or 0)
        if resumed_at is not None and resumed_at == journal.time:
            self.remarks.append(f"no reading is later than {to_rfc3339(resumed_at)}, where the state already was")
        if state.waiting:
            fate = "wait in the state" if self._path else "were not obeyed"
            self.remarks.append(f"commands that are later than the last reading {fate}: {len(state.waiting)}")
        if self._path:
            state.detector = self._detector.snapshot()
            state.write(self._path)

    def _resume(self) -> list[Event]:
        state, model = self._state, self._model
        if state.fingerprint == model.fingerprint:
            if state.detector:
                self._detector.restore(state.detector)
            return []
        events = self._detector.succeed(state.detector, state.sensors)
        state.backfill = state.backfill.remapped(column_moves(state.sensors, model.site.names()))
        state.fingerprint, state.sensors = model.fingerprint, model.site.names()
        return events

    def _take(self, readings: Readings) -> Iterator[Event]:
        state = self._state
        if self._path:
            self._refuse_far_future(readings)
            if span := self._detector.backfill_span:
                state.backfill.note_closed(readings, span)
        while len(readings):
            yield from self._obey_until(int(readings.times[0]))
            stop = int(readings.times.searchsorted(state.waiting[0][0])) if state.waiting else len(readings)
            yield from self._detector.update(readings[:stop])
            readings = readings[stop:]

    def _refuse_far_future(self, readings: Readings) -> None:
        """One mistyped year would move the state past all the readings to come."""
        times = np.array([self._detector.journal.time or readings.times[0], *readings.times])
        wrong = (np.diff(times) > DAY) & (readings.times > to_micros(datetime.now(UTC)) + DAY)
        if wrong.any():
            raise InputError(f"a reading at {to_rfc3339(readings.times[wrong][0])} is in the future; mend its time")

    def _obey_until(self, time: Micros) -> Iterable[Event]:
        state = self._state
        while state.waiting and state.waiting[0][0] <= time:
            state.obeyed.append(entry := state.waiting.pop(0))
            try:
                yield from self._detector.obey(read_command(json.loads(entry[1]), self._zone))
            except InputError as error:
                self.remarks.append(f"the command of {to_rfc3339(entry[0])} was refused: {error}")

    def _note_late(self, readings: Readings) -> None:
        """Keep the values that an earlier export lacked, because their logger had yet to upload."""
        backfill = self._state.backfill
        if self._detector.backfill_span:
            usable = readings[readings.times >= backfill.known_from]
            for time, row in zip(usable.times.tolist(), usable.values.tolist(), strict=True):
                backfill.add(time, range(len(row)), row)

    def _backfill(self) -> list[Event]:
        return self._detector.backfill(self._state.backfill.take(len(self._state.sensors)))
