# The health of the monitor itself, for those who run it.
groups:
  - name: mainsight-pipeline
    rules:
      # 1 or 0 for each network that any worker was given in the last day. Every worker that has a network's model
      # shows its frame counter, whichever of them runs it.
      - record: network:mainsight_watched:bool
        expr: |
          max by (domain, network) (mainsight_network_up)
            or 0 * group by (domain, network) (last_over_time(mainsight_frames_total[1d]))

      # A network that has never had a frame has waited since its worker started.
      - record: network:mainsight_data_age:seconds
        expr: |
          min by (domain, network) (mainsight_event_time_age_seconds)
            or min by (domain, network) (
              (mainsight_network_up == 1) * on (job, instance) group_left () (time() - mainsight_process_start_time_seconds)
            )

      - record: network:mainsight_stale_after:seconds
        expr: |
          min by (domain, network) (mainsight:stale_after:seconds{network!=""})
            or group by (domain, network) (network:mainsight_data_age:seconds)
              * on (domain) group_left () mainsight:stale_after:seconds{network=""}

      - alert: MainsightNoWorker
        expr: absent(up{job="mainsight-worker"} == 1)
        for: 2m
        labels: {severity: critical, team: platform}
        annotations:
          summary: No worker answers, so no network is watched
          runbook: docs/runbooks.md#mainsightnoworker

      - alert: MainsightWorkerDown
        expr: up{job="mainsight-worker"} == 0
        for: 2m
        labels: {severity: warning, team: platform}
        annotations:
          summary: The worker {{ $labels.instance }} does not answer
          runbook: docs/runbooks.md#mainsightworkerdown

      - alert: MainsightNetworkUnwatched
        expr: network:mainsight_watched:bool == 0
        for: 2m
        labels: {severity: critical, team: platform}
        annotations:
          summary: No worker runs the detector of {{ $labels.network }}
          runbook: docs/runbooks.md#mainsightnetworkunwatched

      - alert: MainsightNetworkBlind
        expr: max by (domain, network) (mainsight_network_state{state="blind"}) == 1
        for: 1m
        labels: {severity: critical, team: platform}
        annotations:
          summary: Messages arrive for {{ $labels.network }}, but its detector gets no frames
          runbook: docs/runbooks.md#mainsightnetworkblind

      # Where all loggers upload together, the wait for the next upload is no fault.
      - alert: MainsightStaleData
        expr: |
          network:mainsight_data_age:seconds > network:mainsight_stale_after:seconds
            unless network:mainsight_data_age:seconds < max by (domain, network) (mainsight_upload_pause_seconds)
        for: 1m
        labels: {severity: critical, team: platform}
        annotations:
          summary: "{{ $labels.network }} has no frame from the last {{ $value | humanizeDuration }}"
          runbook: docs/runbooks.md#mainsightstaledata

      - alert: MainsightLag
        expr: |
          max by (domain, network) (mainsight_consumer_lag_messages) > on () group_left () mainsight:most_lag:messages
        for: 5m
        labels: {severity: warning, team: platform}
        annotations:
          summary: "{{ $labels.network }} is {{ $value | humanize }} messages behind"
          runbook: docs/runbooks.md#mainsightlag

      # By age, which also catches a store that hangs and so counts no failure.
      - alert: MainsightCheckpointsFailing
        expr: |
          max by (domain, network) (mainsight_checkpoint_age_seconds)
          > on () group_left () mainsight:oldest_checkpoint:seconds
        labels: {severity: warning, team: platform}
        annotations:
          summary: The state of {{ $labels.network }} has not been stored for {{ $value | humanizeDuration }}
          runbook: docs/runbooks.md#mainsightcheckpointsfailing

      - alert: MainsightDetectorFailed
        expr: sum by (domain, network) (increase(mainsight_network_failures_total[15m])) > 0
        labels: {severity: warning, team: platform}
        annotations:
          summary: The detector of {{ $labels.network }} failed and had to start again
          runbook: docs/runbooks.md#mainsightdetectorfailed

      # Most breaks happen as a worker starts, before its first scrape, where `increase` can't see them.
      - alert: MainsightStateBreak
        expr: |
          sum by (domain, network, cause) (
            mainsight_state_breaks_total{cause!="model_replaced"}
              and on (job, instance) time() - mainsight_process_start_time_seconds < 3600
            or increase(mainsight_state_breaks_total{cause!="model_replaced"}[1h])
          ) > 0
        labels: {severity: warning, team: platform}
        annotations:
          summary: "{{ $labels.network }} could not go on from its newest checkpoint: {{ $labels.cause }}"
          runbook: docs/runbooks.md#mainsightstatebreak

      # The wait outlasts the window, so that one burst, such as a file that is sent twice, is not enough.
      - alert: MainsightInputRejected
        expr: |
          3600 * sum by (domain, network, reason) (rate(mainsight_rejected_messages_total[15m]))
          > on () group_left () mainsight:most_rejected_messages:per_hour
        for: 20m
        labels: {severity: warning, team: platform}
        annotations:
          summary: Messages for {{ or $labels.network $labels.domain }} keep being rejected as {{ $labels.reason }}
          runbook: docs/runbooks.md#mainsightinputrejected

      # Quiet where no agent was ever deployed.
      - alert: MainsightIncidentsDown
        expr: |
          group by (job) (last_over_time(up{job="mainsight-incidents"}[1d]))
            unless on (job) up{job="mainsight-incidents"} == 1
        for: 2m
        labels: {severity: warning, team: platform}
        annotations:
          summary: The incidents agent does not answer
          runbook: docs/runbooks.md#mainsightincidentsdown

      - alert: MainsightIncidentRuleFailing
        expr: max by (rule) (mainsight_rule_failing) == 1
        labels: {severity: warning, team: platform}
        annotations:
          summary: The incident rule {{ $labels.rule }} raises exceptions
          runbook: docs/runbooks.md#mainsightincidentrulefailing
