"""Verdicts on one change of the angles."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.power.diagnosis.classifier import CARRIED, Classifier, prepare
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.pre_event import PreEventCache
from monitor.power.diagnosis.switchings import Switchings
from monitor.power.diagnosis.verdict import BUS_CAUSES, ProbableCause, Verdict
from monitor.power.physics import flow
from monitor.power.physics.response import Response
from monitor.power.physics.switching_response import SwitchingResponse
from tests.power import rig
from tests.power.changes import (
    NOISE,
    TWO_BUSES,
    at_the_instant,
    calls_of,
    change_of,
    classifier,
    leader,
    once_settled,
    places,
    toggled,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def grid():
    return rig.grid()


def certain(cause, *elements):
    return Verdict((ProbableCause(cause, elements, 1.0),))


def total(verdict):
    return verdict.probability(*Cause)


@pytest.mark.parametrize("pmus", [["30"], ["30", "80"], ["30", "99"]], ids=["one", "one on each island", "one live"])
def test_angles_that_have_no_other_on_their_island_give_no_verdict(odd, pmus):
    assert classifier(odd, np.linspace(0, 0.1, 10), pmus) is None


def test_a_generator_that_is_cut_off_with_all_the_pmus_gives_no_verdict(odd):
    alone = toggled(odd, "70-80", "70-81")
    assert classifier(alone, np.zeros(10), ["70", "70"]) is None


def test_two_channels_on_one_bus_that_part_are_no_outage(grid):
    buses = grid.bus_indices(["16", "16"])
    found = Classifier.of(
        PreEventCache(grid, buses), grid.closed, np.zeros(2), change_of(np.array([0.01, -0.01])), np.zeros(46)
    )
    for verdict in (found.jump(), found.level()[0]):
        assert verdict.probability(Cause.UNKNOWN) > 0.99


def test_angles_that_do_not_move_at_all_are_no_event(grid):
    found = classifier(grid, np.zeros(39), rig.QUARTER)
    for verdict in (found.jump(), found.level()[0]):
        assert (leader(verdict), total(verdict)) == ((Cause.NOTHING, ()), pytest.approx(1))


def test_a_line_that_carries_nothing_does_not_hide_another_s_trip(odd):
    idle = flow.solve(replace(odd, load=odd.load * (np.array(odd.buses) != "60")))
    idle.voltage[idle.buses.index("60")] = idle.voltage[idle.buses.index("45")]
    verdict = classifier(idle, at_the_instant(idle, toggled(idle, "70-80")), odd.buses[:9]).jump()
    assert leader(verdict) == (Cause.SWITCHING, places(odd, "70-80"))


def test_the_only_line_of_a_grid_is_named(tmp_path):
    (tmp_path / "two.m").write_text(TWO_BUSES)
    two = rig.DOMAIN.read_network(tmp_path / "two.m")
    verdict = classifier(two, at_the_instant(two, toggled(two, "1-2")), common_variance=NOISE**2, dynamic=True).jump()
    assert leader(verdict) == (Cause.SWITCHING, (0,))


def test_a_line_that_joins_two_islands_is_named_at_the_instant(odd):
    parted = flow.solve(toggled(odd, "10-20", "30-50"))
    parted = replace(parted, voltage=parted.voltage * np.exp(0.3j * (parted.islands() == 0)))
    angles = at_the_instant(parted, toggled(parted, "10-20"))
    found = classifier(parted, angles, odd.buses[:6], common_variance=NOISE**2, dynamic=True)
    assert leader(found.jump()) == (Cause.SWITCHING, places(odd, "10-20"))


@pytest.mark.parametrize("lines", [("2-3", "3-4"), ("26-28", "26-29"), ("16-21", "21-22")])
def test_two_lines_at_one_bus_are_named_though_their_steps_do_not_add(grid, lines):
    angles = at_the_instant(grid, toggled(grid, *lines))
    verdict = classifier(grid, angles, rig.QUARTER, common_variance=1e-8, dynamic=True).jump()
    assert verdict.likeliest_switching() == places(grid, *lines)


def test_a_generator_that_trips_is_named_with_all_of_its_output(grid):
    bus = grid.buses.index("32")
    running = np.arange(39) != bus
    after = replace(grid, rating=grid.rating * running, generation=grid.generation * running)
    best, *_ = classifier(grid, at_the_instant(grid, after), rig.QUARTER, dynamic=True).jump().explanations
    assert (best.cause, best.elements) == (Cause.GENERATOR, (bus,))
    assert best.active == pytest.approx(-grid.generation[bus].real, rel=0.01)


def test_a_short_circuit_is_never_the_cause_of_a_lasting_level(grid):
    found = classifier(grid, at_the_instant(grid, grid, shorted=(15,)), dynamic=True)
    assert leader(found.jump()) == (Cause.FAULT, (15,))
    assert found.level()[0].of(Cause.FAULT) == []


@pytest.mark.parametrize("passing", [Cause.RECLOSING, Cause.TAP, Cause.FAULT])
def test_an_event_that_has_passed_makes_it_likelier_that_the_level_moved_by_chance(grid, passing):
    found = classifier(grid, once_settled(grid, toggled(grid, "16-17")), rig.QUARTER, noise=np.radians(0.5))
    afresh, after = (
        verdict.probability(Cause.NOTHING) / verdict.probability(Cause.SWITCHING)
        for verdict, _ in (found.level(), found.level(certain(passing, 3)))
    )
    assert after / afresh == pytest.approx(1 + CARRIED)


def test_a_line_is_named_after_a_fault_on_a_grid_with_a_bus_that_is_cut_off(odd):
    before = flow.solve(toggled(odd, "45-60"))
    found = classifier(before, at_the_instant(before, toggled(before, "70-80")), odd.buses[:5] + odd.buses[6:9])
    verdict = found.jump(certain(Cause.FAULT, odd.buses.index("80")))
    assert leader(verdict) == (Cause.SWITCHING, places(odd, "70-80"))


@pytest.mark.parametrize("line", ["16-17", "3-4", "12-11"])
def test_an_angle_that_all_channels_share_does_not_change_the_verdict_on_a_level(grid, line):
    angles = once_settled(grid, toggled(grid, line))
    plain, turned = (classifier(grid, angles + turn, rig.QUARTER).level()[0] for turn in (0, 1))
    assert leader(turned) == leader(plain)
    assert turned.certainty(grid) == pytest.approx(plain.certainty(grid), abs=0.02)


def test_at_most_three_clocks_are_blamed_at_once(grid):
    angles = np.zeros(39)
    angles[[0, 3, 7, 14, 20, 26]] = 0.3, -0.2, 0.25, 0.1, -0.15, 0.35
    verdict = classifier(grid, angles, dynamic=True).jump()
    assert sorted(each.elements for each in verdict.of(Cause.CLOCK)) == [(0, 7, 26), (0, 26), (26,)]


def test_no_clock_is_blamed_on_channels_whose_noise_hides_any_jump(grid):
    verdict = classifier(grid, np.linspace(-1, 1, 39), rig.QUARTER, noise=1.0).jump()
    assert (verdict.of(Cause.CLOCK), leader(verdict)) == ([], (Cause.NOTHING, ()))


def test_what_was_prepared_ahead_is_not_worked_out_again_for_the_verdict(grid, monkeypatch):
    buses = grid.bus_indices(rig.QUARTER)
    cache, before = PreEventCache(grid, buses), np.angle(grid.voltage[buses])
    change = change_of(at_the_instant(grid, toggled(grid, "6-7"))[buses])
    prepare(cache, grid.closed, before, before, (False, True))
    built = [calls_of(monkeypatch, each, "__init__") for each in (Response, SwitchingResponse)]
    verdict = Classifier.of(cache, grid.closed, before, change, np.zeros(46)).jump()
    assert (leader(verdict), built) == ((Cause.SWITCHING, places(grid, "6-7")), [[], []])


def test_no_time_goes_on_causes_or_regimes_that_a_clear_trip_rules_out(grid, monkeypatch):
    screens = calls_of(monkeypatch, Switchings, "screen")
    verdict = classifier(grid, at_the_instant(grid, toggled(grid, "21-22"))).jump()
    assert leader(verdict) == (Cause.SWITCHING, places(grid, "21-22"))
    assert [switchings.response.settled for switchings, *_ in screens] == [False, False, True]
    assert [(each.cause, each.elements) for each in verdict.of(*BUS_CAUSES)] == [(Cause.TRANSFER, (20, 21))]
