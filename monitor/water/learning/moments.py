"""A few moments that stand for a usual day, and what sensors would see of leaks and of noise at each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.telemetry.sensors import Sensor, SensorKind
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.extended_period import ExtendedPeriod, Gauges
from monitor.water.hydraulics.laplacian import Laplacian
from monitor.water.hydraulics.network import Network, NodeKind
from monitor.water.hydraulics.solver import Boundary, Hydraulics

# Each stands for the mean of the six hours around it.
HOURS = (3, 9, 15, 21)

# How far such a mean strays from a calibrated model. Households draw independently, which gives a node's demand a
# variance of this many m³/h times itself...
HOUSEHOLD_M3H = 0.002
# ...and there are shares that each node, and all nodes together, are off by.
NODE_SHARE = 0.03
COMMON_SHARE = 0.05
# Of links' resistances and settings, as `Hydraulics.adjust` defines their errors.
LINK_ERROR = 0.02
# In m. A tank's level is known only through sensors.
TANK_HEAD_M = 1.0
RESERVOIR_HEAD_M = 0.02
PRESSURE_NOISE_M = 0.005
# A meter is off by a share of its flow, and a little more in m³/h.
METER_SHARE = 0.005
METER_NOISE_M3H = 0.05


def usual_boundaries(hydraulics: Hydraulics) -> list[Boundary]:
    """Run the file's first day under its own controls, and note the boundary at each of `HOURS`."""
    network, boundaries = hydraulics.network, []
    stores = slice(network.junctions, None)
    with ExtendedPeriod(network) as run:
        for hour in range(HOURS[-1] + 1):
            demands = network.multipliers(np.array([hour * HOUR_S]))[0] @ network.base_demands
            run.set_demands(demands)
            run.solve()
            if hour in HOURS:
                heads, running = run.heads()[stores], run.flows()[hydraulics.switches] != 0
                boundaries.append(Boundary(demands, heads, running, np.zeros(len(heads), np.int64)))
            run.advance(HOUR_S)
    return boundaries


@dataclass(frozen=True)
class Channels:
    """Heads at `nodes`, followed by weighted sums of flows (sums, links)."""

    nodes: Ints
    flow_weights: Floats
    metered_nodes: Ints
    """Their demands are known."""

    @classmethod
    def of(cls, network: Network, sensors: Sequence[Sensor], more_nodes: Ints) -> "Channels":
        """`more_nodes` come first. A tank's level also tells what flows into it."""
        elements = Gauges(network, sensors).elements.astype(np.int64)

        def measuring(*kinds: SensorKind) -> Ints:
            return np.unique(elements[np.array([sensor.kind in kinds for sensor in sensors], bool)])

        nodes = measuring(SensorKind.PRESSURE, SensorKind.LEVEL)
        tanks = nodes[network.node_kinds[nodes] == NodeKind.TANK, None]
        meters = measuring(SensorKind.FLOW)[:, None] == np.arange(len(network.link_ids))
        weights = np.vstack([meters, 1.0 * (network.ends == tanks) - (network.starts == tanks)])
        return cls(np.r_[more_nodes, nodes], weights, measuring(SensorKind.DEMAND))


def view(network: Network, laplacian: Laplacian, channels: Channels, pipes: Ints) -> tuple[Floats, Floats]:
    """Return the channels' answer to 1 m³/h lost on each pipe (channels, pipes), and their noise covariance."""
    solution = laplacian.solution
    response = laplacian.response(channels.nodes, channels.flow_weights)
    demands = solution.boundary.demands.clip(0)
    demands[channels.metered_nodes] = 0
    is_tank = network.node_kinds[network.junctions :] == NodeKind.TANK
    flows = np.abs(channels.flow_weights) @ np.abs(solution.flows)
    own = np.r_[np.full(len(channels.nodes), PRESSURE_NOISE_M), METER_NOISE_M3H + METER_SHARE * flows]
    covariance = np.diag(own**2)
    for answers, spreads in (
        (response.to_demand, np.sqrt(HOUSEHOLD_M3H * demands + (NODE_SHARE * demands) ** 2)),
        (response.to_demand @ demands[:, None], COMMON_SHARE),
        (response.to_push, LINK_ERROR * laplacian.error_pushes),
        (response.to_head, np.where(is_tank, TANK_HEAD_M, RESERVOIR_HEAD_M)),
    ):
        noise = answers * spreads
        covariance += noise @ noise.T
    return (response.to_demand[:, network.starts[pipes]] + response.to_demand[:, network.ends[pipes]]) / 2, covariance
