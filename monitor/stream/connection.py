"""How to reach a Kafka cluster, in the terms of each of the two client libraries."""

import re
import ssl
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from monitor.core.errors import InputError

_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(?P<port>\d{1,5})")
_PREFIX = re.compile(r"[A-Za-z0-9._-]{1,200}")


class Mechanism(StrEnum):
    PLAIN = "PLAIN"
    SCRAM_SHA_256 = "SCRAM-SHA-256"
    SCRAM_SHA_512 = "SCRAM-SHA-512"


@dataclass(frozen=True)
class Connection:
    broker: str
    """HOST:PORT, or several with commas between."""
    topic_prefix: str = "mainsight"
    tls: bool | None = None
    """Unless it is set, TLS is on as soon as there is a certificate or a password to protect."""
    tls_ca: Path | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    sasl_mechanism: Mechanism = Mechanism.SCRAM_SHA_512
    sasl_username: str | None = None
    sasl_password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        faults = [
            f"{address.rpartition('@')[2]!r} is not HOST:PORT"
            for address in self.addresses
            if not (match := _ADDRESS.fullmatch(address)) or not 0 < int(match["port"]) < 1 << 16
        ]
        if not _PREFIX.fullmatch(self.topic_prefix):
            faults.append("a topic prefix has only letters, digits, dots, hyphens and underscores")
        files = [path for path in (self.tls_ca, self.tls_certificate, self.tls_key) if path]
        faults += [f"there is no file {path}" for path in files if not path.is_file()]
        if files and self.tls is False:
            faults.append("TLS files are given, but TLS is switched off")
        if self.tls_key and not self.tls_certificate:
            faults.append("a TLS key needs its certificate")
        if bool(self.sasl_username) != bool(self.sasl_password):
            faults.append("SASL needs both a user name and a password")
        if faults:
            raise InputError("the broker's settings can't be used", faults)

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.broker.split(",")]

    @property
    def events_topic(self) -> str:
        return f"{self.topic_prefix}.events"

    @property
    def rejected_topic(self) -> str:
        return f"{self.topic_prefix}.rejected"

    @property
    def status_topic(self) -> str:
        return f"{self.topic_prefix}.status"

    def readings_topic(self, domain: str) -> str:
        return f"{self.topic_prefix}.{domain}.readings"

    def is_readings_topic(self, topic: str) -> bool:
        return bool(re.fullmatch(rf"{re.escape(self.topic_prefix)}\.\w+\.readings", topic))

    @property
    def protocol(self) -> str:
        encrypted = bool(self.tls_ca or self.tls_certificate or self.sasl_username) if self.tls is None else self.tls
        return ("SASL_" if self.sasl_username else "") + ("SSL" if encrypted else "PLAINTEXT")

    def librdkafka_settings(self) -> dict[str, Any]:
        settings = {
            "bootstrap.servers": ",".join(self.addresses),
            "client.id": "mainsight",
            "enable.metrics.push": False,
            "log_level": 0,
            "security.protocol": self.protocol,
            "ssl.ca.location": self.tls_ca,
            "ssl.certificate.location": self.tls_certificate,
            "ssl.key.location": self.tls_key or self.tls_certificate,
            "sasl.mechanism": self.sasl_username and self.sasl_mechanism,
            "sasl.username": self.sasl_username,
            "sasl.password": self.sasl_password,
        }
        return {name: str(value) for name, value in settings.items() if value is not None}

    def aiokafka_settings(self) -> dict[str, Any]:
        context = None
        if self.protocol.endswith("SSL"):
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_certificate:
                context.load_cert_chain(self.tls_certificate, self.tls_key)
        return {
            "bootstrap_servers": self.addresses,
            "client_id": "mainsight",
            "security_protocol": self.protocol,
            "ssl_context": context,
            "sasl_mechanism": str(self.sasl_mechanism),
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": self.sasl_password,
        }
