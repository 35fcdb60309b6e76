import io
import logging
import sys

import pytest

from monitor.stream.logs import configure_logs, log


@pytest.mark.parametrize(("terminal", "written"), [(False, '"network": "town"'), (True, "network")])
def test_a_terminal_gets_lines_for_people_and_a_pipe_gets_json(monkeypatch, terminal, written):
    monkeypatch.setattr(sys, "stderr", stream := type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})())
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "captureWarnings", bool)
    configure_logs("notset")
    log.warning("input rejected", network="town")
    assert (written in stream.getvalue(), stream.getvalue().startswith("{")) == (True, not terminal)
