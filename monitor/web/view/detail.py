"""All that is shown of one anomaly: its present state, its history and its plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

from monitor.core.reporting.events import Event, Stage
from monitor.core.telemetry.readings import Readings
from monitor.web.view.anomaly import AnomalyView
from monitor.web.view.expectation import compare, window_of
from monitor.web.view.network import NetworkView
from monitor.web.view.plots import Plot, sensor_plot, size_plots


class Milestone(NamedTuple):
    news: str
    anomaly: AnomalyView
    """As it stood then."""


@dataclass(frozen=True)
class Detail:
    anomaly: AnomalyView
    milestones: list[Milestone]
    plots: list[Plot]

    @classmethod
    def of(cls, events: Sequence[Event], network: NetworkView, sensor_plots: Sequence[Plot] = ()) -> Self:
        anomaly = AnomalyView.of(events, network)
        return cls(anomaly, _milestones(events, anomaly), [*sensor_plots, *size_plots(events, anomaly)])


def plot_readings(events: Sequence[Event], network: NetworkView, readings: Readings) -> list[Plot]:
    """Plot the sensors that show an anomaly, from the readings of `window_of` its events."""
    anomaly, window = AnomalyView.of(events, network), window_of(events, network)
    return [sensor_plot(comparison, anomaly, window) for comparison in compare(readings, anomaly, window)]


def _milestones(events: Sequence[Event], anomaly: AnomalyView) -> list[Milestone]:
    """List the first and last events, and those between that changed more than a figure."""
    states = [AnomalyView(event, anomaly.raised, anomaly.network) for event in events]
    listed = [Milestone("raised" if events[0].stage == Stage.RAISED else "already open", states[0])]
    for earlier, later in pairwise(states):
        if (news := _news(earlier, later)) or later is states[-1]:
            listed.append(Milestone(news or "latest", later))
    return listed


def _news(earlier: AnomalyView, later: AnomalyView) -> str:
    changes = {
        later.state: not later.is_open,
        "crew reported": len(later.event.outcomes) > len(earlier.event.outcomes),
        "acknowledged": later.event.acknowledged and not earlier.event.acknowledged,
        "located" if later.finding.located else "no longer located": later.finding.located != earlier.finding.located,
        "revised": later.title != earlier.title,
    }
    return next((news for news, happened in changes.items() if happened), "")
