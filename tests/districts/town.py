from functools import cache

import pandas as pd

import monitor
from monitor.core.telemetry.readings import Readings
from simulators.districts import town

HISTORY_DAYS = 35
START = pd.Timestamp("2025-01-06", tz="UTC") + pd.Timedelta(days=HISTORY_DAYS)


def at(days):
    """A time so many days after the history."""
    return START + pd.Timedelta(days=days)


def micros(days):
    return at(days).value // 1000


@cache
def fitted(minutes=60):
    """A model of six districts, and the quiet inflows that follow its history."""
    made = town(6, HISTORY_DAYS + 30, seed=3, minutes=minutes)
    past = made.inflows.index < START
    return monitor.fit(sensors=made.sensor_table(), history=made.inflows[past], name="town"), made.inflows[~past]


def with_burst(inflows, district, share, first, last=999):
    """Return the inflows with a burst between two days, and its flow."""
    inflows, flow = inflows.copy(), share * inflows[district].mean()
    inflows.loc[at(first) : at(last), district] += flow
    return inflows, flow


def frames(inflows):
    return Readings(inflows.index.as_unit("us").asi8, inflows.to_numpy())


def told(events, *labels):
    """The label and district of each event that raises or clears, or of those with these labels."""
    chosen = [event for event in events if (event.label in labels if labels else event.stage != "updated")]
    return [(event.label, event.finding.candidates[0].element) for event in chosen]
