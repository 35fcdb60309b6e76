"""The report of a replay, in a browser."""

import json
import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from monitor import InputError
from monitor.core.clock import HOUR, MINUTE
from monitor.core.commands import PlannedWork
from monitor.core.maps.assets import Link
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.reporting.events import CallOut
from monitor.core.telemetry.readings import Readings
from monitor.web.report import reporting
from monitor.web.report.coverage import Gap, ReplayCoverage
from monitor.web.view.replay_log import ReplayLog
from tests.core.test_detector import LowPressure, hourly
from tests.incidents.town import TOWN
from tests.web.rig import MARKUP, PHONE, Model, cleared, districts, raised, red_ink, updated

pytestmark = pytest.mark.xdist_group("browser")

PIPES = Link("p1", "pipe", "j1", "j2", 100), Link(MARKUP, "pipe", "j3", "j4", 100)
MODEL = Model(layout=replace(TOWN, links=TOWN.links + PIPES))


def report(tmp_path, readings, more_events=(), commands=(), model=MODEL, truth=None):
    with reporting(model, tmp_path / "report.html", truth) as replay_log:
        detector = replay_log.detector()
        for command in commands:
            detector.obey(command)
        list(replay_log.keep([*detector.update(readings), *more_events]))
    return (tmp_path / "report.html").as_uri()


def test_the_report_is_one_file_with_evidence_and_a_score(page, tmp_path):
    quoted = MARKUP.replace('"', '""')
    (log := tmp_path / "log.csv").write_text(f'pipe,start\np1,1970-01-13 10:00\n"{quoted}",1970-01-02 01:00\n')
    page.goto(url := report(tmp_path, hourly(low=slice(300, 340)), truth=log))
    expect(page.locator("#summary h2")).to_have_text("1 anomaly, 0 still open at the end")
    expect(page.locator("#coverage h2")).to_have_text("Covered: 100 % of the time, by 4 of 4 sensors")
    expect(page.locator(".plot figcaption").first).to_contain_text(re.compile(r"a: pressure \(cm\) 2,\d+ cm below"))
    expect(page.locator(".milestones strong")).to_have_text(["raised", "repaired"])
    expect(page.locator("#truth h2")).to_contain_text("1 detection, 1 miss, 0 false alarms, median delay 2 h")
    expect(page.locator("#truth .rule")).to_contain_text("from 14 d before the logged start to 90 d after it")
    expect(page.locator("#truth")).to_contain_text(MARKUP)
    assert red_ink(page) == 0
    assert page.requests_made == [url]


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    faults = [raised("sensor_fault", {"b": 1}, 9 * HOUR + n * MINUTE) for n in range(120)]
    leaks = [raised("leak", {"xyzw"[n % 4]: 1}, (100 + n) * HOUR, flow_m3h=n + 1) for n in range(17)]
    outcomes = (
        CallOut("nothing", ("x",), 0.9, False),
        CallOut("found", ("y",), 0.8, True),
        CallOut("found", (), 0.6, True),
    )
    events = [*faults, *leaks, *map(cleared, leaks[-4:]), updated(leaks[0], outcomes=outcomes)]
    outage = raised("outage", {"P1": 1}, 400 * HOUR, source="/water/town")
    return report(tmp_path_factory.mktemp("busy"), hourly(), [*events, outage])


def test_without_scripts_it_opens_with_a_summary_and_the_gravest_anomaly(new_page, busy):
    page = new_page(java_script_enabled=False, **PHONE)
    page.goto(busy)
    rows = ["kind open repaired", "outage 1 –", "leak 13 4", "sensor fault 120 –"]
    expect(page.locator("#summary tr")).to_have_text(rows, use_inner_text=True)
    expect(page.locator("#summary")).to_be_in_viewport(ratio=1)
    expect(page.locator("article h2").first).to_contain_text("Outage")
    expect(page.locator("article").first.locator(".plot")).to_have_count(3)
    rates = ["50 to 80 % 1 1 60 % 100 %", "80 % or more 2 1 85 % 50 %", "all 3 2 77 % 67 %"]
    expect(page.locator("#hit-rate tbody tr")).to_have_text(rates, use_inner_text=True)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_it_sorts_filters_and_prints_whole(page, busy):
    page.goto(busy)
    page.get_by_label("Kind").select_option("leak")
    for _ in range(2):
        page.get_by_role("button", name="size").click()
    expect(page.locator("#list tbody tr:visible").first).to_contain_text(re.compile(r"repaired.*17\sm³/h", re.S))
    assert red_ink(page) > 100
    page.get_by_label("State").select_option("repaired")
    expect(page.locator("article:visible")).to_have_count(4)
    assert red_ink(page) == 0
    page.get_by_label("Element").fill("W")
    expect(page.locator("#filters output")).to_have_text("1 of 138 shown")

    page.reload()
    page.emulate_media(media="print")
    expect(page.locator("article:visible")).to_have_count(138)
    assert page.locator(".scrolls").evaluate_all("all => all.every(each => each.scrollHeight <= each.clientHeight + 1)")


def test_it_says_what_was_not_covered(page, tmp_path):
    readings = hourly(401)
    readings.values[101:200], readings.values[:, 3], readings.values[:100, 2] = np.nan, np.nan, -9999
    page.goto(report(tmp_path, readings, commands=[PlannedWork(180 * HOUR, 220 * HOUR)]))
    coverage = page.locator("#coverage")
    expect(coverage.locator("h2")).to_have_text("Covered: 70 % of the time, by 3 of 4 sensors")
    gaps = ["1970-01-05 04:00 UTC, for 4.2 d: no readings", "1970-01-08 12:00 UTC, for 40 h: planned work"]
    expect(coverage.locator("li")).to_have_text(gaps)
    expect(coverage).to_contain_text("No values from d. Values in only part of the frames: c 67 %")


def test_a_leak_from_an_earlier_run_is_reported_though_it_has_no_event(page, tmp_path):
    readings, yesterday = hourly(60, low=slice(30, None)), LowPressure()
    yesterday.update(readings[:40])
    with reporting(MODEL, tmp_path / "report.html") as replay_log:
        (today := replay_log.detector()).restore(yesterday.snapshot())
        assert today.update(readings[40:]) == []
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#summary h2")).to_have_text("1 anomaly, 1 still open at the end")


def test_late_values_join_their_frames_and_a_wrong_clock_that_was_taken_back_is_no_part_of_the_period(monkeypatch):
    monkeypatch.setattr(LowPressure, "backfill_span", 48 * HOUR)
    readings, late = hourly(20), hourly(20)
    readings.values[5:, 1], late.values[:, [0, 2, 3]] = np.nan, np.nan
    with closing(ReplayLog(MODEL)) as replay_log:
        (detector := replay_log.detector()).update(readings)
        detector.backfill(late[5:])
        before_leap = detector.snapshot()
        detector.update(Readings(readings.times + 9000 * HOUR, readings.values))
        replay_log.detector()
        detector.rewind(before_leap, 19 * HOUR)
        assert (replay_log.period(), len(replay_log.times())) == ((0, 19 * HOUR), 20)
        assert np.array_equal(replay_log.between(0, 19 * HOUR).values, hourly(20).values)


def test_readings_with_no_values_are_refused(tmp_path):
    with pytest.raises(InputError, match="no new value for any sensor"):
        report(tmp_path, Readings(hourly().times, np.full((480, 4), np.nan)))
    assert not (tmp_path / "report.html").exists()


def test_districts_have_a_table_in_place_of_a_map(page, tmp_path, monkeypatch):
    rows = [DistrictFigures(name, "1970-01-19", flow, *[None] * 6) for name, flow in (("North", 30.0), ("South", 4.0))]
    monkeypatch.setattr(LowPressure, "_districts", lambda _: rows)
    page.goto(report(tmp_path, hourly(), [raised("leak", {"South": 0.9}, 300 * HOUR)], model=districts().model))
    expect(page.locator("article h2")).to_contain_text("Leak in district South")
    page.get_by_role("button", name="night flow").click()
    expect(page.locator("#districts tbody th")).to_have_text(["South", "North"])
    expect(page.locator("canvas")).to_have_count(0)


def test_coverage_counts_gaps_that_overlap_once_and_copes_with_a_single_frame():
    gaps = [Gap(2 * HOUR, 8 * HOUR, "no readings"), Gap(3 * HOUR, 4 * HOUR, "planned work")]
    assert ReplayCoverage(0, 10 * HOUR, 5, gaps, {}).share == pytest.approx(0.4)
    with closing(ReplayLog(MODEL)) as replay_log:
        assert len(replay_log.between(0, HOUR)) == 0
        replay_log.detector().update(hourly(1))
        assert ReplayCoverage.of(replay_log).share == 1


def test_one_frame_with_values_covers_nothing_of_a_day():
    readings = hourly(25)
    readings.values[np.arange(25) != 10] = np.nan
    with closing(ReplayLog(MODEL)) as replay_log:
        replay_log.detector().update(readings)
        assert ReplayCoverage.of(replay_log).share == 0


def map_data(html):
    return json.loads(re.search(r'<script id="data".*?>(.*?)</script>', html)[1])


def test_known_faults_and_a_map_are_there_only_if_there_are_any(tmp_path):
    (log := tmp_path / "log.csv").write_text("pipe,start\np1,1970-01-02 01:00\n")
    report(tmp_path, hourly(48), truth=log)
    drawn = map_data((tmp_path / "report.html").read_text())
    assert (drawn["faults"], len(drawn["drawing"]["nodes"])) == ([["link", "p1", "pipe"]], 6)
    report(tmp_path, hourly(48), model=districts().model)
    assert map_data((tmp_path / "report.html").read_text()) == {"drawing": None, "marks": [], "faults": []}


def test_only_the_most_urgent_of_each_kind_have_their_readings_plotted(tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.web.report.document.MOST_PLOTTED", 1)
    leaks = [raised("leak", {pipe: 1}, 30 * HOUR, flow_m3h=flow) for pipe, flow in (("x", 1), ("y", 9))]
    report(tmp_path, hourly(48), [*leaks, raised("sensor_fault", {"b": 1}, 30 * HOUR)])
    articles = re.findall(r'<article id="(.*?)"(.*?)</article>', (tmp_path / "report.html").read_text(), re.S)
    assert [subject for subject, body in articles if "<figure" not in body] == [leaks[0].subject]
