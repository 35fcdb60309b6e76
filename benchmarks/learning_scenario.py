"""Write a fresh water scenario, with its truth, for any network and seed.

    python -m benchmarks.learning_scenario NETWORK.inp FOLDER [--seed N] [--sensors CSV | --pressures COUNT] ...

The folder gets sensors.csv, a leak-free history.csv, live.parquet, and the truth in leaks.csv, leak_flows.parquet
and shut.txt. The real network differs from its file by up to 10 %, and has two pipes shut.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from monitor.core.clock import DAY, MINUTE, from_rfc3339
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import make_sensor
from monitor.water.hydraulics.network import LinkKind, NodeKind, read_network
from monitor.water.hydraulics.paths import Paths
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.water import WaterPlant

START = from_rfc3339("2024-12-02T00:00:00Z")
# Loggers report hundredths, and jitter by this much in their unit.
JITTER = 0.003


def spread_evenly(network, count, first):
    """Choose junctions one by one from the first, each as far along the pipes from the others as it can be."""
    junctions = np.roll(np.arange(network.junctions), -first)
    return junctions[Paths(network).spread(junctions, count)]


def boundary_sensors(network):
    """Return what a utility usually meters: flows from reservoirs and through pumps, and tank levels."""
    source = network.node_kinds == NodeKind.RESERVOIR
    metered = np.flatnonzero(source[network.starts] | source[network.ends] | (network.link_kinds == LinkKind.PUMP))
    tanks = [network.node_ids[node] for node in np.flatnonzero(network.node_kinds == NodeKind.TANK)]
    flows = [make_sensor(f"Q_{network.link_ids[i]}", SensorKind.FLOW, network.link_ids[i], "m3/h") for i in metered]
    return [*flows, *(make_sensor(f"L_{tank}", SensorKind.LEVEL, tank, "m") for tank in tanks)]


def pressure_sensors(network, nodes):
    names = [network.node_ids[node] for node in nodes]
    return [make_sensor(f"P_{name}", SensorKind.PRESSURE, name, "m") for name in names]


def read_sensors(path):
    table = pd.read_csv(path, dtype=str)
    return [make_sensor(row.sensor, SensorKind(row.kind), row.element, row.unit) for row in table.itertuples()]


def draw_faults(plant, times, live_from, leaks, shut, random):
    """Half of the leaks are abrupt and half grow for weeks. Those in the largest quarter get repaired."""
    faults = []
    for _ in range(shut):
        faults.append(plant.complete(Fault(FaultKind.SHUT, int(times[0])), faults, random))
    live = times[times >= live_from]
    for start in np.sort(random.choice(live[len(live) // 100 : len(live) * 9 // 10], leaks, replace=False)):
        growth = int(random.uniform(20, 80)) * DAY if random.random() < 0.5 else 0
        faults.append(plant.complete(Fault(FaultKind.LEAK, int(start), growth=growth), faults, random))
    for index in sorted(range(shut, len(faults)), key=lambda index: -faults[index].size)[: leaks // 4]:
        leak = faults[index]
        end = leak.start + leak.growth + int(random.uniform(10, 40)) * DAY
        faults[index] = Fault(leak.kind, leak.start, leak.element, end, leak.size, leak.growth)
    return faults


def write_scenario(network, sensors, folder, seed, days=365, history_days=28, minutes=15, leaks=19, shut=2):
    random = np.random.default_rng([seed, 1])
    site = Site("water", folder.name, "UTC", "default", tuple(sensors))
    scenario = Scenario(START, (history_days + days) * DAY, minutes * MINUTE, seed=seed, roughness=0)
    times, live_from = np.arange(START, START + scenario.duration, minutes * MINUTE), START + history_days * DAY
    plant = WaterPlant(network, site, scenario)
    faults = draw_faults(plant, times, live_from, leaks, shut, random)
    parts = np.array_split(times, history_days + days)
    stretches = list(progress(plant.run(iter(parts), faults, random), "simulating", len(parts)))

    def moment(micros):
        return pd.to_datetime(micros, unit="us", utc=True)

    values = np.vstack([stretch.readings.values for stretch in stretches]) / site.scales()
    values = (values + JITTER * random.standard_normal(values.shape) * (values != 0)).round(2)
    readings = pd.DataFrame({"time": moment(times), **dict(zip(site.names(), values.T, strict=True))})
    sizes = {pipe: np.concatenate([stretch.sizes[pipe] for stretch in stretches]) for pipe in stretches[0].sizes}
    truth = [
        (f.element, moment(f.start), moment(min(f.end or times[-1], times[-1])), f.growth / DAY, sizes[f.element].max())
        for f in faults[shut:]
    ]
    live = times >= live_from
    folder.mkdir(parents=True, exist_ok=True)
    rows = [(sensor.name, sensor.kind, sensor.element, sensor.unit) for sensor in sensors]
    pd.DataFrame(rows, columns=["sensor", "kind", "element", "unit"]).to_csv(folder / "sensors.csv", index=False)
    readings[~live].to_csv(folder / "history.csv", index=False)
    readings[live].to_parquet(folder / "live.parquet", index=False)
    pd.DataFrame({"time": moment(times), **sizes})[live].to_parquet(folder / "leak_flows.parquet", index=False)
    table = pd.DataFrame(truth, columns=["pipe", "start", "end", "growth_days", "peak_m3h"])
    table.round({"growth_days": 1, "peak_m3h": 2}).to_csv(folder / "leaks.csv", index=False)
    (folder / "shut.txt").write_text("".join(f"{fault.element}\n" for fault in faults[:shut]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sensors", type=Path, help="a sensor table; else pressures spread evenly, and the boundary")
    defaults = {"pressures": 30, "seed": 1, "days": 365, "history-days": 28, "minutes": 15, "leaks": 19, "shut": 2}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = vars(parser.parse_args())
    network, table, count = read_network(options.pop("network")), options.pop("sensors"), options.pop("pressures")
    if table:
        sensors = read_sensors(table)
    else:
        first = int(np.random.default_rng(options["seed"]).integers(network.junctions))
        nodes = spread_evenly(network, min(count, network.junctions), first)
        sensors = [*pressure_sensors(network, nodes), *boundary_sensors(network)]
    write_scenario(network, sensors, **options)


if __name__ == "__main__":
    main()
