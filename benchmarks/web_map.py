"""How long the live page takes to draw a network of 12,527 nodes, against a bare canvas that strokes the same pipes.

python -m benchmarks.web_map
"""

import shutil

from playwright.sync_api import sync_playwright

from benchmarks.common import SHARED
from monitor.core.events import SearchArea
from monitor.core.layout import drawn
from monitor.model.domains import domain_named
from monitor.model.fitting import survey
from tests.web.rig import Console, raised, town

# Reading a pixel back makes the browser finish the drawing.
MEASURE = """() => {
    const pen = map.canvas.getContext("2d");
    const median = (work) => Array.from({ length: 41 }, (_, round) => {
        const started = performance.now();
        work(round);
        pen.getImageData(0, 0, 1, 1);
        return performance.now() - started;
    }).sort((a, b) => a - b)[20];
    const { x, y, scale } = map.view;
    const [left, top] = [map.centre[0] - scale * x, map.centre[1] + scale * y];
    const bare = median(() => {
        pen.reset();
        for (const link of map.drawing.links) {
            pen.moveTo(left + scale * link.x0, top - scale * link.y0);
            pen.lineTo(left + scale * link.x1, top - scale * link.y1);
        }
        pen.stroke();
    });
    const frame = median((round) => { map.move([0, 0], [round % 2 ? 5 : -5, 0]); map.draw(); });
    return { bare, frame, hover: median((round) => map.point([200 + round, 300])) };
}"""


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
        times = page.evaluate(MEASURE)
    print(f"{len(assets.nodes)} nodes, {len(assets.links)} links, 10 leaks")
    print(f"a frame while panning: {times['frame']:.1f} ms, {times['frame'] / times['bare']:.2f} of a bare canvas")
    print(f"finding what is under the pointer: {times['hover']:.1f} ms")


if __name__ == "__main__":
    main()
