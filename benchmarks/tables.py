"""Reading tables of readings, against pandas reading the same file and parsing its times, with no checks.

python -m benchmarks.tables
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import cpu_seconds
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import make_sensor

SENSORS = [f"P{number}" for number in range(40)]
SITE = Site("water", "town", "UTC", "default", tuple(make_sensor(n, SensorKind.PRESSURE, n, "m") for n in SENSORS))
GERMAN = "%d.%m.%Y %H:%M"


def forms(frame):
    """Yield each form's name, how to write it, and how pandas reads it when told its spelling."""
    yield (
        "plain.csv",
        lambda path: frame.to_csv(path, index=False),
        lambda path: pd.read_csv(path, parse_dates=["time"]),
    )
    yield (
        "export.csv",
        lambda path: frame.to_csv(path, index=False, sep=";", decimal=",", date_format=GERMAN, na_rep="Bad"),
        lambda path: pd.read_csv(path, sep=";", decimal=",", na_values="Bad", parse_dates=["time"], date_format=GERMAN),
    )
    yield (
        "long.csv",
        lambda path: frame.melt("time", var_name="sensor").astype({"time": "category"}).to_csv(path, index=False),
        lambda path: pd.read_csv(path, parse_dates=["time"]).pivot(index="time", columns="sensor", values="value"),
    )
    yield "plain.parquet", frame.to_parquet, pd.read_parquet


def main():
    random = np.random.default_rng(0)
    print(f"{'file':<14} {'rows':>8} {'CPU s':>6} {'× pandas':>9}")
    # The two take turns, so that a busy machine slows both alike.
    for rows, repeats in ((10_000, 10), (100_000, 3)):
        frame = pd.DataFrame(random.normal(40, 5, (rows, len(SENSORS))).round(2), columns=SENSORS)
        frame = frame.mask(random.random(frame.shape) < 0.01)
        frame.insert(0, "time", pd.date_range("2025-01-01", periods=rows, freq="15min"))
        with tempfile.TemporaryDirectory() as folder:
            for name, write, baseline in forms(frame):
                write(path := Path(folder, name))
                runs = [
                    (
                        cpu_seconds(lambda path=path: sum(map(len, read_readings(path, SITE)))),
                        cpu_seconds(lambda path=path, baseline=baseline: len(baseline(path))),
                    )
                    for _ in range(repeats)
                ]
                (ours, frames), (theirs, rows_read) = map(min, zip(*runs, strict=True))
                assert frames == rows_read
                print(f"{name:<14} {rows:>8} {ours:>6.3f} {ours / theirs:>9.2f}")


if __name__ == "__main__":
    main()
