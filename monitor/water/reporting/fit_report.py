"""What `fit` tells an engineer about the model and its history."""

from typing import Any

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import MINUTE, to_rfc3339
from monitor.core.reporting.events import Candidate, rank_candidates
from monitor.core.telemetry.sensors import SensorKind
from monitor.water.calibration.fitting import Diagnosis
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimator
from monitor.water.hydraulics.clock import HOUR_S
from monitor.water.reporting.credence import credence
from monitor.water.reporting.findings import Findings
from monitor.water.twin.instruments import Instruments

WORST_SENSORS = 3
NAMED_CANDIDATES = 3
# A sensor's zero is worth a visit from this many m on.
NOTABLE_OFFSET_M = 0.3
# The χ² of a day's readings at which a leak is raised, with the odds against it and the choice among pipes paid for.
DETECTABLE = 45.0
# Millimetres read as inches give pipes that lose no head, so that no leak shows.
USUAL_DIAMETERS_MM = (15, 2500)
# A model is good enough if a day shows a burst of this share of the demand, and its pressures are right to so many m.
USEFUL_SHARE = 0.1
USEFUL_ERROR_M = 2.0
# More faults than this at the end of a history are likelier to be errors of the model than real.
MOST_FAULTS = 2


def describe_network(instruments: Instruments, trouble: str | None) -> dict[str, Any]:
    network = instruments.network
    used = np.count_nonzero(instruments.gauge_sensors >= 0) + len(instruments.meter_sensors)
    report: dict[str, Any] = {"nodes": len(network.node_ids), "pipes": len(network.pipes), "sensors_in_twin": int(used)}
    if not USUAL_DIAMETERS_MM[0] < (diameter := np.median(network.diameters[network.pipes])) < USUAL_DIAMETERS_MM[1]:
        trouble = f"the median pipe is {diameter:.0f} mm wide; check the file's UNITS, which default to GPM"
    return report | ({"warning": trouble} if trouble else {})


def describe_no_history(instruments: Instruments) -> dict[str, Any]:
    verdict = [
        "Without a history nothing shows how good this model is, and leaks are not sought on the first day.",
        _advice(instruments) or "Two to four weeks of readings would help most.",
    ]
    return {"history": "none; the twin is fitted to the first day of readings", "verdict": verdict}


def describe_fit(estimator: Estimator, diagnosis: Diagnosis) -> dict[str, Any]:
    instruments, calibration, report = estimator.instruments, estimator.calibration, dict[str, Any]()
    heads, metered = len(instruments.head_nodes), instruments.metered
    names = [instruments.site.sensors[sensor].name for sensor in instruments.channel_sensors]
    for label, channels in ("pressure_error_m", slice(heads)), ("flow_error_m3h", slice(heads, metered)):
        if np.isfinite(diagnosis.misses_after[channels]).any():
            before, after = _typical(diagnosis.misses_before[channels]), _typical(diagnosis.misses_after[channels])
            report[label] = {"file_as_given": before, "calibrated": after}
    misses, offsets = np.nan_to_num(diagnosis.misses_after[:heads]), calibration.baseline.offsets[:heads]
    worst = np.argsort(-misses, kind="stable")[:WORST_SENSORS]
    findings, seen = Findings(estimator, None), _short(np.sqrt(DETECTABLE / estimator.daily_energy()))
    pipes, steady = findings.names(Cause.LEAK), len(diagnosis.steady_leaks)
    running = [fault for fault in estimator.estimate.belief.faults if fault.trace.course.end is None]
    report |= {
        "slot_minutes": calibration.slot // MINUTE,
        "demand_over_file": _short(calibration.profile.scales.mean()),
        "pattern_shift_hours": calibration.profile.phase / HOUR_S,
        "worst_sensors_error_m": {names[gauge]: _short(misses[gauge]) for gauge in worst},
        "sensor_offsets_m": {names[g]: _short(offsets[g]) for g in np.flatnonzero(np.abs(offsets) > NOTABLE_OFFSET_M)},
        "typical_leak_seen_in_a_day_m3h": seen,
        "pipes_that_look_shut": [_named(candidates) for candidates in diagnosis.shut],
        "leaks_throughout_history": [
            {"flow_m3h": _short(leak.flow), "pipes": _named(rank_candidates(pipes, leak.shares))}
            for leak in diagnosis.steady_leaks
        ],
        "leaks_begun_in_history": [
            {
                "flow_m3h": _short(fault.explanations[Cause.LEAK].size),
                "onset": to_rfc3339(fault.onset),
                "pipes": _named(rank_candidates(pipes, findings.shares(fault, Cause.LEAK))),
            }
            for fault in running
            if fault.number > steady and credence(fault, Cause.LEAK) > 0.5
        ],
    }
    faults = sum(fault.cause != Cause.DEMAND and credence(fault, fault.cause) > 0.5 for fault in running)
    share = seen / instruments.usual_demand / report["demand_over_file"]
    return report | {"verdict": _verdict(instruments, report, share, faults)}


def _verdict(instruments: Instruments, report: dict[str, Any], share: float, faults: int) -> list[str]:
    error = report.get("pressure_error_m", {}).get("calibrated", 0.0)
    if error > USEFUL_ERROR_M:
        worst = ", ".join(report["worst_sensors_error_m"])
        first, advice = (
            f"This model is not good enough: its pressures stay {error:g} m off.",
            f"Check the nodes, elevations and units of {worst}.",
        )
    elif faults > MOST_FAULTS:
        first = f"This model is in doubt: it takes {faults} faults to explain the history."
        advice = "Unless they are real, check the file's tanks, pumps and valves, or fit on a calmer history."
    else:
        first = "This model is good enough." if share <= USEFUL_SHARE else "This model will find only large leaks."
        advice = _advice(instruments) or "More pressure sensors would help most; `mainsight place` says where."
    seen = report["typical_leak_seen_in_a_day_m3h"]
    return [
        first,
        f"On a typical pipe a day shows a burst of {seen:g} m³/h, which is {share:.1%} of the demand.",
        advice,
    ]


def _advice(instruments: Instruments) -> str | None:
    network = instruments.network
    unread = [
        store.node
        for store, sensor in zip(instruments.stores, instruments.level_sensors, strict=True)
        if store.is_tank and sensor < 0
    ]
    if not len(instruments.site.columns(SensorKind.FLOW)):
        return "A flow meter on each inlet would help most."
    return (
        f"A level sensor on {', '.join(network.node_ids[node] for node in unread[:3])} would help most."
        if unread
        else None
    )


def _typical(misses: Floats) -> float:
    return _short(np.nanmedian(misses))


def _short(number: Any) -> float:
    return float(f"{number:.3g}")


def _named(candidates: tuple[Candidate, ...]) -> dict[str, float]:
    return {candidate.element: candidate.probability for candidate in candidates[:NAMED_CANDIDATES]}
