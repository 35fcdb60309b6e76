"""Files and DataFrames through a detector."""

from collections import Counter
from collections.abc import Iterator

from monitor.core.clock import Micros
from monitor.core.detector import Monitored
from monitor.core.events import Event
from monitor.core.files.readings_table import ReadingsSource, ReadingsTable, each_source
from monitor.core.files.recordings import recording_among
from monitor.core.progress import progress
from monitor.stream.wire.rejections import Reason

# Few enough that events appear and the progress bar moves while a long file is replayed.
REPLAY_STEPS = 100
SMALLEST_BATCH = 1024


def replay(
    model: Monitored, readings: ReadingsSource, wait: Micros | None = None, rejected: Counter[Reason] | None = None
) -> Iterator[Event]:
    """`wait` and `rejected` are for recordings, whose messages are put in order as a worker would."""
    sources = each_source(readings)
    if recording := recording_among(sources):
        from monitor.stream.tools.replay import replay_recording

        return replay_recording(model, recording, wait, rejected)
    return _replay_table(model, ReadingsTable(sources, model.site))


def _replay_table(model: Monitored, table: ReadingsTable) -> Iterator[Event]:
    detector = model.detector()
    frames = max(SMALLEST_BATCH, table.frames // REPLAY_STEPS)
    batches = (batch for block in table for batch in block.batches(frames))
    for batch in progress(batches, "replaying", table.frames, size=len):
        yield from detector.update(batch)
