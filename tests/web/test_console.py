import http.client
from contextlib import contextmanager
from dataclasses import replace

import networkx as nx
import pytest
from playwright.sync_api import expect

from monitor import InputError
from monitor.core.assets import Assets, Link, Node
from monitor.core.sensors import Site
from monitor.core.serving import serving
from monitor.web.board import Board
from monitor.web.drawing import drawing
from monitor.web.server import console_app
from tests.incidents.town import GRID, TOWN, Story
from tests.web.canvas import red_ink

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=30_000)

MARKUP = '"><img src=x onerror=alert(1)></script><script>alert(1)</script>'


@contextmanager
def console(town=TOWN):
    board = Board()
    sites = [Site("water", "town", "UTC", "", ()), Site("power", "grid", "UTC", "", ())]
    drawings = [drawing(site, assets) for site, assets in zip(sites, (town, GRID), strict=True)]
    with serving(console_app(board, drawings, local_only=True), "127.0.0.1", 0) as port:
        yield board, port


def test_the_page_follows_an_anomaly_through_its_life(page):
    story = Story()
    with console() as (board, port):
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#anomalies")).to_have_text("None on the events topic.")
        assert red_ink(page) == 0

        board.take(leak := story.begin("town", "leak", {"z": 0.8, "w": 0.2}, flow_m3h=12.5))
        card = page.locator(".anomaly")
        expect(card).to_contain_text("flow 12.5 m³/h")
        expect(card).to_contain_text("80 %")
        expect(card.locator(".when")).to_contain_text(" d")
        assert red_ink(page, 0) > 500
        assert red_ink(page, 1) == 0

        board.take(replace(leak, acknowledged=True))
        expect(card).to_contain_text("acknowledged")
        board.take(story.end(leak))
        expect(card).to_have_count(0)
        expect(page.locator("#events tr").nth(1)).to_contain_text("leak.cleared")
        expect(page.locator(".timeline").first.locator("rect")).to_have_count(2)
        assert red_ink(page) == 0

        board.report_problem("The broker does not answer")
        expect(page.get_by_role("alert")).to_contain_text("broker")
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
    assert all(url.startswith(f"http://127.0.0.1:{port}/") for url in page.requests_made)


def test_a_likelier_pipe_is_shaded_more(page):
    ink = []
    for chance in (0.05, 0.45):
        with console() as (board, port):
            board.take(Story().begin("town", "leak", {"z": 0.5, "w": chance}))
            page.goto(f"http://127.0.0.1:{port}/")
            expect(page.locator(".anomaly")).to_have_count(1)
            ink.append(red_ink(page))
    assert ink[1] > 1.1 * ink[0]


def test_names_stay_text(page):
    with console(replace(TOWN, links=(replace(TOWN.links[2], id=MARKUP),))) as (board, port):
        board.take(Story().begin("town", "leak", {MARKUP: 1.0}))
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator(".candidate")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0


def test_a_network_of_12000_nodes_zooms_to_a_leak_and_names_the_pipe_under_the_pointer(page):
    lattice = nx.grid_2d_graph(110, 110)
    nodes = tuple(Node(str(node), "junction", *node) for node in lattice)
    links = tuple(Link(f"p{number}", "pipe", str(a), str(b)) for number, (a, b) in enumerate(lattice.edges))
    with console(Assets(nodes, links)) as (board, port):
        board.take(Story().begin("town", "leak", {"p9000": 0.9}))
        page.goto(f"http://127.0.0.1:{port}/")
        page.locator(".anomaly").click()
        red_ink(page)
        page.locator("canvas").first.hover()
        expect(page.locator(".tip").first).to_have_text("pipe p9000: leak 90 %")


def test_the_server_only_reads_and_only_answers_to_local_names():
    def status(method, path, **headers):
        client = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        client.request(method, path, headers=headers)
        return client.getresponse().status

    with console() as (board, port):
        assert status("GET", "/api/state", Host=f"localhost:{port}") == 200
        assert status("GET", f"/api/state?seen={board.version}") == 204
        assert status("GET", "/api/state", Host="elsewhere.example") == 421
        assert status("POST", "/api/state") == 405
        with (
            pytest.raises(InputError, match="choose another --port"),
            serving(console_app(board, [], True), "127.0.0.1", port),
        ):
            pass
