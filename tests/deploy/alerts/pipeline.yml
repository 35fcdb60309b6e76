rule_files: [../../../deploy/prometheus/rules/*.yml]
group_eval_order: [mainsight-thresholds, mainsight-networks, mainsight-pipeline]
evaluation_interval: 1m

tests:
  - name: one worker stops answering, and then the other vanishes, as a pod does
    interval: 1m
    input_series:
      - series: up{job="mainsight-worker", instance="a"}
        values: 1 0x10
      - series: up{job="mainsight-worker", instance="b"}
        values: 1x4 stale
    alert_rule_test:
      - {alertname: MainsightWorkerDown, eval_time: 2m}
      - alertname: MainsightWorkerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: mainsight-worker, instance: a, severity: warning, team: platform}
            exp_annotations:
              summary: The worker a does not answer
              runbook: docs/runbooks.md#mainsightworkerdown
      - {alertname: MainsightNoWorker, eval_time: 6m}
      - alertname: MainsightNoWorker
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, team: platform}
            exp_annotations:
              summary: No worker answers, so no network is watched
              runbook: docs/runbooks.md#mainsightnoworker
      - {alertname: MainsightIncidentsDown, eval_time: 7m}

  - name: a network is unwatched if its worker is gone, if none takes it, or if its detector is down; not in a handover
    interval: 1m
    input_series:
      - series: mainsight_frames_total{domain="water", network="gone", instance="a"}
        values: 0 stale
      - series: mainsight_network_up{domain="water", network="gone", instance="a"}
        values: 1 stale
      - series: mainsight_frames_total{domain="water", network="untaken", instance="b"}
        values: _ 0x120
      - series: mainsight_network_up{domain="water", network="down", instance="b"}
        values: 1 0x120
      - series: mainsight_frames_total{domain="water", network="moved", instance="b"}
        values: 0x120
      - series: mainsight_network_up{domain="water", network="moved", instance="a"}
        values: 1 stale
      - series: mainsight_network_up{domain="water", network="moved", instance="b"}
        values: _ _ 1x120
    alert_rule_test:
      - {alertname: MainsightNetworkUnwatched, eval_time: 2m}
      - alertname: MainsightNetworkUnwatched
        eval_time: 3m
        exp_alerts: &unwatched
          - exp_labels: {domain: water, network: gone, severity: critical, team: platform}
            exp_annotations:
              summary: No worker runs the detector of gone
              runbook: docs/runbooks.md#mainsightnetworkunwatched
          - exp_labels: {domain: water, network: untaken, severity: critical, team: platform}
            exp_annotations:
              summary: No worker runs the detector of untaken
              runbook: docs/runbooks.md#mainsightnetworkunwatched
          - exp_labels: {domain: water, network: down, severity: critical, team: platform}
            exp_annotations:
              summary: No worker runs the detector of down
              runbook: docs/runbooks.md#mainsightnetworkunwatched
      - {alertname: MainsightNetworkUnwatched, eval_time: 2h, exp_alerts: *unwatched}

  - name: data goes stale at the pace of its domain, or of its network if that has a threshold
    interval: 1m
    input_series:
      - series: mainsight_event_time_age_seconds{domain="power", network="grid"}
        values: 0+60x2 0x400
      - series: mainsight_event_time_age_seconds{domain="water", network="town"}
        values: 0+60x400
      - series: mainsight_event_time_age_seconds{domain="water", network="village"}
        values: 0+60x400
      - series: mainsight:stale_after:seconds{domain="water", network="village"}
        values: 93600x400
    alert_rule_test:
      - alertname: MainsightStaleData
        eval_time: 2m
        exp_alerts:
          - exp_labels: {domain: power, network: grid, severity: critical, team: platform}
            exp_annotations:
              summary: grid has no frame from the last 2m 0s
              runbook: docs/runbooks.md#mainsightstaledata
      - {alertname: MainsightStaleData, eval_time: 6h}
      - alertname: MainsightStaleData
        eval_time: 6h2m
        exp_alerts:
          - exp_labels: {domain: water, network: town, severity: critical, team: platform}
            exp_annotations:
              summary: town has no frame from the last 6h 2m 0s
              runbook: docs/runbooks.md#mainsightstaledata

  - name: a network that never gets a frame is stale too
    interval: 1m
    input_series:
      - series: mainsight_network_up{domain="power", network="grid", job="mainsight-worker", instance="a"}
        values: 1x5
      - series: mainsight_process_start_time_seconds{job="mainsight-worker", instance="a"}
        values: 0x5
    alert_rule_test:
      - {alertname: MainsightStaleData, eval_time: 1m}
      - alertname: MainsightStaleData
        eval_time: 2m
        exp_alerts:
          - exp_labels: {domain: power, network: grid, severity: critical, team: platform}
            exp_annotations:
              summary: grid has no frame from the last 2m 0s
              runbook: docs/runbooks.md#mainsightstaledata

  - name: lag fires when it lasts, not while a worker catches up
    interval: 1m
    input_series:
      - series: mainsight_consumer_lag_messages{domain="power", network="grid"}
        values: 9000 6000 3000 0 1999x5 2500x5
    alert_rule_test:
      - {alertname: MainsightLag, eval_time: 2m}
      - {alertname: MainsightLag, eval_time: 14m}
      - alertname: MainsightLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: {domain: power, network: grid, severity: warning, team: platform}
            exp_annotations:
              summary: grid is 2.5k messages behind
              runbook: docs/runbooks.md#mainsightlag

  - name: checkpoints stop being stored
    interval: 1m
    input_series:
      - series: mainsight_checkpoint_age_seconds{domain="power", network="grid"}
        values: 0+60x6 5
    alert_rule_test:
      - {alertname: MainsightCheckpointsFailing, eval_time: 5m}
      - alertname: MainsightCheckpointsFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {domain: power, network: grid, severity: warning, team: platform}
            exp_annotations:
              summary: The state of grid has not been stored for 6m 0s
              runbook: docs/runbooks.md#mainsightcheckpointsfailing
      - {alertname: MainsightCheckpointsFailing, eval_time: 7m}

  - name: a detector fails once
    interval: 1m
    input_series:
      - series: mainsight_network_failures_total{domain="water", network="town"}
        values: 0 0 1x20
    alert_rule_test:
      - alertname: MainsightDetectorFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {domain: water, network: town, severity: warning, team: platform}
            exp_annotations:
              summary: The detector of town failed and had to start again
              runbook: docs/runbooks.md#mainsightdetectorfailed
      - {alertname: MainsightDetectorFailed, eval_time: 20m}

  - name: a break fires for an hour, before the first scrape or later; a new model is no fault
    interval: 1m
    input_series:
      - series: mainsight_process_start_time_seconds{instance="a"}
        values: 0x100
      - series: mainsight_state_breaks_total{domain="water", network="town", cause="state_lost", instance="a"}
        values: 1x100
      - series: mainsight_state_breaks_total{domain="water", network="town", cause="model_replaced", instance="a"}
        values: 1x100
      - series: mainsight_state_breaks_total{domain="water", network="town", cause="readings_expired", instance="a"}
        values: 0x89 1x10
    alert_rule_test:
      - alertname: MainsightStateBreak
        eval_time: 1m
        exp_alerts:
          - exp_labels: {domain: water, network: town, cause: state_lost, severity: warning, team: platform}
            exp_annotations:
              summary: "town could not go on from its newest checkpoint: state_lost"
              runbook: docs/runbooks.md#mainsightstatebreak
      - {alertname: MainsightStateBreak, eval_time: 70m}
      - alertname: MainsightStateBreak
        eval_time: 90m
        exp_alerts:
          - exp_labels: {domain: water, network: town, cause: readings_expired, severity: warning, team: platform}
            exp_annotations:
              summary: "town could not go on from its newest checkpoint: readings_expired"
              runbook: docs/runbooks.md#mainsightstatebreak

  - name: a steady flow of rejections fires, and one burst or a trickle doesn't
    interval: 1m
    input_series:
      - series: mainsight_rejected_messages_total{domain="water", reason="unknown_network"}
        values: 0+2x30
      - series: mainsight_rejected_messages_total{domain="water", network="town", reason="late"}
        values: 0 5000x30
      - series: mainsight_rejected_messages_total{domain="water", network="town", reason="duplicate"}
        values: 0+0.1x30
    alert_rule_test:
      - {alertname: MainsightInputRejected, eval_time: 14m}
      - alertname: MainsightInputRejected
        eval_time: 25m
        exp_alerts:
          - exp_labels: {domain: water, reason: unknown_network, severity: warning, team: platform}
            exp_annotations:
              summary: Messages for water keep being rejected as unknown_network
              runbook: docs/runbooks.md#mainsightinputrejected

  - name: the incidents agent is replaced, and later vanishes
    interval: 1m
    input_series:
      - series: up{job="mainsight-incidents", instance="a"}
        values: 1 stale
      - series: up{job="mainsight-incidents", instance="b"}
        values: _ 0 1x3 stale
    alert_rule_test:
      - {alertname: MainsightIncidentsDown, eval_time: 5m}
      - alertname: MainsightIncidentsDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: mainsight-incidents, severity: warning, team: platform}
            exp_annotations:
              summary: The incidents agent does not answer
              runbook: docs/runbooks.md#mainsightincidentsdown

  - name: a rule of the agent fails
    interval: 1m
    input_series:
      - series: mainsight_rule_failing{rule="hospital"}
        values: 0 1
    alert_rule_test:
      - {alertname: MainsightIncidentRuleFailing, eval_time: 0m}
      - alertname: MainsightIncidentRuleFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {rule: hospital, severity: warning, team: platform}
            exp_annotations:
              summary: The incident rule hospital raises exceptions
              runbook: docs/runbooks.md#mainsightincidentrulefailing

  - name: a network whose messages close no frame is blind
    interval: 1m
    input_series:
      - series: mainsight_network_state{domain="power", network="grid", state="blind"}
        values: 0 1 1 1 0
    alert_rule_test:
      - {alertname: MainsightNetworkBlind, eval_time: 1m}
      - alertname: MainsightNetworkBlind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {domain: power, network: grid, severity: critical, team: platform}
            exp_annotations:
              summary: Messages arrive for grid, but its detector gets no frames
              runbook: docs/runbooks.md#mainsightnetworkblind
      - {alertname: MainsightNetworkBlind, eval_time: 4m}

  - name: data that wait for the daily upload are not stale
    interval: 1m
    input_series:
      - series: mainsight_event_time_age_seconds{domain="water", network="town"}
        values: 80000x5
      - series: mainsight_upload_pause_seconds{domain="water", network="town"}
        values: 129600x5
    alert_rule_test:
      - {alertname: MainsightStaleData, eval_time: 4m}
