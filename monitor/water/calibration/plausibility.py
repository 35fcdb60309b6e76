"""Refusing a history that can't be fitted, or that is plainly not in the units that its sensors declare."""

import numpy as np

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


def check_history(instruments: Instruments, history: Readings, nominal: NominalRun) -> None:
    if not instruments.metered:
        raise InputError(
            "no sensor can be compared with the model; add a pressure sensor at a junction, or a flow meter"
        )
    if not len(history):
        return
    if np.isnan(history.values[:, instruments.channel_sensors]).all():
        raise InputError("the history has no pressure at a junction and no flow")
    least = {
        SensorKind.PRESSURE: LEAST_PRESSURE_M,
        SensorKind.LEVEL: LEAST_LEVEL_M,
        SensorKind.FLOW: LEAST_FLOW_SHARE * instruments.usual_demand,
    }
    ratios: dict[tuple[SensorKind, str], dict[str, float]] = {}
    # A tank that is shut off lets the pressure beside it rise to the pumps' head, which the file's run need not show.
    elevations, nodes = instruments.network.elevations, instruments.head_nodes
    heads = nominal.slots.values[:, instruments.channel_sensors[: len(nodes)]] + elevations[nodes]
    highest, reachable = heads.max(initial=-np.inf), set()
    # A file without patterns has the peak hour alone. At night the pressures rise towards the highest source's head.
    designed = not any(map(np.ptp, instruments.network.patterns))
    source = max(highest, (instruments.bottoms + instruments.highest).max())
    for sensor, element, read, modelled in zip(
        instruments.site.sensors, instruments.elements, history.values.T, nominal.slots.values.T, strict=True
    ):
        if sensor.kind in least and len(read := read[~np.isnan(read)]):
            # High values are compared, because pumps stand still and tanks run low for any share of the time.
            usual, expected = (float(np.quantile(np.abs(values), 0.9)) for values in (read, modelled))
            if designed and sensor.kind == SensorKind.PRESSURE:
                expected = float(np.clip(usual, expected, max(expected, source - elevations[element])))
            if usual > 0 and expected > least[sensor.kind] and np.median(modelled) >= 0:
                ratios.setdefault((sensor.kind, sensor.unit), {})[sensor.name] = usual / expected
                if sensor.kind == SensorKind.PRESSURE and expected < usual < highest - elevations[element]:
                    reachable.add(sensor.name)
    faults = []
    for (kind, unit), group in ratios.items():
        ratio, tolerated = float(np.median(list(group.values()))), _TOLERANCES[kind][0]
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


def _likely_unit(kind: SensorKind, declared: str, ratio: float, tolerated: float) -> str:
    if 1 / tolerated < ratio < tolerated:
        return ""
    return " or ".join(likely_units(kind, declared, ratio, within=_TOLERANCES[kind][1]))
