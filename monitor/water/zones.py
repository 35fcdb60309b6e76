"""The parts of a network that flow meters and shut pipes close off, for their night flow and water balance."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.districts.metering import District, Metering
from monitor.water.hydraulics.network import LinkKind, Network

METERS_NAMED = 3


def metered_zones(network: Network, site: Site) -> Metering:
    """A zone is named after its first node and its meters.

    One that holds a source or a tank is left out, since its meters don't show what it draws.
    """
    links, nodes = ({name: at for at, name in enumerate(ids)} for ids in (network.link_ids, network.node_ids))
    # Of several meters on one link, the first counts.
    meters = {links[site.sensors[column].element]: int(column) for column in site.columns(SensorKind.FLOW)[::-1]}
    joining = ~(network.closed & (network.link_kinds == LinkKind.PIPE))
    joining[list(meters)] = False
    pairs = network.starts[joining], network.ends[joining]
    _, zone_of = connected_components(sparse.coo_array((np.ones(joining.sum()), pairs), (len(nodes),) * 2), False)

    demands = network.mean_demands()
    usable = set(zone_of[demands > 0]) - {*zone_of[network.junctions :], *zone_of[demands < 0]}
    sides = {column: zone_of[[network.starts[link], network.ends[link]]].tolist() for link, column in meters.items()}
    tags: dict[int, list[str]] = {}
    for column, (start, end) in sorted(sides.items()):
        for zone in usable & {start, end} if start != end else ():
            tags.setdefault(zone, []).append(site.sensors[column].name)
    first_nodes = np.unique(zone_of, return_index=True)[1]
    names = {
        zone: f"{network.node_ids[first_nodes[zone]]} ({', '.join(tags[zone][:METERS_NAMED])})" for zone in sorted(tags)
    }
    logged = {int(column): zone_of[nodes[site.sensors[column].element]] for column in site.columns(SensorKind.PRESSURE)}
    return Metering(
        [District(name) for name in names.values()],
        len(site.sensors),
        {column: (names.get(start), names.get(end)) for column, (start, end) in sides.items() if start != end},
        {column: names[zone] for column, zone in logged.items() if zone in names},
    )
