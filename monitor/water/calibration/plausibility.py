"""Refusing a history that can't be fitted, or that is plainly not in the units that its sensors declare."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.screening.sizes import likely_units
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.nominal import NominalRun

# For each kind: by what factor a model may be off without a wrong unit being the cause, and how closely another unit
# must then fit.
_TOLERANCES = {SensorKind.PRESSURE: (1.3, 1.12), SensorKind.LEVEL: (2.0, 1.6), SensorKind.FLOW: (2.7, 1.6)}
# Modelled values below these say too little: a pressure or level in m, and a flow as a share of the demand.
LEAST_PRESSURE_M = 10.0
LEAST_LEVEL_M = 1.0
LEAST_FLOW_SHARE = 0.1
# One sensor among others of its unit is refused only for a factor this large; less may be a wrong elevation.
LONE_FACTOR = 2.7
# Sizes are compared at this quantile, because pumps may stand still most of the time.
HIGH = 0.9


def check_history(instruments: Instruments, history: Readings, nominal: NominalRun) -> None:
    if not instruments.metered:
        raise InputError(
            "no sensor can be compared with the model; add a pressure sensor at a junction, or a flow meter"
        )
    if not len(history):
        return
    if np.isnan(history.values[:, instruments.channel_sensors]).all():
        raise InputError("the history has no pressure at a junction and no flow")
    ratios, typical = (_ratios(instruments, history, nominal, quantile) for quantile in (HIGH, 0.5))
    reachable, faults = _reachable(instruments, history, nominal), []
    for (kind, unit), group in ratios.items():
        ratio, tolerated = float(np.median(list(group.values()))), _TOLERANCES[kind][0]
        # While all tanks are full, the pumps raise every pressure. A wrong unit does so all the time.
        if kind == SensorKind.PRESSURE and (medians := typical.get((kind, unit))):
            ratio = min(ratio, float(np.median(list(medians.values()))), key=lambda each: abs(np.log(each)))
        if likely := _likely_unit(kind, unit, ratio, tolerated if len(group) > 2 else max(tolerated, LONE_FACTOR)):
            names = ", ".join(list(group)[:5]) + (f" and {len(group) - 5} more" if len(group) > 5 else "")
            faults.append(f"{names}: {ratio:.3g} times the model's {kind} if in {unit}, but plausible in {likely}")
        elif kind == SensorKind.PRESSURE:
            faults += [
                f"{name}: {ratio:.3g} times the model's {kind} if in {unit}, but plausible in {likely}"
                for name, ratio in group.items()
                if name not in reachable and (likely := _likely_unit(kind, unit, ratio, LONE_FACTOR))
            ]
    if faults:
        raise InputError("the history is not in the units of the sensor table", faults)


def _ratios(
    instruments: Instruments, history: Readings, nominal: NominalRun, quantile: float
) -> dict[tuple[SensorKind, str], dict[str, float]]:
    """Return a quantile of each sensor's values over the model's, by kind and declared unit."""
    network, ratios = instruments.network, dict[tuple[SensorKind, str], dict[str, float]]()
    least = {
        SensorKind.PRESSURE: LEAST_PRESSURE_M,
        SensorKind.LEVEL: LEAST_LEVEL_M,
        SensorKind.FLOW: LEAST_FLOW_SHARE * instruments.usual_demand,
    }
    source = max(_highest_head(instruments, nominal), (instruments.bottoms + instruments.highest).max())
    read, modelled = _sizes(instruments, history, nominal, quantile)
    pressures = instruments.channel_sensors[: len(instruments.head_nodes)]
    modelled[pressures] += _rise(instruments, read[pressures], modelled[pressures])
    for sensor, element, size, expected in zip(
        instruments.site.sensors, instruments.elements, read, modelled, strict=True
    ):
        if sensor.kind == SensorKind.PRESSURE and not network.has_patterns:
            # The file has the peak hour alone. At night the pressures rise towards the highest source's head.
            expected = max(expected, min(size, source - network.elevations[element]))
        if size > 0 and expected > least.get(sensor.kind, np.inf):
            ratios.setdefault((sensor.kind, sensor.unit), {})[sensor.name] = size / expected
    return ratios


def _rise(instruments: Instruments, read: Floats, modelled: Floats) -> float:
    """Return the m by which the tanks seem fuller than in the file's own run.

    That adds the same to all pressures, where a wrong unit multiplies them. It is 0 if a factor fits them better.
    """
    known = (read > 0) & (modelled > LEAST_PRESSURE_M)
    read, modelled = read[known], modelled[known]
    if not len(read):
        return 0.0
    deepest = (instruments.highest - instruments.lowest)[instruments.is_tank].max(initial=0)
    rise, factor = np.median(read - modelled), np.median(read / modelled)
    added, multiplied = (np.median(np.abs(read - each)) for each in (modelled + rise, modelled * factor))
    return float(np.clip(rise, -deepest, deepest)) if added < multiplied else 0.0


def _reachable(instruments: Instruments, history: Readings, nominal: NominalRun) -> set[str]:
    """Name the pressures that are above the model's, but below the highest head in it.

    A tank that is shut off lets the pressure beside it rise to the pumps' head, which the file's run need not show.
    """
    site, highest = instruments.site, _highest_head(instruments, nominal)
    columns = site.columns(SensorKind.PRESSURE)
    read, expected = _sizes(instruments, history, nominal, HIGH)[:, columns]
    possible = (expected < read) & (read < highest - instruments.network.elevations[instruments.elements[columns]])
    return {site.sensors[column].name for column in columns[possible]}


def _sizes(instruments: Instruments, history: Readings, nominal: NominalRun, quantile: float) -> Floats:
    """Return (2, sensors): a quantile of the read and of the modelled values, or 0. Flows count either way."""
    flows, sizes = instruments.site.columns(SensorKind.FLOW), np.zeros((2, len(instruments.site.sensors)))
    for row, values in zip(sizes, (history.values, nominal.slots.values), strict=True):
        for sensor in np.flatnonzero(~np.isnan(values).all(axis=0)).tolist():
            row[sensor] = np.nanquantile(np.abs(values[:, sensor]) if sensor in flows else values[:, sensor], quantile)
    return sizes


def _highest_head(instruments: Instruments, nominal: NominalRun) -> float:
    nodes = instruments.head_nodes
    heads = nominal.slots.values[:, instruments.channel_sensors[: len(nodes)]] + instruments.network.elevations[nodes]
    return float(heads.max(initial=-np.inf))


def _likely_unit(kind: SensorKind, declared: str, ratio: float, tolerated: float) -> str:
    if 1 / tolerated < ratio < tolerated:
        return ""
    return " or ".join(likely_units(kind, declared, ratio, within=_TOLERANCES[kind][1]))
