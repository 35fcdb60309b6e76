"""Operators' commands as JSON, and the workers' replies to them."""

from datetime import datetime
from typing import Annotated, TypeAlias
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from monitor.core.clock import to_datetime
from monitor.core.commands import Acknowledge, Command, PlannedWork, Repaired, Resume, Switch
from monitor.stream.wire.times import local_micros

Time: TypeAlias = Annotated[datetime, Meta(description="RFC 3339. Without an offset, in the model's time zone.")]
Subject: TypeAlias = Annotated[str, Meta(max_length=1000, description="The `subject` of the anomaly's events.")]


class AcknowledgeMessage(msgspec.Struct, tag_field="command", tag="acknowledge"):
    """An operator has seen an anomaly."""

    subject: Subject


class RepairedMessage(msgspec.Struct, tag_field="command", tag="repaired"):
    """The cause of an anomaly is gone."""

    subject: Subject


class PlannedWorkMessage(msgspec.Struct, tag_field="command", tag="planned-work"):
    """Readings from `start` until just before `until` raise nothing and teach nothing."""

    start: Time
    until: Time
    note: Annotated[str, Meta(max_length=1000)] = ""


class ResumeMessage(msgspec.Struct, tag_field="command", tag="resume"):
    """End the planned work that is under way, and call off any that is announced."""


class SwitchMessage(msgspec.Struct, tag_field="command", tag="switch", omit_defaults=True):
    """An element is opened or closed on purpose: from `start` or now, and until `until` or further notice."""

    element: Annotated[str, Meta(max_length=1000)]
    closed: bool
    start: Time | None = None
    until: Time | None = None


CommandMessage: TypeAlias = AcknowledgeMessage | RepairedMessage | PlannedWorkMessage | ResumeMessage | SwitchMessage


class Reply(msgspec.Struct, frozen=True):
    """What a worker did with a command that asked for a reply."""

    id: Annotated[str, Meta(description="The value of the command's `mainsight-reply` header.")]
    refusal: Annotated[str | None, Meta(description="Why the command was refused; null if it was carried out.")]


def encode_command(command: Command) -> bytes:
    match command:
        case Acknowledge(subject):
            return msgspec.json.encode(AcknowledgeMessage(subject))
        case Repaired(subject):
            return msgspec.json.encode(RepairedMessage(subject))
        case PlannedWork(start, until, note):
            return msgspec.json.encode(PlannedWorkMessage(to_datetime(start), to_datetime(until), note))
        case Resume():
            return msgspec.json.encode(ResumeMessage())
        case Switch(element, closed, start, until):
            times = (None if time is None else to_datetime(time) for time in (start, until))
            return msgspec.json.encode(SwitchMessage(element, closed, *times))


def read_command(document: object, zone: ZoneInfo) -> Command:
    message: CommandMessage = msgspec.convert(document, CommandMessage)
    match message:
        case AcknowledgeMessage():
            return Acknowledge(message.subject)
        case RepairedMessage():
            return Repaired(message.subject)
        case PlannedWorkMessage():
            return PlannedWork(local_micros(message.start, zone), local_micros(message.until, zone), message.note)
        case ResumeMessage():
            return Resume()
        case SwitchMessage():
            times = (None if time is None else local_micros(time, zone) for time in (message.start, message.until))
            return Switch(message.element, message.closed, *times)
