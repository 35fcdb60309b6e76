from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from monitor import InputError
from monitor.core.assets import Link
from monitor.core.clock import HOUR
from monitor.web.report import write_report
from monitor.web.tape import Tape
from monitor.web.truth import KnownFault, judge, read_truth
from tests.core.test_detector import SITE, LowPressure, hourly
from tests.incidents.town import TOWN, Story
from tests.web.canvas import red_ink
from tests.web.test_console import MARKUP

pytestmark = pytest.mark.xdist_group("browser")


def test_the_report_is_one_file_with_map_evidence_and_verdicts(page, tmp_path):
    assets = replace(TOWN, links=(Link("p1", "pipe", "j1", "j2", 100), Link(MARKUP, "pipe", "j3", "j4", 100)))
    truth = [KnownFault("leak", "p1", 298 * HOUR, None), KnownFault("leak", MARKUP, 10 * HOUR, 20 * HOUR)]
    with closing(Tape(SimpleNamespace(site=SITE, fingerprint="", slow=False, detector=LowPressure))) as tape:
        events = tape.detector().update(hourly(low=slice(300, 340)))
        write_report(tmp_path / "report.html", tape, assets, events, truth)
    page.goto((tmp_path / "report.html").as_uri())

    expect(page.locator("#summary")).to_have_text("480 frames, 1 anomalies")
    assert red_ink(page) > 100
    expect(page.locator("figcaption").first).to_have_text("a, less the usual pattern (cm)")
    expect(page.locator("#evidence tr").last).to_contain_text("cleared by repair")
    expect(page.locator("#truth h2")).to_contain_text("detections 1, misses 1, false alarms 0, median delay 2 h")
    expect(page.locator("#truth")).to_contain_text(MARKUP)
    assert page.requests_made == [(tmp_path / "report.html").as_uri()]


def test_a_leak_is_found_within_300_metres_of_pipe_and_only_once():
    story = Story()
    early, near, again, far = (story.begin("town", "leak", {pipe: 1.0}) for pipe in ("x", "z", "x", "w"))
    unlocated = story.begin("town", "leak", {"w": 1.0}, located=False)
    faults = [KnownFault("leak", "x", 3 * HOUR, None), KnownFault("leak", "w", 9 * HOUR, None)]
    verdicts = judge([early, near, again, far, unlocated], faults, TOWN)
    assert [(verdict.fault, verdict.event, verdict.metres) for verdict in verdicts] == [
        (faults[0], near, 100),
        (faults[1], None, None),
        *((None, event, None) for event in (early, again, far, unlocated)),
    ]


def test_a_table_of_known_faults(tmp_path):
    (tmp_path / "truth.csv").write_text(
        "Kind;Element;Start;End\nLeak;X;01.01.1970 03:00;\nstuck;logger;01.01.1970 04:00;01.01.1970 06:00\n"
    )
    assert read_truth(tmp_path / "truth.csv", TOWN, "Etc/GMT-1") == [
        KnownFault("leak", "x", 2 * HOUR, None),
        KnownFault("sensor_fault", "logger", 3 * HOUR, 5 * HOUR),
    ]
    (tmp_path / "truth.csv").write_text(
        "kind,element,start,end\nflood,x,2025-01-01,\nleak,j1,2025-01-01,\nleak,x,2025-02-01,2025-01-01\n"
    )
    with pytest.raises(InputError, match=r"(?s)'flood'.*no link 'j1'.*ends before"):
        read_truth(tmp_path / "truth.csv", TOWN, "UTC")
