import numpy as np
import pytest

from monitor.core.clock import HOUR
from monitor.core.screening.sizes import usual_sizes
from monitor.core.telemetry.readings import Readings
from tests.learning.helpers import site_of


@pytest.mark.parametrize("hour", range(4))
def test_a_pressures_size_holds_its_nightly_high_but_no_spike(hour):
    hours = np.arange(28 * 24)
    values = np.column_stack([np.where(hours % 24 == hour, 64.0, 45.0), np.full(len(hours), np.nan), -1.0 * hours])
    values[100, 0] = 9999
    assert usual_sizes(Readings(HOUR * hours, values), site_of(pressures=["a", "b", "c"])) == (64, 0, 0)
