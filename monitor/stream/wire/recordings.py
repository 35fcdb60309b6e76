"""Telling a recording of topics from a table, without loading what reads either."""

import os
from collections.abc import Sequence
from pathlib import Path

from monitor.core.errors import InputError

FORMAT_KEY = b"mainsight.recording"


def is_recording(path: str | os.PathLike[str]) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        start = file.read(4096)
    return start.startswith(b"\xff\xff\xff\xff") and FORMAT_KEY in start


def recording_among(sources: Sequence[object]) -> Path | None:
    """Return the recording if there is one. Its order is that of its messages, so it can't be merged with others."""
    recordings = [Path(source) for source in sources if isinstance(source, str | os.PathLike) and is_recording(source)]
    if recordings and len(sources) > 1:
        raise InputError(f"{recordings[0]} is a recording, and must be given without other files")
    return recordings[0] if recordings else None
