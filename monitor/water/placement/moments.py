"""A few moments that stand for a usual day, and what the twin would see of leaks and of noise at each."""

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import HOUR
from monitor.core.telemetry.sensors import Sensor, Site
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.solver import Boundary, Hydraulics
from monitor.water.twin import noise
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Baseline, Linearisation

# Each moment stands for the mean of the hourly readings around it.
HOURS = (3, 9, 15, 21)
READINGS = 24 // len(HOURS)


def usual_boundaries(hydraulics: Hydraulics) -> list[Boundary]:
    """Run the file's first day under its own controls, and note the boundary at each of `HOURS`."""
    network, boundaries = hydraulics.network, []
    stores = slice(network.junctions, None)
    with ExtendedPeriod(network) as run:
        for hour in run.follow_patterns(0, HOURS[-1] + 1):
            if hour in HOURS:
                demands, heads = network.demands_at(hour * HOUR_S), run.heads()[stores]
                running = run.flows()[hydraulics.switches] != 0
                boundaries.append(Boundary(demands, heads, running, np.zeros(len(heads), np.int64)))
    return boundaries


def views(
    hydraulics: Hydraulics, boundaries: list[Boundary], sensors: tuple[Sensor, ...], pipes: Ints
) -> tuple[Floats, Floats]:
    """Return the answer to 1 m³/h lost on each pipe (moments, channels, pipes), and the noise's covariance.

    The channels are the twin's, with pressures first and in the sensors' order. The noise is what the twin assumes
    before it has learned any, for a mean of `READINGS` slots. A tank without a level sensor may have any head.
    """
    network = hydraulics.network
    instruments = Instruments(hydraulics, Site("water", "", "UTC", "", sensors), most_pressures=len(sensors))
    baseline, unread = _file_as_given(instruments), instruments.is_tank & (instruments.level_sensors < 0)
    signatures, covariances = [], []
    for hour, boundary in zip(HOURS, boundaries, strict=True):
        multipliers = network.multipliers(np.array([hour * HOUR_S]))[0]
        inputs = np.r_[multipliers, boundary.demands[instruments.meter_nodes], boundary.heads]
        linear = Linearisation(instruments, baseline, inputs, np.r_[boundary.running, boundary.brims != 0])
        unknown = linear.unknowns[:, instruments.channels :][:, unread]
        of_a_slot = linear.causes.covariance(baseline.variances) + linear.outputs_per_mode.T @ linear.outputs_per_mode
        covariances.append(of_a_slot / READINGS + unknown @ unknown.T)
        signatures.append((linear.to_demand[:, network.starts[pipes]] + linear.to_demand[:, network.ends[pipes]]) / 2)
    return np.array(signatures, float), np.array(covariances)


def _file_as_given(instruments: Instruments) -> Baseline:
    nodes, links = len(instruments.network.node_ids), len(instruments.network.link_ids)
    return Baseline(
        link_errors=np.zeros(links),
        switched=[],
        demand_factors=np.ones(len(instruments.entry_nodes)),
        losses=np.zeros(nodes),
        usual_pressures=np.ones(nodes),
        offsets=np.zeros(len(instruments.gauge_sensors)),
        variances=noise.first_variances(instruments, HOUR, np.zeros(links)),
        loadings=noise.first_loadings(instruments)[:, : noise.MOST_DEMAND_MODES],
    )
