"""The setting that each pump and valve usually works at, which the file's controls and rules may decide."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.engine import Engine, SolverError
from monitor.water.hydraulics.extended_period import ExtendedPeriod
from monitor.water.hydraulics.network import LinkKind, Network, read_pattern

ACTIVE = 2
"""The status of a valve that holds its setting; 0 is closed and 1 is open."""
# Long enough for tanks to fill and drain, so that most controls have acted.
HOURS = 72


def working_settings(engine: Engine, network: Network) -> tuple[Floats, Mask]:
    """Return (links,): each pump's speed or valve's setting while it is not closed, and which links heed theirs.

    A valve that the file holds wide open has a setting but does not heed it.
    """
    kinds = network.link_kinds
    settings = engine.link_values(toolkit.INITSETTING)
    pumps, valves = kinds == LinkKind.PUMP, (kinds > LinkKind.PUMP) & (kinds != LinkKind.GPV)
    regulating = pumps | ((engine.link_values(toolkit.INITSTATUS) == ACTIVE) & valves)
    # A valve that starts closed takes the setting that a control would open it with.
    for link, setting in _commanded_settings(engine):
        if valves[link] and network.closed[link] and not regulating[link] and 0 < setting < toolkit.SET_OPEN:
            settings[link], regulating[link] = setting, True
    if len(controlled := np.flatnonzero(valves & (engine.link_values(toolkit.LINK_INCONTROL) > 0))):
        for link, seen in zip(controlled.tolist(), _settings_in_use(network)[:, controlled].T, strict=True):
            # EPANET gives a setting of 0 to a valve that is held wide open.
            if len(seen := seen[~np.isnan(seen)]):
                if not (regulating[link] and settings[link] > 0):
                    settings[link] = np.median(seen)
                regulating[link] = np.median(seen) > 0
    for pump in np.flatnonzero(pumps).tolist():
        if pattern := int(toolkit.getlinkvalue(engine.project, pump + 1, toolkit.LINKPATTERN)):
            speeds = read_pattern(engine, pattern)
            settings[pump] = np.median(speeds[speeds > 0]) if speeds.any() else 0.0
    settings[pumps & (settings <= 0)] = 1.0
    return np.where(regulating, settings, 0.0), regulating


def _commanded_settings(engine: Engine) -> list[tuple[int, float]]:
    """List the link and the setting of every control and of every action of a rule."""
    project = engine.project
    controls = range(1, toolkit.getcount(project, toolkit.CONTROLCOUNT) + 1)
    commands = [toolkit.getcontrol(project, control)[1:3] for control in controls]
    for rule in range(1, toolkit.getcount(project, toolkit.RULECOUNT) + 1):
        _, thens, elses, _ = toolkit.getrule(project, rule)
        for count, action in (thens, toolkit.getthenaction), (elses, toolkit.getelseaction):
            commands += [action(project, rule, number)[::2] for number in range(1, count + 1)]
    return [(link - 1, setting) for link, setting in commands]


@lru_cache(1)  # a command makes several `Hydraulics` of one network
def _settings_in_use(network: Network) -> Floats:
    """Run the file under its own controls, and return (hours, links): the settings, NaN where no water flows."""
    settings = [np.full(len(network.link_ids), np.nan)]
    with ExtendedPeriod(network) as run, suppress(SolverError):
        settings.extend(np.where(run.flows() != 0, run.settings(), np.nan) for _ in run.follow_patterns(0, HOURS))
    return np.array(settings)
