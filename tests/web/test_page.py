"""The live page in a browser, fed by hand."""

from dataclasses import replace

import networkx as nx
import pytest
from playwright.sync_api import expect

from monitor import InputError
from monitor.core.clock import HOUR, MINUTE
from monitor.core.commands import Acknowledge, Found, Legitimate, NothingFound, Repaired, Setting, Swapped, Switch
from monitor.core.maps.assets import Assets, Link, Node
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.reporting.events import CallOut, SearchArea
from monitor.web.console.board import wall_clock
from monitor.web.console.commands import Commands
from tests.incidents.town import TOWN
from tests.web.rig import MARKUP, NOON, PHONE, Console, cleared, districts, raised, red_ink, status, town, updated

pytestmark = pytest.mark.xdist_group("browser")


def leak(**options):
    return raised("leak", {"z": 0.7, "w": 0.2}, area=SearchArea(("z", "w"), 800, 0.9), **options)


def dropouts(count, time=NOON):
    return [
        raised("sensor_fault", {"logger": 1}, time + n * MINUTE, evidence={"fault": "silent"}) for n in range(count)
    ]


def test_an_anomaly_has_a_view_with_its_own_link_through_its_life(page):
    console = Console()
    with console.served() as url:
        page.goto(url)
        expect(page.locator("#all-clear")).to_be_visible()
        assert red_ink(page) == 0

        console.hear(first := leak(chance=0.95, flow_m3h=12.5))
        page.locator(".alarm").click()
        expect(page.locator("#title")).to_have_text("Leak on pipe z")
        page.reload()
        pane = page.locator(".pane")
        for words in (
            "95 %",
            "12.5 m³/h",
            "2025-07-01 13:00 CEST",
            "2025-07-01 14:00 CEST",
            "Search area: 800 m of pipe",
        ):
            expect(pane).to_contain_text(words)
        expect(pane.get_by_role("row", name="pipe w")).to_contain_text("20 %")
        expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
        assert red_ink(page) > 500

        second = updated(first, acknowledged=True, outcomes=(CallOut("nothing", ("z",), 0.7, False),))
        console.hear(second, cleared(second))
        expect(pane.locator(".milestones strong")).to_have_text(["raised", "crew reported", "repaired"])
        expect(pane).to_contain_text("A crew found nothing on z")
        assert red_ink(page) == 0
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
    expect(page.locator("#all-clear")).to_be_hidden()
    assert all(request.startswith(url) for request in page.requests_made)


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desk", "phone"])
def test_the_most_urgent_anomaly_and_the_coverage_stay_in_view(new_page, device):
    console, burst, page = Console(), leak(flow_m3h=90), new_page(**device)
    incidents = [raised("incident", {"town/P1": 1}, evidence={"summary": f"Risk {n}", "causes": []}) for n in range(9)]
    advice = raised("incident", {"town/z": 1}, evidence={"summary": "Close V1", "causes": [burst.subject]})
    seen = updated(raised("outage", {"G-a": 1}), acknowledged=True)
    console.hear(*incidents, *dropouts(100), seen, raised("leak", {"x": 1}, flow_m3h=2), burst, advice)
    with console.served() as url:
        page.goto(url)
        first = page.locator(".alarm").first
        expect(first).to_contain_text("Leak on pipe z")
        expect(first).to_contain_text("Close V1")
        expect(first).to_be_in_viewport(ratio=1)
        page.get_by_role("link", name="History").click()
        page.get_by_text("Sensor faults: 100").scroll_into_view_if_needed()
        page.locator(".entries li").nth(49).scroll_into_view_if_needed()
        expect(page.locator("#most-urgent") if device else first).to_be_in_viewport(ratio=1)
        expect(page.locator("#coverage")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def test_the_history_loses_nothing_to_sensor_dropouts_and_maps_what_is_over(page):
    console, night = Console(), wall_clock() - 8 * HOUR
    outage, faults = raised("outage", {"a-b": 1}, night), dropouts(300, night + HOUR)
    console.hear(outage, cleared(outage, "reclosing"), *faults, *(cleared(f, "recovery", MINUTE) for f in faults))
    with console.served() as url:
        page.goto(url)
        expect(page.locator(".entries a")).to_have_text(["Outage on line a-b"])
        expect(page.locator("#totals")).to_have_text("1 outage, 300 sensor faults")
        page.get_by_role("link", name="History").click()
        page.get_by_role("link", name="Older").click()
        expect(page.locator("#paging")).to_contain_text("51 to 100 of 301")
        page.get_by_label("Kind").select_option("outage")
        expect(page.locator(".entries li")).to_contain_text(["reclosed"])
        page.locator(".entries a").click()
        page.wait_for_function("() => map.overlay.chosen")
        page.locator("#map canvas").hover()
        expect(page.locator(".tip")).to_have_text("line a-b · Outage on line a-b")
        page.go_back()
        expect(page.get_by_label("Kind")).to_have_value("outage")


def test_any_element_of_12000_nodes_is_found_by_its_id(page):
    lattice = nx.grid_2d_graph(110, 110)
    nodes = tuple(Node(str(node), "junction", *node) for node in lattice)
    links = tuple(Link(f"p{number}", "pipe", str(a), str(b)) for number, (a, b) in enumerate(lattice.edges))
    console = Console(town(Assets(nodes, links)))
    console.hear(raised("leak", {"p1900": 0.5, "p900": 0.4}), raised("leak", {"p9000": 1}))
    with console.served() as url:
        page.goto(url)
        page.keyboard.type("/P900\n")
        expect(page.locator("#found > li > a").first).to_have_text("pipe p900")
        expect(page.locator("#entries a")).to_have_text(["Leak on pipe p1900"])
        page.wait_for_function("() => map?.overlay.found")
        page.locator("#map canvas").click()
        expect(page.locator("#title")).to_have_text("Leak on pipe p1900")


def test_buttons_send_commands_and_show_a_refusal(page):
    sent = []

    def send(site, command):
        sent.append(command)
        if isinstance(command, Repaired):
            raise InputError(f"{site.name} says no")

    console, (fault,) = Console(), dropouts(1)
    slower = raised("disturbance", {"P1": 1}, evidence={"cause": "setting_change"})
    others = raised("blockage", {"y": 1}), raised("outage", {"a-b": 1}), slower
    console.hear(event := leak(), fault, *others)
    with console.served(Commands(send, from_own_address=True)) as url:
        page.goto(f"{url}?anomaly={event.subject}")
        page.get_by_text("Report from the field").click()
        page.get_by_label("Searched").fill("Z, y")
        page.get_by_label("Pipe", exact=True).fill("x")
        for name in ("Acknowledge", "Nothing in the area", "Nothing found", "Found here", "Legitimate use", "Repaired"):
            with page.expect_response("**/commands"):
                page.locator(".pane").get_by_role("button", name=name).click()
        expect(page.locator("#notice")).to_have_text("Not done: town says no")
        for other, name in zip(others, ("Shut", "Opened", "Set"), strict=True):
            page.goto(f"{url}?anomaly={other.subject}")
            page.get_by_text("Report from the field").click()
            if name == "Set":
                page.get_by_role("spinbutton").fill("0.8")
            with page.expect_response("**/commands"):
                page.get_by_role("button", name=f"{name} on purpose").click()
        page.goto(f"{url}?anomaly={fault.subject}")
        page.get_by_text("Report from the field").click()
        page.get_by_role("button", name="Sensor swapped").click()
        expect(page.locator("#notice")).to_have_text("Done: Pressure sensor logger: silent")
    subject = event.subject
    findings = [
        NothingFound(subject, ("z", "w")),
        NothingFound(subject, ("z", "y")),
        Found(subject, "x"),
        Legitimate(subject),
        Repaired(subject),
    ]
    operations = [Switch("y", closed=True), Switch("a-b", closed=False), Setting("P1", 0.8)]
    assert sent == [Acknowledge(subject), *findings, *operations, Swapped("logger")]


def test_focus_typing_and_the_maps_view_outlast_events_and_a_resize(page):
    console = Console()
    console.hear(event := leak(flow_m3h=5))
    with console.served(Commands(print, from_own_address=True)) as url:
        page.goto(f"{url}?anomaly={event.subject}")
        red_ink(page)
        framed = page.evaluate("map.view")
        for key in ("+", "ArrowRight"):
            page.locator("#map canvas").press(key)
        moved = page.evaluate("map.view")
        assert (moved["scale"], moved["y"]) == pytest.approx((1.6 * framed["scale"], framed["y"]))
        assert moved["x"] > framed["x"]
        page.get_by_text("Report from the field").press("Enter")
        page.get_by_label("Searched").press_sequentially("z,")
        console.hear(updated(event, acknowledged=True), raised("outage", {"G-a": 1}))
        expect(page.locator("#acknowledged .alarm")).to_have_count(1)
        page.set_viewport_size({"width": 1500, "height": 700})
        page.keyboard.type("w")
        expect(page.get_by_label("Searched")).to_have_value("z,w")
        assert page.evaluate("map.view") == moved

        (title := page.locator(".alarm").get_by_role("link", name="Outage on line G-a")).focus()
        console.hear(raised("outage", {"a-b": 1}, flow_mw=500))
        expect(page.locator("#waiting .alarm")).to_have_count(2)
        expect(title).to_be_focused()
        title.press("Enter")
        expect(page.locator("#title")).to_have_text("Outage on line G-a")


def test_a_pinch_zooms(new_page):
    page = new_page(**PHONE)
    with Console().served() as url:
        page.goto(url)
        page.locator("#map").scroll_into_view_if_needed()
        red_ink(page)
        scale, box = page.evaluate("map.view.scale"), page.locator("#map").bounding_box()
        x, y, touch = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, page.context.new_cdp_session(page)
        for phase, reach in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
            points = [{"x": x - reach, "y": y, "id": 0}, {"x": x + reach, "y": y, "id": 1}]
            touch.send("Input.dispatchTouchEvent", {"type": phase, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert page.evaluate("map.view.scale") == pytest.approx(3 * scale, rel=0.02)


def test_an_open_page_catches_up_with_a_console_that_restarts_with_another_model(page):
    before = Console(town())
    before.hear(leak())
    with before.served() as url:
        page.goto(url)
        assert red_ink(page) > 0
    refitted = town(replace(TOWN, links=TOWN.links[:3]))
    with Console(replace(refitted, model=replace(refitted.model, fingerprint="new"))).served(port=before.port):
        page.wait_for_function("() => map.drawing.links.length === 3")
        expect(page.locator(".alarm")).to_have_count(0)
        expect(page.locator("#offline")).to_be_hidden()


def test_districts_have_a_table_in_place_of_a_map(page):
    console = Console(network := districts())
    figures = DistrictFigures("South", "2025-06-30", 31.26, 9.0, 22.0, 0.27, 1950.0, 1420.0, None)
    console.hear(status(network, districts=(figures,)), raised("leak", {"South": 0.9}))
    with console.served() as url:
        page.goto(url)
        expect(page.locator(".alarm .title")).to_have_text("Leak in district South")
        expect(page.locator(".districts td")).to_have_text(["31.3", "9", "22", "27 %", "1,950", "1,420", "–"])
        expect(page.locator("canvas")).to_have_count(0)


def test_names_stay_text(page):
    console = Console(town(replace(TOWN, links=(replace(TOWN.links[2], id=MARKUP),))))
    event = raised("leak", {MARKUP: 1.0}, evidence={MARKUP: MARKUP}, area=SearchArea((MARKUP,), 1, 1))
    console.hear(replace(event, subject=MARKUP))
    with console.served(Commands(print, from_own_address=True)) as url:
        page.goto(url)
        page.locator(".alarm .title").click()
        expect(page.locator("#title")).to_have_text(f"Leak on pipe {MARKUP}")
        assert red_ink(page) > 0
        page.get_by_role("searchbox").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#found > li > a")).to_have_text(f"pipe {MARKUP}")
        assert page.locator("img").count() == 0
