"""Reservoirs and tanks, whose heads are given to the solver and not computed by it."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.engine import Engine
from monitor.water.hydraulics.network import Network, NodeKind, read_pattern


@dataclass(frozen=True)
class Store:
    """A reservoir or a tank."""

    node: int
    is_tank: bool
    lowest: float
    highest: float
    initial: float
    """Levels, in m above the node's elevation."""
    overflows: bool
    volumes: Floats
    """(2, points): levels and the m³ that they hold."""
    pattern: Floats
    """Of a reservoir's head."""


def read_store(engine: Engine, network: Network, node: int) -> Store:
    def value(code: int) -> float:
        return float(toolkit.getnodevalue(engine.project, node + 1, code))

    if network.node_kinds[node] == NodeKind.RESERVOIR:
        return Store(node, False, 0, 0, 0, True, np.zeros((2, 1)), read_pattern(engine, int(value(toolkit.PATTERN))))
    lowest, highest = value(toolkit.MINLEVEL), value(toolkit.MAXLEVEL)
    if curve := int(value(toolkit.VOLCURVE)):
        volumes = engine.curve(curve)
    else:
        levels = np.array([lowest - 1, highest + 1])
        volumes = np.array([levels, levels * np.pi * value(toolkit.TANKDIAM) ** 2 / 4])
    overflows = bool(value(toolkit.CANOVERFLOW))
    return Store(node, True, lowest, highest, value(toolkit.TANKLEVEL), overflows, volumes, np.ones(1))
