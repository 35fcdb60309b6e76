"""A simulation's readings and truth, as files, messages and words."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from threading import Event as Signal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from monitor.core.arrays import Floats, Ints
from monitor.core.clock import HOUR, SECOND, to_rfc3339
from monitor.core.errors import InputError
from monitor.core.files.writing import as_text
from monitor.core.runtime.atomic import replacing
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.publisher import Publisher
from simulators.scenario import SENSOR_FAULTS, Fault, FaultKind
from simulators.simulation import Simulation

_SIZE_UNITS = {
    **dict.fromkeys([FaultKind.LEAK, FaultKind.INFLOW, FaultKind.DRAW, FaultKind.RECURRING_USE], "m3/h"),
    FaultKind.SETTING_CHANGE: "m",
    FaultKind.GAIN: "of the reading",
    FaultKind.LOAD_STEP: "MW",
}


def describe(fault: Fault, site: Site) -> str:
    words = f"{fault.kind.replace('_', ' ')} at {fault.element}"
    if unit := _size_unit(fault, site):
        words += f", {fault.size:.3g} {unit}"
    if fault.growth:
        words += f", growing for {fault.growth / HOUR:.3g} h"
    return words


def period(fault: Fault) -> str:
    return f"from {to_rfc3339(fault.start)}" + (f" to {to_rfc3339(fault.end)}" if fault.end else "")


def send(simulation: Simulation, connection: Connection, speed: float | None, truth: Path | None, stop: Signal) -> None:
    if truth:
        write_truth(simulation, truth)
    with Publisher(connection) as publisher:
        readings = progress(simulation.readings(), "simulating", simulation.frames, len)
        publisher.play(simulation.site, readings, speed, stop)


def write_truth(simulation: Simulation, path: Path) -> None:
    faults = [
        {
            "kind": fault.kind,
            "element": fault.element,
            "start": to_rfc3339(fault.start),
            "end": None if fault.end is None else to_rfc3339(fault.end),
            "size": fault.size,
            "unit": _size_unit(fault, simulation.site),
            "growth_s": fault.growth / SECOND,
        }
        for fault in simulation.faults
    ]
    truth = {"source": simulation.site.source, "seed": simulation.scenario.seed, "faults": faults}
    with replacing(path) as draft:
        draft.write_text(json.dumps(truth, indent=2) + "\n")


def write_files(simulation: Simulation, path: Path, truth: Path | None = None) -> None:
    """Write `NAME.csv` or `NAME.parquet`, `NAME.truth.json` and, if there are leaks, their flows in `NAME.flows.*`."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path} must end in .csv or .parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    leaking = sorted({str(fault.element) for fault in simulation.faults if fault.kind == FaultKind.LEAK})
    flows_path = path.with_suffix(f".flows{path.suffix}")
    # The files belong together, so none is replaced until all are written.
    with ExitStack() as drafts, ExitStack() as files:
        write_truth(simulation, drafts.enter_context(replacing(truth or path.with_suffix(".truth.json"))))
        readings = _Sheet(drafts.enter_context(replacing(path)), simulation.site.names(), files)
        flows = _Sheet(drafts.enter_context(replacing(flows_path)), leaking, files) if leaking else None
        for stretch in progress(simulation.stretches(), "simulating", simulation.frames, lambda s: len(s.readings)):
            times = stretch.readings.times
            readings.append(times, stretch.readings.values.T)
            if flows:
                flows.append(times, (stretch.sizes.get(pipe, np.zeros(len(times))).round(3) for pipe in leaking))


class _Sheet:
    def __init__(self, path: Path, titles: list[str], files: ExitStack) -> None:
        as_csv = path.suffix.lower() == ".csv"
        columns = [(as_text(title) if as_csv else title, pa.float64()) for title in titles]
        self._schema = pa.schema([("time", pa.timestamp("us", "UTC")), *columns])
        writer = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
        self._writer = files.enter_context(writer(path, self._schema))

    def append(self, times: Ints, columns: Iterable[Floats]) -> None:
        arrays = [times, *(pa.array(column, from_pandas=True) for column in columns)]
        self._writer.write_table(pa.table(arrays, schema=self._schema))


def _size_unit(fault: Fault, site: Site) -> str | None:
    if fault.size is None:
        return None
    if fault.kind in SENSOR_FAULTS:
        return next(sensor.unit for sensor in site.sensors if sensor.name == fault.element)
    return _SIZE_UNITS.get(fault.kind)
