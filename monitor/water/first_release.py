"""Models of the first release, whose calibration still holds and whose filter is started anew."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from monitor.core.arrays import Floats, Mask
from monitor.core.clock import Micros
from monitor.core.reporting.events import Candidate
from monitor.water.calibration.basis import bases
from monitor.water.calibration.fitting import Calibration, Diagnosis
from monitor.water.calibration.steady_leaks import SteadyLeak
from monitor.water.estimation import field as knowledge
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.estimator import Estimator
from monitor.water.fitted import Fitted, believe_steady_leaks
from monitor.water.hydraulics.engine import KW_PER_HP
from monitor.water.twin import noise
from monitor.water.twin.cache import OperatingPoints
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.linearisation import Baseline
from monitor.water.twin.profile import DemandProfile

# That release kept no odds for a leak that ran throughout the history. Such a leak is reported, and not raised.
STEADY_LOG_ODDS = 3.0
CONFIRMED_LOG_ODDS = 30.0


@dataclass(frozen=True)
class _Baseline:
    link_errors: Floats
    shut: list[int]
    demand_factors: Floats
    losses: Floats
    usual_pressures: Floats
    offsets: Floats
    variances: Floats
    RETIRED_FIELDS: ClassVar = ("reliefs",)


@dataclass(frozen=True)
class _Calibration:
    slot: Micros
    baseline: _Baseline
    routine: DemandProfile
    modes: Mask
    balance_lag: float
    typical_inputs: Floats
    typical_mode: Mask
    RETIRED_FIELDS: ClassVar = ("basis", "error_directions", "loss_spreads", "tripwire")


@dataclass(frozen=True)
class _Findings:
    misses_before: Floats
    misses_after: Floats
    shut: list[tuple[Candidate, ...]] = field(default_factory=list)
    steady_leaks: list[tuple[float, tuple[Candidate, ...]]] = field(default_factory=list)


@dataclass(frozen=True)
class FirstFitted:
    calibration: _Calibration
    findings: _Findings
    track: dict[str, Any]


def upgraded(instruments: Instruments, first: FirstFitted) -> Fitted:
    old, given, network = first.calibration, first.calibration.baseline, instruments.network
    # Pumps of constant power were too strong by the ratio of a kW to a horsepower, and power goes with speed cubed.
    link_errors = given.link_errors - instruments.hydraulics.constant_power * np.log(KW_PER_HP) / 3
    meters = np.full(len(instruments.flow_links), noise.METER_SHARE**2)
    variances = np.insert(given.variances, -instruments.channels, meters)
    loadings = noise.first_loadings(instruments)[:, : min(noise.MOST_DEMAND_MODES, instruments.channels)]
    kept = given.shut, given.demand_factors, given.losses, given.usual_pressures, given.offsets
    baseline = Baseline(link_errors, *kept, variances, loadings=loadings)
    chart = first.track["epoch"]["chart"]
    points = OperatingPoints(
        [old.typical_inputs, *chart["inputs"]], [old.typical_mode, *chart["modes"]], [1.0, *chart["uses"]]
    )
    coordinates = bases(instruments, baseline, points.busiest(instruments.channels), old.slot)
    calibration = Calibration(
        old.slot, baseline, old.routine, old.modes, old.balance_lag, *coordinates, old.typical_inputs, old.typical_mode
    )

    found, names = first.findings, [network.link_ids[pipe] for pipe in network.pipes]
    steady = []
    for flow, candidates in found.steady_leaks:
        listed = {candidate.element: candidate.probability for candidate in candidates}
        steady.append(SteadyLeak(flow, np.array([listed.get(name, 0.0) for name in names]), STEADY_LOG_ODDS))
    estimator = Estimator(instruments, calibration)
    believe_steady_leaks(estimator, steady, 0)
    for leak in first.track["ledger"]["leaks"]:
        log_odds = max(leak["log_odds"], CONFIRMED_LOG_ODDS * leak["confirmed"])
        explanation = knowledge.explanation(log_odds, leak["probabilities"], leak["flow"])
        knowledge.carried(estimator, Cause.LEAK, explanation, leak["onset"], calibrated=False).volume = leak["volume"]
    return Fitted(
        calibration, Diagnosis(found.misses_before, found.misses_after, found.shut, steady), estimator.estimate
    )
