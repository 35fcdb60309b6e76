"""How a worker runs."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import platformdirs

from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.wire.shapes import Shape


@dataclass(frozen=True)
class WorkerSettings:
    state: str | None = field(default=None, repr=False)
    """A folder or an fsspec URL."""
    group: str | None = None
    host: str = "127.0.0.1"
    port: int = 6066
    checkpoint_seconds: float = 10
    session_seconds: float = 10
    processes: int = 4
    """The most children that slow networks are spread over."""
    waits: Mapping[str, Micros] = field(default_factory=dict)
    """By network, by domain, or under "" for all."""
    topics: Sequence[tuple[str, str]] = ()
    """The user's own topics, each after the network or domain that it is for, or after "" for any."""
    shape: Shape = field(default_factory=Shape)
    """Of their messages."""

    @property
    def state_url(self) -> str:
        return self.state or str(platformdirs.user_state_path("mainsight"))

    def group_of(self, sites: Sequence[Site], topic_prefix: str) -> str:
        """Workers share partitions only if they run the same networks, or one would get what it can't monitor."""
        sources = "\n".join(sorted(site.source for site in sites))
        return self.group or f"{topic_prefix}-{hashlib.sha256(sources.encode()).hexdigest()[:8]}"

    def wait_of(self, site: Site) -> Micros | None:
        return next((self.waits[name] for name in (site.name, site.domain, "") if name in self.waits), None)

    def sites_by_topic(self, sites: Sequence[Site]) -> dict[str, list[Site]]:
        return {
            topic: [
                site for site in sites if any((name, topic) in self.topics for name in (site.name, site.domain, ""))
            ]
            for _, topic in self.topics
        }

    def check(self, sites: Sequence[Site], connection: Connection) -> None:
        repeated = [source for source, count in Counter(site.source for site in sites).items() if count > 1]
        faults = [f"two models are both {source}; give one another --name when you fit it" for source in repeated]
        names = {"", *(site.name for site in sites), *(site.domain for site in sites)}
        faults += [
            f"a wait is set for {name!r}, which is no network or domain here" for name in self.waits.keys() - names
        ]
        for name, topic in self.topics:
            if name not in names:
                faults.append(f"the topic {topic} is set for {name!r}, which is no network or domain here")
            if connection.is_readings_topic(topic):
                faults.append(f"{topic} is read anyway; --topic is for topics of your own")
        if self.shape != Shape() and not self.topics:
            faults.append("--time-field, --sensor-field and --value-field describe the messages of a --topic")
        if not 1 <= self.session_seconds <= 3600:
            faults.append("the session timeout must be between 1 s and 1 h")
        if not sites:
            faults.append("there is no model")
        if faults:
            raise InputError("the worker can't start", faults)
