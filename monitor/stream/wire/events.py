"""Events as CloudEvents in structured mode."""

import msgspec

from monitor.core.reporting.events import Event
from monitor.stream.wire.messages import Outgoing

_HEADERS = (("content-type", b"application/cloudevents+json; charset=UTF-8"),)


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event.to_dict())


def event_message(event: Event) -> Outgoing:
    """The key is the anomaly's subject, so that compaction keeps its last event."""
    return Outgoing(event.subject.encode(), encode_event(event), _HEADERS)


def decode_event(message: bytes | str | None) -> Event | None:
    """Return None for anything but an event of ours, since others may write to the topic too."""
    try:
        event = Event.from_dict(msgspec.json.decode(message or b""))
        return msgspec.convert(msgspec.to_builtins(event), Event)
    except (msgspec.DecodeError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
