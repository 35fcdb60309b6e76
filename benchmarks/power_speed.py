"""Speed and memory of the power detector, in CPU time on one core. Needs Linux.

python -m benchmarks.power_speed
"""

import importlib.util
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import monitor
from benchmarks.common import cpu_seconds
from monitor.core.clock import MINUTE, SECOND
from monitor.core.telemetry.readings import Readings
from monitor.model.fitting import survey
from monitor.power.physics.channels import UNITS, terminal_names
from simulators.scenario import Fault, FaultKind, Filters, Scenario
from simulators.simulation import Simulation, readings_frame

RATE = 60
CASES = Path(importlib.util.find_spec("pandapower").origin).parent / "networks" / "power_system_test_case_jsons"


def simulated(model, minutes, start=2 * MINUTE, **options):
    scenario = Scenario(start, int(minutes * MINUTE), SECOND / RATE, **options)
    return Readings.join(Simulation(model, scenario).readings())


def fitted(case, share=1.0, all_signals=False):
    path = CASES / f"{case}.json"
    grid = survey(path, None).network
    sensors = sensor_table(random_buses(grid, share, seed=0), grid if all_signals else None)
    bare = survey(path, sensors)
    return monitor.fit(path, sensors=sensors, history=readings_frame(simulated(bare, 1, start=0), bare.site))


def random_buses(grid, share, seed):
    count = len(grid.buses)
    return [grid.buses[bus] for bus in np.sort(np.random.default_rng(seed).permutation(count)[: round(share * count)])]


def sensor_table(buses, grid=None):
    """Angles alone, or with the grid all that the PMUs send."""
    rows = [(f"A_{bus}", "angle", bus, "deg") for bus in buses]
    if grid:
        ends = [end for end in terminal_names(grid) if end.split("-")[0] in buses]
        places = {kind: ends if "current" in kind else buses for kind in UNITS if kind != "angle"}
        rows += [(f"{kind}_{at}", str(kind), at, UNITS[kind]) for kind, own in places.items() for at in own]
    return pd.DataFrame(rows, columns=["sensor", "kind", "element", "unit"])


def bare_loop(angles, block):
    whitener, scatter = np.linalg.cholesky(np.eye(angles.shape[1]) + 1), 0.0
    for start in range(0, len(angles) - 1, block):
        white = np.diff(angles[start : start + block + 1], axis=0) @ whitener
        scatter = scatter + white.T @ white


def against_bare_loop():
    model = fitted("case118")
    readings = simulated(model, 60)
    bare = min(cpu_seconds(lambda block=block: bare_loop(readings.values, block), 3)[0] for block in (60, 600, 6000))
    print(f"118 channels, {len(readings):,} frames; the bare loop does {len(readings) / bare:,.0f} frames/s")
    trips = (Fault(FaultKind.TRIP, 30 * MINUTE, end=35 * MINUTE),)
    for name, each in (
        ("quiet", readings),
        ("a trip and its reclosing", simulated(model, 60, faults=trips)),
        ("1 % of values missing", simulated(model, 60, missing=0.01)),
    ):
        table = readings_frame(each, model.site)
        seconds, events = cpu_seconds(lambda table=table: list(model.replay(table)), 3)
        print(
            f"  replay, {name}: {len(each) / seconds:,.0f} frames/s, {bare / seconds:.0%} of the bare loop, "
            f"{len(each) / RATE / seconds:,.0f}× real time, {len(events)} events"
        )
    detector, frames = model.detector(), list(readings[:12_000].batches(1))
    seconds, _ = cpu_seconds(lambda: [detector.update(frame) for frame in frames])
    print(f"  one frame a call: {seconds / len(frames) * 1e6:.0f} µs")
    deciding = []
    for minute in range(2, 11):
        trip, detector = Fault(FaultKind.TRIP, minute * MINUTE + SECOND), model.detector()
        for frame in simulated(model, 0.03, start=minute * MINUTE, faults=(trip,)).batches(1):
            seconds, events = cpu_seconds(partial(detector.update, frame))
            deciding += [seconds] * bool(events)
    print(f"  the frame that raises an outage: {np.median(deciding) * 1e3:.0f} ms, the median of {len(deciding)}")


def large_grid():
    seconds, model = cpu_seconds(lambda: fitted("case2869pegase", 0.25, all_signals=True))
    print(f"PEGASE 2869, {len(model.site.sensors)} channels; reading, simulating and fitting took {seconds:.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        for name, faults in (
            ("quiet", ()),
            *((kind, (Fault(kind, 150 * SECOND),)) for kind in (FaultKind.TRIP, FaultKind.LINE_FAULT)),
        ):
            readings_frame(simulated(model, 2, faults=faults, filters=Filters.MIXED), model.site).to_parquet(
                Path(folder, "live.parquet")
            )
            print(f"  2 minutes, {name}: ", end="", flush=True)
            subprocess.run([sys.executable, "-m", "benchmarks.power_speed", folder], check=True)


def replay_alone(folder):
    """A process of its own shows the memory that replay needs."""
    model = monitor.load(Path(folder, "model"))
    seconds, events = cpu_seconds(lambda: list(model.replay(Path(folder, "live.parquet"))))
    peak_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(f"{120 / seconds:.0f}× real time, {peak_kb / 1024:.0f} MB at most,", [event.label for event in events])


if __name__ == "__main__":
    with threadpool_limits(1):
        if sys.argv[1:]:
            replay_alone(sys.argv[1])
        else:
            against_bare_loop()
            large_grid()
