# Written from deploy/prometheus/rules by `python -m deploy.generate`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: mainsight
spec:
  groups:
  - name: mainsight-networks
    rules:
    - record: network:mainsight_unacknowledged_anomalies:held
      expr: max by (domain, network, kind) (last_over_time(mainsight_unacknowledged_anomalies[5m]))
    - record: network:mainsight_sensors:held
      expr: max by (domain, network, state) (last_over_time(mainsight_sensors[5m]))
    - alert: MainsightOutage
      expr: network:mainsight_unacknowledged_anomalies:held{kind="outage"} > 0
      labels:
        severity: critical
        team: operations
      annotations:
        summary: 'Unacknowledged line outages in {{ $labels.network }}: {{ $value }}'
        runbook: docs/runbooks.md#mainsightoutage
    - alert: MainsightLeak
      expr: network:mainsight_unacknowledged_anomalies:held{kind="leak"} > 0
      labels:
        severity: warning
        team: operations
      annotations:
        summary: 'Unacknowledged leaks in {{ $labels.network }}: {{ $value }}'
        runbook: docs/runbooks.md#mainsightleak
    - alert: MainsightBlockage
      expr: network:mainsight_unacknowledged_anomalies:held{kind="blockage"} > 0
      labels:
        severity: warning
        team: operations
      annotations:
        summary: 'Unacknowledged shut pipes or valves in {{ $labels.network }}: {{ $value }}'
        runbook: docs/runbooks.md#mainsightblockage
    - alert: MainsightIncident
      expr: max by (rule) (last_over_time(mainsight_open_incidents{rule!="leak_isolation"}[5m])) > 0
      labels:
        severity: critical
        team: operations
      annotations:
        summary: 'Open incidents from the rule {{ $labels.rule }}: {{ $value }}'
        runbook: docs/runbooks.md#mainsightincident
    - alert: MainsightSensorFault
      expr: network:mainsight_unacknowledged_anomalies:held{kind="sensor_fault"} > 0
      for: 5m
      labels:
        severity: warning
        team: operations
      annotations:
        summary: 'Unacknowledged sensor faults in {{ $labels.network }}: {{ $value }}'
        runbook: docs/runbooks.md#mainsightsensorfault
    - alert: MainsightManySensorsFaulty
      expr: "sum by (domain, network) (network:mainsight_sensors:held{state=\"faulty\"})\n  / sum by (domain, network) (network:mainsight_sensors:held)\n\
        > on () group_left () mainsight:most_faulty_sensors:ratio\n"
      for: 2m
      labels:
        severity: critical
        team: operations
      annotations:
        summary: '{{ $value | humanizePercentage }} of the sensors in {{ $labels.network }} are faulty'
        runbook: docs/runbooks.md#mainsightmanysensorsfaulty
  - name: mainsight-pipeline
    rules:
    - record: network:mainsight_watched:bool
      expr: "max by (domain, network) (mainsight_network_up)\n  or 0 * group by (domain, network) (last_over_time(mainsight_frames_total[1d]))\n"
    - record: network:mainsight_data_age:seconds
      expr: "min by (domain, network) (mainsight_event_time_age_seconds)\n  or min by (domain, network) (\n    (mainsight_network_up\
        \ == 1) * on (job, instance) group_left () (time() - mainsight_process_start_time_seconds)\n  )\n"
    - record: network:mainsight_stale_after:seconds
      expr: "min by (domain, network) (mainsight:stale_after:seconds{network!=\"\"})\n  or group by (domain, network) (network:mainsight_data_age:seconds)\n\
        \    * on (domain) group_left () mainsight:stale_after:seconds{network=\"\"}\n"
    - alert: MainsightNoWorker
      expr: absent(up{job="mainsight-worker"} == 1)
      for: 2m
      labels:
        severity: critical
        team: platform
      annotations:
        summary: No worker answers, so no network is watched
        runbook: docs/runbooks.md#mainsightnoworker
    - alert: MainsightWorkerDown
      expr: up{job="mainsight-worker"} == 0
      for: 2m
      labels:
        severity: warning
        team: platform
      annotations:
        summary: The worker {{ $labels.instance }} does not answer
        runbook: docs/runbooks.md#mainsightworkerdown
    - alert: MainsightNetworkUnwatched
      expr: network:mainsight_watched:bool == 0
      for: 2m
      labels:
        severity: critical
        team: platform
      annotations:
        summary: No worker runs the detector of {{ $labels.network }}
        runbook: docs/runbooks.md#mainsightnetworkunwatched
    - alert: MainsightNetworkBlind
      expr: max by (domain, network) (mainsight_network_state{state="blind"}) == 1
      for: 1m
      labels:
        severity: critical
        team: platform
      annotations:
        summary: Messages arrive for {{ $labels.network }}, but its detector gets no frames
        runbook: docs/runbooks.md#mainsightnetworkblind
    - alert: MainsightStaleData
      expr: "network:mainsight_data_age:seconds > network:mainsight_stale_after:seconds\n  unless network:mainsight_data_age:seconds\
        \ < max by (domain, network) (mainsight_upload_pause_seconds)\n"
      for: 1m
      labels:
        severity: critical
        team: platform
      annotations:
        summary: '{{ $labels.network }} has no frame from the last {{ $value | humanizeDuration }}'
        runbook: docs/runbooks.md#mainsightstaledata
    - alert: MainsightLag
      expr: 'max by (domain, network) (mainsight_consumer_lag_messages) > on () group_left () mainsight:most_lag:messages

        '
      for: 5m
      labels:
        severity: warning
        team: platform
      annotations:
        summary: '{{ $labels.network }} is {{ $value | humanize }} messages behind'
        runbook: docs/runbooks.md#mainsightlag
    - alert: MainsightCheckpointsFailing
      expr: 'max by (domain, network) (mainsight_checkpoint_age_seconds)

        > on () group_left () mainsight:oldest_checkpoint:seconds

        '
      labels:
        severity: warning
        team: platform
      annotations:
        summary: The state of {{ $labels.network }} has not been stored for {{ $value | humanizeDuration }}
        runbook: docs/runbooks.md#mainsightcheckpointsfailing
    - alert: MainsightDetectorFailed
      expr: sum by (domain, network) (increase(mainsight_network_failures_total[15m])) > 0
      labels:
        severity: warning
        team: platform
      annotations:
        summary: The detector of {{ $labels.network }} failed and had to start again
        runbook: docs/runbooks.md#mainsightdetectorfailed
    - alert: MainsightStateBreak
      expr: "sum by (domain, network, cause) (\n  mainsight_state_breaks_total{cause!=\"model_replaced\"}\n    and on (job,\
        \ instance) time() - mainsight_process_start_time_seconds < 3600\n  or increase(mainsight_state_breaks_total{cause!=\"\
        model_replaced\"}[1h])\n) > 0\n"
      labels:
        severity: warning
        team: platform
      annotations:
        summary: '{{ $labels.network }} could not go on from its newest checkpoint: {{ $labels.cause }}'
        runbook: docs/runbooks.md#mainsightstatebreak
    - alert: MainsightInputRejected
      expr: '3600 * sum by (domain, network, reason) (rate(mainsight_rejected_messages_total[15m]))

        > on () group_left () mainsight:most_rejected_messages:per_hour

        '
      for: 20m
      labels:
        severity: warning
        team: platform
      annotations:
        summary: Messages for {{ or $labels.network $labels.domain }} keep being rejected as {{ $labels.reason }}
        runbook: docs/runbooks.md#mainsightinputrejected
    - alert: MainsightIncidentsDown
      expr: "group by (job) (last_over_time(up{job=\"mainsight-incidents\"}[1d]))\n  unless on (job) up{job=\"mainsight-incidents\"\
        } == 1\n"
      for: 2m
      labels:
        severity: warning
        team: platform
      annotations:
        summary: The incidents agent does not answer
        runbook: docs/runbooks.md#mainsightincidentsdown
    - alert: MainsightIncidentRuleFailing
      expr: max by (rule) (mainsight_rule_failing) == 1
      labels:
        severity: warning
        team: platform
      annotations:
        summary: The incident rule {{ $labels.rule }} raises exceptions
        runbook: docs/runbooks.md#mainsightincidentrulefailing
  - name: mainsight-thresholds
    rules:
    - record: mainsight:stale_after:seconds
      labels:
        domain: water
      expr: 6 * 3600
    - record: mainsight:stale_after:seconds
      labels:
        domain: power
      expr: '30'
    - record: mainsight:most_lag:messages
      expr: '2000'
    - record: mainsight:oldest_checkpoint:seconds
      expr: '300'
    - record: mainsight:most_faulty_sensors:ratio
      expr: '0.25'
    - record: mainsight:most_rejected_messages:per_hour
      expr: '10'
