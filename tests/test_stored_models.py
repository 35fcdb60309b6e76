"""Stored models and detector states. Later releases must open them, so they are never made again.

`water-joint` is of the joint estimate, and the first release wrote the others.
They are of the networks in `tests/water/town.py` and `tests/power/rig.py`. In the readings beside them a fault begins
and ends, and then a second begins. Each snapshot was taken while the first was open.
"""

import tarfile
from pathlib import Path

import pytest

import monitor
from monitor.core.files.readings_table import read_readings
from tests.power.rig import story

# The faults' elements, in order. The paper's method places a leak too loosely for its pipe to be asserted.
FAULTS = {
    "water-full": ("leak", "e23", "s41"),
    "water-likelihood": ("leak", "e23", "s41"),
    "water-joint": ("leak", "e23", "s41"),
    "water-paper": ("leak", None, None),
    "power": ("outage", "20-45", "70-80"),
}
# A checkpoint is resumed only under the fingerprint that it was taken with.
FINGERPRINTS = {
    "water-full": "f1c479a7b940223a5882c6eeb0fe6d52",
    "water-likelihood": "4c44590a60d4b7a6d8d76da66dd9a9f8",
    "water-joint": "653f9f60c8529bdba51b4508a686e3fa",
    "water-paper": "c00a8c4001caa18e9b70f3aea06179c5",
    "power": "dc57baedfd45030a5f64bad770fc624a",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for name in "first", "water-joint":
        with tarfile.open(Path(__file__).with_name("stored") / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder


def labels(events):
    return [label for label, _ in story(events)]


def names(event, element):
    return element is None or element in [candidate.element for candidate in event.finding.candidates[:3]]


@pytest.mark.parametrize("name", FAULTS)
def test_a_stored_model_opens_whole_and_finds_its_faults(stored, name):
    model, (kind, first, second) = monitor.load(stored / name), FAULTS[name]
    assets = model.assets()
    assert (len(assets.nodes), len(assets.links), len(assets.sensors)) == (
        (10, 11, 10) if name == "power" else (41, 65, 15)
    )
    assert model.report()
    if name == "water-full":
        assert model.parameters.twin.ranking is not None
    events = list(model.replay(stored / f"{model.site.domain}.csv"))
    assert labels(events) == [f"{kind}.raised", f"{kind}.cleared", f"{kind}.raised"]
    assert names(events[0], first)
    assert names(events[-1], second)


@pytest.mark.parametrize("name", FAULTS)
def test_a_stored_snapshot_goes_on_with_its_open_anomaly(stored, name):
    model, (kind, _, second) = monitor.load(stored / name), FAULTS[name]
    assert model.fingerprint == FINGERPRINTS[name]
    detector = model.detector()
    detector.restore((stored / f"{name}.snapshot").read_bytes())
    (opened,) = detector.status().anomalies
    batches = read_readings(stored / f"{model.site.domain}.csv", model.site)
    events = [event for batch in batches for event in detector.update(batch)]
    assert labels(events) == [f"{kind}.cleared", f"{kind}.raised"]
    assert events[0].subject == opened.subject
    assert names(events[-1], second)
