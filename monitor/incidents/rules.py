"""The rules that are shipped."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from monitor.core.clock import HOUR
from monitor.core.reporting.events import Event, Kind
from monitor.incidents.city import Asset, City
from monitor.incidents.correlator import Incident, Rule
from monitor.incidents.isolation import isolate
from monitor.incidents.supply import lifelines, served_by, shortages

# PMUs may leave several lines in doubt. One chance in five that a pump is affected is worth an operator's look.
LEAST_RISK = 0.2
# A water anomaly's onset is known only to a sampling step, so one that follows an outage can seem a little earlier.
ONSET_TOLERANCE = HOUR


@dataclass(frozen=True)
class _Threat:
    cut_off: bool
    probability: float
    causes: list[Event]
    lifelines: list[str]


def supply_at_risk(city: City) -> Iterator[Incident]:
    """An outage cuts off a dependent asset's supply, or leaves it hanging on a line that it did not hang on before."""
    supplies: dict[Asset, set[Asset]] = defaultdict(set)
    for dependency in city.dependencies:
        supplies[dependency.dependent].add(dependency.supply)
    threats = {asset: threat for asset, nodes in supplies.items() if (threat := _threat(city, frozenset(nodes)))}
    for asset, threat in threats.items():
        # Pumps that stop together empty a tank that either one could have kept up.
        stopped = frozenset(other for other, its in threats.items() if its.cut_off or not threat.cut_off)
        served = served_by(city, asset)
        parts = [part for part in shortages(city, asset.network, stopped) if not served.isdisjoint(part.nodes)]
        hours = {part: part.storage / part.demand for part in parts if part.demand}
        name = f"{city.graph.nodes[asset]['item'].kind} {asset.id} of {asset.network}"
        state = "is cut off" if threat.cut_off else "is endangered"
        yield Incident(
            about=asset,
            summary=f"The supply of {name} {state}",
            causes=threat.causes,
            probability=threat.probability,
            measures={"demand_at_risk_m3h": sum(part.demand for part in parts)}
            | ({"storage_left_h": min(hours.values())} if hours else {}),
            evidence={
                "supply": "cut_off" if threat.cut_off else "endangered",
                "hangs_on": threat.lifelines,
                "tanks": [{"tank": tank.id, "hours": hours.get(part)} for part in parts for tank in part.tanks],
                "consequences": _consequences(city, asset, threat.causes),
            },
        )


def leak_isolation(city: City) -> Iterator[Incident]:
    """A located leak, on a network with a valve table, gets the valves to close and the demand that this cuts off."""
    valved = {link.network for link, _ in city.valves}
    for leak in city.anomalies(Kind.LEAK):
        suspects = city.suspects(leak)
        if not (
            leak.finding.located and suspects and suspects[0][0].network in valved and suspects[0][0].role == "link"
        ):
            continue
        pipe = suspects[0][0]
        plan = isolate(city, pipe)
        summary = f"To isolate pipe {pipe.id} of {pipe.network}, close {', '.join(plan.valves) or 'no valve'}"
        if plan.sources_inside:
            summary += f" and shut off {', '.join(plan.sources_inside)}"
        yield Incident(
            about=pipe,
            key=leak.subject,
            summary=summary,
            causes=[leak],
            # That the same valves would do for whichever pipe is leaking. Coarse, since each change is an event.
            probability=round(sum(chance for other, chance in suspects if isolate(city, other) == plan), 1),
            measures={"demand_cut_off_m3h": plan.demand_cut_off},
            evidence={"valves": plan.valves, "nodes_cut_off": plan.nodes_cut_off, "sources": plan.sources_inside},
        )


SHIPPED_RULES: tuple[Rule, ...] = (supply_at_risk, leak_isolation)


def _threat(city: City, supplies: frozenset[Asset]) -> _Threat | None:
    grids = sorted({node.network for node in supplies})
    outages = [event for grid in grids for event in city.anomalies(Kind.OUTAGE, network=grid) if city.suspects(event)]
    usual = lifelines(city, supplies, frozenset())
    if not outages or usual is None:
        return None
    likeliest = {outage.subject: city.suspects(outage)[0][0] for outage in outages}
    threats = []
    for outage in outages:
        # Each of this outage's candidates is tried, with every other outage on its likeliest line.
        others = frozenset(line for subject, line in likeliest.items() if subject != outage.subject)
        outcomes = [(lifelines(city, supplies, others | {line}), chance) for line, chance in city.suspects(outage)]
        cut = sum(chance for left, chance in outcomes if left is None)
        worse = [(left, chance) for left, chance in outcomes if left is None or left - usual]
        if (risk := sum(chance for _, chance in worse)) >= LEAST_RISK:
            matters = any(left != lifelines(city, supplies, others) for left, _ in worse)
            hangs_on = sorted(str(line) for line in worse[0][0] or ())
            threats.append((matters, _Threat(cut > 0.5, cut if cut > 0.5 else risk, [outage], hangs_on)))
    # Where no outage matters by itself, because any one of them is enough, all are causes.
    deciding = [threat for matters, threat in threats if matters] or [threat for _, threat in threats]
    if not deciding:
        return None
    worst = max(deciding, key=lambda threat: (threat.cut_off, threat.probability))
    causes = [threat.causes[0] for threat in deciding]
    return _Threat(worst.cut_off, round(worst.probability, 2), causes, worst.lifelines)


def _consequences(city: City, asset: Asset, causes: list[Event]) -> list[str]:
    """List the anomalies that began after the outage, in the part of the network that the asset serves."""
    since, served = min(cause.finding.onset for cause in causes) - ONSET_TOLERANCE, served_by(city, asset)
    return [
        event.subject
        for event in city.anomalies(network=asset.network)
        for suspect, _ in city.suspects(event)[:1]
        if event.finding.onset >= since and not served.isdisjoint([suspect, *city.related(suspect, "measures")])
    ]
