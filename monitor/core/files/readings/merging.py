"""Readings in any order, and from any number of tables, into frames in time order, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from monitor.core.arrays import Ints
from monitor.core.clock import to_rfc3339
from monitor.core.errors import InputError
from monitor.core.files.spill import SpillBuffer, Spilled
from monitor.core.telemetry.readings import Readings

ENTRY = np.dtype([("time", np.int64), ("sensor", np.int32), ("value", np.float64)])
# Readings are dealt out into spans of time that hold about this many each, and one span is sorted at a time.
SPAN_ENTRIES = 1 << 20
SAMPLE_EVERY = 1 << 10
MOST_CONFLICTS = 1000

Entries: TypeAlias = np.ndarray[Any, Any]


def merged(blocks: Callable[[], Iterator[Entries]], names: Sequence[str], table: str) -> Iterator[Readings]:
    """`blocks` is gone through twice. An entry with no value only says that there is a frame at its time."""
    sample = np.sort(np.concatenate([block["time"][::SAMPLE_EVERY].copy() for block in blocks()]))
    per_span = max(1, SPAN_ENTRIES // SAMPLE_EVERY)
    edges = np.unique(sample[per_span::per_span])
    spill = SpillBuffer()
    spans: list[list[Spilled]] = [[] for _ in range(len(edges) + 1)]
    for block in blocks():
        ordered = block[np.argsort(block["time"], kind="stable")]
        for span, piece in zip(spans, np.split(ordered, ordered["time"].searchsorted(edges)), strict=True):
            if len(piece):
                span.append(spill.put(piece))

    conflicts: dict[str, None] = {}
    for span in filter(None, spans):
        entries = np.concatenate([piece() for piece in span])
        entries = entries[np.argsort(entries["time"], kind="stable")]
        times, firsts = np.unique(entries["time"], return_index=True)
        # Sensors on their own time stamps make far more cells than entries.
        frames = max(1, SPAN_ENTRIES // len(names))
        for number, batch in enumerate(np.split(entries, firsts[frames::frames])):
            readings, clashing = _frames(times[number * frames : (number + 1) * frames], batch, len(names))
            for time, sensor, _ in clashing[: max(0, MOST_CONFLICTS - len(conflicts))].tolist():
                conflicts[f"{names[sensor]} at {to_rfc3339(time)}"] = None
            yield readings
    if conflicts:
        raise InputError(
            f"{table} has different values for one sensor and time. If the clocks went back then, fit with "
            "--timezone; if the times were rounded, export them in full",
            conflicts,
        )


def _frames(times: Ints, entries: Entries, sensors: int) -> tuple[Readings, Entries]:
    """Return the frames, and the entries that another one contradicts."""
    entries = entries[~np.isnan(entries["value"])]
    values = np.full((len(times), sensors), np.nan)
    cells = times.searchsorted(entries["time"]), entries["sensor"]
    values[cells] = entries["value"]
    return Readings(times, values), entries[values[cells] != entries["value"]]
