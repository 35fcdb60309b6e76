"""From the sources to the readings topic.

Each source's frames go out as they come, naming only its own sensors. The worker joins them by time stamp.
"""

import asyncio
from collections.abc import Callable, Sequence

import numpy as np

from monitor.c37118.channels import Assignment, ChannelRow, assign, pmu_sensors, rows_by_name, stations
from monitor.c37118.configuration import Configuration
from monitor.c37118.data import Measurements
from monitor.c37118.link import News, follow
from monitor.c37118.quality import CLOCK_ERROR
from monitor.c37118.sampling import Sampler
from monitor.c37118.session import TICK_SECONDS, Complaint
from monitor.c37118.sources import Source
from monitor.core.clock import SECOND
from monitor.core.errors import InputError
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.stream.logs import Throttle, log

START_SECONDS = 2.5 * TICK_SECONDS
"""How long the first frames wait for every source's configuration, so that names are judged against all of them."""
NAMES_SHOWN = 12

Send = Callable[[Site, Readings, Sequence[str]], None]


class Bridge:
    """`send` is a `Publisher`'s. Without `channel_rows`, sensors are matched to stations by name.

    `clock_error` is in s. `rate` keeps only the frames at that many a second, for sources whose rates differ.
    """

    def __init__(
        self,
        site: Site,
        sources: Sequence[Source],
        send: Send,
        channel_rows: Sequence[ChannelRow] | None = None,
        clock_error: float = CLOCK_ERROR,
        rate: int | None = None,
    ) -> None:
        self._frames_sent = 0
        self._sensors = [sensor.name for sensor in pmu_sensors(site)]
        self._site, self._sources, self._send, self._channel_rows = site, sources, send, channel_rows
        self._clock_error, self._rate = clock_error, rate
        self._configurations: dict[Source, Configuration] = {}
        self._samplers: dict[Source, Sampler] = {}
        self._early: list[tuple[Source, Measurements]] | None = []
        self._throttle = Throttle()

    async def run(self, stop: asyncio.Event) -> None:
        """Run until told to stop. A channel table that is wrong at the start is an error; later it is a warning."""

        async def start_without_stragglers() -> None:
            await asyncio.sleep(START_SECONDS)
            self._start()
            await stop.wait()

        await follow(self._sources, self.hear, stop.wait(), start_without_stragglers())
        self._start()
        log.info("stopped", frames=self._frames_sent)

    def hear(self, source: Source, news: News) -> None:
        if isinstance(news, Complaint):
            self._warn(news.text, source)
        elif isinstance(news, Configuration):
            log.info("configured", source=source.name, pmus=len(news.pmus), rate=news.rate)
            if self._configurations.get(source) != news:
                self._reconfigure(source, news)
        elif self._early is not None:
            self._early.append((source, news))
        elif sampler := self._samplers.get(source):
            readings, withheld = sampler.read(news)
            for reason, sensors in withheld.items():
                self._warn(f"values are withheld: {reason}", source, sensors=_some(sensors))
            if self._rate:
                phase = readings.times % SECOND * self._rate / SECOND
                readings = readings[np.abs(phase - phase.round()) <= self._rate / SECOND]
            self._send(self._site, readings, sampler.sensors)
            self._frames_sent += len(readings)

    def _reconfigure(self, source: Source, configuration: Configuration) -> None:
        self._configurations[source] = configuration
        self._samplers.pop(source, None)
        if self._early is None:
            self._adopt(self._assignment())
        elif len(self._configurations) == len(self._sources):
            self._start()

    def _start(self) -> None:
        if self._early is None:
            return
        assignment = self._assignment()
        if assignment.faults:
            raise InputError("the PMUs' channels don't fit the model's sensors", assignment.faults)
        if not assignment.feeds and len(self._configurations) == len(self._sources):
            found = _some([station.pmu.station for station in stations(self._configurations)])
            raise InputError(
                f"none of the stations ({found}) feeds a sensor ({_some(self._sensors)}); "
                "list them with `mainsight bridge channels`, fill in the sensors, and pass that table as --channels"
            )
        self._adopt(assignment)
        early, self._early = self._early, None
        for source, measurements in early:
            if measurements.layout.configuration == self._configurations[source]:
                self.hear(source, measurements)

    def _assignment(self) -> Assignment:
        return assign(self._channel_rows or rows_by_name(self._site, self._configurations), self._configurations)

    def _adopt(self, assignment: Assignment) -> None:
        kept = {
            source: sampler
            for source, sampler in self._samplers.items()
            if sampler.feeds == assignment.feeds.get(source)
        }
        self._samplers = {
            source: kept.get(source) or Sampler(feeds, self._clock_error) for source, feeds in assignment.feeds.items()
        }
        fed = {name for sampler in self._samplers.values() for name in sampler.sensors}
        log.info("bridging", sensors=len(fed), sources=len(self._samplers))
        for fault in assignment.faults:
            log.error("a sensor is not fed", cause=fault)
        if assignment.absent:
            log.warning("no source has these stations", stations=_some(assignment.absent))
        if unfed := [name for name in self._sensors if name not in fed]:
            log.warning("the worker will wait for sensors that this bridge doesn't feed", sensors=_some(unfed))
        rates = {self._configurations[source].rate for source in self._samplers}
        if any(rate % self._rate for rate in rates) if self._rate else len(rates) > 1:
            log.warning("some frames will lack sensors; set --rate to divide all of these", rates=sorted(rates))

    def _warn(self, text: str, source: Source, **details: str) -> None:
        if self._throttle.allows(source, text):
            log.warning(text, source=source.name, **details)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
    return ", ".join(map(repr, names[:NAMES_SHOWN])) + more
