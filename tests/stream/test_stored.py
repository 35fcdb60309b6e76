"""Files that the first release wrote. Every later one must open them, so they are never made again."""

import shutil
from pathlib import Path

from monitor.stream.kafka.cluster import Topic
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.tools.replay import replay_recording
from monitor.stream.worker.checkpoints import CheckpointStore
from tests.stream.toy import START, Toy
from tests.stream.traffic import numbered, reading

STORED, TOY = Path(__file__).with_name("stored"), Toy()


def test_a_first_release_recording_replays():
    (event,) = replay_recording(TOY, STORED / "first.recording")
    assert (event.label, event.time, event.finding.candidates[0].element) == ("leak.raised", START, "s0")


def test_a_first_release_checkpoint_resumes_with_its_waiting_values(tmp_path):
    (folder := tmp_path / "power-town" / "topic").mkdir(parents=True)
    shutil.copy(STORED / "first.checkpoint", folder / "000001-00000000000000000001.checkpoint")
    found = CheckpointStore(str(tmp_path)).folder(TOY.site, Topic("readings", 1, "topic")).load()
    pipeline = Pipeline(TOY)
    assert pipeline.restore(found.checkpoint.state) is None
    (event,) = pipeline.take(numbered([reading(START, s1=0, s2=0, s3=0)])).events
    assert event.finding.candidates[0].element == "s0"
