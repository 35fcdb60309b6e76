"""The open anomalies, in the order in which an operator should look at them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from monitor.core.reporting.events import Kind
from monitor.web.view.anomaly import AnomalyView


@dataclass(frozen=True)
class Queue:
    waiting: list[AnomalyView]
    acknowledged: list[AnomalyView]
    sensor_faults: list[AnomalyView]
    incidents: dict[str, list[AnomalyView]]
    """By the subject of an open cause. They are shown with it, and take no place of their own."""

    @classmethod
    def of(cls, anomalies: Iterable[AnomalyView]) -> Self:
        ordered = sorted(anomalies, key=lambda anomaly: anomaly.urgency)
        hosts = {anomaly.subject for anomaly in ordered if anomaly.kind not in (Kind.INCIDENT, Kind.SENSOR_FAULT)}
        queue = cls([], [], [], defaultdict(list))
        for anomaly in ordered:
            if causes := hosts.intersection(anomaly.causes):
                for cause in causes:
                    queue.incidents[cause].append(anomaly)
            elif anomaly.kind == Kind.SENSOR_FAULT:
                queue.sensor_faults.append(anomaly)
            else:
                (queue.acknowledged if anomaly.event.acknowledged else queue.waiting).append(anomaly)
        return queue

    @property
    def anomalies(self) -> list[AnomalyView]:
        attached = [incident for incidents in self.incidents.values() for incident in incidents]
        return [*self.waiting, *self.acknowledged, *attached, *self.sensor_faults]
