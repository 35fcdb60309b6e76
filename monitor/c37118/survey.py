"""Asking sources what they have, as the start of a channel table."""

import asyncio
from collections import Counter
from collections.abc import Sequence

import numpy as np

from monitor.c37118.channels import channel_name, stations
from monitor.c37118.configuration import Configuration
from monitor.c37118.data import Measurements
from monitor.c37118.link import News, follow
from monitor.c37118.session import Complaint
from monitor.c37118.sources import Source
from monitor.core.errors import InputError
from monitor.core.files.names import fold


async def survey(sources: Sequence[Source], seconds: float) -> list[dict[str, object]]:
    """Return a row for each phasor, with its first value."""
    heard: dict[Source, Measurements] = {}
    complaints: dict[Source, dict[str, None]] = {source: {} for source in sources}
    complete = asyncio.Event()

    def hear(source: Source, news: News) -> None:
        if isinstance(news, Complaint):
            complaints[source][news.text] = None
        elif not isinstance(news, Configuration):
            heard.setdefault(source, news)
            if len(heard) == len(sources):
                complete.set()

    await follow(sources, hear, complete.wait(), asyncio.sleep(seconds))
    if silent := [source for source in sources if source not in heard]:
        faults = [f"{source.name}: {'; '.join(complaints[source]) or 'no answer'}" for source in silent]
        raise InputError(f"no data came within {seconds:g} s", faults)

    listed = list(stations({source: heard[source].layout.configuration for source in sources}))
    namesakes = Counter(fold(station.pmu.station) for station in listed)
    twins = Counter(station.pmu.idcode for station in listed)
    values = {source: measurements.phasors()[0] for source, measurements in heard.items()}
    rows: list[dict[str, object]] = []
    for source, pmu, _, first_phasor in listed:
        by_name = pmu.station and namesakes[fold(pmu.station)] == 1
        rows += [
            {
                "sensor": "",
                "station": pmu.station if by_name else pmu.idcode,
                "channel": channel_name(pmu, position),
                "offset": 0,
                "source": "" if by_name or twins[pmu.idcode] == 1 else source.name,
                "kv": "",
                "name": pmu.station,
                "idcode": pmu.idcode,
                "rate": heard[source].layout.configuration.rate,
                "magnitude": round(float(np.abs(value)), 1),
                "unit": "V" if phasor.is_voltage else "A",
                "degrees": round(float(np.angle(value, deg=True)), 2),
            }
            for position, (phasor, value) in enumerate(zip(pmu.phasors, values[source][first_phasor:], strict=False))
        ]
    if not rows:
        raise InputError("the sources have no phasors")
    return rows
