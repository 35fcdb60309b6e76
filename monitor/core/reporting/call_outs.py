"""Scoring a crew's report against what had been claimed, so that users can check the probabilities."""

from monitor.core.commands import CrewReport, Found, Legitimate, NothingFound
from monitor.core.reporting.events import CallOut, Finding


def score(report: CrewReport, finding: Finding) -> CallOut:
    """A crew is taken to have been sent to the search area or, without one, to the first candidate."""
    area, first = finding.search_area, finding.candidates[:1]
    sent_to = area.pipes if area else tuple(candidate.element for candidate in first)
    claimed = area.chance if area else sum(candidate.probability for candidate in first)
    match report:
        case Found(_, element):
            return CallOut("found", (element,), float(claimed), element in sent_to)
        case Legitimate():
            return CallOut("legitimate", (), float(claimed), False)
        case NothingFound(_, ()):
            nearby = finding.measures.get("chance_within_300_m", sum(candidate.probability for candidate in first))
            return CallOut("nothing", tuple(candidate.element for candidate in first), float(nearby), False)
        case NothingFound(_, searched):
            listed = sum(candidate.probability for candidate in finding.candidates if candidate.element in searched)
            covered = claimed if set(sent_to) <= set(searched) else 0
            return CallOut("nothing", tuple(searched), round(float(max(listed, covered)), 4), False)
