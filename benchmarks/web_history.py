"""How long the console takes to open a year of events on Apache Kafka, against only reading them, and its memory.

python -m benchmarks.web_history [EVENTS]
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil

from benchmarks.common import cpu_seconds
from monitor.core.clock import DAY
from monitor.core.reporting.events import SearchArea
from monitor.stream.kafka.reader import read_events
from monitor.stream.publisher import Publisher
from monitor.web.console.board import Board, wall_clock
from monitor.web.console.following import following
from monitor.web.console.pages import Address, render
from monitor.web.console.readings import Plotted
from tests.kafka.server import Kafka
from tests.web.rig import cleared, grid, raised, town, updated


def year_of_events(count):
    """In each hundred events: 40 sensor dropouts, 5 outages, and a leak with 8 updates. The last 20 leaks stay open."""
    start, rounds = wall_clock() - 365 * DAY, count // 100
    for number in range(rounds):
        now, pipes = start + 364 * DAY * number // rounds, tuple(f"p{number + n}" for n in range(30))
        brief = [raised("sensor_fault", {f"s{n}": 1}, now + n, evidence={"fault": "silent"}) for n in range(40)]
        brief += [raised("outage", {f"{n}-9": 0.9}, now + n, flow_mw=100) for n in range(5)]
        yield from (event for first in brief for event in (first, cleared(first)))
        area = SearchArea(pipes, 900, 0.9)
        yield (leak := raised("leak", dict.fromkeys(pipes[:10], 0.09), now, area=area, chance=0.9, flow_m3h=9))
        yield from (updated(leak) for _ in range(8))
        yield cleared(leak) if number < rounds - 20 else updated(leak)


def read(connection):
    return cpu_seconds(lambda: sum(1 for _ in read_events(connection)))[0]


def open_console(connection):
    board, memory, started = Board([town(), grid()]), psutil.Process().memory_info().rss, time.process_time()
    with following(board, connection):
        while board.problem:
            time.sleep(0.1)
    opening, grown = time.process_time() - started, psutil.Process().memory_info().rss - memory
    addresses = {"now": Address(), "history": Address(view="history"), "search": Address(find="z")}
    pages = {
        name: cpu_seconds(lambda address=address: render(board, address, lambda *_: Plotted(), "", True), 3)[0]
        for name, address in addresses.items()
    }
    return opening, grown, pages


def alone(work, connection):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, connection).result()


def main(count):
    with tempfile.TemporaryDirectory() as folder, Kafka(folder) as kafka:
        for events in (count // 4, count):
            with Publisher(connection := kafka.connection()) as publisher:
                for event in year_of_events(events):
                    publisher.announce(event)
            reading, (opening, grown, pages) = alone(read, connection), alone(open_console, connection)
            print(f"{events:,} events: open in {opening:.1f} s of CPU, {opening / reading:.2f} of reading them")
            print(f"  memory grew by {grown >> 20} MB; pages:", *(f"{n} {1000 * s:.0f} ms" for n, s in pages.items()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400_000)
