"""Files as each version of a format was written. Every later release must open them, so they are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from monitor.core.clock import DAY, HOUR, to_datetime
from monitor.core.runtime.packing import unseal
from monitor.core.telemetry.readings import Readings
from monitor.model.replaying import replay
from monitor.stream.kafka.cluster import Topic
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.tools.replay import replay_recording
from monitor.stream.worker.checkpoints import MAGIC, VERSION, Checkpoint, CheckpointStore
from tests.stream.field import STEP, town
from tests.stream.toy import START, Toy
from tests.stream.traffic import numbered, reading, whole_frames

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


def test_a_second_version_checkpoint_opens_whole():
    """It was taken with a clock fault, held and late values, a call-out and local work."""
    checkpoint = unseal((STORED / "second.checkpoint").read_bytes(), MAGIC, VERSION, Checkpoint)
    (pipeline := Pipeline(town())).restore(checkpoint.state)
    (fault,) = pipeline.status().anomalies
    assert (fault.finding.evidence, fault.outcomes[0].result) == ({"fault": "clock"}, "nothing")
    assert pipeline.status().works[0].elements == ("p1",)
    later = Readings(np.array([START + 69 * HOUR + STEP]), np.full((1, 8), 40.0))
    outcome = pipeline.take(numbered(whole_frames(town().site, later), later.times[0] // 1000))
    assert (outcome.backfilled, outcome.frames) == (95, 2)


def test_a_first_version_replay_state_goes_on_with_its_waiting_command(tmp_path):
    shutil.copy(STORED / "first.replay", tmp_path / "state")
    frame = pd.DataFrame(9.0, [to_datetime(START + DAY)], TOY.site.names()).assign(s1=0, s2=0, s3=0)
    (event,) = replay(TOY, frame, state=tmp_path / "state")
    assert (event.label, event.acknowledged, event.finding.onset) == ("leak.updated", True, START)
