"""The network file run under its own controls: what the sensors would read, and which modes there are."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import DAY, HOUR
from monitor.core.errors import InputError
from monitor.water.hydraulics.clock import wall_seconds
from monitor.water.hydraulics.engine import SolverError
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.gauges import Gauges
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.slots import Slots

# Long enough for tanks to fill and drain.
HOURS = 72
MOST_MODES = 8
MONDAY = 4 * DAY


@dataclass(frozen=True)
class NominalRun:
    slots: Slots
    modes: Mask
    """The commonest first."""
    link_errors: Floats
    """Those that give each pump and valve its usual setting."""
    swings: Floats
    """Of the settings about that, in the same terms."""
    trouble: str | None
    """Why the file is not to be trusted, if it runs dry or can't be solved."""


def nominal_run(instruments: Instruments) -> NominalRun:
    network, site = instruments.network, instruments.site
    times = MONDAY + HOUR * np.arange(HOURS)
    gauges, values, running = Gauges(network, site.sensors), list[Floats](), Counter[tuple[bool, ...]]()
    settings, trouble = [], None
    try:
        with ExtendedPeriod(network) as run:
            for _ in run.follow_patterns(int(wall_seconds(times, site.timezone)[0]), HOURS):
                if trouble is None and (cause := run.trouble()):
                    trouble = f"under its own controls the model fails after {len(values)} h: {cause}"
                values.append(gauges.read(run))
                flowing = run.flows() != 0
                running[tuple(flowing[instruments.hydraulics.switches])] += 1
                settings.append(run.settings() * flowing)
    except SolverError as error:
        if not values:
            raise InputError(f"EPANET can't solve the network of {site.name} ({error})") from error
        trouble = trouble or f"under its own controls EPANET can't solve the model after {len(values)} h ({error})"
    modes = [[*mode, *[False] * len(instruments.stores)] for mode, _ in running.most_common(MOST_MODES)]
    times = times[: len(values)]
    slots = Slots(times, np.array(values), times)
    return NominalRun(slots, np.array(modes, bool), *instruments.hydraulics.schedule(np.array(settings)), trouble)
