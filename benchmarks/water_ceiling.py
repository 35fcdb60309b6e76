"""What the sensors of the rough suite can show at best: the estimator, told all but each leak's place.

python -m benchmarks.water_ceiling [SCENARIO ...]

It is given each leak's course, the other leaks, and the true network: every pipe's diameter, roughness and state, and
every node's base demand. What no file holds it learns from the history as usual: the sensors' zeros, the patterns, the
background losses and the noise. Each leak is weighed a week after it has reached its size.
"""

import runpy
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pandas as pd
import wntr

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
SEEDS = {
    **{"ctown-1": 1061, "ctown-2": 1062, "ky4-1": 51, "ky4-2": 52, "ltown-1": 41, "ltown-2": 42},
    **{"modena-1": 21, "modena-2": 22, "net3-1": 31, "net3-2": 32, "uk-1": 11, "uk-2": 12},
}
# With the true network, these doubts about it are cut to a hundredth.
DOUBTS = (
    *(f"calibration.priors.{name}" for name in ("PIPE_RESISTANCE", "AGEING", "NODE_DEMAND", "DISTRICT_DEMAND")),
    "estimation.signatures.CONDUCTANCE_ERROR",
)


def drawn(path, scenario, *options):
    """Run the suite's generator until it has drawn the network and the leaks' pipes, and return its variables."""
    main = runpy.run_path(str(SHARED / "tools/make_field.py"))["main"]
    words = ["make_field", path, "unused", "--seed", SEEDS[scenario.name], *options]
    with patch("sys.argv", list(map(str, words))), patch("wntr.morph.split_pipe", side_effect=InterruptedError):
        try:
            main()
        except InterruptedError as stop:
            return next(f.f_locals for f, _ in traceback.walk_tb(stop.__traceback__) if f.f_code is main.__code__)


def true_network(path, scenario):
    sensors, leaks = (pd.read_csv(scenario / name, dtype=str) for name in ("sensors.csv", "leaks.csv"))
    truth = drawn(path, scenario, "--pressure-sensors", (sensors.kind == "pressure").sum())
    if not truth["sensors"].sensor.equals(sensors.sensor):
        truth = drawn(path, scenario, "--sensors", scenario / "sensors.csv")
    assert list(truth["pipes"]) == list(leaks["pipe"]), f"{scenario.name} was made with another seed"
    network = wntr.network.WaterNetworkModel(str(path))
    for name, pipe in network.pipes():
        true = truth["network"].get_link(name)
        pipe.diameter, pipe.roughness, pipe.initial_status = true.diameter, true.roughness, true.initial_status
    entries = [entry for _, node in network.junctions() for entry in node.demand_timeseries_list if entry.base_value]
    for entry, flow in zip(entries, truth["base"], strict=True):
        entry.base_value = flow / 3600
    network.options.hydraulic.demand_multiplier = 1.0
    return network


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
    model = monitor.fit(
        true_network(path, scenario), sensors=scenario / "sensors.csv", history=scenario / "history.csv"
    )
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
    with ExitStack() as patches:
        for name in (f"monitor.water.{doubt}" for doubt in DOUBTS):
            patches.enter_context(patch(name, resolve_name(name) / 100))
        for scenario in scenarios or sorted(WATER.glob("field/*-[12]")):
            show(scenario.name, judged := list(judge(scenario)))
            rows += judged
    show("all", rows)


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
