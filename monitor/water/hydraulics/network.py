"""A water network as EPANET reads it, in metres and m³/h."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.errors import InputError
from monitor.core.files.text import encoding_of
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.engine import Engine, find_faults

_FLOW_UNITS = ("cfs", "gpm", "mgd", "imgd", "afd", "L/s", "L/min", "MLD", "m3/h", "m3/d", "m3/s")
_PRESSURE_UNITS = {toolkit.PSI: "psi", toolkit.KPA: "kPa", toolkit.METERS: "m", toolkit.BAR: "bar", toolkit.FEET: "ft"}


class NodeKind(IntEnum):
    """EPANET's own codes."""

    JUNCTION = 0
    RESERVOIR = 1
    TANK = 2


class LinkKind(IntEnum):
    """EPANET's own codes. All that follow `PUMP` are valves."""

    CHECKED_PIPE = 0
    PIPE = 1
    PUMP = 2
    PRV = 3
    PSV = 4
    PBV = 5
    FCV = 6
    TCV = 7
    GPV = 8
    PCV = 9


ONE_WAY = (LinkKind.CHECKED_PIPE, LinkKind.PUMP, LinkKind.PRV, LinkKind.PSV)


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes and links are in EPANET's order, counted from 0. Junctions come first."""

    source: bytes
    """The .inp file, for `Engine`."""
    flow_unit: str
    pressure_unit: str
    length_unit: str
    """The file's own units, which sensors have unless they name others."""

    node_ids: list[str]
    node_kinds: Ints
    elevations: Floats
    """Of a tank's bottom, and of a reservoir's surface."""
    coordinates: Floats
    """(nodes, 2), NaN where the file has none."""

    link_ids: list[str]
    link_kinds: Ints
    starts: Ints
    ends: Ints
    lengths: Floats
    diameters: Floats
    """In mm."""
    closed: Mask
    """The links that are closed at the start."""

    base_demands: Floats
    """(patterns, nodes), with the file's demand multiplier applied."""
    patterns: list[Floats]
    """The multipliers of each row of `base_demands`."""
    pattern_step: int
    pattern_start: int
    """In seconds: at t on the wall clock, a pattern is in period (t + pattern_start) // pattern_step."""
    specific_gravity: float = 1.0

    @cached_property
    def junctions(self) -> int:
        return int(np.count_nonzero(self.node_kinds == NodeKind.JUNCTION))

    @cached_property
    def pipes(self) -> Ints:
        return np.flatnonzero(self.link_kinds <= LinkKind.PIPE)

    @property
    def has_patterns(self) -> bool:
        """Whether any demand changes with time. A file in which none does usually holds the peak hour."""
        return any(map(np.ptp, self.patterns))

    def multipliers(self, seconds: Ints) -> Floats:
        """Return the patterns' multipliers (times, patterns) at times on the wall clock."""
        periods = (seconds + self.pattern_start) // self.pattern_step
        return np.stack([pattern[periods % len(pattern)] for pattern in self.patterns], axis=-1)

    def demands_at(self, seconds: int) -> Floats:
        """Return (nodes,) in m³/h, at a time on the wall clock."""
        return np.asarray(self.multipliers(np.array([seconds]))[0] @ self.base_demands)

    def mean_demands(self) -> Floats:
        return np.asarray(np.array([pattern.mean() for pattern in self.patterns]) @ self.base_demands)


def read_network(path: Path) -> Network:
    """Read an .inp file, or raise an `InputError` that lists the faults that EPANET finds."""
    source = path.read_bytes()
    if b"\0" not in (unpadded := source.rstrip(b"\0")):  # public files are padded; UTF-16 has NULs throughout
        source = unpadded
    encoding = encoding_of(source, path)
    # EPANET limits an id to 31 bytes, so the file keeps its own encoding wherever EPANET can read that.
    if encoding.startswith("utf"):
        source, encoding = source.decode(encoding, "replace").encode(), "utf-8"
    if faults := find_faults(source, encoding):
        raise InputError(f"EPANET can't use {path}", faults)
    with Engine(source) as engine:
        network = _describe(engine, source, encoding)
    if not len(network.pipes):
        raise InputError(f"{path} has no pipes")
    return network


def _describe(engine: Engine, source: bytes, encoding: str) -> Network:
    project = engine.project
    nodes, links = range(1, engine.nodes + 1), range(1, engine.links + 1)

    def text(name: str) -> str:
        return name.encode(errors="surrogateescape").decode(encoding, "replace")

    node_kinds = np.array([toolkit.getnodetype(project, node) for node in nodes])
    link_ends = np.array([toolkit.getlinknodes(project, link) for link in links]) - 1
    base_demands, patterns = _demands(engine, node_kinds)
    return Network(
        source=source,
        flow_unit=_FLOW_UNITS[engine.file_flow_units],
        pressure_unit=_PRESSURE_UNITS[engine.file_pressure_units],
        length_unit="ft" if engine.file_flow_units < toolkit.LPS else "m",
        node_ids=[text(toolkit.getnodeid(project, node)) for node in nodes],
        node_kinds=node_kinds,
        elevations=engine.node_values(toolkit.ELEVATION),
        coordinates=np.array([_coordinates(project, node) for node in nodes]),
        link_ids=[text(toolkit.getlinkid(project, link)) for link in links],
        link_kinds=np.array([toolkit.getlinktype(project, link) for link in links]),
        starts=link_ends[:, 0].copy(),
        ends=link_ends[:, 1].copy(),
        lengths=engine.link_values(toolkit.LENGTH),
        diameters=engine.link_values(toolkit.DIAMETER),
        closed=engine.link_values(toolkit.INITSTATUS) == toolkit.CLOSED,
        base_demands=base_demands,
        patterns=patterns,
        pattern_step=toolkit.gettimeparam(project, toolkit.PATTERNSTEP),
        pattern_start=toolkit.gettimeparam(project, toolkit.PATTERNSTART)
        - toolkit.gettimeparam(project, toolkit.STARTTIME),
        specific_gravity=toolkit.getoption(project, toolkit.SP_GRAVITY),
    )


def _coordinates(project: Any, node: int) -> list[float]:
    try:
        return list(toolkit.getcoord(project, node))
    except toolkit.EpanetError:  # the toolkit's way of saying that there are none
        return [np.nan, np.nan]


def _demands(engine: Engine, node_kinds: Ints) -> tuple[Floats, list[Floats]]:
    project = engine.project
    default = int(toolkit.getoption(project, toolkit.DEMANDPATTERN))
    rows: dict[int, Floats] = {}
    for node in np.flatnonzero(node_kinds == NodeKind.JUNCTION).tolist():
        for category in range(1, toolkit.getnumdemands(project, node + 1) + 1):
            if base := toolkit.getbasedemand(project, node + 1, category):
                pattern = toolkit.getdemandpattern(project, node + 1, category) or default
                if pattern not in rows:
                    rows[pattern] = np.zeros(engine.nodes)
                rows[pattern][node] += base
    rows = dict(sorted(rows.items())) or {0: np.zeros(engine.nodes)}
    bases = np.array(list(rows.values())) * toolkit.getoption(project, toolkit.DEMANDMULT)
    return bases, [read_pattern(engine, pattern) for pattern in rows]


def read_pattern(engine: Engine, index: int) -> Floats:
    """Return the multipliers of the pattern with this toolkit index, of which 0 means none."""
    periods = range(1, toolkit.getpatternlen(engine.project, index) + 1) if index else ()
    return np.array([toolkit.getpatternvalue(engine.project, index, period) for period in periods] or [1.0])
