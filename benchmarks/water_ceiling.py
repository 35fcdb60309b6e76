"""What the sensors of the rough suite can show at best: the estimator, told each leak's course and all other leaks.

python -m benchmarks.water_ceiling [SCENARIO ...]

Each leak is weighed a week after it has reached its size. The network is the calibrated one, not the true one.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import monitor
from benchmarks.common import SHARED
from monitor.core.clock import DAY, HOUR, from_rfc3339
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.estimator import Estimator
from monitor.water.estimation.faults import Trace
from monitor.water.estimation.field import explanation
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.reporting.credence import untempered
from monitor.water.reporting.dispatch import Dispatch
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.slots import to_slots

WATER = SHARED / "data/water"
BLOCK_SLOTS = 4


def true_course(leak):
    """The suite's leaks grow with the square of time, which three straight pieces follow."""
    start, end = (from_rfc3339(time.replace(" ", "T")) for time in (leak.start, leak.end))
    if not leak.growth_days:
        return Course(np.array([start - HOUR // 2]), np.zeros(1, bool), np.ones(1), end=end + HOUR // 2)
    times = start + (np.arange(4) * leak.growth_days * DAY / 3).astype(int)
    return Course(times, np.ones(4, bool), np.array([1, 2, 2, -5]) / 3 / leak.growth_days, end=end + HOUR // 2)


def believe(estimator, pipe, flow, course):
    signatures = estimator.causes.signatures
    fault = estimator.estimate.belief.propose(
        Trace(course, flow * signatures.pipes[:, pipe], 0 * signatures.pipes[:, :0])
    )
    fault.cause, fault.explanations = (
        Cause.LEAK,
        {Cause.LEAK: explanation(1e3, np.eye(1, len(signatures.log_prior), pipe)[0], flow)},
    )
    estimator.estimate.belief.faults.append(fault)
    return fault


def judge(scenario):
    """Yield for each leak: whether it shows, whether the best pipe is within 300 m, and the area's share."""
    path = WATER / "networks" / (scenario / "network.txt").read_text().strip()
    model = monitor.fit(path, sensors=scenario / "sensors.csv", history=scenario / "history.csv")
    network, fitted = model.network, model.parameters.twin.learned
    estimator = Estimator(Instruments(Hydraulics(network), model.site), fitted.calibration, fitted.estimate)
    search, dispatch, due = estimator.search, Dispatch(network, estimator.instruments.paths), []
    for leak in pd.read_csv(scenario / "leaks.csv", dtype={"pipe": str}).query("not old").itertuples():
        pipe, course = network.pipes.tolist().index(network.link_ids.index(leak.pipe)), true_course(leak)
        flow = pd.read_parquet(scenario / "leak_flows.parquet")[leak.pipe][lambda flows: flows > 0][-48:].mean()
        due.append(
            (min(course.times[-1] + 7 * DAY, course.end - DAY), pipe, flow, believe(estimator, pipe, flow, course))
        )
    slots = to_slots(Readings.join(read_readings(scenario / "live.parquet", model.site)), HOUR)
    for time, pipe, flow, fault in sorted(due, key=lambda entry: entry[0]):
        while len(slots) and search.now < time:
            estimator.source.add(slots[:BLOCK_SLOTS], estimator.estimate.variances)
            slots = slots[BLOCK_SLOTS:]
        given = search.regression.given([other.trace for other in search.belief.faults if other is not fault])
        found = estimator.causes.as_leak(search.evidence(given, fault.trace.course), flow)
        reached, length = (
            dispatch.reach(dispatch.lead(found.probabilities)[0]),
            dispatch.search_area(found.probabilities)[1],
        )
        shows = found.log_odds > untempered(np.log(9))
        yield shows, pipe in reached, length / network.lengths[network.pipes].sum()


def show(label, rows):
    (shows, near, _), area = np.mean(rows, axis=0), np.median(rows, axis=0)[2]
    print(f"{label:10}{len(rows):3} leaks: {shows:.2f} show, {near:.2f} within 300 m, area {area:.3f}", flush=True)


def main(scenarios):
    if not WATER.is_dir():
        sys.exit(f"needs the measurement data in {SHARED}")
    rows = []
    for scenario in scenarios or sorted(WATER.glob("field/*-[12]")):
        show(scenario.name, judged := list(judge(scenario)))
        rows += judged
    show("all", rows)


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
