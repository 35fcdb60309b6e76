"""`mainsight console` itself."""

import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests import cases
from tests.cli.running import MAINSIGHT
from tests.kafka.server import free_ports
from tests.stream.rig import until
from tests.web.rig import ask

pytestmark = pytest.mark.xdist_group("cases")


@contextmanager
def console(model, *options):
    """Run it with no broker, which it must outlast."""
    line = [*MAINSIGHT, "console", model, "--broker", f"127.0.0.1:{free_ports(1)[0]}", "--port", "0", *options]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found for text in process.stderr if (found := re.search(r"http://127.0.0.1:(\d+)", text)))
            yield SimpleNamespace(port=int(address[1]), origin=address[0])
        finally:
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0


def takes_commands(served, origin):
    return ask(served, "/commands", {"action": "acknowledge", "subject": "none"}, Origin=origin).status != 403


def test_on_this_machine_it_has_buttons_and_follows_a_refit(tmp_path):
    (model := cases.case("power").model).save(tmp_path / "grid")
    with console(tmp_path / "grid") as served:
        assert takes_commands(served, served.origin)
        assert b"Waiting for the broker" in ask(served, "/").read()
        (refitted := replace(model, site=replace(model.site, timezone="Asia/Tokyo"))).save(tmp_path / "grid")
        until(lambda: refitted.fingerprint.encode() in ask(served, "/").read(), "the new model")


@pytest.mark.parametrize("options", [["--no-local-only"], ["--no-local-only", "--commands-from", "https://a.example"]])
def test_a_shared_page_has_buttons_only_if_they_are_switched_on(tmp_path, options):
    cases.case("power").model.save(tmp_path / "grid")
    with console(tmp_path / "grid", *options) as served:
        assert not takes_commands(served, served.origin)
        assert takes_commands(served, "https://a.example") == ("--commands-from" in options)
