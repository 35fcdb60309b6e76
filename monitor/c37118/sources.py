"""The addresses of PMUs and concentrators, as users type them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from monitor.c37118.frames import FrameType
from monitor.core.errors import InputError

_PORTS = {"tcp": 4712, "udp": 4713, "spontaneous": 4713}
_CONFIGURATIONS = {"2": FrameType.CONFIGURATION_2, "3": FrameType.CONFIGURATION_3}


@dataclass(frozen=True)
class Source:
    name: str = field(compare=False)
    scheme: str
    host: str
    port: int
    idcode: int
    listen: int | None
    """The local UDP port that data comes to, where 0 is any, or None if it all comes over TCP."""
    configuration: FrameType


def parse_sources(addresses: Sequence[str]) -> list[Source]:
    sources, faults = [], []
    for address in addresses:
        try:
            sources.append(_source(address.strip()))
        except ValueError as error:
            faults.append(f"{address}: {error}")
    faults += [f"{source.name} is given {count} times" for source, count in Counter(sources).items() if count > 1]
    if faults:
        raise InputError("a PMU's address is tcp://HOST[:PORT]/IDCODE, or the same with udp or spontaneous", faults)
    return sources


def _source(address: str) -> Source:
    parts = urlsplit(address if "://" in address else f"tcp://{address}")
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    if parts.scheme not in _PORTS:
        raise ValueError(f"{parts.scheme!r} is not one of {', '.join(_PORTS)}")
    if not parts.hostname:
        raise ValueError("the host is missing")
    if unknown := options.keys() - {"listen", "config"}:
        raise ValueError(f"the options are listen and config, not {', '.join(sorted(unknown))}")
    if options.setdefault("config", "2") not in _CONFIGURATIONS:
        raise ValueError("config must be 2 or 3")
    port = parts.port or _PORTS[parts.scheme]
    listen = {"tcp": None, "udp": 0, "spontaneous": port}[parts.scheme]
    if "listen" in options:
        listen = _sixteen_bits("listen", options["listen"])
    idcode = _sixteen_bits("the IDCODE after the slash", parts.path.strip("/"))
    host = parts.hostname.encode("idna").decode()
    return Source(address, parts.scheme, host, port, idcode, listen, _CONFIGURATIONS[options["config"]])


def _sixteen_bits(name: str, text: str) -> int:
    if not text.isdecimal() or int(text) > 0xFFFF:
        raise ValueError(f"{name} must be a number from 0 to 65535")
    return int(text)
