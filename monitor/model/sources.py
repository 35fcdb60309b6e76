"""Readings in a domain's own formats, as tables."""

import os
from pathlib import Path

from monitor.core.files.readings_table import ReadingsSource, each_source
from monitor.core.files.tables import TableSource
from monitor.core.files.text import existing_file
from monitor.core.telemetry.sensors import Site


def tables_of(readings: ReadingsSource, site: Site) -> list[TableSource]:
    return [_table(source, site) for source in each_source(readings)]


def _table(source: TableSource, site: Site) -> TableSource:
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".cfg", ".cff"):
        from monitor.power.formats.comtrade_records import read_comtrade

        return read_comtrade(existing_file(source, "COMTRADE file"), site)
    return source
