"""What each sensor is to the twin: a part of its boundary, or a channel that it must predict."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.water.hydraulics.gauges import Gauges
from monitor.water.hydraulics.laplacian import Wiring
from monitor.water.hydraulics.network import LinkKind, Network, NodeKind
from monitor.water.hydraulics.paths import Paths
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.twin.slots import Steadiness

# The filter's time grows with the cube of its channels. Beyond this many, a well-spread choice is used.
MOST_PRESSURE_CHANNELS = 150
# A pump runs when it moves water in its narrowest pipe this fast, in m/s, or this share of the network's demand.
RUNNING_VELOCITY = 0.05
RUNNING_SHARE = 0.01
# Demand is taken to move together within each of this many patches of the network.
MOST_PATCHES = 64
# Within a slot, demand alone seldom moves a pressure by this many m, or a flow by this share of itself and this share
# of the network's demand together.
STEADY_M = 0.3
STEADY_FLOW_SHARE = 0.2
STEADY_DEMAND_SHARE = 0.002


class Instruments:
    """A network with its sensors.

    *Channels* are heads, then flows, then the net inflow of each tank with a level sensor. *Gauges* are what can
    have an offset: the sensor of each head and flow channel, then the head of each reservoir and tank. The twin's
    *inputs* are the multiplier of each demand pattern, the metered demands, and those heads.
    """

    def __init__(self, hydraulics: Hydraulics, site: Site, most_pressures: int = MOST_PRESSURE_CHANNELS) -> None:
        self.hydraulics, self.site = hydraulics, site
        self.network = network = hydraulics.network
        self.wiring, self.paths = Wiring(network), Paths(network)
        self.stores = stores = hydraulics.stores
        gauges = Gauges(network, site.sensors)
        self.densities, self.elements = gauges.densities, gauges.elements
        """The node or link of each sensor."""

        # A pressure sensor on a tank reads its level. The first on each sets its head, and any others check that.
        heads = site.columns(SensorKind.PRESSURE, SensorKind.LEVEL)
        heads = heads[network.node_kinds[self.elements[heads]] != NodeKind.RESERVOIR]
        self.level_sensors = self._first_on(np.array([store.node for store in stores]), heads)
        """For each store, or -1."""
        heads = np.setdiff1d(heads, self.level_sensors)
        if len(heads) > most_pressures:
            heads = heads[self.paths.spread(self.elements[heads], most_pressures)]
        flows = site.columns(SensorKind.FLOW)
        self.head_nodes, self.flow_links = self.elements[heads], self.elements[flows]
        self.channel_sensors = np.r_[heads, flows]
        self.gauge_sensors = np.r_[self.channel_sensors, self.level_sensors]
        self.balanced = np.flatnonzero(self.level_sensors >= 0)
        """The stores whose net inflow is a channel."""
        self.metered = len(self.channel_sensors)
        self.channels = self.metered + len(self.balanced)
        self.flow_weights = np.zeros((self.channels - len(heads), len(network.link_ids)))
        self.flow_weights[np.arange(len(flows)), self.flow_links] = 1
        self.flow_weights[len(flows) :] = -self.wiring.outflows[network.junctions + self.balanced].toarray()

        demands = site.columns(SensorKind.DEMAND)
        self.meter_nodes = np.unique(self.elements[demands])
        self.meter_sensors = self._first_on(self.meter_nodes, demands)
        unmetered = network.base_demands.copy()
        unmetered[:, self.meter_nodes] = 0
        self.entry_patterns, self.entry_nodes = np.nonzero(unmetered)
        self.entry_demands = unmetered[self.entry_patterns, self.entry_nodes]
        """The unmetered base demands, one an entry."""
        self.patterns = len(network.patterns)
        self.first_head = self.patterns + len(self.meter_nodes)
        """Where the heads start among the inputs."""

        self.usual_demand = max(float(np.maximum(network.mean_demands(), 0).sum()), 1.0)
        """In m³/h. Sizes of leaks and errors are in proportion to it."""
        self.leak_elevations = _leak_elevations(network)
        self.is_tank = np.array([store.is_tank for store in stores])
        self.bottoms = network.elevations[network.junctions :]
        self.lowest, self.highest = np.array([(store.lowest, store.highest) for store in stores], float).T
        self.switch_sensors = self._first_on(hydraulics.switches, flows)
        gauge_of = {sensor: gauge for gauge, sensor in enumerate(self.channel_sensors.tolist())}
        self.switch_gauges = np.array([gauge_of.get(sensor, -1) for sensor in self.switch_sensors.tolist()], np.int64)
        self.metered_pumps = (self.switch_gauges >= 0) & (network.link_kinds[hydraulics.switches] == LinkKind.PUMP)
        self.running_flows = np.array([self._running_flow(link) for link in hydraulics.switches.tolist()])
        self.devices = np.flatnonzero(
            ~np.isin(network.link_kinds, [LinkKind.CHECKED_PIPE, LinkKind.PIPE, LinkKind.TCV, LinkKind.GPV])
        )
        """The pumps and the regulating valves."""

    @cached_property
    def patches(self) -> tuple[sparse.csr_array, Floats]:
        """Return (patches, nodes), 1 for the consumers nearest to each of some far-flung ones, and the m between."""
        consumers = np.unique(self.entry_nodes[self.entry_demands > 0])
        if not len(consumers):
            consumers = np.arange(self.network.junctions)
        centres = consumers[self.paths.spread(consumers, min(MOST_PATCHES, len(consumers)))]
        metres = dijkstra(self.paths.graph, indices=centres)
        members = np.ones(len(consumers)), (metres[:, consumers].argmin(axis=0), consumers)
        return sparse.csr_array(members, metres.shape), metres[:, centres]

    @cached_property
    def patch_demands(self) -> sparse.csr_array:
        """(patches, nodes): the mean unmetered demand, in m³/h."""
        return sparse.csr_array(self.patches[0] * self.network.mean_demands().clip(0))

    @cached_property
    def steadiness(self) -> Steadiness:
        heads, flows = np.split(self.channel_sensors, [len(self.head_nodes)])
        amounts, shares = np.full(len(self.site.sensors), np.inf), np.zeros(len(self.site.sensors))
        amounts[heads], amounts[flows] = STEADY_M, STEADY_DEMAND_SHARE * self.usual_demand
        shares[flows] = STEADY_FLOW_SHARE
        return Steadiness(amounts, shares)

    def outputs(self, heads: Floats, flows: Floats) -> Floats:
        """Turn heads (..., nodes) and flows (..., links) into channels."""
        return np.concatenate([heads[..., self.head_nodes], flows @ self.flow_weights.T], axis=-1)

    def pick(self, values: Floats, sensors: Ints) -> Floats:
        """Take the columns of some sensors, and NaN for -1."""
        return np.where(sensors >= 0, values[:, sensors], np.nan)

    def _first_on(self, elements: Ints, sensors: Ints) -> Ints:
        first = {int(self.elements[sensor]): int(sensor) for sensor in sensors[::-1]}
        return np.array([first.get(element, -1) for element in elements.tolist()], np.int64)

    def _running_flow(self, link: int) -> float:
        network = self.network
        ends = [network.starts[link], network.ends[link]]
        beside: Mask = (np.isin(network.starts, ends) | np.isin(network.ends, ends)) & (network.diameters > 0)
        narrowest = self.hydraulics.head_loss.unit_flows[beside].min(initial=np.inf)
        return float(min(RUNNING_VELOCITY * narrowest, RUNNING_SHARE * self.usual_demand))


def _leak_elevations(network: Network) -> Floats:
    """Return the mean height of the middles of each node's pipes, which is where the leaks that it stands for are."""
    ends = np.stack([network.starts, network.ends])[:, network.pipes]
    # A reservoir's elevation is that of its surface, not of its pipe.
    grounded = np.where(network.node_kinds[ends] == NodeKind.RESERVOIR, ends[::-1], ends)
    middles, nodes = np.tile(network.elevations[grounded].mean(axis=0), 2), len(network.node_ids)
    counts = np.bincount(ends.ravel(), minlength=nodes)
    return np.where(counts, np.bincount(ends.ravel(), middles, nodes) / np.maximum(counts, 1), network.elevations)
