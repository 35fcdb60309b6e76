"""What a worker says of its networks, and of commands."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from confluent_kafka.admin import AdminClient

from monitor.core.clock import DAY, HOUR, SECOND, to_datetime
from monitor.core.commands import Acknowledge, PlannedWork, Resume
from monitor.core.errors import InputError
from monitor.stream.pipeline.arrivals import Arrivals
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.publisher import Publisher
from monitor.stream.tools.control import NoAnswer, send_command
from monitor.stream.wire.status import decode_status
from monitor.stream.worker.status import StatusBoard, Vitals
from tests.stream.field import Delivery, pressures, town
from tests.stream.rig import Worker, await_events, topic_messages, until
from tests.stream.toy import START, Toy

GRID = Toy("east grid")


def latest_status(connection):
    statuses = [decode_status(message.value) for message in topic_messages(connection, connection.status_topic)]
    return next(filter(None, reversed(statuses)), None)


def reaches(connection, state, **fields):
    def matching():
        status = latest_status(connection)
        return status and all(getattr(status, name) == value for name, value in wanted.items()) and status

    wanted = {"state": state} | fields
    return until(matching, wanted, 60)


@pytest.mark.xdist_group("kafka")
def test_a_worker_tells_how_a_network_stands_and_answers_commands(kafka, tmp_path):
    readings, site, paths = GRID.readings(100, leaks=0), GRID.site, [GRID.save(tmp_path)]
    readings.values[10:, 0] = 9
    with pytest.raises(NoAnswer, match="no worker answered"):
        send_command(kafka, site, Resume(), patience=0.3)
    with Worker(kafka, tmp_path, paths) as worker, Publisher(kafka) as publisher:
        reaches(kafka, "no_readings", last_reading=None)
        publisher.send(site, readings[:50])
        status = reaches(kafka, "watching", open_anomalies=1, last_reading=to_datetime(readings.times[49]))
        assert not status.is_stale(datetime.now(UTC))
        assert status.is_stale(datetime.now(UTC) + timedelta(minutes=1))

        with pytest.raises(InputError, match="refused: no anomaly 's3' is open"):
            send_command(kafka, site, Acknowledge("s3"))
        send_command(kafka, site, PlannedWork(START + HOUR, START + DAY, "relay test", ("n1",)))
        assert until(lambda: latest_status(kafka).planned_work)[0].elements == ("n1",)
        send_command(kafka, site, Resume())
        reaches(kafka, "watching", planned_work=())

        publisher.send(site, readings[:30], frames_per_message=1)
        assert "came after" in reaches(kafka, "blind").reason
        assert (worker.get("/readyz")[0], worker.metric("network_state", state="blind")) == (503, 1)
        publisher.send(site, readings[50:])
        worker.ready().stop()
    assert latest_status(kafka).state == "stopped"

    admin = AdminClient(kafka.librdkafka_settings())
    admin.delete_topics([kafka.events_topic])[kafka.events_topic].result()
    until(lambda: kafka.events_topic not in admin.list_topics().topics)
    with Worker(kafka, tmp_path, paths):
        await_events(kafka, GRID, GRID.detector().update(readings))


def vitals_after(model, delivery):
    pipeline = Pipeline(model)
    for message in delivery.messages(model.site, "frame"):
        pipeline.take([message])
    return Vitals(model.site, "", True, "", 0, 0, 0, *pipeline.status_and_arrivals())


@pytest.mark.parametrize(("uploads", "normal", "too_long"), [(False, HOUR, 5 * HOUR), (True, 30 * HOUR, 2 * DAY)])
def test_the_silence_that_is_normal_follows_from_how_readings_come(uploads, normal, too_long):
    delivery = Delivery.live(pressures(model := town(), 4 * 96))
    for column in range(model.sensors * uploads):
        delivery.upload_daily(column, 0)
    vitals, last = vitals_after(model, delivery), int(delivery.arrivals.max())
    assert vitals.state(to_datetime(last + normal))[0] == "watching"
    (status,) = StatusBoard().due([vitals], to_datetime(last + too_long))
    assert (status.state, status.since) == ("no_readings", to_datetime(last))


def test_a_status_goes_out_at_each_heartbeat_and_not_between():
    vitals, board = vitals_after(town(), Delivery.live(pressures(town(), 5))), StatusBoard()
    sent = [second for second in range(25) if board.due([vitals], to_datetime(START + HOUR + second * SECOND))]
    assert sent == [0, 9, 18]


@pytest.mark.parametrize(
    "change", [{"timezone": "Mars/Olympus"}, {"sent": "2025-03-01T00:00:00"}, {"heartbeat_s": 1e99}]
)
def test_a_status_that_a_reader_could_not_use_is_none(change):
    (status,) = StatusBoard().due([vitals_after(town(), Delivery.live(pressures(town(), 2)))], to_datetime(START))
    written = json.loads(msgspec.json.encode(status))
    assert decode_status(json.dumps(written).encode()) == status
    assert decode_status(json.dumps(written | change).encode()) is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, "no_readings"), ({"lag": 500}, "starting"), ({"lag": 500, "idle_seconds": 121}, "failed")],
)
def test_old_readings_mean_catching_up_only_while_the_detector_gets_on(changes, expected):
    vitals = replace(vitals_after(town(), Delivery.live(pressures(town(), 5))), **changes)
    assert vitals.state(to_datetime(START + DAY))[0] == expected


def test_outages_of_days_are_not_learned_as_the_usual_pause():
    delivery = Delivery.live(pressures(model := town(), 20))
    for frame in (8, 14):
        delivery.stamps[frame:] += 3 * DAY
        delivery.arrivals[frame:] += 3 * DAY
    assert vitals_after(model, delivery).arrivals.upload_pause == 1.5 * DAY


def test_a_status_keeps_the_time_since_which_it_has_held():
    vitals, board = vitals_after(town(), Delivery.live(pressures(town(), 5))), StatusBoard()
    first, second = (board.due([vitals], to_datetime(START + HOUR + wait))[0] for wait in (0, 20 * SECOND))
    assert first.since == second.since < second.sent


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("no_readings", "no reading has come yet")),
        ({"up": False}, ("starting", "it is starting")),
        ({"up": False, "failure": "no disk"}, ("failed", "it has failed: no disk")),
        ({"arrivals": Arrivals(blindness="late")}, ("blind", "messages arrive, but none can be used: late")),
    ],
)
def test_a_network_that_is_not_watched_says_why(changes, expected):
    vitals = Vitals(GRID.site, "", True, "", 0, 0, 0, *Pipeline(GRID).status_and_arrivals())
    assert replace(vitals, **changes).state(to_datetime(START)) == expected


@pytest.mark.parametrize(("frames", "silence"), [(1, HOUR), (30, 10 * SECOND)])
def test_a_fast_stream_may_pause_for_ten_seconds_and_one_of_unknown_step_for_an_hour(frames, silence):
    delivery = Delivery.live(GRID.readings(frames, step=SECOND // 30))
    assert vitals_after(GRID, delivery).arrivals.longest_silence == silence
