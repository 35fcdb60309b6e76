"""How long the live page takes to draw a network of 12,527 nodes, against a bare canvas that strokes the same pipes.

python -m benchmarks.web_map
"""

import shutil

from playwright.sync_api import sync_playwright

from benchmarks.common import SHARED
from monitor.core.layout import drawn
from monitor.core.serving import serving
from monitor.model.domains import domain_named
from monitor.model.fitting import survey
from monitor.web.board import Board
from monitor.web.drawing import drawing
from monitor.web.server import console_app

# Reading a pixel back makes the browser finish the drawing.
MEASURE = """() => {
    const { map } = views[0];
    const pen = map.canvas.getContext("2d");
    const median = (work) => Array.from({ length: 41 }, (_, round) => {
        const started = performance.now();
        work(round);
        pen.getImageData(0, 0, 1, 1);
        return performance.now() - started;
    }).sort((a, b) => a - b)[20];
    const bare = median(() => {
        const { x, y, scale } = map.view;
        pen.reset();
        for (const link of map.links) {
            pen.moveTo(x + scale * link.x0, y - scale * link.y0);
            pen.lineTo(x + scale * link.x1, y - scale * link.y1);
        }
        pen.stroke();
    });
    const frame = median((round) => { map.view.x += round % 2 ? 5 : -5; map.draw(); });
    return { bare, frame, hover: median((round) => map.point(300 + round, 200)) };
}"""


def main():
    town = survey(SHARED / "data/water/networks/BWSN_Network_2.inp")
    assets = drawn(domain_named("water").assets(town.network), town.site.sensors[::125])
    app = console_app(Board(), [drawing(town.site, assets)], local_only=True)
    with serving(app, "127.0.0.1", 0) as port, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.goto(f"http://127.0.0.1:{port}/")
        page.locator(".timeline").wait_for()
        times = page.evaluate(MEASURE)
    print(f"{len(assets.nodes)} nodes, {len(assets.links)} links")
    print(f"a frame while panning: {times['frame']:.1f} ms, {times['frame'] / times['bare']:.2f} of a bare canvas")
    print(f"finding what is under the pointer: {times['hover']:.1f} ms")


if __name__ == "__main__":
    main()
