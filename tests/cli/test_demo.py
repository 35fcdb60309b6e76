import json
import os
import re
import signal
import subprocess
import urllib.request
from threading import Timer

import psutil
import pytest

from tests.cli.running import MAINSIGHT, mainsight

pytestmark = pytest.mark.xdist_group("demo")

AWAITED = ("leak.raised", "outage.raised", "incident.raised")


def test_the_demo_finds_what_it_injects_serves_its_page_and_stops_on_ctrl_c(tmp_path):
    command, environment = [*MAINSIGHT, "demo", "--port", "0"], os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen(command, env=environment, cwd=tmp_path, start_new_session=True, **pipes) as demo:
        (watchdog := Timer(300, os.killpg, [demo.pid, signal.SIGKILL])).start()
        try:
            log = ""
            while not all(label in log for label in AWAITED):
                log += (line := demo.stdout.readline())
                assert line, log
            page = re.search(r"http://\S+/", log)[0]
            get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            assert b"mainsight_" in get(page + "metrics").read()
            assert json.load(get(page + "api/state"))["monitored"] == {"town": True, "grid": True}
            children = demo.children(recursive=True)
        finally:
            os.killpg(demo.pid, signal.SIGINT)  # a terminal sends Ctrl-C to the whole group
            farewell = demo.stdout.read()
            watchdog.cancel()
    assert log.index("town: leak at") < log.index("leak.raised")
    assert log.index("grid: trip at") < log.index("outage.raised")
    assert (demo.returncode, "Traceback" in log + farewell) == (0, False), farewell
    assert [child for child in psutil.wait_procs(children, 10)[1] if child.status() != psutil.STATUS_ZOMBIE] == []
    assert list(tmp_path.glob("mainsight*")) == []


def test_the_demo_stops_by_itself():
    assert mainsight("demo", "--port", 0, "--duration", "1s").stdout.endswith("The demo has stopped.\n")
