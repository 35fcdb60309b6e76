"""What each dashboard shows."""

from collections.abc import Sequence

from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.generate.panels import Panel, board, chart, listing, number, ranking, tally

CHOSEN = 'network=~"$network"'


def water() -> Dashboard:
    ours = f'domain="water", {CHOSEN}'
    flow = f"3600 * max by (network) (mainsight_leak_flow_cubic_meters_per_second{{{ours}}})"
    unit, about = "suffix: m³/h", "The estimated flow of all open leaks."
    numbers = [
        _open("Leaks", "Open leaks, located or not.", ours, "leak", "red"),
        number("Leak flow", about, f"sum({flow})", unit=unit, alarm="red"),
        _open("Blockages", "Pipes or valves that seem to be shut.", ours, "blockage", "red"),
    ]
    charts = [
        chart("Leak flow", about, {"{{network}}": flow}, unit=unit),
        _statistics(
            "How badly the readings fit the model, and the odds of a change.", f'{ours}, statistic!~".*flow.*"'
        ),
    ]
    leakage = f"3600 * max by (network, district) (mainsight_district_leakage_cubic_meters_per_second{{{ours}}})"
    charts.append(ranking("District leakage", "Estimated from each district's night flow.", leakage, unit=unit))
    return _domain_board("water", "2d", "leak|blockage|disturbance", numbers, charts)


def power() -> Dashboard:
    ours = f'domain="power", {CHOSEN}'
    frames = f"sum by (network) (rate(mainsight_frames_total{{{ours}}}[$__rate_interval]))"
    numbers = [
        _open("Line outages", "Lines that are out.", ours, "outage", "red"),
        _open("Disturbances", "Load steps, generator trips and cleared faults.", ours, "disturbance", "orange"),
        number("Frames a second", "Should equal the PMUs' reporting rates.", f"sum({frames})"),
    ]
    charts = [
        chart("Frames a second", "A dip is data that was lost or held up.", {"{{network}}": frames}),
        _statistics("Each test's energy over its threshold, at each scrape; a step can fall between two.", ours),
    ]
    return _domain_board("power", "1h", "outage|disturbance", numbers, charts)


def pipeline() -> Dashboard:
    workers = 'up{job="mainsight-worker"}'
    lag = f"max by (network) (mainsight_consumer_lag_messages{{{CHOSEN}}})"
    buckets = "sum by (domain, le) (rate(mainsight_processing_latency_seconds_bucket[$__rate_interval]))"
    alerts = 'ALERTS{alertname=~"Mainsight.+", alertstate="firing"}'
    numbers = [
        number("Workers up", "Those that answer Prometheus.", f"sum({workers})"),
        number("Workers down", "Those that don't.", f"sum(1 - {workers})", alarm="red"),
        _unwatched(CHOSEN),
        number(
            "Stale networks",
            "Those whose latest frame is too old.",
            f"sum(network:mainsight_data_age:seconds{{{CHOSEN}}} > bool network:mainsight_stale_after:seconds)",
            alarm="red",
        ),
        number("Largest lag", "In messages.", f"max({lag})", unit="short"),
        number(
            "Open incidents",
            "Across all networks, with the advice on isolating leaks.",
            "sum(max by (rule) (mainsight_open_incidents))",
            alarm="orange",
        ),
    ]
    lists = [
        listing("Firing alerts", "docs/runbooks.md says what to do.", alerts, "alertname", "severity", "network"),
        listing(
            "Who runs what",
            "The worker that runs each network's detector.",
            f"mainsight_network_up{{{CHOSEN}}} == 1",
            *("network", "domain", "instance"),
        ),
    ]
    flow = [
        chart(
            "Frames a second",
            "Frames that detectors have taken.",
            {"{{network}}": f"sum by (network) (rate(mainsight_frames_total{{{CHOSEN}}}[$__rate_interval]))"},
        ),
        chart(
            "Lag",
            "Messages on a network's partition that its detector has yet to pass.",
            {"{{network}}": lag},
            unit="short",
            limit=("limit", "mainsight:most_lag:messages"),
        ),
        chart(
            "Latency",
            "From the broker receiving a message until its events are delivered.",
            {
                "{{domain}} median": f"histogram_quantile(0.5, {buckets})",
                "{{domain}} 99th percentile": f"histogram_quantile(0.99, {buckets})",
            },
            unit="s",
        ),
    ]
    rejected = [
        tally(
            "Rejected messages",
            "The rejected topic has each one, with its cause.",
            f"mainsight_rejected_messages_total{{{CHOSEN}}}",
            "reason",
        ),
        tally(
            "Unused readings", "Values in those messages.", f"mainsight_rejected_readings_total{{{CHOSEN}}}", "reason"
        ),
        tally(
            "Detector failures",
            "Each starts the network again from its checkpoint.",
            f"mainsight_network_failures_total{{{CHOSEN}}}",
            "network",
        ),
    ]
    state = [
        chart(
            "Checkpoint age",
            "About this much work is done again after a crash.",
            {"{{network}}": f"max by (network) (mainsight_checkpoint_age_seconds{{{CHOSEN}}})"},
            unit="s",
            limit=("limit", "mainsight:oldest_checkpoint:seconds"),
        ),
        tally(
            "Checkpoint failures",
            "Checkpoints that could not be stored.",
            f"mainsight_checkpoint_failures_total{{{CHOSEN}}}",
            "network",
        ),
        chart(
            "State breaks",
            "Times that a network could not go on from its newest checkpoint, since its worker started.",
            {"{{cause}}": f"sum by (cause) (mainsight_state_breaks_total{{{CHOSEN}}})"},
        ),
    ]
    processes = [
        chart(
            "CPU cores",
            "Of each worker's main process, which can use about one. Water networks run in its children.",
            {"{{instance}}": "rate(mainsight_process_cpu_seconds_total[$__rate_interval])"},
        ),
        chart(
            "Memory",
            "Of each worker's main process. Water networks run in its children.",
            {"{{instance}}": "mainsight_process_resident_memory_bytes"},
            unit="bytes",
        ),
        chart(
            "Incidents",
            "Open incidents, by the rule that raised them.",
            {"{{rule}}": "max by (rule) (mainsight_open_incidents)"},
        ),
    ]
    return board("pipeline", "1h", "mainsight_frames_total", [numbers, lists, flow, rejected, state, processes])


def _domain_board(domain: str, since: str, kinds: str, numbers: Sequence[Panel], charts: Sequence[Panel]) -> Dashboard:
    """Add what every domain shows to its own three numbers and its own charts."""
    ours = f'domain="{domain}", {CHOSEN}'
    of_kinds = f'{ours}, kind=~"{kinds}|sensor_fault"'
    usual_numbers = [
        number(
            "Unacknowledged",
            "Open anomalies that no operator has acknowledged.",
            f"sum(max by (network, kind) (mainsight_unacknowledged_anomalies{{{of_kinds}}}))",
            alarm="red",
        ),
        _open("Sensor faults", "Sensors that are silent, stuck or off.", ours, "sensor_fault", "orange"),
        number(
            "Planned work",
            "Networks in which detection is paused.",
            f"sum(max by (network) (mainsight_planned_work{{{ours}}}))",
            alarm="blue",
        ),
        _unwatched(ours),
        number(
            "Data age",
            "Of the latest frame, in the network that is furthest behind.",
            f"max(network:mainsight_data_age:seconds{{{ours}}})",
            unit="s",
        ),
    ]
    anomalies = [
        chart(
            "Open anomalies",
            "The console shows where they are.",
            {"{{network}} {{kind}}": f"max by (network, kind) (mainsight_open_anomalies{{{of_kinds}}})"},
        ).decimals(0),
        tally(
            "New anomalies",
            "Includes those that cleared between two scrapes.",
            f'mainsight_events_total{{{ours}, type=~"({kinds}|sensor_fault).raised"}}',
            *("network", "type"),
        ),
    ]
    sensors = [
        chart(
            "Sensors",
            "Detection goes on without the faulty ones, less sharply.",
            {"{{network}} {{state}}": f"max by (network, state) (mainsight_sensors{{{ours}}})"},
        ).decimals(0),
        listing("Faulty sensors", "Up to 100 a network.", f"mainsight_sensor_fault{{{ours}}}", "network", "sensor"),
        chart(
            "Data age",
            "Time since the latest frame was taken.",
            {"{{network}}": f"network:mainsight_data_age:seconds{{{ours}}}"},
            unit="s",
            limit=("{{network}} limit", f"network:mainsight_stale_after:seconds{{{ours}}}"),
        ),
    ]
    rows = [[*numbers, *usual_numbers], anomalies, charts, sensors]
    return board(domain, since, f'mainsight_frames_total{{domain="{domain}"}}', rows)


def _open(title: str, description: str, networks: str, kind: str, alarm: str) -> Panel:
    # During a handover two workers may show one network, so each counts once.
    query = f'sum(max by (network) (mainsight_open_anomalies{{{networks}, kind="{kind}"}}))'
    return number(title, description, query, alarm=alarm)


def _unwatched(networks: str) -> Panel:
    query = f"sum(1 - network:mainsight_watched:bool{{{networks}}})"
    return number("Unwatched", "Networks whose detector runs on no worker.", query, alarm="red")


def _statistics(description: str, networks: str) -> Panel:
    query = f"max by (network, statistic) (mainsight_detector_statistic{{{networks}}})"
    return chart("Test statistics", description, {"{{network}} {{statistic}}": query})
