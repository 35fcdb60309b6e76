"""Carrying out operators' commands."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from monitor.core.clock import Micros
from monitor.core.commands import (
    AboutAnomaly,
    Acknowledge,
    Command,
    CrewReport,
    Found,
    Legitimate,
    NothingFound,
    PlannedWork,
    Repaired,
    Resume,
    Setting,
    Swapped,
    Switch,
)
from monitor.core.detector.base import DetectorBase, Memory
from monitor.core.errors import InputError
from monitor.core.reporting.anomalies import subject_meant
from monitor.core.reporting.call_outs import score
from monitor.core.reporting.events import Event, Kind

# Every event of an anomaly carries its call-outs, and must fit in a message.
MOST_CALL_OUTS = 50


class CommandHandling(DetectorBase[Memory]):
    def obey(self, command: Command) -> list[Event]:
        """Carry out an operator's command. Its events bear the time of the latest frame."""
        time = self.journal.time or 0
        if isinstance(command, AboutAnomaly):
            findings = {anomaly.subject: anomaly.finding for anomaly in self.book.listed()}
            command = replace(command, subject=subject_meant(command.subject, findings, self.site.name))
        with self._one_blas_thread():
            match command:
                case PlannedWork():
                    if command.elements:
                        self._check_elements(command.elements)
                    self.journal.plan(command)
                case Resume():
                    self.journal.resume()
                case Switch():
                    self._schedule(command)
                case Setting():
                    self._hear(command)
                case Swapped():
                    self._swap(command, time)
                case Acknowledge(subject):
                    self.book.acknowledge(time, subject)
                case Repaired(subject):
                    self._close(subject, time, "operator")
                case _:
                    self._take_report(command, time)
        return self.book.take_events()

    def _take_report(self, report: CrewReport, time: Micros) -> None:
        anomaly = self.book.anomalies[report.subject]
        if isinstance(report, NothingFound | Found) and anomaly.finding.kind != Kind.SENSOR_FAULT:
            self._check_elements(report.elements if isinstance(report, NothingFound) else [report.element])
        earlier, announcements = anomaly.outcomes, anomaly.announcements
        if len(earlier) >= MOST_CALL_OUTS:
            raise InputError(f"{report.subject} has {MOST_CALL_OUTS} reports already")
        anomaly.outcomes += (score(report, anomaly.finding),)
        try:
            if report.subject not in self._screens.subjects():
                self._hear(report)
        except InputError:
            anomaly.outcomes = earlier
            raise
        if isinstance(report, Legitimate) and report.subject in self.book.anomalies:
            self._close(report.subject, time, "legitimate_use")
        elif anomaly.announcements == announcements:  # the domain sent no event that carries the report
            self.book.update(time, report.subject, anomaly.finding)

    def _swap(self, swap: Swapped, time: Micros) -> None:
        if swap.sensor not in self.site.names():
            raise InputError(f"{self.site.name} has no sensor {swap.sensor!r}")
        self._hear(swap)
        for anomaly in self.book.listed():
            named = [candidate.element for candidate in anomaly.finding.candidates[:1]]
            if anomaly.finding.kind == Kind.SENSOR_FAULT and named == [swap.sensor]:
                self._close(anomaly.subject, time, "operator")

    def _close(self, subject: str, time: Micros, reason: str) -> None:
        self._drop(subject)
        self.book.clear(time, subject, reason)

    def _drop(self, subject: str) -> None:
        """Take an anomaly out of the screens or the domain's model, whichever raised it."""
        if not self._screens.forget(subject):
            with self._one_blas_thread():
                self._forget(subject)

    def _schedule(self, command: Switch) -> None:
        self._check_switch(command.element)
        self.journal.schedule(command)
        if self.journal.time is not None:
            with self._one_blas_thread():
                self.journal.switch_due(self.journal.time, self._switch)

    def _schedule_again(self, commands: Iterable[Switch]) -> None:
        for command in commands:
            with suppress(InputError):  # a new model may lack the element
                self._schedule(command)
