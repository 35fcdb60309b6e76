"""The page's forms as operators' commands, and who may send them."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from monitor.core.commands import (
    Acknowledge,
    Command,
    Found,
    Legitimate,
    NothingFound,
    Repaired,
    Setting,
    Swapped,
    Switch,
)
from monitor.core.errors import InputError
from monitor.core.files.names import Names
from monitor.core.telemetry.sensors import Site
from monitor.web.view.anomaly import AnomalyView


@dataclass(frozen=True)
class Commands:
    """Switches the page's buttons on."""

    send: Callable[[Site, Command], None]
    """Returns once a worker has carried the command out, and raises an `InputError` if none did."""
    origins: Collection[str] = ()
    """Where browsers may have the page from, such as `https://console.example.org`."""
    from_own_address: bool = False
    """Whether any address that the server answers to will do. That is safe only if it answers to localhost alone."""

    def accepts(self, origin: str | None, host: str) -> bool:
        """Browsers name the page that a request comes from, and no site's script can change what they say."""
        return origin in self.origins or (self.from_own_address and origin == f"http://{host}")


def origin_of(address: str) -> str:
    """Write a page's address as browsers do in the `Origin` header."""
    parts = urlsplit(address.strip().lower())
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"(\[[\da-f:]+\]|[\w.-]+)(:\d+)?", parts.netloc):
        raise InputError(f"{address!r} is not the address of a page, such as https://console.example.org")
    return f"{parts.scheme}://{parts.netloc}".removesuffix(":80" if parts.scheme == "http" else ":443")


def read_form(form: Mapping[str, str], anomaly: AnomalyView) -> Command:
    subject, typed = anomaly.subject, form.get("elements", "")
    match form.get("action"):
        case "acknowledge":
            return Acknowledge(subject)
        case "repaired":
            return Repaired(subject)
        case "legitimate":
            return Legitimate(subject)
        case "nothing":
            return NothingFound(subject, _elements(typed, anomaly))
        case "nothing-in-area" if area := anomaly.finding.search_area:
            return NothingFound(subject, area.pipes)
        case "found":
            return Found(subject, _element(typed, anomaly))
        case "opened" | "closed" as state:
            return Switch(_element(typed, anomaly), closed=state == "closed")
        case "setting":
            try:
                value = float(form.get("value", ""))
            except ValueError:
                raise InputError("the setting must be a number") from None
            return Setting(_element(typed, anomaly), value)
        case "swapped" if anomaly.candidates:
            return Swapped(anomaly.candidates[0].element.id)
    raise InputError(f"there is no action {form.get('action')!r} for this anomaly")


def _element(typed: str, anomaly: AnomalyView) -> str:
    if len(elements := _elements(typed, anomaly)) != 1:
        raise InputError("name one element")
    return elements[0]


def _elements(typed: str, anomaly: AnomalyView) -> tuple[str, ...]:
    """Spell ids as the model does. The worker, whose model counts, refuses those that it doesn't have."""
    names = Names(element.id for element in anomaly.network.elements.values())
    return tuple(names.find(name) or name.strip() for name in re.split(r"[,;]", typed) if name.strip())
