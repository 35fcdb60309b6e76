import os
import uuid

import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from monitor.core.errors import InputError
from monitor.stream.kafka.cluster import Topic
from monitor.stream.logs import without_secrets
from monitor.stream.publisher import Publisher
from monitor.stream.worker import checkpoints
from monitor.stream.worker.checkpoints import Checkpoint, CheckpointStore
from tests.stream.rig import Worker, await_events, topic_messages
from tests.stream.toy import Toy

SITE, TOPIC = Toy().site, Topic("readings", 6, "first")


@pytest.fixture
def bucket(monkeypatch):
    """The URL of a folder in a mock of S3 on loopback."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test-only")
    S3FileSystem.clear_instance_cache()
    S3FileSystem().mkdir(name := uuid.uuid4().hex)
    yield f"s3://{name}/state"
    server.stop()


@pytest.mark.parametrize("place", ["tmp_path", "bucket"])
def test_a_late_writer_cannot_undo_progress(request, place):
    folder = CheckpointStore(str(request.getfixturevalue(place))).folder(SITE, TOPIC)
    assert folder.load().checkpoint is None
    for epoch, offset in ((1, 9), (1, 10), (2, 5), (2, 5), (1, 11)):
        folder.save(Checkpoint(epoch, 0, offset, b"state"))
    assert folder.load().checkpoint == Checkpoint(2, 0, 5, b"state", readings_topic="/readings")


@pytest.mark.xdist_group("kafka")
def test_a_worker_goes_on_from_the_state_that_another_left_in_an_object_store(kafka, bucket, tmp_path):
    readings = (grid := Toy()).readings(600, leaks=0.05)
    for part in (slice(0, 300), slice(300, 600)):
        with Publisher(kafka) as publisher:
            publisher.send(grid.site, readings[part], frames_per_message=7)
        with Worker(kafka, tmp_path, [grid.save(tmp_path)], "--state", bucket) as worker:
            await_events(kafka, grid, expected := grid.detector().update(readings[: part.stop]))
            worker.reaches("frames_total", 300)
            worker.stop()
    assert len(topic_messages(kafka, kafka.events_topic)) == len(expected)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:8] + b"\x07" + b[9:]])
def test_three_are_kept_and_a_damaged_one_gives_way_to_the_one_before(tmp_path, damage):
    folder = CheckpointStore(str(tmp_path)).folder(SITE, TOPIC)
    for offset in range(6):
        folder.save(Checkpoint(1, 0, offset, b"state"))
    *older, newest = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    newest.write_bytes(damage(newest.read_bytes()))
    found = folder.load()
    assert (len(older), found.checkpoint.offset, found.damaged) == (2, 4, [newest.name])


def test_a_later_format_is_refused_and_not_taken_for_damage(tmp_path, monkeypatch):
    folder = CheckpointStore(str(tmp_path)).folder(SITE, TOPIC)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "VERSION", checkpoints.VERSION + 1)
        folder.save(Checkpoint(1, 0, 0, b""))
    with pytest.raises(InputError, match="later release"):
        folder.load()


def test_offsets_of_another_topic_are_not_used(tmp_path):
    store = CheckpointStore(str(tmp_path))
    store.folder(SITE, TOPIC).save(Checkpoint(1, 0, 7, b""))
    found = store.folder(SITE, Topic("readings", 6, "second")).load()
    assert (found.checkpoint, found.other_topic) == (None, True)


@pytest.mark.parametrize(
    "theirs", [Topic("staging.readings", 6, "second"), Topic("readings", 6, "second", "elsewhere")]
)
def test_another_installation_in_the_same_store_is_no_break(tmp_path, theirs):
    store = CheckpointStore(str(tmp_path))
    store.folder(SITE, theirs).save(Checkpoint(1, 0, 7, b""))
    assert not store.folder(SITE, TOPIC).load().other_topic


def test_a_mistyped_bucket_is_not_created(bucket):
    with pytest.raises(InputError, match="no bucket mistyped"):
        CheckpointStore("s3://mistyped/state")
    assert not S3FileSystem().exists("mistyped")


def test_a_checkpoint_is_on_disk_before_it_has_its_name_and_before_an_older_one_goes(tmp_path, monkeypatch):
    folder, seen = CheckpointStore(str(tmp_path)).folder(SITE, TOPIC), []
    for offset in range(3):
        folder.save(Checkpoint(1, 0, offset, b"state"))
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(len(list(tmp_path.rglob("*.checkpoint")))))
    folder.save(Checkpoint(1, 0, 3, b"state"))
    assert seen == [3, 4]


def test_a_networks_name_stays_inside_the_store(tmp_path):
    CheckpointStore(str(tmp_path / "state")).folder(Toy("/../../x").site, TOPIC).save(Checkpoint(1, 0, 7, b""))
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_an_unusable_store_is_named_without_its_secrets(tmp_path):
    (tmp_path / "file").touch()
    for url in (str(tmp_path / "file" / "state"), "nosuch://bucket"):
        with pytest.raises(InputError, match="state store"):
            CheckpointStore(url)
    assert without_secrets("no x://me:secret@store/a?token=secret here") == "no x://store/a here"


def test_a_write_that_fails_leaves_no_draft_to_fill_the_store(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        CheckpointStore(str(tmp_path)).folder(SITE, TOPIC).save(Checkpoint(1, 0, 0, b"state"))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
