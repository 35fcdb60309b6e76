"""The net inflows of tanks, as the changes of their levels give them."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.clock import HOUR, Micros
from monitor.water.twin.instruments import Instruments

# Levels further apart in time give no net inflow.
LONGEST_BALANCE = 3 * HOUR
# A tank's mean inflow since the last slot differs from its present one by this share, and by the flow that would
# change its level by this many m an hour.
ROUGH_SHARE = 0.2
ROUGH_M = 0.02
# A switch may have acted since the last reading, so a tank counts as no more than this χ² against a mode.
LOUDEST_TANK = 60.0
# A change at an unknown time between two readings leaves the mean inflow this uncertain, as a share of the change.
SWITCHED_SHARE = 0.35


@dataclass(frozen=True)
class Fillings:
    """For the tanks with a level sensor."""

    volumes: Floats
    """(slots + 1, tanks), beginning with the slot before."""
    hours: Floats
    flows: Floats
    """(slots, tanks): the mean net inflows since the slot before."""


class Balance:
    def __init__(self, instruments: Instruments, lag: float) -> None:
        """`lag` is the weight of a slot's start, against its end, in the flow that changed a tank's level."""
        self._lag, self._stores = lag, instruments.balanced
        self._tanks = tanks = [instruments.stores[store] for store in instruments.balanced]
        self._brims = len(instruments.hydraulics.switches) + instruments.balanced
        self._least, self._most = np.reshape([np.interp([t.lowest, t.highest], *t.volumes) for t in tanks], (-1, 2)).T
        self._rough_flows = ROUGH_M * np.array([np.ptp(tank.volumes[1]) / np.ptp(tank.volumes[0]) for tank in tanks])

    def fillings(self, times: Ints, levels: Floats, earlier: Micros, earlier_volumes: Floats) -> Fillings:
        volumes = np.empty((len(times) + 1, len(self._tanks)))
        volumes[0] = earlier_volumes
        for column, (store, tank) in enumerate(zip(self._stores, self._tanks, strict=True)):
            volumes[1:, column] = np.interp(levels[:, store], *tank.volumes)
        spans = times - np.concatenate([[earlier], times[:-1]])
        hours = np.where((spans > 0) & (spans <= LONGEST_BALANCE), spans / HOUR, np.nan)[:, None]
        return Fillings(volumes, hours, (volumes[1:] - volumes[:-1]) / hours)

    def misfits(self, flows: Floats, modelled: Floats) -> Floats:
        """Return each slot's χ² between the mean inflows and those of a mode, roughly."""
        variances = self._rough_flows**2 + ROUGH_SHARE**2 * np.maximum(flows**2, modelled**2)
        return np.asarray(np.nansum(np.minimum((flows - modelled) ** 2 / variances, LOUDEST_TANK), axis=1))

    def inflows(self, fillings: Fillings, modes: Mask, modelled: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the net inflows at each slot's time, how the modelled ones changed, and what that adds to the error.

        The modes and the modelled inflows begin with the slot before.
        """
        changes, at_brim = modelled[1:] - modelled[:-1], modes[:, self._brims]
        foreseen = fillings.volumes[:-1] + modelled[:-1] * fillings.hours
        filled = ((foreseen < self._least) | (foreseen > self._most)) & ~at_brim[:-1]
        # Nobody knows when, between two readings, a pump started or a tank filled.
        switched = (modes[1:] != modes[:-1]).any(axis=1, keepdims=True)
        inflows = fillings.flows + np.where(switched, 0.5, self._lag) * changes
        diverted = np.abs(np.where(filled, modelled[:-1], 0)).sum(axis=1, keepdims=True)
        inflows[at_brim[1:] | filled] = np.nan
        return inflows, changes, SWITCHED_SHARE * np.nan_to_num(switched * np.abs(changes) + diverted)
