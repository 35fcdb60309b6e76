"""Readings in any order, and from any number of tables, into frames in time order, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from monitor.core.arrays import Ints
from monitor.core.clock import to_rfc3339
from monitor.core.errors import InputError
from monitor.core.files.spill import SpillBuffer, Spilled
from monitor.core.files.tables import MOST_FAULTS
from monitor.core.telemetry.readings import Readings

ENTRY = np.dtype([("time", np.int64), ("sensor", np.int32), ("value", np.float64)])
# Readings are dealt out into spans of time that hold about this many each, and one span is sorted at a time.
SPAN_ENTRIES = 1 << 20
SAMPLE_EVERY = 1 << 10

Entries: TypeAlias = np.ndarray[Any, Any]


def merged(blocks: Callable[[], Iterator[Entries]], names: Sequence[str], table: str) -> Iterator[Readings]:
    """`blocks` is gone through twice. An entry with no value only says that there is a frame at its time."""
    sample = np.sort(np.concatenate([block["time"][::SAMPLE_EVERY].copy() for block in blocks()]))
    edges, spill = np.unique(sample[:: SPAN_ENTRIES // SAMPLE_EVERY][1:]), SpillBuffer()
    spans: list[list[Spilled]] = [[] for _ in range(len(edges) + 1)]
    for block in blocks():
        for span, piece in zip(spans, _dealt(block, edges), strict=True):
            span += [spill.put(piece)] if len(piece) else []
    # Sensors with time stamps of their own make far more cells than entries, so a span may make several batches.
    frames, conflicts = SPAN_ENTRIES // len(names) + 1, list[str]()
    for span in filter(None, spans):
        entries = np.concatenate([piece() for piece in span])
        for batch in filter(len, _dealt(entries, np.sort(pd.unique(entries["time"]))[frames::frames])):
            rows, times = pd.factorize(batch["time"], sort=True)
            known = ~np.isnan(batch["value"])
            cells, sent = (rows[known], batch["sensor"][known]), batch["value"][known]
            values = np.full((len(times), len(names)), np.nan)
            values[cells] = sent
            clashing = np.flatnonzero(known)[values[cells] != sent][: MOST_FAULTS - len(conflicts)]
            conflicts += [f"{names[sensor]} at {to_rfc3339(time)}" for time, sensor, _ in batch[clashing].tolist()]
            yield Readings(times, values)
    if conflicts:
        raise InputError(
            f"{table} has different values for one sensor and time. If the clocks went back then, fit with "
            "--timezone; if the times were rounded, export them in full",
            dict.fromkeys(conflicts),
        )


def _dealt(entries: Entries, edges: Ints) -> list[Entries]:
    """Split entries at these times."""
    ordered = entries.take(np.argsort(entries["time"], kind="stable")) if len(edges) else entries
    return np.split(ordered, ordered["time"].searchsorted(edges))
