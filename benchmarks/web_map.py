"""How long the live page takes to draw a network of 12,527 nodes, against a bare canvas that strokes the same pipes.

python -m benchmarks.web_map
"""

import shutil

from playwright.sync_api import sync_playwright

from benchmarks.common import SHARED
from monitor.core.maps.layout import drawn
from monitor.core.reporting.events import SearchArea
from monitor.model.domains import domain_named
from monitor.model.fitting import survey
from tests.web.rig import Console, raised, town

ROUNDS = 60
WORKS = {
    "bare": """
        const { x, y, scale } = map.view;
        const [left, top] = [map.centre[0] - scale * x, map.centre[1] + scale * y];
        pen.reset();
        for (const link of map.drawing.links) {
            pen.moveTo(left + scale * link.x0, top - scale * link.y0);
            pen.lineTo(left + scale * link.x1, top - scale * link.y1);
        }
        pen.stroke();""",
    "frame": "map.move([0, 0], [round % 2 ? 5 : -5, 0]); map.draw();",
    "hover": "map.point([200 + round, 300]);",
}


def cpu_milliseconds(page, work):
    """Time one round on the page's thread. Reading a pixel back makes the browser finish the drawing."""
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def spent():
        return next(m["value"] for m in tools.send("Performance.getMetrics")["metrics"] if m["name"] == "ThreadTime")

    before, rounds = spent(), f"for (let round = 0; round < {ROUNDS}; round++)"
    page.evaluate(
        f"() => {{ const pen = map.canvas.getContext('2d'); {rounds} {{ {work} pen.getImageData(0, 0, 1, 1); }} }}"
    )
    return 1000 * (spent() - before) / ROUNDS


def main():
    surveyed = survey(SHARED / "data/water/networks/BWSN_Network_2.inp")
    assets = drawn(domain_named("water").assets(surveyed.network), surveyed.site.sensors[::125])
    console, pipes = Console(town(assets)), assets.ids("link")
    for first in range(0, 10_000, 1000):
        area = SearchArea(tuple(pipes[first : first + 50]), 5000, 0.9)
        console.hear(raised("leak", dict.fromkeys(area.pipes[:10], 0.09), area=area))
    with console.served() as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.goto(url)
        page.wait_for_function("() => map?.drawing")
        times = {name: min(cpu_milliseconds(page, work) for _ in range(3)) for name, work in WORKS.items()}
    print(f"{len(assets.nodes)} nodes, {len(assets.links)} links, 10 leaks")
    print(
        f"a frame while panning: {times['frame']:.1f} ms of CPU, {times['frame'] / times['bare']:.2f} of a bare canvas"
    )
    print(f"finding what is under the pointer: {times['hover']:.1f} ms")


if __name__ == "__main__":
    main()
