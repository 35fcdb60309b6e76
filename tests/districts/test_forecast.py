import pytest

from monitor.districts.forecast import Forecast


@pytest.mark.parametrize(("districts", "peers"), [(2, 2), (50, 4)])
def test_a_district_is_compared_with_a_few_peers_however_large_the_town(districts, peers):
    (forecast := Forecast.starting(districts)).begin(100)
    assert forecast.peers.shape == (peers, districts)
