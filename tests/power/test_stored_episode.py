"""A model with all of its PMUs' signals, and a state that was stored in an episode. They are never made again.

Line 2-3 of the 14-bus case had just opened after a fault, and line 2-4 had been ordered open. In the readings that
follow, the first recloses and the second opens.
"""

import tarfile
from pathlib import Path

import monitor
from monitor.core.files.readings_table import read_readings


def test_a_stored_episode_and_a_stored_order_go_on(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored" / "power-episodes.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model = monitor.load(tmp_path / "model")
    detector = model.detector()
    detector.restore((tmp_path / "snapshot").read_bytes())
    (outage,) = detector.status().anomalies
    assert detector.memory.episode is not None
    events = [e for batch in read_readings(tmp_path / "readings.parquet", model.site) for e in detector.update(batch)]
    assert [(event.label, event.subject) for event in events] == [("outage.cleared", outage.subject)]
    assert not detector.memory.ledger.closed[model.network.branches.index("2-4")]
