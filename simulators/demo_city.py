"""The demo's town and grid: networks from wntr's and pandapower's libraries, and what goes wrong in them."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import pandas as pd

from monitor.core.clock import DAY, HOUR, SECOND, Micros
from monitor.core.errors import InputError
from monitor.core.maps.assets import Assets
from simulators.scenario import Fault, FaultKind, Scenario

DEPENDENCIES = [
    {"network": "town", "link": pump, "supply_network": "grid", "supply_node": "21"} for pump in ("10", "335")
]


@dataclass(frozen=True)
class Act:
    """A fault, timed in seconds of the viewer's clock from the start of its round."""

    kind: FaultKind
    element: str
    start: float
    end: float
    size: float | None = None


@dataclass(frozen=True)
class DemoNetwork:
    name: str
    package: str
    file: str
    sensors: list[tuple[str, str, list[str]]]
    """Kind, unit and elements."""
    step: float
    history: Micros
    speed: float
    rounds: list[list[Act]]
    round_seconds: float

    def network_file(self) -> Path:
        # Importing either package would take seconds, and only a file of theirs is needed.
        spec = find_spec(self.package)
        if spec is None or spec.origin is None:
            raise InputError(f"the demo needs the package {self.package}")
        return Path(spec.origin).parent / self.file

    def sensor_table(self) -> pd.DataFrame:
        rows = [(f"{kind}_{at}", kind, at, unit) for kind, unit, elements in self.sensors for at in elements]
        return pd.DataFrame(rows, columns=["sensor", "kind", "element", "unit"])

    def past(self, now: Micros) -> Scenario:
        return Scenario(self._aligned(now) - self.history, self.history, self.step, roughness=0)

    def future(self, now: Micros, seconds: float) -> Scenario:
        start, faults = self._aligned(now), []
        for number, acts in zip(range(int(seconds / self.round_seconds) + 1), cycle(self.rounds)):
            for act in acts:
                begins, ends = (number * self.round_seconds + moment for moment in (act.start, act.end))
                if begins < seconds:
                    times = [start + round(moment * self.speed * SECOND) for moment in (begins, ends)]
                    faults.append(Fault(act.kind, times[0], act.element, times[1], act.size))
        return Scenario(start, round(seconds * self.speed * SECOND), self.step, tuple(faults), roughness=0)

    def _aligned(self, now: Micros) -> Micros:
        return now - now % max(SECOND, round(self.step))


TOWN = DemoNetwork(
    name="town",
    package="wntr",
    file="library/networks/Net3.inp",
    sensors=[
        (
            "pressure",
            "m",
            [
                "101",
                "109",
                "115",
                "125",
                "139",
                "147",
                "153",
                "159",
                "167",
                "181",
                "187",
                "191",
                "199",
                "207",
                "215",
                "225",
                "231",
                "239",
                "247",
                "253",
            ],
        ),
        ("level", "m", ["1", "2", "3"]),
        ("flow", "m3/h", ["10", "335", "330", "20", "40", "50"]),
        ("demand", "m3/h", ["15", "35", "123", "203"]),
    ],
    step=HOUR,
    history=14 * DAY,
    speed=6 * HOUR / SECOND,
    rounds=[
        [Act(FaultKind.LEAK, "243", 4, 40, size=150)],
        [Act(FaultKind.LEAK, "151", 4, 40, size=120), Act(FaultKind.STUCK, "pressure_187", 20, 35)],
        [Act(FaultKind.LEAK, "281", 4, 40, size=120)],
    ],
    round_seconds=60,
)

GRID = DemoNetwork(
    name="grid",
    package="pandapower",
    file="networks/power_system_test_case_jsons/case39.json",
    sensors=[("angle", "deg", [str(bus) for bus in range(1, 40, 2)])],
    step=SECOND / 30,
    history=60 * SECOND,
    speed=1.0,
    rounds=[
        [Act(FaultKind.TRIP, "16-21", 6, 36), Act(FaultKind.LOAD_STEP, "4", 46, 54, size=100)],
        [Act(FaultKind.TRIP, "6-7", 6, 30), Act(FaultKind.SILENT, "angle_25", 40, 50)],
        [Act(FaultKind.TRIP, "26-27", 6, 30)],
    ],
    round_seconds=60,
)


def valve_table(town: Assets) -> list[dict[str, str]]:
    """Net3 lists no isolation valves, so the demo puts one at both ends of every pipe."""
    return [
        {"network": TOWN.name, "valve": f"V{link.id}{side}", "link": link.id, "node": node}
        for link in town.links
        for side, node in (("a", link.start), ("b", link.end))
    ]
