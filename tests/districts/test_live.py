import pytest

from monitor.stream.kafka.embedded import embedded_broker
from tests.cli.running import mainsight, printed_events
from tests.districts.town import at, fitted, with_burst
from tests.stream.rig import REAL, Worker


def test_a_worker_gives_the_replays_events_and_the_figures_as_metrics(tmp_path):
    model, quiet = fitted()
    inflows, _ = with_burst(quiet[: at(12)], "D2", 0.3, 3, 8)
    model.save(folder := tmp_path / "town")
    inflows.to_csv(readings := tmp_path / "readings.csv")
    with embedded_broker() as connection, Worker(connection, tmp_path, [folder], program=REAL) as worker:
        mainsight("publish", folder, readings, "--broker", connection.broker)
        worker.reaches("frames_total", len(inflows))
        worker.reaches("events_total", len(expected := [event.to_dict() for event in model.replay(inflows)]))
        assert printed_events(mainsight("events", "--broker", connection.broker)) == expected != []
        for row in model.districts(inflows).itertuples():
            leakage = worker.metric("district_leakage_cubic_meters_per_second", district=row.district)
            assert leakage == pytest.approx(row.leakage_m3h / 3600)
