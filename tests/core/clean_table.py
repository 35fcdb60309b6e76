"""A small table of readings, which the tests spell in many ways."""

import numpy as np

from monitor.core.clock import from_rfc3339
from monitor.core.files.readings_table import read_readings
from monitor.core.telemetry.readings import Readings
from tests.core.sites import pressure_site

SITE = pressure_site("P1", "Süd")
CLEAN = "time,P1,Süd\n2025-03-12T23:00:00Z,28.5,1033.25\n2025-03-13T00:00:00Z,,34\n2025-03-13T13:00:00Z,-0.125,35\n"
TIMES = [from_rfc3339(f"2025-03-{moment}:00:00Z") for moment in ("12T23", "13T00", "13T13")]
VALUES = [[28.5, 1033.25], [np.nan, 34], [-0.125, 35]]
LONG = (
    "Timestamp,Tag,Value\n2025-03-13 13:00,Süd,35\n2025-03-12 23:00,P1,28.5\n2025-03-12 23:00,Süd,1033.25\n"
    "2025-03-13 00:00,Süd,34\n2025-03-13 13:00,P1,-0.125\n2025-03-13 13:00,chlorine,0.2\n"
)


def with_times(*spellings):
    header, *rows = CLEAN.splitlines()
    return "\n".join([header, *(f"{time},{row.split(',', 1)[1]}" for time, row in zip(spellings, rows, strict=True))])


def read(source, site=SITE):
    return Readings.join(read_readings(source, site))


def assert_is_the_clean_table(readings):
    assert readings.times.tolist() == TIMES
    np.testing.assert_allclose(readings.values, VALUES, rtol=1e-12)
