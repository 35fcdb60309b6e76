"""The covariance of the angles when nothing happens, and energies under it."""

import numpy as np
import pytest
from scipy.stats import chi2

from monitor.core.covariance import RollingCovariance
from monitor.power.physics.ambient import FALSE_ALARMS, AmbientCovariance, Metric, normalised_energy
from monitor.power.physics.angles import centred, relative, together
from tests.power import rig

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("buses", [rig.QUARTER, ("21", "21")], ids=["ten buses", "one bus"])
def test_the_prior_takes_the_size_of_the_first_samples(buses):
    shape, ambient = (
        rig.fitted(rig.grid(), buses).parameters.shape,
        AmbientCovariance(RollingCovariance.empty(len(buses), 3000)),
    )
    ambient.learn(np.random.default_rng(0).normal(0, 1e-3, (400, len(buses))), shape)
    assert ambient.floor == pytest.approx(1e-6, rel=0.2)


def test_samples_that_hold_no_value_leave_a_usable_covariance(quarter):
    ambient = AmbientCovariance(RollingCovariance.empty(10, 3000))
    ambient.learn(np.full((5, 10), np.nan), quarter.parameters.shape)
    assert (np.linalg.eigvalsh(ambient.covariance(quarter.parameters.shape)) > 0).all()


def test_a_missing_value_adds_no_energy_to_that_of_the_others():
    metric = Metric(1e-6 * np.eye(4), np.zeros(4, np.int64))
    assert metric.energy(np.array([[0.001, 0.002, 0.006, np.nan]])) == pytest.approx([2**2 + 1 + 3**2], rel=1e-4)


def test_a_channel_that_is_not_believed_does_not_count():
    energy = normalised_energy(np.array([0.001, -0.001, np.nan]), 1e-6 * np.eye(3), np.array([0, 0, -1]))
    assert energy == pytest.approx(2 / chi2.isf(FALSE_ALARMS, 1))


def test_pmus_that_are_each_alone_on_an_island_see_no_change():
    assert normalised_energy(np.zeros(2), 1e-6 * np.eye(2), np.arange(2)) == 0


@pytest.mark.parametrize(
    ("work", "copies"),
    [(relative, 4), (centred, 1.5), (lambda _, islands: together(islands), 0.1)],
    ids=["relative", "centred", "together"],
)
def test_a_grid_of_one_island_is_spared_the_copies_that_several_need(work, copies):
    angles, islands = np.zeros((400, 400)), np.zeros(400, np.int64)
    assert rig.peak_bytes(work, angles, islands) < copies * angles.nbytes
