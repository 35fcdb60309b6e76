"""What `fit` tells an engineer about the model and its history."""

from typing import Any

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import MINUTE, to_rfc3339
from monitor.core.events import Candidate
from monitor.water.announcer import Announcer
from monitor.water.detector import Fitted
from monitor.water.instruments import Instruments
from monitor.water.routine import HOUR_S

WORST_SENSORS = 3
NAMED_CANDIDATES = 3
# A sensor's zero is worth a visit from this many m on.
NOTABLE_OFFSET_M = 0.3
# The χ² of a day's readings at which a leak is found, with the odds against it and the choice among pipes paid for.
DETECTABLE = 30.0
# Millimetres read as inches give pipes that lose no head, so that no leak shows.
USUAL_DIAMETERS_MM = (15, 2500)


def describe_fit(instruments: Instruments, fitted: Fitted | None) -> dict[str, Any]:
    network, sensors = instruments.network, instruments.site.sensors
    used = np.count_nonzero(instruments.gauge_sensors >= 0) + len(instruments.meter_sensors)
    report: dict[str, Any] = {"nodes": len(network.node_ids), "pipes": len(network.pipes), "sensors_in_twin": int(used)}
    if not USUAL_DIAMETERS_MM[0] < (diameter := np.median(network.diameters[network.pipes])) < USUAL_DIAMETERS_MM[1]:
        report["warning"] = f"the median pipe is {diameter:.0f} mm wide; check the file's UNITS, which default to GPM"
    if fitted is None:
        return report | {"history": "none; the twin is fitted to the first day of readings"}
    calibration, findings = fitted.calibration, fitted.findings
    heads, metered = len(instruments.head_nodes), instruments.metered
    names = [sensors[sensor].name for sensor in instruments.channel_sensors]
    for label, channels in ("pressure_error_m", slice(heads)), ("flow_error_m3h", slice(heads, metered)):
        if np.isfinite(findings.misses_after[channels]).any():
            before, after = _typical(findings.misses_before[channels]), _typical(findings.misses_after[channels])
            report[label] = {"file_as_given": before, "calibrated": after}
    worst = np.argsort(-np.nan_to_num(findings.misses_after[:heads]), kind="stable")[:WORST_SENSORS]
    offsets = calibration.baseline.offsets[:heads]
    sizes = np.linalg.norm(calibration.basis.nodes[:, : network.junctions], axis=0)
    announcer = Announcer(instruments)
    return report | {
        "slot_minutes": calibration.slot // MINUTE,
        "demand_over_file": _short(calibration.routine.scales.mean()),
        "pattern_shift_hours": calibration.routine.phase / HOUR_S,
        "worst_sensors_error_m": {names[gauge]: _short(np.nan_to_num(findings.misses_after[gauge])) for gauge in worst},
        "sensor_offsets_m": {names[g]: _short(offsets[g]) for g in np.flatnonzero(np.abs(offsets) > NOTABLE_OFFSET_M)},
        "typical_leak_seen_in_a_day_m3h": _short(np.sqrt(DETECTABLE) / max(float(np.median(sizes)), 1e-9)),
        "pipes_that_look_shut": [_named(candidates) for candidates in findings.shut],
        "leaks_throughout_history": [
            {"flow_m3h": _short(flow), "pipes": _named(candidates)} for flow, candidates in findings.steady_leaks
        ],
        "leaks_begun_in_history": [
            {
                "flow_m3h": _short(leak.flow),
                "onset": to_rfc3339(leak.onset),
                "pipes": _named(announcer.leak(leak).candidates),
            }
            for leak in fitted.track.ledger.leaks
        ],
    }


def _typical(misses: Floats) -> float:
    return _short(np.nanmedian(misses))


def _short(number: Any) -> float:
    return float(f"{number:.3g}")


def _named(candidates: tuple[Candidate, ...]) -> dict[str, float]:
    return {candidate.element: candidate.probability for candidate in candidates[:NAMED_CANDIDATES]}
