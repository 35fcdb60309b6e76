from unittest.mock import Mock, call

from monitor.core.clock import HOUR
from monitor.core.commands import Switch
from monitor.core.detector.journal import Journal
from monitor.core.reporting.anomalies import AnomalyBook


def test_a_switching_with_an_end_is_undone_once():
    journal, switch = Journal(AnomalyBook("x")), Mock(side_effect=[True, False])
    journal.schedule(Switch("valve", closed=False, start=HOUR, until=2 * HOUR))
    journal.switch_due(3 * HOUR, switch)
    assert (switch.mock_calls, journal.switchings) == ([call("valve", False, HOUR), call("valve", True, 2 * HOUR)], [])
