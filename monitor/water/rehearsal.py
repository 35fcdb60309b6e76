"""The network file run under its own controls: what the sensors would read, and which modes there are."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, HOUR
from monitor.core.errors import InputError
from monitor.water.engine import SolverError
from monitor.water.instruments import Instruments
from monitor.water.learning.replica import Gauges, Replica
from monitor.water.routine import HOUR_S, wall_seconds
from monitor.water.slots import Slots

# Long enough for tanks to fill and drain.
HOURS = 72
MOST_MODES = 8
MONDAY = 4 * DAY


@dataclass(frozen=True)
class Rehearsal:
    slots: Slots
    modes: Mask
    """The commonest first."""
    link_errors: Floats
    """Those that give each pump and valve its usual setting."""
    swings: Floats
    """Of the settings about that, in the same terms."""


def rehearse(instruments: Instruments) -> Rehearsal:
    network, site = instruments.network, instruments.site
    times = MONDAY + HOUR * np.arange(HOURS)
    gauges, values, running = Gauges(network, site.sensors), [], Counter[tuple[bool, ...]]()
    settings = []
    try:
        with Replica(network) as replica:
            for seconds in wall_seconds(times, site.timezone).tolist():
                replica.set_clock(seconds)
                replica.set_demands(network.multipliers(np.array([seconds]))[0] @ network.base_demands)
                replica.solve()
                values.append(gauges.read(replica))
                flowing = replica.flows() != 0
                running[tuple(flowing[instruments.hydraulics.switches])] += 1
                settings.append(replica.settings() * flowing)
                replica.advance(HOUR_S)
    except SolverError as error:
        if not values:
            raise InputError(f"EPANET can't solve the network of {site.name} ({error})") from error
    modes = [[*mode, *[False] * len(instruments.stores)] for mode, _ in running.most_common(MOST_MODES)]
    times = times[: len(values)]
    slots = Slots(times, np.array(values), times)
    return Rehearsal(slots, np.array(modes, bool), *instruments.hydraulics.schedule(np.array(settings)))
