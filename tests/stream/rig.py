"""Real worker processes, and ways to watch them."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil
from prometheus_client.parser import text_string_to_metric_families

from monitor.stream.kafka.cluster import Cluster
from monitor.stream.kafka.reader import read_batches, read_events

ROOT = Path(__file__).parents[2]
TOY, REAL = "tests.stream.toy", "monitor.cli"
# Only a test that fails waits this long.
PATIENCE_SECONDS = int(os.environ.get("MAINSIGHT_TEST_PATIENCE", 120))


def until(condition, what="the condition", patience=PATIENCE_SECONDS):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def environment(connection, **variables):
    ours = {"MAINSIGHT_BROKER": connection.broker, "MAINSIGHT_TOPIC_PREFIX": connection.topic_prefix}
    return os.environ | ours | {name: str(value) for name, value in variables.items()}


def command(connection, *arguments, program=TOY, check=True, patience=None, **variables):
    line = [sys.executable, "-m", program, *map(str, arguments)]
    variables = environment(connection, **variables)
    done = subprocess.run(line, env=variables, cwd=ROOT, capture_output=True, text=True, timeout=patience)
    assert not (check and done.returncode), done.stderr
    return done


def topic_messages(connection, topic):
    batches = read_batches(Cluster(connection), lambda name, _: name == topic)
    return [message for batch in batches for message in batch]


def rejections(connection):
    return [json.loads(message.value) for message in topic_messages(connection, connection.rejected_topic)]


def events_of(connection, model):
    return [event for event in read_events(connection) if event.source == model.site.source]


def await_events(connection, model, expected):
    until(lambda: len(events_of(connection, model)) >= len(expected), f"{len(expected)} events")
    assert events_of(connection, model) == expected


class Worker:
    """`mainsight run` on saved models."""

    def __init__(self, connection, folder, models, *options, program=TOY, **variables):
        line = [sys.executable, "-m", program, "run", *map(str, [*models, "--port", 0, *options])]
        defaults = {"XDG_STATE_HOME": folder, "MAINSIGHT_SESSION_TIMEOUT": "3s"}
        variables = environment(connection, **defaults | variables)
        self.process = psutil.Popen(line, env=variables, cwd=ROOT, stderr=subprocess.PIPE, text=True)
        self._log = []
        self._listener = Thread(target=self._listen, daemon=True)
        self._listener.start()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.text()[-20_000:])

    def text(self):
        return "".join(self._log)

    def _listen(self):
        with self.process.stderr as stream:
            for line in stream:
                self._log.append(line)

    def lines(self, **fields):
        # The process that tracks Python's semaphores writes to the same pipe when it has been killed and replaced.
        parsed = map(json.loads, re.findall(r'\{".*\}$', self.text(), re.MULTILINE))
        return [line for line in parsed if fields.items() <= line.items()]

    def get(self, path):
        def started():
            assert self.process.poll() is None, self.text()
            return self.lines(event="worker started")

        url = f"http://127.0.0.1:{until(started, 'the port')[0]['port']}{path}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def ready(self):
        until(lambda: self.get("/readyz")[0] == 200, "readiness")
        return self

    def metric(self, name, **labels):
        """Sum the samples that have these labels."""
        samples = (s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples)
        return sum(s.value for s in samples if s.name == f"mainsight_{name}" and labels.items() <= s.labels.items())

    def reaches(self, name, value, **labels):
        until(lambda: self.metric(name, **labels) == value, f"{name} {labels} to be {value}")

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        status = self.process.wait(PATIENCE_SECONDS)
        self._listener.join(PATIENCE_SECONDS)
        assert status == 0, self.text()

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()
