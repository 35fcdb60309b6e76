"""Models of the first release, in variants that `tests/stored` has no file of."""

import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import monitor
from monitor.core.clock import DAY
from monitor.core.files.readings_table import read_readings
from monitor.core.reporting.events import Candidate, Finding, Kind
from monitor.core.telemetry.readings import Readings
from monitor.water.first_release import upgraded
from monitor.water.hydraulics.solver import Hydraulics
from monitor.water.twin.instruments import Instruments
from monitor.water.twin.noise import MOST_DEMAND_MODES


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    with tarfile.open(Path(__file__).parents[1] / "stored" / "first.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    model = monitor.load(folder / "water-likelihood")
    return model, Readings.join(read_readings(folder / "water.csv", model.site))[:12]


def with_leak(model, onset):
    """Return a detector of the model as it would be if its history had ended with a confirmed leak on e32."""
    twin, network = model.parameters.twin, model.network
    shares = 1.0 * np.equal([network.link_ids[pipe] for pipe in network.pipes], "e32")
    leak = {"log_odds": 1.0, "confirmed": True, "probabilities": shares, "flow": 2.0, "onset": onset, "volume": 50.0}
    first = replace(twin.fitted, track=twin.fitted.track | {"ledger": {"leaks": [leak]}})
    return model.domain.detector(network, model.site, replace(model.parameters, twin=replace(twin, fitted=first)))


def test_a_confirmed_leak_stays_beyond_doubt(stored):
    model, readings = stored
    (fault,) = with_leak(model, int(readings.times[0]) - DAY).memory.estimate.belief.faults
    assert fault.chance("leak") > 0.999


def test_a_leak_that_an_earlier_model_saw_begin_sooner_is_taken_over(stored):
    model, readings = stored
    earlier, start = model.detector(), int(readings.times[0])
    measures = {"chance": 1.0, "flow_m3h": 3.0}
    subject = earlier.book.open(start, Finding(Kind.LEAK, start - 2 * DAY, True, (Candidate("e32", 1.0),), measures))
    earlier.update(readings[:1])
    detector = with_leak(model, start - DAY)
    assert detector.succeed(earlier.snapshot()) == []
    assert len(detector.memory.estimate.belief.faults) == 1
    assert [(each.subject, each.finding.onset) for each in detector.status().anomalies] == [(subject, start - 2 * DAY)]


@pytest.mark.parametrize(("left_out", "modes"), [(0, MOST_DEMAND_MODES), (8, 7)])
def test_it_gets_no_more_modes_of_demand_than_it_has_channels(stored, left_out, modes):
    model = stored[0]
    first, site = model.parameters.twin.fitted, replace(model.site, sensors=model.site.sensors[left_out:])
    given = first.calibration.baseline
    variances = np.delete(given.variances, np.arange(left_out) - 15)
    baseline = replace(given, offsets=given.offsets[left_out:], variances=variances)
    first = replace(first, calibration=replace(first.calibration, baseline=baseline))
    fitted = upgraded(Instruments(Hydraulics(model.network), site), first)
    assert fitted.calibration.baseline.loadings.shape[1] == modes
