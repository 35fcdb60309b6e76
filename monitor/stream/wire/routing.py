"""Messages of the user's own topics, to readings of the networks whose sensors they name."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Site
from monitor.stream.wire.messages import Message
from monitor.stream.wire.shapes import Shape, kafka_fields, parse, records

NAMES_SHOWN = 3


class Router:
    """Times and values are passed on as they were written, so that the pipeline judges them as it does any others."""

    def __init__(self, sites: Sequence[Site], shape: Shape) -> None:
        self._shape, self._sites = shape, sites
        self._owners: dict[str, list[int]] = defaultdict(list)
        for number, site in enumerate(sites):
            for name in site.names():
                self._owners[name].append(number)
        self.passed_over = ""
        """Why the latest record that named no known sensor was not used. A topic may well carry other things."""

    def route(self, message: Message) -> tuple[list[tuple[Site, bytes]], list[str]]:
        """Return a message for each network, and what is wrong with the parts that should have been usable."""
        readings: dict[int, list[dict[str, Any]]] = defaultdict(list)
        faults, kafka = [], kafka_fields(message)
        try:
            for record in records(parse(message.value), kafka):
                try:
                    for number, values in self._ours(record, kafka["@key"]).items():
                        readings[number].append({"time": self._shape.time_of(record), "values": values})
                except InputError as error:
                    faults.append(str(error))
        except InputError as error:
            faults.append(str(error))
        routed = [(self._sites[n], msgspec.json.encode(some if some[1:] else some[0])) for n, some in readings.items()]
        return routed, faults

    def _ours(self, record: Any, key: object) -> dict[int, dict[str, Any]]:
        try:
            written = self._shape.values_of(record, self._owners)
        except InputError as error:
            self.passed_over = str(error)
            return {}
        by_site: dict[int, dict[str, Any]] = defaultdict(dict)
        for name in filter(self._owners.__contains__, written):
            owners = self._owners[name]
            owners = [number for number in owners if self._sites[number].name == key] or owners
            if len(owners) > 1:
                networks = " and ".join(self._sites[number].name for number in owners)
                raise InputError(f"{networks} have a sensor {name!r}; name one in the key, or as --topic NETWORK=TOPIC")
            by_site[owners[0]][name] = written[name]
        if not by_site:
            self.passed_over = f"no model has a sensor {', '.join(map(repr, [*(written or record)][:NAMES_SHOWN]))}"
        return by_site
