"""What `fit` says of a layout, and the layouts that `place` chooses."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from monitor import InputError
from monitor.core.telemetry.readings import Readings
from monitor.power.domain import DOMAIN
from monitor.power.physics.channels import Channels
from monitor.power.placement import choosing
from monitor.power.placement.visibility import visibility
from simulators.scenario import FaultKind
from tests.power import rig


def test_the_report_names_twins_dead_sensors_and_lines_that_look_like_loads(odd):
    report = rig.fitted(odd, ("10", "20", "30", "45", "99")).report()
    json.dumps(report, allow_nan=False)
    assert ["10-30", "30-10#2"] in report["look_alike_groups"]
    assert report["lines_seen_as_lost_load_or_generation"] == ["45-60"]
    assert report["unseen_lines"] == ["70-80", "70-81", "80-81"]
    assert report["sensors_on_dead_buses"] == ["99"]


def test_the_report_finds_the_load_and_a_miswired_pmu(full):
    history = rig.simulate(full, 10, load_scale=0.8)
    report = rig.fitted(
        rig.grid(), history=Readings(history.times, history.values + 30 * (np.arange(39) == 3))
    ).report()
    assert report["load_against_case"] == pytest.approx(0.8, abs=0.04)
    assert report["sensors_that_contradict_the_case_deg"] == {"4": pytest.approx(30, abs=1)}
    assert "The angles of 4 contradict" in " ".join(report["verdict"])


def test_the_detector_agrees_with_the_report():
    model = rig.trained(rig.grid(), ("2", "6", "12", "16", "26", "29"))
    report = model.report()
    group = next(group for group in report["look_alike_groups"] if "16-21" in group)
    (raised,) = rig.run(model, rig.simulate(model, 3, rig.fault(FaultKind.TRIP, "16-21", 2)))
    assert {candidate.element for candidate in raised.finding.candidates if candidate.probability > 0.05} == set(group)
    line = report["lines_seen_as_lost_load_or_generation"][0]
    events = rig.run(model, rig.simulate(model, 3, rig.fault(FaultKind.TRIP, line, 2)))
    assert [event.label for event in events] == ["disturbance.raised"]


def test_placed_pmus_name_more_lines_than_any_of_twenty_random_layouts():
    grid, random = rig.grid(), np.random.default_rng(0)
    placement = DOMAIN.place(grid, (), 8)
    chance = [visibility(grid, random.choice(39, 8, replace=False)).summary()["named_alone"] for _ in range(20)]
    assert placement.summary["named_alone"] > max(chance)
    assert [row["element"] for row in placement.coverage] == list(grid.branches)


def test_placing_adds_to_the_pmus_that_exist(odd):
    existing = rig.site_on(("10", "20")).sensors
    added = DOMAIN.place(odd, existing, 7).added
    assert {sensor.element for sensor in added} == {"30", "45", "50", "60", "70", "80", "81"}
    assert DOMAIN.place(odd, (), 0).summary["unseen"] == 10
    with pytest.raises(InputError, match="only 7 energised buses"):
        DOMAIN.place(odd, existing, 8)


def test_currents_name_more_lines_and_new_pmus_send_them_too(quarter, rich):
    assert rich.report()["named_alone"] > quarter.report()["named_alone"]
    placed = DOMAIN.place(rich.network, rich.site.sensors, 1)
    (bus,) = (sensor.element for sensor in placed.added if sensor.kind == "angle")
    lines = {sensor.element for sensor in placed.added if sensor.kind == "current"}
    assert len(lines) == np.count_nonzero(rich.network.ends == rich.network.buses.index(bus))
    assert all(line.startswith(f"{bus}-") for line in lines)
    assert placed.summary["named_alone"] > DOMAIN.place(rich.network, rich.site.sensors, 0).summary["named_alone"]


def test_the_coverage_says_what_each_trip_would_be_seen_as(odd):
    coverage = DOMAIN.place(odd, rig.site_on(("10", "20", "30", "45")).sensors, 0).coverage
    seen_as = {row["element"]: row["seen_as"] for row in coverage}
    assert [seen_as[line] for line in ("10-20", "45-60", "70-80")] == ["outage", "disturbance", "nothing"]


@pytest.mark.parametrize(("buses", "advised"), [(("70", "80", "81"), False), (("70", "70"), True)])
def test_the_report_gives_the_noise_and_advises_more_pmus_only_where_lines_go_unnamed(odd, buses, advised):
    triangle = replace(odd, closed=np.isin(odd.branches, ["70-80", "70-81", "80-81"]))
    report = rig.trained(triangle, buses, frames=100).report()
    assert report["seconds_between_frames"] == 0.0333
    assert ("To name more lines" in " ".join(report["verdict"])) == advised


def test_currents_without_any_angle_name_their_own_lines(rich):
    currents = tuple(sensor for sensor in rich.site.sensors if sensor.name in ("current_2-3", "current_21-22"))
    seen_as = {row["element"]: row["seen_as"] for row in DOMAIN.place(rich.network, currents, 0).coverage}
    assert (seen_as["2-3"], seen_as["21-22"]) == ("outage", "outage")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_spare_line_has_no_say_in_where_pmus_go(odd):
    kept = np.flatnonzero(odd.closed)
    arrays = {name: getattr(odd, name)[kept] for name in ("ends", "admittance", "closed", "transformer")}
    without = replace(odd, branches=tuple(np.array(odd.branches)[kept]), **arrays)
    assert DOMAIN.place(odd, (), 3).added == DOMAIN.place(without, (), 3).added


def test_a_bus_that_several_measured_lines_reach_counts_once():
    grid, no_currents = rig.grid(), [np.empty(0, np.int64)] * 39
    once, twice = (choosing._Coverage(grid, np.empty(0, np.int64), no_currents) for _ in range(2))
    for coverage, buses in ((once, [3, 20]), (twice, [3, 20, 20])):
        for bus in buses:
            coverage.add(bus)
    assert twice.gain(25) == once.gain(25) > 0


def test_judging_a_layout_does_not_trip_each_line_for_every_bus(odd):
    with patch.object(choosing, "trip_signatures", wraps=choosing.trip_signatures) as for_every_bus:
        assert DOMAIN.place(odd, rig.site_on(("10", "20")).sensors, 0).summary["sensors"] == 2
    assert not for_every_bus.called


def test_the_work_for_each_pmu_does_not_grow_with_the_grid(monkeypatch):
    monkeypatch.setattr(choosing, "NEARBY", 20)
    with patch.object(choosing, "separation", wraps=choosing.separation) as compared:
        DOMAIN.place(rig.grid(), (), 7)
    # With and without the PMU, each nearby branch is compared with its rivals and with a load at either end.
    assert {call.args[1].shape for call in compared.call_args_list} == {(2, 20, choosing.RIVALS + 2)}
    assert compared.call_count == 39 + 38 + 36 + 4 * choosing.RECHECKED


def test_the_rivals_on_a_large_grid_are_found_in_less_memory_than_its_signatures_take():
    signatures = np.tile(np.random.default_rng(1).standard_normal((4000, 500), np.float32), 2)
    assert choosing._nearest(signatures, 1)[:, 0].tolist() == [*range(500, 1000), *range(500)]
    assert rig.peak_bytes(choosing._nearest, signatures, 1) < signatures.nbytes


def test_the_far_ends_of_measured_lines_are_as_noisy_as_the_pmus(rich):
    channels = Channels(rich.network, rich.site)
    view = visibility(rich.network, channels.buses, np.eye(10), channels.terminals)
    assert np.flatnonzero(view.seen).tolist() == np.unique(channels.terminals // 2).tolist()
