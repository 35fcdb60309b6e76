"""Files onto a readings topic."""

from collections.abc import Sequence

from monitor.core.files.readings_table import ReadingsTable
from monitor.core.files.tables import TableSource
from monitor.core.runtime.progress import progress
from monitor.core.telemetry.sensors import Site
from monitor.stream.connection import Connection
from monitor.stream.publisher import Publisher
from monitor.stream.tools.replay import messages_of_recording
from monitor.stream.wire.recordings import recording_among

# Small enough that the progress bar moves while readings are paced.
FRAMES_PER_TICK = 1024


def publish_files(connection: Connection, site: Site, paths: Sequence[TableSource], speed: float | None = None) -> str:
    """Send tables of readings or one recording, and say how much that was."""
    if recording := recording_among(paths):
        messages = messages_of_recording(recording, site)
        with Publisher(connection) as publisher:
            return f"{publisher.repeat(site, progress(messages, 'publishing'), speed)} messages"
    table = ReadingsTable(list(paths), site)
    batches = (batch for block in table for batch in block.batches(FRAMES_PER_TICK))
    with Publisher(connection) as publisher:
        return f"{publisher.play(site, progress(batches, 'publishing', table.frames, size=len), speed)} frames"
