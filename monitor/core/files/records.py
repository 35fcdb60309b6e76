"""Small tables of text with named columns, such as lists of sensors or valves."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from monitor.core.errors import InputError
from monitor.core.files.names import fold
from monitor.core.files.tables import TableSource, open_tables
from monitor.core.files.writing import from_text


def read_records(
    source: TableSource,
    role: str,
    columns: Sequence[str],
    most: int,
    optional: Collection[str] = (),
    may_be_empty: bool = False,
) -> tuple[str, list[tuple[object, list[str]]]]:
    """Return the table's name for messages, and each row's number with its cells in the order of `columns`."""
    titles = [fold(column) for column in columns]
    table, *rivals = open_tables(source, role, lambda row: len({fold(cell) for cell in row} & set(titles)), len(titles))
    if rivals:
        raise InputError(f"{table.name} and {rivals[0].name} could each be the {role}; keep only one")
    header = [fold(cell) for cell in table.header]
    counts = {column: header.count(title) for column, title in zip(columns, titles, strict=True)}
    faults = [f"no column named {column!r}" for column in columns if not counts[column] and column not in optional]
    faults += [f"several columns named {column!r}" for column in columns if counts[column] > 1]
    # Passing over a column such as `offset (rad)` would silently leave its values out.
    faults += [
        f"the column {typed.strip()!r} would not be used; name it {column!r}, or take it out"
        for column in optional
        for typed in table.header
        if not counts[column] and re.match(rf"{fold(column)}\b", fold(typed))
    ]
    if faults:
        raise InputError(f"{table.name} is not a table of {','.join(columns)}", faults)

    positions = [header.index(title) if title in header else -1 for title in titles]
    records: list[tuple[object, list[str]]] = []
    for chunk in table.chunks(()):
        for row, *cells in chunk.reindex(columns=positions).itertuples():
            texts = ["" if pd.isna(cell) else from_text(str(cell).strip()) for cell in cells]
            remark = texts[0].startswith("#") and not any(texts[1:])
            if any(texts) and not remark and [fold(text) for text in texts[:2]] != titles[:2]:
                records.append((row, texts))
            if len(records) > most:
                raise InputError(f"{table.name} has more than the limit of {most:,} rows")
    if not records and not may_be_empty:
        raise InputError(f"{table.name} lists no {role}")
    return table.name, records
