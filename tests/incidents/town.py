"""A ring grid with a spur, and a town whose two pumps lift water to a tank.

G - a - b - G, b - spur          R =P1,P2=> j1 -x- j2 -y- T,  j2 -z- j3 -w- j4
"""

from monitor.core.clock import HOUR
from monitor.core.maps.assets import Assets, Link, Node, SensorMark
from monitor.core.reporting.anomalies import AnomalyBook
from monitor.core.reporting.events import Candidate, Finding, Kind

GRID = Assets(
    (
        Node("G", "generator", 0, 0, source=True),
        Node("a", "bus", 1, 0),
        Node("b", "bus", 1, 1),
        Node("spur", "bus", 2, 1),
    ),
    tuple(Link(name, "line", *name.split("-")) for name in ("G-a", "a-b", "b-G", "b-spur")),
)
TOWN = Assets(
    (
        Node("R", "reservoir", 0, 0, source=True),
        Node("T", "tank", 2, 1, storage=600),
        *(Node(f"j{number}", "junction", number, 0, demand=10 * number) for number in (1, 2, 3, 4)),
    ),
    (
        Link("P1", "pump", "R", "j1", one_way=True),
        Link("P2", "pump", "R", "j1", one_way=True),
        Link("x", "pipe", "j1", "j2", 100),
        Link("y", "pipe", "j2", "T", 100),
        Link("z", "pipe", "j2", "j3", 100),
        Link("w", "pipe", "j3", "j4", 700),
    ),
    (SensorMark("logger", "pressure", "j3", 3, 0),),
)
NETWORKS = {"grid": GRID, "town": TOWN}


class Story:
    """Makes the events that detectors would."""

    def __init__(self):
        self.books = {"grid": AnomalyBook("/power/grid"), "town": AnomalyBook("/water/town")}
        self.hour = 0

    def begin(self, network, kind, candidates, located=True, **measures):
        self.hour += 2
        ranked = tuple(Candidate(*pair) for pair in candidates.items())
        self.books[network].open(self.hour * HOUR, Finding(Kind(kind), self.hour * HOUR, located, ranked, measures))
        return self.books[network].take_events()[0]

    def trip(self, line):
        return self.begin("grid", "outage", {line: 1.0})

    def end(self, event):
        self.hour += 2
        book = self.books[event.network]
        book.clear(self.hour * HOUR, event.subject, "repair")
        return book.take_events()[0]
