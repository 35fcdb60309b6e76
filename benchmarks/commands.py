"""Each command as a user runs it, start-up included, on a usual input and on one ten times as long.

The baseline is a Python that only imports pandas and SciPy and reads the same file, or for `place` has pandapower
load the grid.

python -m benchmarks.commands [water] [power] [place]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from monitor.stream.kafka.embedded import embedded_broker
from simulators.demo_city import GRID, TOWN

CASES = {
    "water": (TOWN, "14d", "30d", "300d", ["--step", "15min", "--leak", "any"]),
    "power": (GRID, "60s", "10min", "100min", ["--trip", "any"]),
}
BASELINE = "import sys, pandas, scipy.sparse.linalg; pandas.read_parquet(sys.argv[1])"


def measure(folder, *command):
    """Return the CPU seconds and the peak megabytes of a process."""
    process = subprocess.Popen([sys.executable, *map(str, command)], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def commands(stage, length, options, broker):
    fit = ["fit", stage.network_file(), "--sensors", "sensors.csv", "--name", stage.name]
    library = "import monitor; list(monitor.load('model').replay('live.parquet'))"
    later = ["--start", "2025-06-02", "--duration", length]
    yield "simulate", ["simulate", "model", "--out", "live.parquet", *later, *options]
    yield "fit, with it as history", [*fit, "--history", "live.parquet", "--out", "refitted"]
    yield "replay", ["replay", "model", "live.parquet"]
    yield "replay from Python", library
    yield "replay --report", ["replay", "model", "live.parquet", "--report", "report.html"]
    yield "publish", ["publish", "model", "live.parquet", "--broker", broker]


def place():
    print("\n| Grid | CPU s for 100 PMUs | × baseline | MB |\n|---|---|---|---|")
    for case in ("case1354pegase", "case2869pegase", "case9241pegase"):
        file = GRID.network_file().with_stem(case)
        seconds, memory = measure(".", "-m", "monitor.cli", "place", file, "--count", 100)
        baseline, _ = measure(".", "-c", "import sys, pandapower; pandapower.from_json(sys.argv[1])", file)
        print(f"| {case} | {seconds:.1f} | {seconds / baseline:.1f} | {memory:.0f} |", flush=True)


def main(parts):
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"--help: {measure('.', '-m', 'monitor.cli', '--help')[0]:.2f} s\n")
    print("| Network | Command | CPU s | × baseline | MB | CPU s, 10 × input | MB, 10 × input |")
    print("|---|---|---|---|---|---|---|")
    for domain in filter(CASES.__contains__, parts):
        stage, past, usual, long, options = CASES[domain]
        with tempfile.TemporaryDirectory() as folder, embedded_broker() as connection:
            stage.sensor_table().to_csv(Path(folder, "sensors.csv"), index=False)
            fit = ["-m", "monitor.cli", "fit", stage.network_file(), "--sensors", "sensors.csv", "--out", "model"]
            measure(folder, *fit)
            measure(folder, "-m", "monitor.cli", "simulate", "model", "--out", "past.parquet", "--duration", past)
            measure(folder, *fit, "--history", "past.parquet")
            results = {}
            for length in (usual, long):
                for name, words in commands(stage, length, options, connection.broker):
                    command = ["-c", words] if isinstance(words, str) else ["-m", "monitor.cli", *words]
                    results.setdefault(name, []).append(measure(folder, *command))
                if length == usual:
                    baseline, _ = measure(folder, "-c", BASELINE, "live.parquet")
        for name, ((seconds, memory), (long_seconds, long_memory)) in results.items():
            cells = f"{seconds:.1f} | {seconds / baseline:.1f} | {memory:.0f} | {long_seconds:.1f} | {long_memory:.0f}"
            print(f"| {domain} | {name} | {cells} |", flush=True)
    if "place" in parts:
        place()


if __name__ == "__main__":
    main(sys.argv[1:] or [*CASES, "place"])
