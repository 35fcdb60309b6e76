"""A model without a history, which learns from its first readings."""

from functools import cache

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR, MINUTE
from monitor.core.commands import Setting, Switch
from monitor.core.errors import InputError
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from tests.water import town

pytestmark = pytest.mark.xdist_group("first days")


@cache
def frames():
    return Readings.join(read_readings(town.readings(days=1)[0], town.blank().site))


def test_sparse_readings_are_fitted_once_there_are_enough_and_let_go_after_the_last_fit():
    detector, rows = town.blank().detector(), np.arange(0, 24, 2)
    detector.update(frames()[[0, 25]])
    assert detector.memory.calibration is None
    for day in 2, 6, 17, 18:
        detector.update(Readings(frames().times[rows] + day * DAY, frames().values[rows]))
        assert detector.memory.calibration is not None or day == 2
    assert detector.memory.first_slots is None


def test_late_values_count_for_the_first_fit():
    detector, values = town.blank().detector(), frames().values[:3]
    times = town.START + np.array([HOUR, 2 * HOUR, 2 * HOUR + 5 * MINUTE])
    late = np.arange(15) == 4
    detector.update(Readings(times, np.where(late, np.nan, values)))
    detector.backfill(Readings(times, np.where(late, values, np.nan)))
    detector.update(Readings(times[-1:] + 10 * MINUTE, np.full((1, 15), np.nan)))
    np.testing.assert_allclose(detector.memory.first_slots.values, values)


def test_commands_are_checked_before_the_first_fit():
    detector = town.blank().detector()
    detector.update(frames()[:2])
    assert detector.obey(Switch("e02", closed=True)) + detector.obey(Setting("valve", 21)) == []
    with pytest.raises(InputError, match="'e02' is no pump"):
        detector.obey(Setting("e02", 3))


def test_nothing_is_claimed_before_the_first_fit():
    assert set(town.blank().detector().status().statistics.values()) == {0}
    assert np.isnan(town.blank().predict(frames()[:2])).all()
