"""A table of what operators said and when, for `replay`."""

import re

import pandas as pd

from monitor.core.clock import Micros
from monitor.core.commands import Command
from monitor.core.errors import InputError
from monitor.core.files.names import fold, without_point
from monitor.core.files.records import read_records
from monitor.core.files.tables import TableSource
from monitor.core.files.times import parse_times
from monitor.stream.tools.typed_commands import Action, command_of

MOST_COMMANDS = 100_000

# A column of elements that was passed over would turn local work into work on the whole network.
_ANOMALY, _ELEMENT = ("anomaly", "subject"), ("element", "elements", "sensor", "pipe", "pipes", "valve")
_COLUMNS = ("time", "command", *_ANOMALY, *_ELEMENT, "value", "until", "end", "note")
_TAKE_LISTS = Action.NOTHING_FOUND, Action.PLANNED_WORK


def read_commands(source: TableSource, timezone: str) -> list[tuple[Micros, Command]]:
    """Read `time,command` and any of `anomaly,element,value,until,note`. All faults are reported at once."""
    name, rows = read_records(source, "commands", _COLUMNS, MOST_COMMANDS, optional=_COLUMNS[2:], may_be_empty=True)
    if not rows:
        return []
    table = pd.DataFrame([cells for _, cells in rows], index=[row for row, _ in rows], columns=list(_COLUMNS))
    table["until"] = table["until"].where(table["until"] != "", table["end"])
    if untimed := [f"row {row}: it has no time" for row in table.index[table["time"] == ""]]:
        raise InputError(f"{name} is not a table of commands", untimed)
    times = parse_times(pd.concat([table["time"], table["until"][table["until"] != ""]]), name, timezone)
    ends = iter(times[len(table) :])
    commands, faults = [], []
    for (row, cells), time in zip(table.iterrows(), times, strict=False):
        try:
            commands.append((time, _command(cells, time, next(ends) if cells["until"] else None)))
        except InputError as error:
            faults.append(f"row {row}: {error}")
    if faults:
        raise InputError(f"{name} is not a table of commands", faults)
    return commands


def _command(cells: "pd.Series[str]", time: Micros, until: Micros | None) -> Command:
    if (typed := re.sub(r"[ _]+", "-", fold(cells["command"]))) not in set(Action):
        raise InputError(f"the command {cells['command']!r} is not one of {', '.join(Action)}")
    action, elements = Action(typed), [cells[title] for title in _ELEMENT]
    if action in _TAKE_LISTS:
        elements = [element for cell in elements for element in re.split(r"[\s,;]+", cell)]
    words = [*(cells[title] for title in _ANOMALY), *elements, cells["value"]]
    return command_of(action, [without_point(word) for word in words if word], time, until, cells["note"])
