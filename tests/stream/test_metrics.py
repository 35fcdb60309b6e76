"""A network's gauges. What is not known has no sample, because a zero would mislead."""

import time
from dataclasses import fields, replace

import pytest

from monitor.core.clock import SECOND
from monitor.core.detector import Status
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.stream.pipeline.arrivals import Arrivals
from monitor.stream.worker.metrics import Metrics
from monitor.stream.worker.status import Vitals
from tests.stream.toy import START, Toy

STARTING = Vitals(Toy().site, "", False, "", 0, None, 0, None, Arrivals())


def gauges(vitals):
    families = Metrics(lambda: [vitals]).collect()
    return {sample.name.removeprefix("mainsight_"): sample.value for family in families for sample in family.samples}


def test_a_network_that_is_starting_shows_only_that():
    assert gauges(STARTING).keys() == {"network_up", "network_state", "checkpoint_age_seconds"}


def test_lag_age_and_districts_show_once_they_are_known():
    unknown = DistrictFigures(**dict.fromkeys(field.name for field in fields(DistrictFigures)))
    status = Status(START, [], {}, False, districts=[replace(unknown, district="north", leakage_m3h=36.0)])
    shown = gauges(replace(STARTING, up=True, lag=7, status=status))
    assert shown["consumer_lag_messages"] == 7
    assert shown["event_time_age_seconds"] == pytest.approx(time.time() - START / SECOND, abs=60)
    districts = {name: value for name, value in shown.items() if name.startswith("district")}
    assert districts == {"district_leakage_cubic_meters_per_second": 0.01}
