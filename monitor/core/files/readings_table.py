"""Readings from one table or several, checked in full before the first frame is given out."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd

from monitor.core.errors import InputError
from monitor.core.files.names import Names
from monitor.core.files.readings.columns import READINGS_SCORE, ColumnFinder
from monitor.core.files.readings.merging import merged
from monitor.core.files.readings.parsed_table import ParsedTable
from monitor.core.files.spill import SpillBuffer
from monitor.core.files.tables import TableSource, open_tables
from monitor.core.screening.unit_screen import check_units
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site

ReadingsSource: TypeAlias = "TableSource | Sequence[TableSource]"

# Frames times sensors. At 8 bytes each, this bounds the temporary file that a merge needs.
MOST_MERGED_CELLS = 4_000_000_000
STRANGERS_SHOWN = 5


def read_readings(source: ReadingsSource, site: Site, role: str = "readings") -> Iterator[Readings]:
    """Yield batches of frames in time order, in the sensors' own units."""
    return iter(ReadingsTable(source, site, role))


def each_source(source: ReadingsSource) -> list[TableSource]:
    return list(source) if isinstance(source, Sequence) and not isinstance(source, str) else [source]


class ReadingsTable:
    """Raises `InputError` when it is made, and never while it is gone through."""

    def __init__(self, source: ReadingsSource, site: Site, role: str = "readings") -> None:
        self._site = site
        finder, sources = ColumnFinder(site), each_source(source)
        if (said := site.table_format).time_start:  # a simulator's results are indexed by the time elapsed
            sources = [each.assign(index=each.index) if isinstance(each, pd.DataFrame) else each for each in sources]
        if not sources:
            raise InputError(f"the list of {role} is empty")
        tables = [
            table
            for each in sources
            for table in open_tables(each, role, finder.expected_cells, READINGS_SCORE, said.encoding)
        ]
        layouts = [finder.find(table.name, table.header) for table in tables]
        self._name = ", ".join(table.name for table in tables)
        if not any(layout.sensor is not None for layout in layouts):
            found = {column.sensor for layout in layouts for column in layout.values}
            pairs = zip(tables, layouts, strict=True)
            self._require(found, [table.header[other].strip() for table, layout in pairs for other in layout.others])

        in_memory = all(isinstance(each, pd.DataFrame) for each in sources)
        spill = SpillBuffer(math.inf) if in_memory else SpillBuffer()
        parts = [ParsedTable(*pair, finder, site.timezone, spill) for pair in zip(tables, layouts, strict=True)]
        # A long table has no row for a sensor that was down. That is a fault only if it may be under another name.
        if strangers := sorted({name for part in parts for name in part.strangers}):
            self._require({sensor for part in parts for sensor in part.sensors}, strangers)
        self._batches = [(chunk.times, chunk.values) for part in parts for chunk in part.chunks]
        if not self._batches and not in_memory:
            raise InputError(f"{self._name} has a header, but no readings of {site.name}'s sensors")
        if self._batches and not (all(part.has_whole_frames for part in parts) and self._rising()):
            self._merge(parts, spill)
        if site.usual_sizes and self._batches:
            check_units(next(iter(self)), site, self._name)
        self.frames = sum(len(times()) for times, _ in self._batches)

    def __iter__(self) -> Iterator[Readings]:
        return (Readings(times(), values()) for times, values in self._batches)

    def _rising(self) -> bool:
        ends = [times()[[0, -1]] for times, _ in self._batches]
        within = all((np.diff(times()) > 0).all() for times, _ in self._batches)
        return within and all(earlier[1] < later[0] for earlier, later in pairwise(ends))

    def _merge(self, parts: list[ParsedTable], spill: SpillBuffer) -> None:
        self._batches, cells = [], 0
        for batch in merged(lambda: chain.from_iterable(p.entries() for p in parts), self._site.names(), self._name):
            if (cells := cells + batch.values.size) > MOST_MERGED_CELLS:
                raise InputError(
                    f"{self._name} would make more than {MOST_MERGED_CELLS:,} cells with a row for each time; "
                    "round the sensors' times to a common step, or give the readings in parts"
                )
            self._batches.append((spill.put(batch.times), spill.put(batch.values)))

    def _require(self, found: Collection[int | None], strangers: list[str]) -> None:
        others = Names(strangers)
        absent = [name for position, name in enumerate(self._site.names()) if position not in found]
        if absent:
            shown = [*map(repr, strangers[:STRANGERS_SHOWN]), *["..."] * (len(strangers) > STRANGERS_SHOWN)]
            also = f" (it has {', '.join(shown)})" if strangers else ""
            raise InputError(
                f"{self._name} lacks {len(absent)} of the {len(self._site.sensors)} sensors{also}. "
                "Name each as the sensor table does, and leave its values empty if it has none. For a table with one "
                "reading a row, give --sensor-column and --value-column; for garbled names, --encoding",
                (f"no {name!r}{others.hint(name)}" for name in absent),
            )
