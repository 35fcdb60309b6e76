"""Operators' commands, and the anomalies of an earlier model, in the estimator's terms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from monitor.core.arrays import Floats
from monitor.core.clock import Micros
from monitor.core.commands import FieldNews, Found, Legitimate, NothingFound, Setting, Swapped
from monitor.core.errors import InputError
from monitor.core.reporting.anomalies import Anomaly
from monitor.core.reporting.events import Finding, Kind
from monitor.core.telemetry.sensors import SensorKind
from monitor.core.telemetry.units import unit_scale
from monitor.water.estimation import field
from monitor.water.estimation.causes import Cause
from monitor.water.estimation.faults import Fault
from monitor.water.hydraulics.network import LinkKind
from monitor.water.reporting.announcer import Announcer
from monitor.water.reporting.credence import PLACE_TEMPERATURES, untempered
from monitor.water.reporting.findings import KINDS, Told
from monitor.water.twin.instruments import Instruments


def hear(announcer: Announcer, news: FieldNews, time: Micros) -> None:
    estimator = announcer.estimator
    if isinstance(news, Setting):
        _set(announcer, news, time)
    elif isinstance(news, Swapped):
        _swap(announcer, news.sensor, time)
    elif behind := announcer.behind(news.subject):
        told, fault = behind
        names = announcer.findings.names(told.cause)
        if isinstance(news, Legitimate):
            fault.excused = True
            announcer.drop(told.subject)
        elif told.cause not in (Cause.LEAK, Cause.CLOSURE, Cause.INFLOW, Cause.OPENING):
            return
        elif isinstance(news, NothingFound):
            places = np.flatnonzero(np.isin(names, news.elements))
            if not news.elements:
                places = announcer.findings.around(fault, told.cause)
            field.searched(estimator, told.cause, places, time)
        elif isinstance(news, Found):
            if news.element not in names:
                raise InputError(f"a {KINDS[told.cause]} can't be on {news.element}; name the pipe beside it")
            field.witnessed(estimator, fault, told.cause, names.index(news.element))


def check_elements(instruments: Instruments, names: Sequence[str]) -> None:
    network, site = instruments.network, instruments.site
    if unknown := sorted({*names} - {*network.link_ids, *network.node_ids, *site.names()}):
        raise InputError(f"{site.name} has no pipe, node or sensor {', '.join(map(repr, unknown[:5]))}")


def check_switch(instruments: Instruments, element: str) -> None:
    network = instruments.network
    if element not in network.link_ids:
        raise InputError(f"{instruments.site.name} has no pipe, valve or pump {element!r}")
    if network.link_kinds[network.link_ids.index(element)] == LinkKind.CHECKED_PIPE:
        raise InputError(f"{element} has a check valve, which EPANET can't shut; name a pipe beside it")


def device_number(instruments: Instruments, element: str) -> int:
    """Return an element's place in `instruments.devices`, or refuse it as having no setting."""
    devices = [instruments.network.link_ids[link] for link in instruments.devices]
    if element not in devices:
        raise InputError(f"{element!r} is no pump, and no pressure or flow valve, of {instruments.site.name}")
    return devices.index(element)


def switch(announcer: Announcer, link: int, closed: bool, time: Micros) -> bool | None:
    """Return whether the link was closed before. The twin reads the states of pumps and controlled links anyway."""
    estimator = announcer.estimator
    if link in estimator.instruments.hydraulics.switches:
        return None
    for fault in estimator.estimate.belief.faults.copy():
        if fault.switched == link and fault.trace.course.end is None:
            estimator.source.forget(fault)
    switched = {*estimator.calibration.baseline.switched} ^ {*estimator.source.held(time).switched}
    if (was_closed := bool(estimator.instruments.network.closed[link]) != (link in switched)) != closed:
        field.changed(estimator, replace(estimator.effects.none, switched=(link,)))
    return was_closed


def adopt(announcer: Announcer, anomalies: Sequence[Anomaly], time: Micros) -> list[str]:
    """Tie each anomaly to the fault that this model has for it, or else to a new one, and return their subjects."""
    estimator, kept = announcer.estimator, []
    fitted_until = estimator.search.now if len(estimator.kalman) else 0
    for anomaly in anomalies:
        finding = anomaly.finding
        if (cause := _cause_of(finding)) is None or not (shares := _shares(announcer, cause, finding)).any():
            continue
        told = Told(anomaly.subject, 0, cause, time, shares / shares.sum(), onset=finding.onset)
        fault = announcer.heir(told, time)
        # The earlier model saw it begin, and so knows it better than a history in which it ran throughout.
        if fault is not None and fault.trace.course.base and finding.onset < fault.onset <= fitted_until:
            estimator.source.forget(fault)
            fault = None
        if fault is None:
            fault = _carry(announcer, told, finding, calibrated=finding.onset < fitted_until)
        if fault is not None:
            told.number, told.raised = fault.number, max(finding.onset, fault.onset)
            announcer.resume(told, fault, finding, time)
            kept.append(anomaly.subject)
    return kept


def _cause_of(finding: Finding) -> Cause | None:
    if finding.kind == Kind.SENSOR_FAULT:
        return {"offset": Cause.OFFSET, "drift": Cause.OFFSET, "gain": Cause.GAIN}.get(
            finding.evidence.get("fault", "")
        )
    named = {Kind.LEAK: Cause.LEAK, Kind.BLOCKAGE: Cause.CLOSURE}.get(finding.kind, finding.evidence.get("cause"))
    return Cause(named) if named in KINDS and "spells" not in finding.evidence else None


def _shares(announcer: Announcer, cause: Cause, finding: Finding) -> Floats:
    """Spread what the candidates leave over the search area."""
    names, listed = announcer.findings.names(cause), {c.element: c.probability for c in finding.candidates}
    shares = np.array([listed.get(name, 0.0) + 1e-6 * (name in listed) for name in names])
    if finding.search_area is not None and (rest := np.isin(names, finding.search_area.pipes) & (shares == 0)).any():
        shares[rest] = max(finding.search_area.chance - shares.sum(), 0) / rest.sum()
    return shares


def _carry(announcer: Announcer, told: Told, finding: Finding, *, calibrated: bool) -> Fault | None:
    estimator, cause = announcer.estimator, told.cause
    elements, size = estimator.causes.elements[cause], finding.measures.get("flow_m3h")
    if cause == Cause.GAIN:
        size = finding.evidence["error"] / 100
    elif cause == Cause.OFFSET:
        sensor = estimator.instruments.gauge_sensors[elements.numbers[told.shares.argmax()]]
        size = finding.evidence["error"] * estimator.instruments.site.sensors[sensor].scale
    elif cause == Cause.CLOSURE:
        size = elements.spreads[told.shares.argmax()]
    if size is None:
        return None
    # Undo the tempering, which is done again when the fault is told of.
    log_odds = untempered(logit(np.clip(finding.measures.get("chance", 1.0), 0.5, 0.9999)))
    prior = np.exp(elements.log_prior)
    found = field.explanation(log_odds, prior * (told.shares / prior) ** PLACE_TEMPERATURES[0], size)
    return field.carried(estimator, cause, found, finding.onset, calibrated=calibrated)


def _swap(announcer: Announcer, name: str, time: Micros) -> None:
    estimator = announcer.estimator
    for cause in Cause.OFFSET, Cause.GAIN:
        if name in (names := announcer.findings.names(cause)):
            for told in announcer.announced.told.copy():
                if (
                    told.cause == cause
                    and names[told.shares.argmax()] == name
                    and (behind := announcer.behind(told.subject))
                ):
                    behind[1].excused = True
                    announcer.drop(told.subject)
            field.announced(estimator, cause, estimator.causes.elements[cause].numbers[names.index(name)], time)


def _set(announcer: Announcer, setting: Setting, time: Micros) -> None:
    estimator = announcer.estimator
    instruments, effects, network = estimator.instruments, estimator.effects, estimator.instruments.network
    link = int(instruments.devices[place := device_number(instruments, setting.element)])
    kind, value = network.link_kinds[link], setting.value
    if kind == LinkKind.FCV:
        value *= unit_scale(SensorKind.FLOW, network.flow_unit)
    elif LinkKind.PRV <= kind <= LinkKind.PBV:
        value *= unit_scale(SensorKind.PRESSURE, network.pressure_unit) / network.specific_gravity
    if not np.isfinite(error := instruments.hydraulics.error_for(link, value)):
        raise InputError(f"the setting of {setting.element} must be above zero; close it instead")
    place += effects.settings.start - effects.field.stop
    error -= estimator.calibration.baseline.link_errors[link] + estimator.source.held(time).others[place]
    field.changed(estimator, replace(effects.none, others=error * np.eye(1, len(effects.none.others), place)[0]))
    field.announced(estimator, Cause.SETTING, link, time)
