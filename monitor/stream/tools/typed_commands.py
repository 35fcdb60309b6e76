"""Operators' commands in the words that `control` and a table of commands share."""

from collections.abc import Sequence
from enum import StrEnum

from monitor.core import commands
from monitor.core.clock import Micros
from monitor.core.errors import InputError


class Action(StrEnum):
    ACKNOWLEDGE = "acknowledge"
    NOTHING_FOUND = "nothing-found"
    FOUND = "found"
    LEGITIMATE = "legitimate"
    REPAIRED = "repaired"
    SWAPPED = "swapped"
    SET = "set"
    OPEN = "open"
    CLOSE = "close"
    PLANNED_WORK = "planned-work"
    RESUME = "resume"


_USAGE = {
    Action.NOTHING_FOUND: "ANOMALY [ELEMENT ...]",
    Action.FOUND: "ANOMALY ELEMENT",
    Action.SWAPPED: "SENSOR",
    Action.SET: "ELEMENT VALUE",
    Action.OPEN: "ELEMENT",
    Action.CLOSE: "ELEMENT",
    Action.PLANNED_WORK: "[ELEMENT ...] and an end",
    Action.RESUME: "nothing more",
}
LASTING = Action.PLANNED_WORK, Action.OPEN, Action.CLOSE
"""The actions that have a start and an end."""


def command_of(
    action: Action, words: Sequence[str], start: Micros | None, until: Micros | None, note: str = ""
) -> commands.Command:
    if until is not None and action not in LASTING:
        raise InputError(f"{action} has no end")
    match action, words:
        case Action.ACKNOWLEDGE, [anomaly]:
            return commands.Acknowledge(anomaly)
        case Action.NOTHING_FOUND, [anomaly, *elements]:
            return commands.NothingFound(anomaly, tuple(elements))
        case Action.FOUND, [anomaly, element]:
            return commands.Found(anomaly, element)
        case Action.LEGITIMATE, [anomaly]:
            return commands.Legitimate(anomaly)
        case Action.REPAIRED, [anomaly]:
            return commands.Repaired(anomaly)
        case Action.SWAPPED, [sensor]:
            return commands.Swapped(sensor)
        case Action.SET, [element, value]:
            return commands.Setting(element, _number(value))
        case Action.OPEN | Action.CLOSE, [element]:
            return commands.Switch(element, action == Action.CLOSE, start, until)
        case Action.PLANNED_WORK, _ if start is not None and until is not None:
            return commands.PlannedWork(start, until, note[:1000], tuple(words))
        case Action.RESUME, []:
            return commands.Resume()
    raise InputError(f"{action} takes {_USAGE.get(action, 'ANOMALY')}")


def _number(text: str) -> float:
    # 1,500 could be either of two numbers.
    whole, comma, fraction = text.partition(",")
    try:
        return float(f"{whole}.{fraction}" if comma and len(fraction) != 3 else text)
    except ValueError:
        raise InputError(f"{text!r} is not a number such as 32.5") from None
