"""Events as CloudEvents in structured mode."""

import msgspec

from monitor.core.reporting.events import Event

EVENT_HEADERS = (("content-type", b"application/cloudevents+json; charset=UTF-8"),)


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event.to_dict())


def decode_event(message: bytes | str | None) -> Event | None:
    """Return None for anything but an event of ours, since others may write to the topic too."""
    try:
        event = Event.from_dict(msgspec.json.decode(message or b""))
        return msgspec.convert(msgspec.to_builtins(event), Event)
    except (msgspec.DecodeError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
