"""Events that were kept in a file."""

from collections.abc import Iterator
from pathlib import Path

from monitor.core.errors import InputError
from monitor.core.files.text import encoding_of
from monitor.core.reporting.events import Event
from monitor.stream.recording import recorded_events
from monitor.stream.wire.events import decode_event
from monitor.stream.wire.recordings import is_recording

LONGEST_LINE = 1 << 20


def read_saved_events(path: Path) -> Iterator[Event]:
    """Read a recording, or the JSON Lines that `replay` and `events` print."""
    if not path.is_file():
        raise InputError(f"the events file {path} does not exist, or is not a plain file")
    if is_recording(path):
        yield from recorded_events(path)
        return
    with path.open("rb") as file:
        encoding = encoding_of(file.read(4096), path)  # PowerShell redirects to UTF-16
    with path.open(encoding=encoding, errors="replace") as lines:
        for number, line in enumerate(iter(lambda: lines.readline(LONGEST_LINE), ""), 1):
            if line.strip():
                if (event := decode_event(line)) is None:
                    raise InputError(f"{path}: line {number} is not an event as `replay` prints it")
                yield event
