"""When the estimator cuts blocks, takes late values, learns, and moves its window on."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.core.clock import DAY, HOUR
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.course import Course
from monitor.water.estimation.ordinary import FIRST_VARIANCES, NOISE
from simulators.scenario import Fault, FaultKind
from tests.water.estimators import blank, calls, copied, fed, leaking, leaks, slots, start
from tests.water.town import LIVE

pytestmark = pytest.mark.xdist_group("search")


def later(live, days):
    return replace(live, times=live.times + days * DAY, decided=live.decided + days * DAY)


def without_values(live, rows):
    values = live.values.copy()
    values[rows, :13] = np.nan
    return replace(live, values=values)


def test_a_history_shorter_than_a_block_teaches_nothing():
    (estimator := blank()).learn(slots()[:2])
    assert estimator.estimate.variances.tolist() == FIRST_VARIANCES.tolist()


def test_the_noise_of_a_quiet_history_is_what_its_slots_let_one_expect():
    (estimator := blank()).learn(slots(days=4))
    assert estimator.estimate.variances[NOISE] == pytest.approx(1, abs=0.35)


def test_a_burst_in_the_history_is_taken_out_of_the_variances_and_the_blocks_are_filtered_again():
    estimate = (estimator := copied(leaking())).estimate
    estimate.variances = estimator.kalman.learn(np.array(estimator.kalman.innovations), estimate.variances)
    with_burst = estimate.variances.sum()
    estimator.learn_without_faults()
    assert estimate.variances.sum() < with_burst
    np.testing.assert_array_equal(estimate.window.variances[0], estimate.variances)


def test_the_daily_energy_is_that_of_a_day_old_leak_on_the_median_pipe():
    search = (estimator := start()).search
    evidence = search.evidence(search.regression.given([]), Course.step(search.now - DAY))
    assert estimator.daily_energy() == pytest.approx(
        np.median(evidence.along(estimator.causes.signatures.pipes)[1]), rel=1e-3
    )


def test_the_daily_energy_is_above_zero_with_no_blocks_and_with_most_pipes_unseen():
    (estimator := blank()).causes.signatures.pipes[:, 3:] = 0
    assert estimator.daily_energy() > 0


def test_the_slots_that_wait_become_a_block_before_the_network_changes():
    (estimator := fed(live := slots()[:6])).flush()
    assert not len(estimator.estimate.waiting)
    assert estimator.search.now == live.times[-1] + HOUR // 2


def test_a_jump_ends_a_block_and_is_judged_after_three_slots():
    estimator, live = start(), slots()[:9]
    estimator.estimate.tripwire.probes[0] = 1.0
    live.values[6:, 0] -= 30
    for row in range(len(live)):
        list(estimator.feed(live[row : row + 1]))
    assert [len(kept.slots) for kept in estimator.estimate.readings.blocks[-3:]] == [4, 2, 3]


def test_late_values_before_the_first_block_wait_with_the_others():
    estimator = blank()
    assert not estimator.backfill(slots()[:2])
    assert len(estimator.estimate.waiting) == 2


def test_a_few_late_values_wait_for_the_next_block():
    live = slots()[:12]
    estimator, in_time = fed(without_values(live, slice(0, 3))[:8]), fed(live)
    assert not estimator.backfill(live[:3])
    list(estimator.feed(live[8:]))
    np.testing.assert_allclose(estimator.kalman.innovations[-3:], in_time.kalman.innovations[-3:], atol=1e-3)


def test_a_days_upload_shows_its_burst_at_once():
    live = slots(Fault(FaultKind.LEAK, LIVE + 4 * HOUR, "e32", size=6.0))[:24]
    estimator = fed(without_values(live, slice(None)))
    assert leaks(estimator) == []
    assert estimator.backfill(live)
    assert len(leaks(estimator)) == 1


def test_late_values_near_a_leaks_onset_have_it_weighed_again():
    (leak,) = leaks(estimator := copied(leaking()))
    leak.due, found = estimator.search.now + DAY, leak.explanations[Cause.LEAK]
    assert estimator.backfill(slots(days=3)[12:24])
    assert leak.explanations[Cause.LEAK] is not found


def test_after_each_pause_of_two_weeks_the_variances_are_learned_again_and_the_window_keeps_fifty_days():
    estimate, day = (estimator := start()).estimate, slots()[:24]
    for days in 14, 28, 42, 56:
        variances = estimate.variances
        list(estimator.feed(later(day, days)))
        assert (estimate.variances != variances).any()
    assert estimate.window.blocks[0].start == pytest.approx(LIVE, abs=DAY, rel=0)


def test_the_whole_window_is_scanned_once_a_day(monkeypatch):
    scans = calls(monkeypatch, (estimator := start()).search.scan, "propose")
    list(estimator.feed(slots()))
    assert sum(len(residuals) >= 60 for _, residuals, _ in scans) == 2


def test_a_review_that_changes_nothing_for_the_twin_is_not_repeated(monkeypatch):
    (leak,) = leaks(estimator := copied(leaking()))
    leak.due, searches = 0, calls(monkeypatch, estimator.search, "improve")
    estimator._decide(deep=False)
    assert len(searches) == 1


def test_a_block_that_fits_gets_its_weight_back_at_the_next_review_and_the_leak_is_fitted_to_it():
    (leak,) = leaks(estimator := copied(leaking()))
    blocks, now = estimator.estimate.window.blocks, estimator.search.now
    blocks[-10], leak.due = blocks[-10].weakened(50.0), now + DAY
    estimator.kalman.refilter(len(blocks) - 10)
    estimator._decide(deep=False)
    assert blocks[-10].weakening == 50
    leak.due = 0
    estimator._decide(deep=False)
    assert blocks[-10].weakening == 1
    assert leak.due > now
