"""The live page in a browser, with a worker and Apache Kafka behind it."""

import re
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
from confluent_kafka.admin import AdminClient
from playwright.sync_api import expect

from monitor.core.clock import SECOND
from monitor.core.runtime.serving import serving
from monitor.core.telemetry.readings import Readings
from monitor.stream.publisher import Publisher
from monitor.stream.tools.control import send_command
from monitor.web.console.board import Board, wall_clock
from monitor.web.console.commands import Commands
from monitor.web.console.following import following
from monitor.web.console.readings import ReadingPlots
from monitor.web.console.server import console_app
from monitor.web.view.network import NetworkView
from tests.kafka.server import Kafka
from tests.stream.rig import PATIENCE_SECONDS, Worker
from tests.stream.toy import Toy
from tests.web.rig import Model, raised

pytestmark = pytest.mark.xdist_group("browser")

TOY, LONG = Toy(), {"timeout": 1000 * PATIENCE_SECONDS}


def test_a_shift_from_before_the_broker_starts_until_after_it_stops(page, tmp_path, program):
    program("java")
    program("mvn")
    kafka = Kafka(tmp_path / "kafka")
    connection, board = kafka.connection(), Board([NetworkView.of(Model(TOY.site, fingerprint=TOY.fingerprint))])
    commands = Commands(partial(send_command, connection, patience=PATIENCE_SECONDS), from_own_address=True)
    verdict, alarms = page.locator("#coverage .verdict"), page.locator(".alarm")
    with ExitStack() as running:
        app = console_app(board, ReadingPlots(connection).of, True, commands)
        running.enter_context(following(board, connection))
        page.goto(f"http://127.0.0.1:{running.enter_context(serving(app, '127.0.0.1', 0))}/")
        expect(page.get_by_role("alert")).to_contain_text("Waiting for the broker")
        expect(verdict).to_have_text("unknown")

        running.enter_context(kafka)
        expect(page.locator("#coverage")).to_contain_text("no worker has reported", **LONG)
        expect(page.locator("#all-clear")).to_have_count(0)

        worker = running.enter_context(Worker(connection, tmp_path, [TOY.save(tmp_path)])).ready()
        readings = TOY.readings(600, step=SECOND // 30, leaks=0)
        readings.values[450:, 2] += 10
        with Publisher(connection) as publisher:
            publisher.send(TOY.site, Readings(readings.times - readings.times[-1] + wall_clock(), readings.values))
            # No worker knows this one, so it lasts only as long as the topic.
            publisher.announce(replace(raised("outage", {"x": 1}), source="/power/gone"))
        alarms.get_by_role("link", name="Leak on s2").click(**LONG)
        expect(page.locator(".plot figcaption").first).to_contain_text(
            re.compile(r"s2: .* (9\.\d+|10\S*) m above"), **LONG
        )
        page.locator(".pane").get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#badges")).to_contain_text("acknowledged", **LONG)
        expect(alarms).to_have_count(2)

        admin = AdminClient(connection.librdkafka_settings())
        admin.delete_topics([connection.events_topic])[connection.events_topic].result()
        expect(page.get_by_role("link", name="Outage")).to_have_count(0, **LONG)
        expect(page.locator("#acknowledged")).to_contain_text("Leak on s2", **LONG)

        worker.stop()
        expect(page.locator("#unsure")).to_contain_text("town")
        page.get_by_role("link", name="Now").click()
        expect(page.locator("#network-town")).to_contain_text("Its worker was stopped")

        kafka.stop(kill=True)
        expect(page.get_by_role("alert")).to_contain_text("broker", **LONG)
        expect(page.locator("#acknowledged")).to_contain_text("Leak on s2")
