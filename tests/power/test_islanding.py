"""Islands that slip apart, or lock together again."""

import numpy as np
import pytest

from monitor.power.diagnosis.islanding import locked, slipping
from monitor.power.diagnosis.likelihood import Cause
from tests.power import rig
from tests.power.changes import leader, places, toggled

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BUSES = np.arange(39)


def steady(frames=30):
    return np.tile(np.angle(rig.grid().voltage), (frames, 1))


def test_two_islands_are_seen_to_have_rejoined_while_a_pmu_is_silent():
    parted, frames = toggled(rig.grid(), "16-19"), steady()
    frames[:, 0] = np.nan
    assert locked(parted, *places(parted, "16-19"), BUSES, frames)


def slip(frames, buses=("19", "20", "33", "34")):
    turning = np.linspace(0, 2, len(frames))[:, None] * np.isin(rig.grid().buses, buses)
    return slipping(rig.grid(), BUSES, frames + turning, 0 * BUSES)


def test_a_slip_names_the_line_that_would_part_those_buses_and_no_line_if_none_would():
    assert leader(slip(steady())) == (Cause.SWITCHING, places(rig.grid(), "16-19"))
    assert slip(steady(), ["4", "27"]) is None
    assert slip(steady(), []) is None


def test_a_slip_is_not_read_from_three_frames_or_from_silence():
    assert slip(steady(3)) is None
    assert slip(np.nan * steady()) is None
