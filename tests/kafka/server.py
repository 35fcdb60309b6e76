"""One Apache Kafka node on loopback, fetched with Maven. It has a plain, a SASL and a mutual-TLS listener."""

import base64
import hashlib
import os
import socket
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import psutil
import trustme

from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from monitor.stream.kafka.cluster import Cluster

POM = Path(__file__).with_name("pom.xml")
USER, PASSWORD = "monitor", "test-only-Pw7"


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def fresh_topics(broker):
    return Connection(broker, f"t{uuid.uuid4().hex[:8]}")


def classpath():
    folder = platformdirs.user_cache_path("mainsight-tests", ensure_exists=True)
    listing = folder / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}.txt"
    if not (listing.exists() and all(Path(jar).exists() for jar in listing.read_text().split(os.pathsep))):
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", POM, *goal], check=True)
    return listing.read_text()


class Kafka:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        *ports, controller = free_ports(4)
        self.broker, self.sasl_broker, self.tls_broker = (f"127.0.0.1:{port}" for port in ports)
        self.ca, self.client_pem = self.folder / "ca.pem", self.folder / "client.pem"
        self._properties = self.folder / "server.properties"
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in self._settings(controller).items()))
        # The quick compiler alone starts the broker in half the time.
        self._java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classpath()]
        self._process = None

    def __enter__(self):
        cluster_id = "K" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
        user = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        arguments = ["format", "--cluster-id", cluster_id, "--config", self._properties, "--add-scram", user]
        subprocess.run([*self._java, "kafka.tools.StorageTool", *arguments], check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(kill=True)

    def start(self):
        with (self.folder / "server.log").open("a") as log:
            self._process = psutil.Popen([*self._java, "kafka.Kafka", self._properties], stdout=log, stderr=log)
        for _ in range(18):
            try:
                Cluster(Connection(self.broker))
                return
            except InputError:
                if self._process.poll() is not None:
                    break
        self.stop(kill=True)
        raise RuntimeError(f"Kafka did not start: {(self.folder / 'server.log').read_text()}")

    def stop(self, kill=False):
        if self._process.poll() is None:
            self._process.kill() if kill else self._process.terminate()
            self._process.wait()

    @contextmanager
    def frozen(self):
        self._process.suspend()
        try:
            yield
        finally:
            self._process.resume()

    def connection(self):
        return fresh_topics(self.broker)

    def _settings(self, controller):
        authority, server_pem = trustme.CA(), self.folder / "server.pem"
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(self.client_pem)
        server_pem.write_bytes(_pkcs8_bundle(authority.issue_cert("127.0.0.1")))
        listeners = f"OPEN://{self.broker},SASL://{self.sasl_broker},MUTUAL://{self.tls_broker}"
        security = "org.apache.kafka.common.security"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "OPEN",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": server_pem,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{security}.scram.ScramLoginModule required;",
            "listener.name.sasl.plain.sasl.jaas.config": (
                f'{security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            ),
            "log.dirs": self.folder / "data",
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # A node that was killed may register again after this long.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
        }


def _pkcs8_bundle(leaf):
    """Kafka reads only PKCS #8 keys."""
    from cryptography.hazmat.primitives import serialization as forms

    key = forms.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    return pem + leaf.cert_chain_pems[0].bytes()
