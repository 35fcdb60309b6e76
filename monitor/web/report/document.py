"""Writing the report. Its text, tables and plots need no script; only the maps, sorting and filters do."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from monitor.core.maps.distances import CREW_RADIUS_M
from monitor.core.reporting.events import Event
from monitor.core.runtime.atomic import replacing
from monitor.core.runtime.progress import progress
from monitor.web.report.coverage import ReplayCoverage
from monitor.web.report.hit_rate import hit_rates
from monitor.web.report.matching import score
from monitor.web.report.truth import Truth, read_truth
from monitor.web.view.anomaly import AnomalyView
from monitor.web.view.axes import TimeAxis
from monitor.web.view.detail import Detail, plot_readings
from monitor.web.view.expectation import window_of
from monitor.web.view.network import NetworkView, Viewable
from monitor.web.view.plots import timeline
from monitor.web.view.rendering import STATIC, TEMPLATES
from monitor.web.view.replay_log import ReplayLog

# Of each kind. The less urgent ones go without plots of readings, so that a browser still opens the file at once.
MOST_PLOTTED = 100


@contextmanager
def reporting(model: Viewable, path: Path, truth_file: Path | None = None) -> Iterator[ReplayLog]:
    """Give a log to replay in place of the model and to pass the events through, and then write the report."""
    network = NetworkView.of(model)
    truth = read_truth(truth_file, network) if truth_file else None
    with closing(ReplayLog(model)) as replay_log:
        yield replay_log
        html = _render(replay_log, network, truth)
    with replacing(path) as draft:
        draft.write_text(html, "utf-8", newline="\n")


def _render(replay_log: ReplayLog, network: NetworkView, truth: Truth | None) -> str:
    coverage, details = ReplayCoverage.of(replay_log), _details(replay_log, network)
    anomalies, axis = [detail.anomaly for detail in details], TimeAxis(coverage.first, coverage.last, network.zone)
    scored = score(replay_log.events, truth, network, (coverage.first, coverage.last)) if truth else None
    style = _joined("shared.css", "report.css")
    script = _joined("drawing.js", "map.js", "report.js")
    return TEMPLATES.get_template("report/report.html").render(
        network=network,
        coverage=coverage,
        details=details,
        anomalies=anomalies,
        tally=Counter((anomaly.kind, anomaly.state) for anomaly in anomalies),
        axis=axis,
        bars=timeline(anomalies, axis),
        score=scored,
        search_radius_m=CREW_RADIUS_M,
        map_data={
            "drawing": network.drawing() if network.has_map else None,
            "marks": [anomaly.mark() for anomaly in anomalies],
            "faults": [match.fault.element for match in scored.counted if match.fault] if scored else [],
        },
        hit_rates=hit_rates(anomalies),
        districts=replay_log.status().districts,
        most_plotted=MOST_PLOTTED,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; script-src {_digest(script)}; style-src {_digest(style)}",
    )


def _details(replay_log: ReplayLog, network: NetworkView) -> list[Detail]:
    """Describe each anomaly: the gravest kinds first, and within a kind what is still open."""
    by_subject: dict[str, list[Event]] = defaultdict(list)
    for event in [*replay_log.events, *replay_log.still_open()]:
        by_subject[event.subject].append(event)
    details, plotted = [], Counter[str]()
    ordered = sorted(by_subject.values(), key=lambda events: AnomalyView.of(events, network).urgency)
    for events in progress(ordered, "plotting"):
        kind, window = events[0].finding.kind, window_of(events, network)
        plotted[kind] += 1
        wanted = plotted[kind] <= MOST_PLOTTED
        plots = plot_readings(events, network, replay_log.between(window.start, window.end)) if wanted else []
        details.append(Detail.of(events, network, plots))
    return details


def _joined(*names: str) -> str:
    return "\n".join((STATIC / name).read_text("utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
