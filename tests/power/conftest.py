import pytest

from monitor.power.domain import DOMAIN
from tests.power import rig


@pytest.fixture(scope="session")
def full():
    return rig.trained(rig.grid())


@pytest.fixture(scope="session")
def quarter():
    return rig.trained(rig.grid(), rig.QUARTER)


@pytest.fixture(scope="session")
def rich():
    """A quarter of the buses have a PMU, which sends all its signals."""
    return rig.trained(rig.grid(), rig.QUARTER, everything=True)


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    path = tmp_path_factory.mktemp("case") / "odd.m"
    path.write_text(rig.ODD_CASE)
    return DOMAIN.read_network(path)
