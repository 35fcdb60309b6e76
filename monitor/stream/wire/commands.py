"""Operators' commands as JSON."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, TypeAlias, get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from monitor.core.clock import to_datetime
from monitor.core.commands import (
    Acknowledge,
    Command,
    Found,
    Legitimate,
    NothingFound,
    PlannedWork,
    Repaired,
    Resume,
    Setting,
    Swapped,
    Switch,
)
from monitor.core.errors import InputError
from monitor.stream.wire.times import local_micros

Time: TypeAlias = Annotated[datetime, Meta(description="RFC 3339. Without an offset, in the model's time zone.")]
Subject: TypeAlias = Annotated[
    str, Meta(max_length=1000, description="The anomaly's `subject`, its last part, or its first candidate.")
]
Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=1000)]
Names: TypeAlias = Annotated[tuple[Name, ...], Meta(max_length=1000)]


class AcknowledgeMessage(msgspec.Struct, tag_field="command", tag="acknowledge"):
    """An operator has seen an anomaly."""

    subject: Subject


class RepairedMessage(msgspec.Struct, tag_field="command", tag="repaired"):
    """The cause of an anomaly is gone."""

    subject: Subject


class NothingFoundMessage(msgspec.Struct, tag_field="command", tag="nothing-found", omit_defaults=True):
    """A crew searched these elements in vain. With none named, it searched around the first candidate."""

    subject: Subject
    elements: Names = ()


class FoundMessage(msgspec.Struct, tag_field="command", tag="found"):
    """A crew found the fault on this element."""

    subject: Subject
    element: Name


class LegitimateMessage(msgspec.Struct, tag_field="command", tag="legitimate"):
    """The anomaly is real, but no fault."""

    subject: Subject


class SwappedMessage(msgspec.Struct, tag_field="command", tag="swapped"):
    """A sensor was replaced or calibrated, so its new zero is right."""

    sensor: Name


class SettingMessage(msgspec.Struct, tag_field="command", tag="setting"):
    """A valve or pump was given a new setting, in the network file's units."""

    element: Name
    value: float


class PlannedWorkMessage(msgspec.Struct, tag_field="command", tag="planned-work", omit_defaults=True):
    """From `start` until just before `until`, nothing is raised or learned on `elements` or, with none, anywhere."""

    start: Time
    until: Time
    note: Annotated[str, Meta(max_length=1000)] = ""
    elements: Names = ()


class ResumeMessage(msgspec.Struct, tag_field="command", tag="resume"):
    """End the planned work that is under way, and call off any that is announced."""


class SwitchMessage(msgspec.Struct, tag_field="command", tag="switch", omit_defaults=True):
    """An element is opened or closed on purpose: from `start` or now, and until `until` or further notice."""

    element: Name
    closed: bool
    start: Time | None = None
    until: Time | None = None


CommandMessage: TypeAlias = (
    AcknowledgeMessage
    | RepairedMessage
    | NothingFoundMessage
    | FoundMessage
    | LegitimateMessage
    | SwappedMessage
    | SettingMessage
    | PlannedWorkMessage
    | ResumeMessage
    | SwitchMessage
)
_KINDS = Acknowledge, Repaired, NothingFound, Found, Legitimate, Swapped, Setting, PlannedWork, Resume, Switch
_MESSAGE_OF = dict(zip(_KINDS, get_args(CommandMessage), strict=True))
_COMMAND_OF = dict(zip(get_args(CommandMessage), _KINDS, strict=True))
_TIMES = "start", "until"


def encode_command(command: Command) -> bytes:
    fields = asdict(command)
    fields |= {name: to_datetime(fields[name]) for name in _TIMES if fields.get(name) is not None}
    return msgspec.json.encode(_MESSAGE_OF[type(command)](**fields))


def read_command(document: dict[str, Any], zone: ZoneInfo) -> Command:
    message: CommandMessage = msgspec.convert(document, CommandMessage)
    fields = msgspec.structs.asdict(message)
    # Planned work with a mistyped `elements` would otherwise silence the whole network.
    if "element" in document and "elements" in fields:
        raise InputError("this command takes a list of `elements`, not an `element`")
    fields |= {name: local_micros(fields[name], zone) for name in _TIMES if fields.get(name)}
    command: Command = _COMMAND_OF[type(message)](**fields)
    return command
